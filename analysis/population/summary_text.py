"""A population's results as sentences, for the command's summary and the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from analysis.formatting import choose_decimals, format_number, format_with_interval


def describe_population(results: Mapping[str, Any]) -> list[str]:
    """Return sentences on the cross-play, dialects and resets in a team's `results`, if any."""
    sentences = []
    if results.get("cross_play"):
        sentences += _describe_cross_play(results["cross_play"])
    if results.get("dialects"):
        channel = results.get("channel") or {}
        has_errors = bool(channel.get("message_error_rate"))
        sentences.append(_describe_dialects(results["dialects"], has_errors))
    if results.get("newcomers"):
        sentences.append(_describe_resets(results["newcomers"]))
    return sentences


def _describe_cross_play(cross_play: Mapping[str, Any]) -> list[str]:
    returns = np.array(cross_play["returns"])
    decimals = choose_decimals(returns.flat) + 1
    worst = format_number(returns.min(), decimals)
    best = format_number(returns.max(), decimals)
    if worst == best:
        return [f"All {returns.size} pairings get {best}."]
    observer, explorer = np.unravel_index(returns.argmin(), returns.shape)
    sentences = [
        f"The worst of the {returns.size} pairings, Observer {observer} with Explorer "
        f"{explorer}, gets {worst}. The best gets {best}."
    ]
    if "worst_retest" in cross_play:
        retest = cross_play["worst_retest"]
        low, high = retest["return_interval"]
        text = format_with_interval(retest["return_mean"], low, high, decimals, "95%: ")
        sentences.append(f"On new episodes, which did not select it, the worst gets {text}.")
    return sentences


def _describe_dialects(dialects: Mapping[str, Any], has_channel_errors: bool) -> str:
    text = (
        f"Two Observers send the same message for {dialects['agreement']:.0%} of the probe "
        f"observations. By chance it would be {dialects['by_chance']:.1%}."
    )
    if has_channel_errors:
        text += " That compares the sent messages, before any fault alters them."
    return text


def _describe_resets(resets: Mapping[str, Any]) -> str:
    initial_ticks = resets["founders"]["ticks_to_learn"]
    if not initial_ticks:
        return (
            "The initial members had learned nothing by the first reset. "
            "Raise population.replace_every."
        )
    learning_ticks = [
        curve["ticks_to_learn"] for curve in resets["each"] if curve["ticks_to_learn"]
    ]
    duration = ""
    if learning_ticks:
        duration = f", in a median of {np.median(learning_ticks):,.0f} ticks"
    return (
        f"{len(learning_ticks)} of {len(resets['each'])} newcomers reached nearly the return of "
        f"the initial members{duration}. The initial members took {initial_ticks:,}."
    )
