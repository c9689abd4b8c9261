"""A thread-safe buffer of the latest log rows, which a console reads without blocking the run."""

import threading
import time

import pyarrow as pa

from bitspeak_core.run_directory.log_schema import get_non_observation_columns, pack_rows

MAX_RECENT_ROWS = 2048
POLL_TIMEOUT_SECONDS = 0.5
WATCHED_SECONDS = 3.0  # how long after a read a console is taken to be open


class RecentRows:
    """The last MAX_RECENT_ROWS rows of the training log, without their observations."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._rows: pa.Table | None = None
        self._tick_count = 0
        self._watched_until = 0.0

    @property
    def is_watched(self) -> bool:
        """Whether the rows were read in the last WATCHED_SECONDS."""
        return time.monotonic() < self._watched_until

    def clear(self) -> None:
        with self._condition:
            self._rows = None
            self._tick_count = 0

    def add_rows(self, rows: pa.Table, tick_count: int) -> None:
        """Append `rows`. `tick_count` is the number of ticks that the run has completed."""
        rows = rows.select(get_non_observation_columns(rows.schema))
        with self._condition:
            if self._rows is not None:
                rows = pa.concat_tables([self._rows, rows])
            self._rows = rows.slice(max(len(rows) - MAX_RECENT_ROWS, 0))
            self._tick_count = tick_count
            self._condition.notify_all()

    def get_packed_rows(self, tick: int) -> bytes:
        """Return the rows as Arrow IPC, after waiting up to POLL_TIMEOUT_SECONDS for `tick`."""
        self._watched_until = time.monotonic() + WATCHED_SECONDS
        with self._condition:
            self._condition.wait_for(lambda: self._tick_count > tick, POLL_TIMEOUT_SECONDS)
            rows = self._rows
        return b"" if rows is None else pack_rows(rows.combine_chunks())
