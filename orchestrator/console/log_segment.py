"""Reading a range of ticks from a run's training log, without reading the rest."""

from bisect import bisect_right
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from analysis.report.viewer.episodes import MAX_EPISODES, MAX_STEPS
from bitspeak_core.run_directory.layout import LOG_PART_GLOB, RunDirectory
from bitspeak_core.run_directory.log_schema import (
    GREEDY,
    MESSAGE_LOG_SCHEMA,
    PLAY_MODES,
    get_non_observation_columns,
)

TARGET_STEP_COUNT = 25  # several short episodes are read together, up to about this many steps
TICK_COLUMN_INDEX = 0


def _read_first_tick(part: Path) -> int:
    row_group = pq.read_metadata(part).row_group(0)
    return int(row_group.column(TICK_COLUMN_INDEX).statistics.min)


def _read_last_tick(part: Path) -> int:
    metadata = pq.read_metadata(part)
    row_group = metadata.row_group(metadata.num_row_groups - 1)
    return int(row_group.column(TICK_COLUMN_INDEX).statistics.max)


def _filter_if_any(rows: pa.Table, condition: pc.Expression) -> pa.Table:
    """Return the rows that satisfy `condition`, or all rows if none does."""
    matching_rows = rows.filter(condition)
    return matching_rows if len(matching_rows) else rows


class LogSegment:
    """One team's rows of consecutive ticks.

    Args:
        run: the run whose training log is read.
        team: the team's name.
        last_tick: the segment ends at this tick, or at the last one on disk if that is earlier.
        tick_count: the length of the segment.
    """

    def __init__(self, run: RunDirectory, team: str, last_tick: int, tick_count: int) -> None:
        parts = sorted(run.get_log_directory("train").glob(LOG_PART_GLOB))[1:]  # the first is empty
        parts = parts[: bisect_right(parts, last_tick, key=_read_first_tick)]
        last_tick = min(last_tick, _read_last_tick(parts[-1])) if parts else 0
        preceding_tick = last_tick - tick_count
        parts = parts[bisect_right(parts, preceding_tick, key=_read_last_tick) :]
        self._dataset = ds.dataset(parts or pa.Table.from_batches([], MESSAGE_LOG_SCHEMA))
        tick = pc.field("tick")
        self._filter = (pc.field("team") == team) & (preceding_tick < tick) & (tick <= last_tick)

    def read_messages(self) -> pa.Table:
        """Return the segment's rows, without the observation columns."""
        return self._read_rows(get_non_observation_columns(self._dataset.schema), self._filter)

    def read_latest_episodes(self) -> pa.Table:
        """Return all columns of the latest episodes, preferring greedy and then finished ones."""
        columns = ["episode", "step", "terminated", "truncated"]
        has_rollout_mode = "play" in self._dataset.schema.names
        if has_rollout_mode:
            columns.append("play")
        rows = self._read_rows(columns, self._filter)
        if has_rollout_mode:
            rows = _filter_if_any(rows, pc.field("play") == PLAY_MODES[GREEDY])
        rows = _filter_if_any(rows, pc.field("terminated") | pc.field("truncated"))

        latest_rows = rows.slice(max(len(rows) - MAX_STEPS, 0))
        episode_length = 1 + max(latest_rows["step"].to_pylist(), default=0)
        episode_count = min(max(TARGET_STEP_COUNT // episode_length, 1), MAX_EPISODES)
        newest_first = list(dict.fromkeys(reversed(latest_rows["episode"].to_pylist())))
        episodes = pa.array(newest_first[:episode_count], pa.int64())
        return self._read_rows(None, self._filter & pc.field("episode").isin(episodes))

    def _read_rows(self, columns: list[str] | None, row_filter: pc.Expression) -> pa.Table:
        return self._dataset.to_table(columns, row_filter, use_threads=False)
