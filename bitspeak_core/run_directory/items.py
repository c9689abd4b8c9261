"""A game's items, and the Parquet format in which they are stored and transmitted."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bitspeak_core.arrays import Floats
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.observations import ObservationPart

PART_METADATA_KEY = b"bitspeak.item"


class ItemTable(NamedTuple):
    rows: Floats  # [items, columns]. A categorical attribute is its value's index, from 0
    part: ObservationPart  # describes one row

    def to_parquet(self) -> bytes:
        metadata = {PART_METADATA_KEY: json.dumps(self.part._asdict())}
        table = pa.table(list(self.rows.T), names=list(self.part.names), metadata=metadata)
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink)
        return bytes(sink.getvalue())

    @staticmethod
    def from_parquet(data: bytes) -> ItemTable:
        """Return the items that `to_parquet` wrote. Raise BadInput for any other data."""
        try:
            table = pq.ParquetFile(pa.BufferReader(data)).read()
            part = ObservationPart(**json.loads(table.schema.metadata[PART_METADATA_KEY]))
            rows = np.column_stack([column.to_numpy() for column in table.columns])
        except pa.ArrowException, OSError, LookupError, TypeError, ValueError:
            raise BadInput("the run's copy of its items, items.parquet, is damaged") from None
        return ItemTable(rows, part)
