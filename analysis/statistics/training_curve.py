"""The returns of a run's training episodes, by the tick at which each began.

Indexing them by the tick at which they end would bias the first points toward short episodes.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io.files import open_parquet_dataset
from analysis.io.sources import add_path_to_errors
from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.run_directory.layout import RunDirectory
from bitspeak_core.run_directory.log_schema import MEMBER_INDEX_FIELDS
from bitspeak_core.run_directory.migrations import DEFAULT_PLAY

BATCH_ROWS = 2**20
MIN_CURVE_POINTS = 10
MAX_CURVE_POINTS = 300
MIN_EPISODES_PER_POINT = 8

MEMBER_COLUMNS = [field.name for field in MEMBER_INDEX_FIELDS]
EPISODE_KEYS = ["team", "play", "episode"]
# These are associative, so they combine both steps and the partial results of batches.
TRAJECTORY_AGGREGATIONS = {
    "reward": "sum",
    "start": "min",
    "tick": "max",
    "done": "any",
    **dict.fromkeys(MEMBER_COLUMNS, "min"),
}


class TrainingEpisodes(NamedTuple):
    """One team's complete training episodes. Each field has shape [episodes].

    Attributes:
        start_ticks: the tick of each episode's first step.
        returns: its return, averaged over the team's agents.
        rollout_modes: its `play` value in the log, one of PLAY_MODES.
        observer_indices: its Observer's index in a population, or 0.
        explorer_indices: its Explorer's index in a population, or 0.
    """

    start_ticks: Ints
    returns: Floats
    rollout_modes: Any
    observer_indices: Ints
    explorer_indices: Ints

    def select_rows(self, rows: Any) -> TrainingEpisodes:
        """Return the episodes that a mask or an index array selects."""
        return TrainingEpisodes(*(column[rows] for column in self))

    def select_ticks(self, ticks: tuple[int, int] | None) -> TrainingEpisodes:
        """Return the episodes that start in the half-open range `ticks`, or all for None."""
        if not ticks:
            return self
        start, stop = ticks
        return self.select_rows((start <= self.start_ticks) & (self.start_ticks < stop))

    def compute_curve(self, min_bin_width: int) -> tuple[Floats, Floats]:
        """Return the mean start tick and mean return in bins of at least `min_bin_width` ticks."""
        point_count = max(len(self.start_ticks) // MIN_EPISODES_PER_POINT, MIN_CURVE_POINTS)
        point_count = min(point_count, MAX_CURVE_POINTS)
        bin_width = max(min_bin_width, int(np.ptp(self.start_ticks)) // point_count)
        _, bin_codes, counts = np.unique(
            self.start_ticks // bin_width, return_inverse=True, return_counts=True
        )
        mean_ticks = np.bincount(bin_codes, self.start_ticks) / counts
        mean_returns = np.bincount(bin_codes, self.returns) / counts
        return mean_ticks, mean_returns


def read_training_episodes(run: RunDirectory) -> dict[str, TrainingEpisodes]:
    """Return each team's episodes that began before the first one that is unfinished in the log."""
    trajectories = _read_trajectories(run)
    if trajectories is None:
        return {}
    is_at_last_tick = pc.field("tick") == pc.max(trajectories["tick"])
    unfinished = trajectories.filter(~pc.field("done") & is_at_last_tick)
    if len(unfinished):
        trajectories = trajectories.filter(pc.field("start") < pc.min(unfinished["start"]))

    aggregations = [("reward", "mean"), ("start", "min"), ("done", "all")]
    aggregations += [(name, "min") for name in MEMBER_COLUMNS]
    episodes = (
        trajectories.group_by(EPISODE_KEYS, use_threads=False)
        .aggregate(aggregations)
        .filter(pc.field("done_all"))
    )
    episodes_by_team = {}
    for team in episodes["team"].unique().to_pylist():
        rows = episodes.filter(pc.field("team") == team)
        episodes_by_team[team] = TrainingEpisodes(
            start_ticks=rows["start_min"].to_numpy(),
            returns=rows["reward_mean"].to_numpy(),
            rollout_modes=rows["play"].to_numpy(),
            observer_indices=rows["observer_min"].to_numpy(),
            explorer_indices=rows["explorer_min"].to_numpy(),
        )
    return episodes_by_team


def _read_trajectories(run: RunDirectory) -> pa.Table | None:
    """Return a row for each agent in each training episode, or None if the log is empty."""
    directory = run.get_log_directory("train")
    with add_path_to_errors(directory):
        log = open_parquet_dataset(directory)
        batches = log.to_batches(_build_projection(log.schema), batch_size=BATCH_ROWS)
        tables = [_aggregate_trajectories(pa.table(batch)) for batch in batches if len(batch)]
    if not tables:
        return None
    return _aggregate_trajectories(pa.concat_tables(tables))


def _build_projection(schema: pa.Schema) -> dict[str, Any]:
    """Return the expression for each column to read, with defaults for those the log lacks."""
    columns = {
        "episode": pc.field("episode"),
        "reward": pc.field("reward"),
        "tick": pc.field("tick"),
        "team": pc.field("team").cast(pa.string()),
        "agent": pc.field("agent").cast(pa.string()),
        "start": pc.field("tick") - pc.field("step"),
        "done": pc.field("terminated") | pc.field("truncated"),
        "play": pc.scalar(DEFAULT_PLAY),
    }
    if "play" in schema.names:
        columns["play"] = pc.coalesce(pc.field("play").cast(pa.string()), pc.scalar(DEFAULT_PLAY))
    for name in MEMBER_COLUMNS:
        columns[name] = pc.field(name) if name in schema.names else pc.scalar(0)
    return columns


def _aggregate_trajectories(rows: pa.Table) -> pa.Table:
    groups = rows.group_by([*EPISODE_KEYS, "agent"], use_threads=False)
    table = groups.aggregate(list(TRAJECTORY_AGGREGATIONS.items()))
    return table.rename_columns(
        {f"{name}_{function}": name for name, function in TRAJECTORY_AGGREGATIONS.items()}
    )
