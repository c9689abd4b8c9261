"""One team's language results, as `analyze` returns them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from analysis.language.bit_rules import describe_bits
from analysis.language.estimates import estimate_metric, try_compute
from analysis.language.language import NO_OBSERVATIONS_REASON, Language
from analysis.language.metric_registry import METRICS, SIGNALLING_METRICS
from analysis.messages import PAD, Messages, factorize_values, find_representative_rows
from analysis.metrics.half_samples import compute_interval
from analysis.metrics.hamming import compute_t_test
from analysis.metrics.lexicon import NO_MEANING
from analysis.metrics.resampling import JointCounts
from analysis.record import TeamRecord
from analysis.statistics.training_curve import TrainingEpisodes
from bitspeak_core.arrays import Floats, Ints


class TeamAnalysis(NamedTuple):
    """What the report needs of one team.

    Attributes:
        record: all of the team's rows.
        language: its greedy rows.
        untrained: its rows before training, if there is a log of them.
        training: its training episodes, if there is a log of them.
        results: its entry in the results of `analyze`.
        deliveries: a row for each delivered message, where teammates communicate.
    """

    record: TeamRecord
    language: Language
    untrained: TeamRecord | None
    training: TrainingEpisodes | None
    results: dict[str, Any]
    deliveries: pa.Table | None = None


def analyze_team(
    record: TeamRecord, language: Language, untrained: TeamRecord | None
) -> dict[str, Any]:
    """Return all of a team's language results. `reasons` explains each one that is None.

    Args:
        record: all of the team's rows.
        language: its greedy rows.
        untrained: its rows before training, if there is a log of them.
    """
    untrained_language = language.create_baseline(untrained) if untrained else None
    shuffled = language.create_shuffled_baseline()
    estimates = {
        name: estimate_metric(name, language, untrained_language, shuffled) for name in METRICS
    }
    signalling = {
        name: estimate_metric(name, language, untrained_language, shuffled)
        for name in SIGNALLING_METRICS
    }
    hamming, hamming_reasons = _run_hamming_tests(language, estimates["hamming_effect"])

    sent = language.sent
    has_observations = language.record.observations is not None
    results = {name: estimate["value"] for name, estimate in estimates.items()} | {
        "rows": len(record),
        "greedy_rows": len(language.record),
        "untrained_rows": 0 if untrained is None else len(untrained),
        "resampled": "rows" if record.episodes is None else "episodes",
        "bits": sent.width if sent.is_bits else None,
        "capacity": 2**sent.width if sent.is_bits else None,
        "mean_length": float(np.average(sent.lengths[sent.codes], weights=language.record.weights)),
        "distances": asdict(language.topsim_options) if has_observations else None,
        "binned_features": _list_binned_features(language) if has_observations else [],
        "estimates": estimates,
        "signalling": signalling,
        "hamming": hamming,
        "by_bit": describe_bits(language) if sent.is_bits else None,
        "channel": _analyze_channel(record, language),
    }

    reasons = {
        name: estimate["reasons"]["value"]
        for name, estimate in estimates.items()
        if estimate["value"] is None
    }
    reasons |= hamming_reasons
    if not sent.is_bits:
        reasons |= dict.fromkeys(("bits", "capacity", "by_bit"), "the messages are not bits")
    if not has_observations:
        reasons["distances"] = NO_OBSERVATIONS_REASON
    if results["channel"] is None:
        reasons["channel"] = "the log has no received messages of the same kind as the sent ones"
    return results | {"reasons": reasons}


def _list_binned_features(language: Language) -> list[str]:
    selected_features = set(language.selected_features)
    return [
        name
        for feature, name in enumerate(language.record.feature_names)
        if feature in selected_features and language.observed_features.is_binned(feature)
    ]


def _run_hamming_tests(
    language: Language, effect_estimate: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the `hamming` results, and the reason for each that is None."""
    results: dict[str, Any] = {"uses": "sent"}
    reasons = {}

    def add_results(keys: list[str], compute_values: Callable[[], Sequence[Any]]) -> None:
        values, reason = try_compute(compute_values)
        if reason is None:
            results.update(zip(keys, values, strict=True))
            return
        for key in keys:
            results[key] = None
            reasons[f"hamming.{key}"] = reason

    def compute_means() -> tuple[Floats, Floats]:
        return language.hamming_groups.compute_mean_distances(language.compute_meanings()[0])

    def compute_p_value() -> float:
        groups = language.hamming_groups
        return groups.compute_permutation_p(language.compute_meanings()[0], language.seed)

    add_results(["groups"], lambda: [_count_messages_by_meaning(language)])
    add_results(
        ["intra_mean", "inter_mean"], lambda: [float(means.mean()) for means in compute_means()]
    )
    add_results(["t", "p"], lambda: compute_t_test(*compute_means()))
    add_results(["permutation_p"], lambda: [compute_p_value()])
    results["effect"] = effect_estimate["value"]
    results["untrained_effect"] = effect_estimate["untrained"]
    return results, reasons


def _count_messages_by_meaning(language: Language) -> dict[str, int]:
    meanings, _ = language.compute_meanings()
    counts = np.bincount(meanings[meanings != NO_MEANING])
    action_names = language.record.action_names
    return {action_names[action]: int(counts[action]) for action in np.flatnonzero(counts)}


def _translate_symbols(received: Messages, alphabet: Sequence[str]) -> Messages:
    """Return the messages with the symbol indices of `alphabet`, extended by those it lacks."""
    merged_alphabet = list(dict.fromkeys([*alphabet, *received.alphabet]))
    indices = {symbol: index for index, symbol in enumerate(merged_alphabet)}
    # PAD is −1, so it indexes the last element.
    mapping = np.array([*(indices[symbol] for symbol in received.alphabet), PAD])
    return replace(received, table=mapping[received.table], alphabet=merged_alphabet)


def _analyze_channel(record: TeamRecord, greedy_language: Language) -> dict[str, Any] | None:
    """Return the error rates and I(sent; received) on all rows, including exploratory ones.

    The result is None if the log has no received messages that compare with the sent ones.
    """
    if not record.received:
        return None
    language = greedy_language
    if len(greedy_language.record) != len(record):
        language = Language(record, greedy_language.seed)
    sent = language.sent
    received = language.record.received
    assert received is not None
    if bool(received.alphabet) != bool(sent.alphabet):
        return None
    if sent.is_bits and received.is_bits and received.width != sent.width:
        return None
    if sent.alphabet:
        received = _translate_symbols(received, sent.alphabet)

    blocks = language.blocks
    pairs = JointCounts.from_codes(sent.codes, received.codes, blocks)
    pair_weights = pairs.counts @ blocks.full_mask
    total_weight = pair_weights.sum()
    width = max(sent.width, received.width)
    # [pairs, width]
    is_error = sent.pad_table(width)[pairs.first] != received.pad_table(width)[pairs.second]

    estimator = language.create_information_estimator(received.codes)
    information_bits, value_reason = try_compute(lambda: blocks.evaluate_statistic(estimator))
    interval, interval_reason = try_compute(
        lambda: compute_interval(estimator, blocks, limits=(0, language.max_entropy))
    )
    reasons = {"information_bits": value_reason, "information_interval": interval_reason}
    shuffled_bits = None
    if record.weights is None:
        shuffled = language.create_shuffled_baseline()
        baseline = shuffled.create_information_estimator(received.codes)
        shuffled_bits, _ = try_compute(lambda: shuffled.blocks.evaluate_statistic(baseline))
    return {
        "uses": "sent and received",
        "error_rates": [float(pair_weights @ column / total_weight) for column in is_error.T],
        "message_error_rate": float(pair_weights @ is_error.any(axis=1) / total_weight),
        "received_vocabulary": len(np.unique(pairs.second)),
        "sent_entropy_bits": METRICS["entropy_bits"].compute_value(language),
        "information_bits": information_bits,
        "information_interval": interval,
        "shuffled_information_bits": shuffled_bits,
        "reasons": {key: reason for key, reason in reasons.items() if reason},
    }


def compute_reward_by_step(record: TeamRecord) -> tuple[Any, Any, Any] | None:
    """Return the [steps] step indices, and the mean and standard deviation of the reward at each.

    The result is None if the log has no rewards, or has neither steps nor episodes.
    """
    steps = record.steps
    if steps is None and record.episodes is not None:
        steps = _infer_steps(record.episodes)
    if record.rewards is None or steps is None:
        return None
    has_reward = np.isfinite(record.rewards)
    if not has_reward.any():
        return None
    steps = steps[has_reward]
    rewards = record.rewards[has_reward]
    step_codes, step_count = factorize_values(steps)
    counts = np.bincount(step_codes)
    means = np.bincount(step_codes, rewards) / counts
    deviations = np.sqrt(np.bincount(step_codes, (rewards - means[step_codes]) ** 2) / counts)
    return steps[find_representative_rows(step_codes, step_count)], means, deviations


def _infer_steps(episodes: Ints) -> Ints:
    """Return the index of each row among the rows of its episode."""
    order = np.argsort(episodes, kind="stable")
    sorted_episodes = episodes[order]
    steps = np.empty(len(order), int)
    steps[order] = np.arange(len(order)) - np.searchsorted(sorted_episodes, sorted_episodes)
    return steps
