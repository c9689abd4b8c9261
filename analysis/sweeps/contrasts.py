"""One metric against one varied setting: per-seed values, intervals and paired differences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from analysis.report.labels import METRIC_LABELS
from analysis.statistics.intervals import (
    UNLIMITED,
    Interval,
    Limits,
    compute_t_interval,
    get_difference_limits,
)
from analysis.sweeps.cells import AS_TRAINED, Row, get_channel_name, get_limits

CHANNEL_KEY = "eval_fault"
RETURN_PREFIXES = ("return_", "held_out.return_", "cross_play.")
SCORE_PREFIXES = ("return_mean", "held_out.", "info.", "cross_play.")  # of task performance
NON_NEGATIVE_MEASURES = ("return_std", "mean_length", "train_seconds", "vocabulary")
# Numeric columns that describe the evaluation, or that are drawn as baselines of the return.
NON_MEASURE_COLUMNS = (
    "seed",
    "episodes",
    "held_out.items",
    "return_least",
    "return_most",
    "return_still",
    "return_random",
)


class SeedSummary(NamedTuple):
    """A metric at one combination of settings."""

    seed_values: dict[int, float]  # by seed. Empty if the metric is undefined in every run
    interval: Interval
    limits: Limits  # the metric's possible range


class PairedDifference(NamedTuple):
    seed_count: int
    interval: Interval


class Contrast(NamedTuple):
    """One team's metric as a function of one setting."""

    team: str
    measure: str  # a column of results.csv
    setting: str  # "" if nothing is varied
    # Keyed by a label of the other settings' values, and then by this setting's value.
    series: dict[str, dict[Any, SeedSummary]]
    other_settings: Sequence[str]

    @property
    def label(self) -> str:
        """The metric's display name."""
        return _get_measure_label(self.measure)

    @property
    def axis(self) -> str:
        """The setting's display name."""
        return get_setting_label(self.setting)

    @property
    def values(self) -> list[Any]:
        """The setting's distinct values, in order of first appearance."""
        all_values = (value for summaries in self.series.values() for value in summaries)
        return list(dict.fromkeys(all_values))


def get_setting_label(key: str) -> str:
    """Return the display name of a varied setting."""
    return "evaluation channel" if key == CHANNEL_KEY else key


def _get_measure_label(measure: str) -> str:
    if measure in METRIC_LABELS:
        return METRIC_LABELS[measure]
    if measure.startswith("return_"):
        return f"Return: {measure.removeprefix('return_').replace('_', ' ')}"
    name = measure.removeprefix("held_out.").removeprefix("info.")
    label = name
    if measure.startswith("held_out."):
        label += " on held-out items"
    if name in METRIC_LABELS.values():  # an environment's info key must not hide a built-in metric
        label += " (info)"
    return label


def compute_paired_difference(
    summary: SeedSummary, reference: SeedSummary
) -> PairedDifference | None:
    """Return `summary` minus `reference` over the seeds that both have, or None if none."""
    seeds = sorted(summary.seed_values.keys() & reference.seed_values.keys())
    if not seeds:
        return None
    differences = [summary.seed_values[seed] - reference.seed_values[seed] for seed in seeds]
    low = min(summary.limits[0], reference.limits[0])
    high = max(summary.limits[1], reference.limits[1])
    limits = get_difference_limits((low, high))
    return PairedDifference(len(seeds), compute_t_interval(np.array(differences), limits=limits))


def compute_contrasts(rows: Sequence[Row], varied_keys: Sequence[str]) -> Iterator[Contrast]:
    """Yield a contrast for each metric, team and varied setting.

    Failed runs are skipped. The evaluation channel counts as a setting.
    """
    rows = [row for row in rows if not row["error"]]
    settings = [key for key in (*varied_keys, CHANNEL_KEY) if len({row[key] for row in rows}) > 1]
    rows_by_team = group_rows_by_team(rows)
    for measure in _list_measures(rows, varied_keys):
        for team, team_rows in rows_by_team.items():
            if all(row.get(measure) is None for row in team_rows):
                continue
            series_keys = list(settings)
            if CHANNEL_KEY in settings and _is_channel_independent(measure, team_rows):
                series_keys.remove(CHANNEL_KEY)
            for setting in settings or [""]:
                other_settings = [key for key in series_keys if key != setting]
                series = _compute_series(team_rows, measure, setting, other_settings)
                yield Contrast(team, measure, setting, series, other_settings)


def group_rows_by_team(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Return each team's rows, in their original order."""
    rows_by_team = defaultdict(list)
    for row in rows:
        rows_by_team[row["team"]].append(row)
    return rows_by_team


def _list_measures(rows: Sequence[Row], varied_keys: Sequence[str]) -> list[str]:
    """Return the numeric columns that are metrics, with those of task performance first."""
    numeric_keys = dict.fromkeys(
        key for row in rows for key, value in row.items() if isinstance(value, int | float)
    )
    measures = [key for key in numeric_keys if key not in (*varied_keys, *NON_MEASURE_COLUMNS)]
    return sorted(measures, key=lambda key: not key.startswith(SCORE_PREFIXES))


def _is_channel_independent(measure: str, rows: Sequence[Row]) -> bool:
    """Return whether each run has the same value of `measure` on every evaluation channel.

    That holds for the language metrics of a game, which are computed from the sent messages.
    """
    runs = {row["run"] for row in rows}
    run_values = {(row["run"], row.get(measure)) for row in rows}
    return len(run_values) == len(runs)


def _compute_series(
    rows: Sequence[Row], measure: str, setting: str, other_settings: Sequence[str]
) -> dict[str, dict[Any, SeedSummary]]:
    groups: dict[str, dict[Any, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        series_name = ", ".join(_describe_setting(row, key) for key in other_settings)
        value = row.get(setting, "all")
        if setting == CHANNEL_KEY:
            value = get_channel_name(value)
        groups[series_name][value].append(row)
    return {
        name: {value: _summarize_seeds(group, measure) for value, group in rows_by_value.items()}
        for name, rows_by_value in groups.items()
    }


def _describe_setting(row: Row, key: str) -> str:
    value = row[key]
    if key != CHANNEL_KEY:
        return f"{key}={value}"
    if value in (AS_TRAINED, "none"):
        return f"tested {get_channel_name(value)}"
    return f"tested under {value}"


def _summarize_seeds(rows: Sequence[Row], measure: str) -> SeedSummary:
    measured_rows = [row for row in rows if row.get(measure) is not None]
    if not measured_rows:
        return SeedSummary({}, Interval(np.nan, None, None), UNLIMITED)
    limits = _get_measure_limits(measured_rows, measure)
    seed_values = {row["seed"]: row[measure] for row in measured_rows}
    interval = compute_t_interval(np.array(list(seed_values.values()), float), limits=limits)
    return SeedSummary(seed_values, interval, limits)


def _get_measure_limits(rows: Sequence[Row], measure: str) -> Limits:
    if measure in NON_NEGATIVE_MEASURES:
        return get_limits(rows, measure, default=(0, np.inf))
    if measure.startswith(RETURN_PREFIXES):
        return get_limits(rows, "return_mean")
    return get_limits(rows, measure)
