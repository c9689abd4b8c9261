"""The report's figures about several senders and receivers, with their captions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from analysis.plots import population as plots
from analysis.population.links import get_agent_sort_key
from analysis.report.rendering import SavedFigure


def plot_population_figures(directory: Path, results: Mapping[str, Any]) -> Iterator[SavedFigure]:
    """Save each figure that a team's `results` have data for in `directory`, and yield it."""
    if results.get("links"):
        yield _plot_links(directory / "links", results["links"])
    if results.get("cross_play"):
        yield _plot_cross_play(directory / "cross-play", results["cross_play"])
    if results.get("dialects"):
        yield _plot_agreement_table(directory / "dialects", results["dialects"])
        yield _plot_agreement_curve(directory / "agreement", results["dialects"])
    if results.get("newcomers"):
        yield _plot_resets(directory / "newcomers", results["newcomers"])


def _plot_links(stem: Path, links: Sequence[Mapping[str, Any]]) -> SavedFigure:
    names = {link[role] for link in links for role in ("speaker", "listener")}
    agents = sorted(names, key=get_agent_sort_key)
    indices = {agent: index for index, agent in enumerate(agents)}
    counts = np.zeros((len(agents), len(agents)), int)
    for link in links:
        counts[indices[link["speaker"]], indices[link["listener"]]] = link["messages"]
    plots.plot_matrix(stem, counts, ("speaker", "listener", "messages received"), agents)
    caption = "The number of messages that each listener received from each speaker."
    return SavedFigure(stem, "Who talks to whom", caption)


def _plot_cross_play(stem: Path, cross_play: Mapping[str, Any]) -> SavedFigure:
    returns = np.array(cross_play["returns"])
    plots.plot_matrix(stem, returns, ("Observer", "Explorer", "mean return"))
    caption = f"Each pairing is evaluated on the same {cross_play['episodes']:,} episodes."
    return SavedFigure(stem, "Cross-play", caption)


def _plot_agreement_table(stem: Path, dialects: Mapping[str, Any]) -> SavedFigure:
    titles = ("Observer", "Observer", "fraction with the same message")
    plots.plot_matrix(stem, np.array(dialects["table"]), titles, limits=(0, 1))
    caption = "The fraction of probe observations for which two Observers send the same message."
    return SavedFigure(stem, "Dialects", caption)


def _plot_agreement_curve(stem: Path, dialects: Mapping[str, Any]) -> SavedFigure:
    plots.plot_dialect_agreement(stem, dialects)
    caption = "Message agreement on the probe observations, averaged over all pairs of Observers."
    return SavedFigure(stem, "Dialects over training", caption)


def _plot_resets(stem: Path, resets: Mapping[str, Any]) -> SavedFigure:
    plots.plot_reset_curves(stem, resets)
    caption = "The training return of each newcomer (a reinitialized member), until the next reset."
    return SavedFigure(stem, "Newcomers", caption)
