"""Converts Python values to Arrow columns, so that one parser reads both them and files."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from bitspeak_core.errors import BadInput

INTEGER_OF_ANY_SIZE = pa.decimal256(76, 0)


def get_columns(values: Any) -> dict[str, Any] | None:
    """Return the columns of a table, data frame, structured array or dict, and else None."""
    if isinstance(values, pa.Table | pa.RecordBatch):
        return dict(zip(values.column_names, values.columns, strict=True))
    if isinstance(values, Mapping):
        return {str(name): column for name, column in values.items()}
    if isinstance(values, np.ndarray):
        return {name: values[name] for name in values.dtype.names or ()} or None
    if hasattr(values, "columns"):  # pandas or polars
        return {str(name): values[name] for name in values.columns}
    return None


def convert_to_table(columns: Mapping[str, Any], name: str) -> pa.Table:
    """Return `columns` as an Arrow table. `name` describes the values in error messages."""
    converted = {key: convert_to_column(column, name) for key, column in columns.items()}
    lengths = {key: len(column) for key, column in converted.items()}
    if len(set(lengths.values())) > 1:
        raise BadInput(f"the columns of the {name} must have one length, got {lengths}")
    return pa.table(converted)


def convert_to_column(values: Any, name: str) -> pa.ChunkedArray:
    """Return a sequence, array, tensor or column as an Arrow column with one cell per row."""
    if isinstance(values, pa.ChunkedArray):
        return values
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    if hasattr(values, "to_arrow"):  # polars
        return convert_to_column(values.to_arrow(), name)
    _check_batch(values, name)
    if hasattr(values, "__array__"):
        values = _convert_to_numpy(values)
        if values.dtype != object:
            return pa.chunked_array([_convert_array(values)])
    return pa.chunked_array([convert_cells(list(values))])


def convert_to_rows(values: Any, name: str) -> list[Any]:
    """Return a batch as a list of rows. A row of a table is a dict."""
    columns = get_columns(values)
    if columns is not None:
        return list(convert_to_table(columns, name).to_pylist())
    if hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    _check_batch(values, name)
    return [_convert_to_numpy(row) if hasattr(row, "detach") else row for row in values]


def convert_cells(cells: list[Any]) -> pa.Array:
    """Return Python objects as an Arrow array. Values of mixed types become text."""
    # Try the cells as they are, then with arrays and tuples as lists, then with leaves as text.
    for convert_leaf in (None, _keep_leaf, str):
        converted = cells if convert_leaf is None else _map_leaves(cells, convert_leaf)
        try:
            return pa.array(converted, from_pandas=True)
        except pa.ArrowException, OverflowError, TypeError:
            if all(cell is None or type(cell) is int for cell in cells):
                return pa.array(cells, INTEGER_OF_ANY_SIZE)
    plain_cells = _map_leaves(cells, _keep_leaf)
    return pa.array([None if cell is None else str(cell) for cell in plain_cells])


def _check_batch(values: Any, name: str) -> None:
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise BadInput(
            f"the {name} must come in a batch, got one {type(values).__name__}. Put it in a list"
        )


def _convert_to_numpy(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return np.asarray(values)
    if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16
        values = values.float()
    return values.numpy(force=True)


def _convert_array(array: Any) -> pa.Array:
    """Return a NumPy array with one cell per row, and each further axis as a level of lists."""
    if array.dtype.kind == "S":
        array = np.strings.decode(array)
    elif array.dtype == np.float16:
        array = array.astype(np.float32)
    cells = pa.array(array.ravel().astype(array.dtype.newbyteorder("="), copy=False))
    for axis in range(array.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(array.shape[:axis]) + 1) * array.shape[axis]
        cells = pa.LargeListArray.from_arrays(offsets, cells)
    return cells


def _keep_leaf(value: Any) -> Any:
    return value


def _map_leaves(value: Any, convert_leaf: Callable[[Any], Any]) -> Any:
    """Return `value` as nested dicts and lists, with `convert_leaf` applied to each scalar."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _map_leaves(item, convert_leaf) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_map_leaves(item, convert_leaf) for item in value]
    return None if value is None else convert_leaf(value)
