"""Sentences that summarize a team's analysis results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from analysis.formatting import choose_decimals, format_number, format_percent, format_with_interval
from analysis.report.estimation import describe_estimation
from analysis.report.labels import METRIC_LABELS
from analysis.statistics.verdict import (
    describe_info,
    describe_verdict,
    get_baseline_labels,
    get_return_decimals,
)

Results = Mapping[str, Any]

BASELINE_PHRASES = {"untrained": "the untrained pair has", "shuffled": "shuffling gives"}
TOLERANCE = 1e-9  # a smaller difference between two metrics is rounding error
SIGNIFICANCE_LEVEL = 0.05
MIN_RULE_GAIN = 0.05  # in accuracy, over predicting the bit's more frequent value
MIN_UNDERSAMPLED_ROWS = 100  # a shorter log gets no warning about rare messages
MIN_POWER_NOTATION_BITS = 30  # from this many bits, the number of messages is written as 2^n


def describe_evaluation(team: Results, env: str) -> list[str]:
    """Return sentences on the greedy evaluation, from a team's entry in the run's summary."""
    baselines = team["baselines"]
    decimals = get_return_decimals(team)
    baseline_texts = [
        f"{label}, {format_number(baselines[key], decimals)}"
        for key, label in get_baseline_labels(env).items()
        if key in baselines and (key != "shuffle" or "verdict" in team)
    ]
    mean_return = _format_estimate(team["return_mean"], team.get("return_interval"), decimals)
    return_sentence = (
        f"Its mean return over {team['episodes']:,} episodes is {mean_return}. "
        f"Baselines: {'; '.join(baseline_texts)}."
    )
    return [*describe_verdict(team), return_sentence, *describe_info(team)]


def describe_training(training: Results, team: Results | None) -> list[str]:
    """Return sentences on the training episodes in a range of ticks.

    Args:
        training: the number of `episodes`, and the `mean`, `low` and `high` of their return.
        team: the team's entry in the run's summary, or None if the run has not finished.
    """
    decimals = choose_decimals([training["mean"]])
    mean_return = _format_estimate(training["mean"], (training["low"], training["high"]), decimals)
    text = (
        f"The {training['episodes']:,} training episodes that began in these ticks have a mean "
        f"return of {mean_return}, with ε-greedy's random actions."
    )
    if team:
        text += f" Acting at random gets {format_number(team['baselines']['random'], decimals)}."
    return [text]


def describe_language(results: Results) -> Iterator[str]:
    """Yield sentences on a team's language, from its results in `analyze`."""
    if results["vocabulary"] == 1:
        yield "Every message is the same, so there is no language to describe."
    else:
        yield from _describe_vocabulary(results)
        yield from _describe_structure(results)
        yield from _describe_channel(results)
    yield from describe_estimation(results, METRIC_LABELS)


def _format_estimate(mean: float, interval: Sequence[float | None] | None, decimals: int) -> str:
    low, high = interval or (None, None)
    return format_with_interval(mean, low, high, decimals, prefix="95%: ")


def _format_baselines(estimate: Results) -> str:
    """Return a metric's baseline values in parentheses after a space, or "" if it has none."""
    texts = [
        f"{phrase} {format_number(estimate[key], 2)}"
        for key, phrase in BASELINE_PHRASES.items()
        if estimate.get(key) is not None
    ]
    return f" ({'; '.join(texts)})" if texts else ""


def _exceeds_baseline(estimate: Results, baseline: str) -> bool:
    """Return whether the metric's lower bound is above `baseline`, or that is undefined."""
    low = estimate["interval"][0] if estimate["interval"] else estimate["value"]
    return estimate[baseline] is None or bool(low > estimate[baseline] + TOLERANCE)


def _is_undersampled(results: Results) -> bool:
    """Return whether the average message occurs less than twice in the log."""
    return bool(MIN_UNDERSAMPLED_ROWS <= results["greedy_rows"] < 2 * results["vocabulary"])


def _describe_vocabulary(results: Results) -> Iterator[str]:
    bit_count = results["bits"]
    vocabulary = f"{results['vocabulary']:,} distinct messages"
    if bit_count == 1:
        vocabulary += " of the 2 that 1 bit allows"
    elif bit_count:
        capacity = f"{2**bit_count:,}" if bit_count < MIN_POWER_NOTATION_BITS else f"2^{bit_count}"
        vocabulary += f" of the {capacity} that {bit_count} bits allow"
    entropy = format_number(results["entropy_bits"], 2)
    yield f"There are {vocabulary}, with an entropy of {entropy} bits."
    if _is_undersampled(results):
        yield (
            "Most of them occur only once or twice, so a longer log would show a larger "
            "vocabulary, and would give the entropy and information more precisely."
        )
    if not bit_count and results["mean_length"] % 1 != 0:
        yield f"Their mean length is {format_number(results['mean_length'], 2)} symbols."


def _describe_structure(results: Results) -> Iterator[str]:
    """Yield sentences on the language's structure, or the reason why it is no evidence."""
    information = results["estimates"]["action_information_bits"]
    # Shuffling messages during evaluation is the better test where it was done: a receiver with
    # an observation of its own may act on a combination of the two.
    shuffle_verdict = results.get("verdict", {}).get("messages")
    if shuffle_verdict not in (None, "help"):
        yield (
            "As these messages do not clearly help, any structure in the figures below is no "
            "evidence of a language: an untrained network has some too."
        )
        return
    if shuffle_verdict is None and _is_uninformative(information):
        yield (
            "There is no clear sign that actions follow the messages: their mutual information is "
            f"{format_number(information['value'], 2)} bits{_format_baselines(information)}."
        )
        return
    if results["action_information_bits"] is not None:
        yield (
            f"A message carries {format_number(results['action_information_bits'], 2)} bits of "
            f"information about the action{_format_baselines(information)}."
        )
    yield from _describe_hamming_test(results)
    yield from _describe_topsim(results["estimates"]["topsim"])
    yield from _describe_best_rule(results)


def _is_uninformative(information: Results) -> bool:
    """Return whether mutual information was estimated, and is not clearly above chance level."""
    if information["value"] is None:
        return False
    return information["value"] <= TOLERANCE or not _exceeds_baseline(information, "shuffled")


def _describe_hamming_test(results: Results) -> Iterator[str]:
    p_value = results["hamming"]["permutation_p"]
    if p_value is None:
        return
    comparison = "closer together" if p_value <= SIGNIFICANCE_LEVEL else "not clearly closer"
    effect = format_number(results["hamming"]["effect"], 2)
    baselines = _format_baselines(results["estimates"]["hamming_effect"])
    yield (
        f"Messages for one action are {comparison} than messages for different ones: "
        f"permutation p = {format_number(p_value)}, effect {effect}{baselines}."
    )


def _describe_topsim(topsim: Results) -> Iterator[str]:
    if topsim["value"] is None:
        return
    text = f"Topographic similarity is {_format_estimate(topsim['value'], topsim['interval'], 2)}"
    if not (_exceeds_baseline(topsim, "shuffled") and _exceeds_baseline(topsim, "untrained")):
        text += ", which is not clearly above its baselines"
    text += f"{_format_baselines(topsim)}."
    yield text.replace(") (", "; ")  # merge adjacent parentheses


def _describe_best_rule(results: Results) -> Iterator[str]:
    all_bits = results["by_bit"] or []
    # Prefer bits that affect an action, which excludes those that are always received the same.
    effective_bits = [bit for bit in all_bits if bit["pushes"]]
    candidates = [bit for bit in effective_bits or all_bits if bit["rule"]]
    if not candidates:
        return
    best = max(candidates, key=lambda bit: bit["accuracy"] - bit["guessing"])
    # Three standard errors, since this is the best of several bits.
    min_gain = max(MIN_RULE_GAIN, 3 / results["greedy_rows"] ** 0.5)
    if best["accuracy"] - best["guessing"] > min_gain:
        yield (
            f"The clearest rule: bit {best['bit']} is 1 when {best['rule']}. Its accuracy on "
            f"held-out rows is {format_percent(best['accuracy'])}, against "
            f"{format_percent(best['guessing'])} for the majority baseline."
        )


def _describe_channel(results: Results) -> Iterator[str]:
    channel = results["channel"]
    if not channel or not channel["message_error_rate"]:
        return
    text = f"The channel changed {format_percent(channel['message_error_rate'])} of messages."
    if not _is_undersampled(results) and channel["information_bits"] is not None:
        baselines = _format_baselines({"shuffled": channel["shuffled_information_bits"]})
        text += (
            f" The received vocabulary size is {channel['received_vocabulary']:,}, and "
            f"{format_number(channel['information_bits'], 2)} of "
            f"{format_number(channel['sent_entropy_bits'], 2)} bits are transmitted{baselines}."
        )
    yield text
