"""Writing one message log: a directory of Parquet parts that is readable at every moment."""

import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bitspeak_core.run_directory.atomic_write import StagingDirectory
from bitspeak_core.run_directory.layout import LOG_PART_GLOB, get_part_path
from bitspeak_core.run_directory.log_schema import MESSAGE_LOG_SCHEMA, PIXELS_FIELD

MAX_PART_BYTES = 2**25
FLUSH_INTERVAL_SECONDS = 2.0
ROW_GROUP_SIZE = 2**18
DICTIONARY_COLUMNS = ["team", "agent", "sent", "received", "faults", "play", "pixels.list.element"]


class LogWriter:
    """Buffers rows, and writes them atomically as numbered parts.

    Part 0 has the schema and no rows, because some readers reject an empty directory.

    Attributes:
        part_count: the number of parts that have rows.
    """

    def __init__(self, directory: Path, stage: StagingDirectory) -> None:
        self.part_count = 0
        self._directory = directory
        self._stage = stage
        self._buffer: list[pa.Table] = []
        self._last_flush_time = time.monotonic()
        if not directory.exists():
            files = {self._get_part_path(0).name: _serialize_schema(MESSAGE_LOG_SCHEMA)}
            stage.create_directory(directory, files)

    def add_rows(self, rows: pa.Table) -> None:
        """Buffer `rows`, and flush after FLUSH_INTERVAL_SECONDS or MAX_PART_BYTES."""
        self._buffer.append(rows)
        is_due = time.monotonic() - self._last_flush_time > FLUSH_INTERVAL_SECONDS
        if is_due or sum(table.nbytes for table in self._buffer) > MAX_PART_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write any buffered rows as a new part."""
        if any(table.num_rows for table in self._buffer):
            rows = pa.concat_tables(self._buffer)
            # Readers need one schema for all parts. The first rows determine it.
            if self.part_count == 0:
                self._stage.write_file(self._get_part_path(0), _serialize_schema(rows.schema))
            columns = pq.read_schema(self._get_part_path(self.part_count)).names
            data = _serialize_rows(rows.select(columns))
            self._stage.write_file(self._get_part_path(self.part_count + 1), data)
            self.part_count += 1
        self._buffer = []
        self._last_flush_time = time.monotonic()

    def roll_back(self, part_count: int) -> None:
        """Discard the buffered rows, and every part after the first `part_count`."""
        last_path = self._get_part_path(part_count)
        for path in sorted(self._directory.glob(LOG_PART_GLOB), reverse=True):
            if path > last_path:
                path.unlink()
        self.part_count = part_count
        self._buffer = []

    def _get_part_path(self, index: int) -> Path:
        return get_part_path(self._directory, index)


def _serialize_schema(schema: pa.Schema) -> bytes:
    return _serialize_rows(pa.Table.from_batches([], schema))


def _serialize_rows(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows,
        sink,
        use_dictionary=DICTIONARY_COLUMNS,
        write_statistics=["tick", "episode"],
        row_group_size=ROW_GROUP_SIZE,
        compression="zstd" if PIXELS_FIELD.name in rows.column_names else "snappy",
    )
    return bytes(sink.getvalue())
