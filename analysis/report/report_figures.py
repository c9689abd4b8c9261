"""A team's figures in the report: selecting the data for each, and writing its caption."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from analysis.io.sources import UNBOUNDED_TICK, LogSource
from analysis.language.analysis_results import TeamAnalysis, compute_reward_by_step
from analysis.language.estimates import try_compute
from analysis.language.language import Language
from analysis.language.probes import compute_drift, compute_topsim_curve
from analysis.metrics.codes import compute_hamming_distances
from analysis.metrics.information import compute_information
from analysis.metrics.lexicon import NO_MEANING
from analysis.plots.language import (
    MAX_ZIPF_POINTS,
    UNTRAINED_LABEL,
    FaultSpan,
    plot_action_heatmap,
    plot_bit_usage,
    plot_drift,
    plot_hamming_matrix,
    plot_information_by_position,
    plot_learning_curve,
    plot_length_by_rank,
    plot_metric_curve,
    plot_reward_curves,
    plot_zipf_curves,
)
from analysis.record import TeamRecord
from analysis.report.message_map import create_message_map_figure
from analysis.report.rendering import SavedFigure
from analysis.statistics.training_curve import TrainingEpisodes
from analysis.statistics.verdict import get_baseline_labels
from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.config.schema import Settings
from bitspeak_core.run_directory.metrics import read_custom_metrics

MAX_HEATMAP_MESSAGES = 20
MAX_HEATMAP_ACTIONS = 24
MAX_HAMMING_MESSAGES = 200
MAX_MAP_MESSAGES = 8
MAX_INFORMATION_FEATURES = 24
MAX_INFORMATION_POSITIONS = 64
MAX_INFORMATION_ROWS = 20_000
CURVE_LABEL_BY_ROLLOUT_MODE = {"greedy": "greedy play", "exploring": "exploring play"}
TOPSIM_CAPTION = (
    "On the probe observations, which come from a random policy, so the last value may differ from "
    "the table's."
)
LEARNING_BASELINES = ("still", "random", "full_sight")


def create_training_figures(
    directory: Path,
    source: LogSource,
    team: str,
    episodes: TrainingEpisodes | None,
    probe: TeamRecord | None,
    language: Language,
) -> Iterator[SavedFigure]:
    """Save and yield the curves of the return, drift, topsim and custom metrics that have data.

    Args:
        directory: where the figures are saved.
        source: the run, and the range of its ticks to show.
        team: the team's name.
        episodes: the team's training episodes in that range.
        probe: the team's rows of the probe log.
        language: the analyzed language, whose distances the topsim curve uses.
    """
    settings = source.settings
    if not source.run or not settings:
        return
    first_tick, last_tick = source.tick_range or (0, UNBOUNDED_TICK)
    last_tick = min(last_tick, source.run.read_run_json()["tick"])
    fault_spans = _get_fault_spans(settings, first_tick, last_tick)
    if episodes and len(episodes.returns):
        team_summary = source.summary.get("teams", {}).get(team, {})
        baselines = team_summary.get("baselines", {})
        yield _create_learning_figure(
            directory / "learning", episodes, settings, baselines, fault_spans
        )
    if probe and probe.ticks is not None:
        is_in_range = (first_tick <= probe.ticks) & (probe.ticks <= last_tick)
        if is_in_range.any():
            probe = probe.select_rows(is_in_range)
            yield _create_drift_figure(directory / "drift", probe, fault_spans)
            ticks, values = compute_topsim_curve(probe, language)
            if len(ticks) > 1:
                plot_metric_curve(directory / "topsim", "topsim", ticks, values, fault_spans)
                yield SavedFigure(directory / "topsim", "Topsim over training", TOPSIM_CAPTION)
    if settings.record.custom_metrics:
        curves = read_custom_metrics(source.run, team)
        yield from _create_custom_figures(directory, curves, (first_tick, last_tick), fault_spans)


def _create_custom_figures(
    directory: Path,
    curves: Mapping[str, tuple[list[int], list[float]]],
    tick_range: tuple[int, int],
    fault_spans: list[FaultSpan],
) -> Iterator[SavedFigure]:
    first_tick, last_tick = tick_range
    for number, (name, curve) in enumerate(curves.items(), start=1):
        points = [
            point for point in zip(*curve, strict=True) if first_tick <= point[0] <= last_tick
        ]
        if points:
            stem = directory / f"custom-{number}"
            ticks, values = zip(*points, strict=True)
            plot_metric_curve(stem, name, ticks, values, fault_spans)
            caption = "From record.custom_metrics, on the probe observations."
            yield SavedFigure(stem, f"{name} over training", caption)


def _get_fault_spans(settings: Settings, first_tick: int, last_tick: int) -> list[FaultSpan]:
    """Return the span of each fault that is active in this range of ticks, clipped to it."""
    spans = []
    for fault in settings.faults:
        start = max(fault.start, first_tick)
        end = min(fault.end or last_tick, last_tick)
        if start < end:
            spans.append((start, end, fault.untimed_spec))
    return spans


def _create_learning_figure(
    stem: Path,
    episodes: TrainingEpisodes,
    settings: Settings,
    baselines: Mapping[str, float],
    fault_spans: list[FaultSpan],
) -> SavedFigure:
    labels = get_baseline_labels(settings.env) | {"full_sight": "full sight"}
    baseline_by_label = {
        labels[key]: baselines[key] for key in LEARNING_BASELINES if key in baselines
    }
    curves = {}
    for mode, label in CURVE_LABEL_BY_ROLLOUT_MODE.items():
        mode_episodes = episodes.select_rows(episodes.rollout_modes == mode)
        if len(mode_episodes.returns):
            curves[label] = mode_episodes.compute_curve(settings.record.metrics_every)
    plot_learning_curve(stem, curves, baseline_by_label, fault_spans)
    caption = "The pair's training episodes, up to the first unfinished one."
    if fault_spans:
        caption += " Shading marks faults."
    return SavedFigure(stem, "Learning", caption)


def _create_drift_figure(
    stem: Path, probe: TeamRecord, fault_spans: list[FaultSpan]
) -> SavedFigure:
    ticks, curves = compute_drift(probe)
    plot_drift(stem, ticks, curves, fault_spans)
    caption = "Agreement with the last probe shown, on a fixed set of probe observations."
    return SavedFigure(stem, "Language drift", caption)


def create_language_figures(directory: Path, team: TeamAnalysis) -> Iterator[SavedFigure]:
    """Save and yield each figure of the team's language for which its log has the data."""
    record = team.record
    language = team.language
    results = team.results
    meanings, _ = try_compute(lambda: language.compute_meanings()[0])
    if meanings is not None:
        yield create_heatmap_figure(directory / "heatmap", language)
    if results["hamming"]["permutation_p"] is not None:
        yield create_hamming_figure(directory / "hamming", language)
    if record.observations is not None:
        colored_codes = _rank_messages(language.record)[:MAX_MAP_MESSAGES]
        yield create_message_map_figure(directory / "map", language, colored_codes, meanings)
    has_few_features = 1 < len(record.feature_names) <= MAX_INFORMATION_FEATURES
    if has_few_features and (record.attributes or not results["bits"]):
        yield _create_information_figure(directory / "positions", language)

    records = {"this log": record}
    if team.untrained:
        records[UNTRAINED_LABEL] = team.untrained
    reward_figure = _create_reward_figure(directory / "reward", records)
    if reward_figure is not None:
        yield reward_figure
    greedy_records = {label: log.select_greedy_rows() for label, log in records.items()}
    yield _create_zipf_figure(directory / "zipf", greedy_records)
    if not language.sent.is_fixed_length:
        yield _create_length_figure(directory / "length", greedy_records)
    if results["by_bit"]:
        yield _create_bit_usage_figure(directory / "bits", results)


def _count_messages(record: TeamRecord) -> Floats:
    """Return the weighted count of each sent message, indexed by its code."""
    return np.bincount(record.sent.codes, record.weights).astype(float)


def _rank_messages(record: TeamRecord) -> Ints:
    """Return the codes of the sent messages, the most frequent first."""
    return np.argsort(-_count_messages(record), kind="stable")


def _create_reward_figure(stem: Path, records: Mapping[str, TeamRecord]) -> SavedFigure | None:
    """Return None if no record has rewards for more than one step of an episode."""
    curves = {}
    for label, record in records.items():
        curve = compute_reward_by_step(record)
        if curve:
            curves[label] = curve
    if all(len(steps) <= 1 for steps, _, _ in curves.values()):
        return None
    plot_reward_curves(stem, curves)
    caption = "The environment's unshaped reward, over the episodes that reach each step."
    return SavedFigure(stem, "Reward by step", caption)


def _create_zipf_figure(stem: Path, records: Mapping[str, TeamRecord]) -> SavedFigure:
    counts = {label: _count_messages(record) for label, record in records.items()}
    plot_zipf_curves(stem, counts)
    caption = "A straight line of slope −1 would be Zipf's law."
    if max(map(len, counts.values())) > MAX_ZIPF_POINTS:
        caption += " The ranks shown are evenly spaced on the logarithmic axis."
    return SavedFigure(stem, "Zipf curve", caption)


def _create_length_figure(stem: Path, records: Mapping[str, TeamRecord]) -> SavedFigure:
    lengths = {
        label: record.sent.lengths[_rank_messages(record)] for label, record in records.items()
    }
    plot_length_by_rank(stem, lengths)
    caption = (
        "A rising line is Zipf's law of abbreviation: more frequent messages are shorter. "
        "Each point is the mean from its rank up to the next point's."
    )
    return SavedFigure(stem, "Length by frequency", caption)


def _create_bit_usage_figure(stem: Path, results: Mapping[str, Any]) -> SavedFigure:
    fractions = {
        "sent as 1": [bit["ones"] for bit in results["by_bit"]],
        "redundancy with another bit": [bit["redundancy"] for bit in results["by_bit"]],
    }
    if results["channel"]:
        fractions["error rate"] = results["channel"]["error_rates"]
    plot_bit_usage(stem, fractions)
    caption = "A bit that is constant, or that another bit determines, adds no information."
    return SavedFigure(stem, "Use of each bit", caption)


def _create_information_figure(stem: Path, language: Language) -> SavedFigure:
    """Plot I(position; feature) / H(position) for each message position and feature."""
    sent = language.sent
    rng = np.random.default_rng(language.seed)
    rows = rng.permutation(len(sent.codes))[:MAX_INFORMATION_ROWS]
    weights = language.record.weights
    if weights is not None:
        weights = weights[rows]
    information = []  # [positions, features]
    for symbols in sent.table[sent.codes[rows], :MAX_INFORMATION_POSITIONS].T:
        entropy = compute_information(symbols, symbols, weights)
        normalizer = entropy or 1  # a constant position has no information
        information.append(
            [
                compute_information(symbols, levels[rows], weights) / normalizer
                for levels, _ in language.feature_levels
            ]
        )
    unit = "bit" if sent.is_bits else "symbol"
    feature_names = language.record.feature_names
    plot_information_by_position(stem, np.transpose(information), feature_names, unit)
    caption = "Mutual information. In a compositional language, each column has one dark cell."
    if len(rows) < len(sent.codes):
        caption += f" From a random {len(rows):,} of {len(sent.codes):,} greedy steps."
    if sent.width > MAX_INFORMATION_POSITIONS:
        caption += f" The first {MAX_INFORMATION_POSITIONS} of {sent.width:,} {unit}s."
    return SavedFigure(stem, f"What each {unit} encodes", caption)


def create_heatmap_figure(stem: Path, language: Language) -> SavedFigure:
    """Save and return the heatmap of P(action | message) for the most frequent messages."""
    codes = _rank_messages(language.record)[:MAX_HEATMAP_MESSAGES]
    meanings, _ = language.compute_meanings()
    action_names = language.record.action_names
    action_count = len(action_names)
    # Group the messages by meaning, with those that have none last.
    sort_keys = np.where(meanings[codes] == NO_MEANING, action_count, meanings[codes])
    codes = codes[np.argsort(sort_keys, kind="stable")]

    joint = language.message_action_counts
    joint_counts = joint.counts @ language.blocks.full_mask
    counts = np.zeros((len(codes), action_count))
    for row, code in enumerate(codes):
        mask = joint.first == code
        counts[row] = np.bincount(joint.second[mask], joint_counts[mask], minlength=action_count)
    row_sums = counts.sum(axis=1, keepdims=True)
    # A message may have no known action, and then its row is 0.
    probabilities: Floats = counts / np.maximum(row_sums, 1e-300)

    selection = "All" if len(codes) == len(meanings) else f"The {len(codes)} most frequent of"
    caption = f"{selection} {len(meanings):,} sent messages, on greedy steps."
    if action_count > MAX_HEATMAP_ACTIONS:
        probabilities, action_names = _merge_rare_actions(probabilities, action_names)
        caption += f" The last column is the sum over {action_names[-1]}."
    plot_action_heatmap(stem, probabilities, language.sent.to_strings(codes), action_names)
    return SavedFigure(stem, "Action given message", caption)


def _merge_rare_actions(probabilities: Floats, action_names: list[str]) -> tuple[Floats, list[str]]:
    """Return at most MAX_HEATMAP_ACTIONS columns and their names. The last sums all the others."""
    actions = np.argsort(-probabilities.sum(axis=0), kind="stable")[: MAX_HEATMAP_ACTIONS - 1]
    actions = np.sort(actions[probabilities[:, actions].any(axis=0)])
    remainder = np.delete(probabilities, actions, axis=1).sum(axis=1)
    names = [action_names[action] for action in actions]
    names.append(f"{len(action_names) - len(actions)} other actions")
    return np.column_stack([probabilities[:, actions], remainder]), names


def create_hamming_figure(stem: Path, language: Language) -> SavedFigure:
    """Save and return the matrix of Hamming distances between messages, grouped by meaning."""
    meanings, _ = language.compute_meanings()
    meaningful_codes = np.flatnonzero(meanings != NO_MEANING)
    rng = np.random.default_rng(language.seed)
    codes = np.sort(rng.permutation(meaningful_codes)[:MAX_HAMMING_MESSAGES])
    codes = codes[np.argsort(meanings[codes], kind="stable")]
    messages = language.sent.table[codes]
    actions, group_sizes = np.unique(meanings[codes], return_counts=True)
    plot_hamming_matrix(
        stem,
        distances=compute_hamming_distances(messages, messages),
        messages=language.sent.to_strings(codes),
        group_sizes=group_sizes,
        actions=[language.record.action_names[action] for action in actions],
    )
    selection = "All" if len(codes) == len(meaningful_codes) else f"A random {len(codes)} of"
    caption = (
        f"{selection} {len(meaningful_codes):,} sent messages with a meaning. "
        "Each square holds one action's messages, and is labeled where there is space."
    )
    return SavedFigure(stem, "Hamming distances", caption)
