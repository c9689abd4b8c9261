"""Arrow arrays built from buffers, because `pa.array` imports pandas, which takes half a second."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bitspeak_core.arrays import Bits, Ints


def make_array(values: Any) -> pa.Array:
    """Return a contiguous one-dimensional NumPy array as an Arrow array."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(data)])


def make_list_array(matrix: Any) -> pa.Array:
    """Return a list for each row of a two-dimensional NumPy array."""
    offsets = make_array(_compute_row_offsets(matrix))
    return pa.ListArray.from_arrays(offsets, make_array(matrix.ravel()))


def make_bit_string_array(messages: Bits) -> pa.Array:
    """Return a string of 0 and 1 for each row of [rows, bits] messages."""
    offsets = pa.py_buffer(_compute_row_offsets(messages))
    characters = pa.py_buffer(np.ascontiguousarray(messages + ord("0")))
    return pa.StringArray.from_buffers(len(messages), offsets, characters)


def make_string_array(strings: Sequence[str], indices: Ints) -> pa.Array:
    """Return `strings[index]` for each of `indices`."""
    encoded = [string.encode() for string in strings]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, encoded)], dtype=np.int32))
    characters = pa.py_buffer(b"".join(encoded))
    return pa.StringArray.from_buffers(len(strings), offsets, characters).take(make_array(indices))


def _compute_row_offsets(matrix: Any) -> Ints:
    return np.arange(len(matrix) + 1, dtype=np.int32) * int(matrix.shape[1])
