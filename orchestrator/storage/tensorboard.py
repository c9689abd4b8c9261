"""Copying the scalars of metrics.csv to TensorBoard's event files."""

import shutil
from collections.abc import Iterable, Mapping
from typing import Any

from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import RunDirectory
from bitspeak_core.run_directory.metrics import read_metrics

NON_SCALAR_COLUMNS = ("tick", "team", "faults")


class TensorBoardWriter:
    """Starts by rewriting the events from metrics.csv, so a resumed run has each point once."""

    def __init__(self, run: RunDirectory) -> None:
        try:
            from tensorboard.summary import Writer
        except ImportError:
            raise BadInput("record.tensorboard needs: pip install tensorboard") from None
        shutil.rmtree(run.tensorboard, ignore_errors=True)
        self._writer = Writer(str(run.tensorboard))
        self.add_metrics(read_metrics(run).to_pylist())

    def add_metrics(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Write each numeric value in these rows of metrics.csv, with the tag TEAM/COLUMN."""
        for row in rows:
            for key, value in row.items():
                if key not in NON_SCALAR_COLUMNS and value is not None:
                    self._writer.add_scalar(f"{row['team']}/{key}", value, row["tick"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
