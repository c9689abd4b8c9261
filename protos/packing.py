"""Codecs between arrays and bytes, in the layouts that agents.proto describes.

Each `unpack_` function validates its data and raises MalformedDataError. Its `description` names
the field in that error, and its `row_count` is the expected number of rows, or None for any.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from protos.agents_pb2 import Chunk, Feedback, Update

Array = NDArray[Any]
CHUNK_BYTES = 2**20
MAX_STATE_BYTES = 2**34
FLOAT_BYTES = 4


class MalformedDataError(ValueError):
    """Received bytes do not follow the protocol."""


def count_message_bytes(bit_count: int) -> int:
    """Return the size of a message of `bit_count` bits, padded to whole bytes."""
    return (bit_count + 7) // 8


def pack_bits(messages: Array) -> bytes:
    """Return [rows, bits] as bytes, most significant bit first, with each row zero-padded."""
    # Rows that need no padding are packed as one flat array, which is several times faster.
    needs_padding = messages.shape[1] % 8 != 0
    return np.packbits(messages, axis=1 if needs_padding else None).tobytes()


def unpack_bits(
    data: bytes, bit_count: int, description: str, row_count: int | None = None
) -> Array:
    """Return [rows, bit_count] uint8 bits."""
    packed = unpack_array(data, "u1", count_message_bytes(bit_count), description, row_count)
    padded = np.unpackbits(packed).reshape(len(packed), 8 * packed.shape[1])
    if bit_count % 8 and padded[:, bit_count:].any():
        raise MalformedDataError(
            f"{description}: the padding after bit {bit_count - 1} is not zero"
        )
    return padded[:, :bit_count]


def pack_floats(values: Array) -> bytes:
    """Return `values` as little-endian float32."""
    return values.astype("<f4", copy=False).tobytes()


def unpack_floats(data: bytes, width: int, description: str, row_count: int | None = None) -> Array:
    """Return [rows, width] finite float32 values."""
    values = unpack_array(data, "<f4", width, description, row_count)
    _check_finite(values, description)
    return values


def pack_feedback(batch_id: int, feedback: Array, update: Update | None = None) -> Feedback:
    """Return the Feedback for a batch, from [rows] losses or a [rows, ...] gradient."""
    if feedback.ndim == 1:
        return Feedback(id=batch_id, losses=pack_floats(feedback), update=update)
    return Feedback(id=batch_id, gradient=pack_floats(feedback), update=update)


def unpack_feedback(
    feedback: Feedback, shape: tuple[int, ...], row_count: int | None = None
) -> Array:
    """Return the [rows, *shape] gradient, or the [rows] losses if `shape` is empty."""
    data = feedback.gradient if shape else feedback.losses
    return unpack_floats(data, math.prod(shape), "the feedback", row_count).reshape(-1, *shape)


def pack_observations(vectors: Array, pixels: Array | None) -> bytes:
    """Return rows of float32 `vectors`, each followed by its row of uint8 `pixels`."""
    if pixels is None:
        return pack_floats(vectors)
    vector_bytes = np.ascontiguousarray(vectors, "<f4").view("u1")
    return np.hstack([vector_bytes, pixels]).tobytes()


def unpack_observations(
    data: bytes, vector_size: int, pixel_count: int, description: str, row_count: int | None = None
) -> tuple[Array, Array]:
    """Return [rows, vector_size] finite float32 values and [rows, pixel_count] uint8 pixels."""
    pixel_offset = FLOAT_BYTES * vector_size
    rows = unpack_array(data, "u1", pixel_offset + pixel_count, description, row_count)
    vectors = np.ascontiguousarray(rows[:, :pixel_offset]).view("<f4")
    _check_finite(vectors, description)
    return vectors, rows[:, pixel_offset:]


def pack_actions(actions: Array) -> bytes:
    """Return `actions` as little-endian int32."""
    return actions.astype("<i4", copy=False).tobytes()


def unpack_actions(data: bytes, action_count: int, description: str, row_count: int) -> Array:
    """Return [row_count] int64 actions, each from 0 to `action_count` - 1."""
    # Read as unsigned, so that one comparison also rejects a negative action.
    actions = unpack_array(data, "<u4", 1, description, row_count)[:, 0]
    if row_count and actions.max() >= action_count:
        invalid_action = actions.view("<i4")[actions.argmax()]
        raise MalformedDataError(
            f"{description}: an action must be from 0 to {action_count - 1}, got {invalid_action}"
        )
    return actions.astype(np.int64)


def pack_flags(flags: Array) -> bytes:
    """Return a boolean array as one byte per element."""
    return flags.tobytes()


def unpack_flags(data: bytes, width: int, description: str, row_count: int) -> Array:
    """Return [row_count, width] booleans."""
    return unpack_array(data, "u1", width, description, row_count).astype(bool)


def unpack_array(
    data: bytes, dtype: str, width: int, description: str, row_count: int | None
) -> Array:
    """Return a writable [rows, width] array. `dtype` ends with its item size, as "<f4" does."""
    row_bytes = width * int(dtype[-1])
    if len(data) % row_bytes or (row_count is not None and len(data) != row_count * row_bytes):
        expected_rows = "complete" if row_count is None else row_count
        raise MalformedDataError(
            f"{description}: expected {expected_rows} rows of {row_bytes} bytes, "
            f"got {len(data)} bytes"
        )
    # Copied, because torch does not accept read-only memory.
    return np.frombuffer(bytearray(data), dtype).reshape(-1, width)


def _check_finite(values: Array, description: str) -> None:
    if not np.isfinite(values).all():
        raise MalformedDataError(f"{description}: a value is NaN or infinite")


def get_chunk(data: bytes, offset: int) -> Chunk:
    """Return the chunk of `data` that starts at `offset`."""
    end = offset + CHUNK_BYTES
    return Chunk(data=data[offset:end], last=end >= len(data))


def split_into_chunks(data: bytes) -> Iterator[Chunk]:
    """Return the chunks of `data` in order. Empty data gives one empty chunk."""
    return (get_chunk(data, offset) for offset in range(0, max(len(data), 1), CHUNK_BYTES))


class ChunkAssembler:
    """Reassembles chunks into the original bytes. Its length is the number of bytes so far."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._byte_count = 0

    def __len__(self) -> int:
        return self._byte_count

    def add_chunk(self, chunk: Chunk) -> bytes | None:
        """Append `chunk`. If it is the last, return the complete data and reset the assembler."""
        chunk_data = chunk.data  # each access to the field copies it
        self._chunks.append(chunk_data)
        self._byte_count += len(chunk_data)
        if self._byte_count > MAX_STATE_BYTES:
            raise MalformedDataError(f"saved state must be at most {MAX_STATE_BYTES // 2**30} GiB")
        if not chunk.last:
            return None
        data = b"".join(self._chunks)
        self._chunks = []
        self._byte_count = 0
        return data
