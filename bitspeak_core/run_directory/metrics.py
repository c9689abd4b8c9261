"""Reading a run's metrics.csv, to which a live run may still be appending."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bitspeak_core.csv_format import escape_formula
from bitspeak_core.run_directory.layout import RunDirectory
from protos.control_pb2 import Metrics

GREEDY_PLAY = "greedy play"
EXPLORING_PLAY = "exploring play"
# Declared because type inference fails for an empty column, or a team with a numeric name.
COLUMN_TYPES = {
    "tick": pa.int64(),
    "team": pa.string(),
    "faults": pa.string(),
    "return_mean": pa.float64(),
    "greedy_return_mean": pa.float64(),
    "vocabulary": pa.float64(),
}


def read_metrics(run: RunDirectory, team: str | None = None) -> pa.Table:
    """Return the complete rows of metrics.csv, for one team or for all."""
    data = run.metrics.read_bytes()
    complete_lines = data[: data.rfind(b"\n") + 1]
    table = csv.read_csv(
        pa.BufferReader(complete_lines),
        read_options=csv.ReadOptions(use_threads=False),
        convert_options=csv.ConvertOptions(column_types=COLUMN_TYPES),
    )
    if team is None:
        return table
    return table.filter(pc.field("team") == escape_formula(team))


def read_custom_metrics(run: RunDirectory, team: str) -> dict[str, tuple[list[int], list[float]]]:
    """Return the ticks and values of each of `record.custom_metrics` that has any, by name."""
    table = read_metrics(run, team)
    builtin_names = {field.name for field in Metrics.DESCRIPTOR.fields}
    curves = {}
    for name in table.column_names:
        if name not in builtin_names and table[name].null_count < len(table):
            rows = table.filter(table[name].is_valid())
            curves[name] = (rows["tick"].to_pylist(), rows[name].to_pylist())
    return curves


def select_return_column(metrics: pa.Table) -> tuple[str, Any]:
    """Return the label and column of the return to plot: the greedy one, if it has any value."""
    if "greedy_return_mean" in metrics.column_names:
        greedy_returns = metrics["greedy_return_mean"]
        if len(greedy_returns.drop_null()):
            return GREEDY_PLAY, greedy_returns
    return EXPLORING_PLAY, metrics["return_mean"]
