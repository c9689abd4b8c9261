"""The space of messages, and their encoding. A batch of messages is a [rows, length] array."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from protos.agents_pb2 import Terms
from protos.packing import (
    Array,
    MalformedDataError,
    count_message_bytes,
    pack_bits,
    unpack_array,
    unpack_bits,
)

END_SYMBOL = 0  # the end-of-sequence symbol of a variable-length message


@dataclass(frozen=True)
class MessageSpace:
    """All sequences of `length` symbols, each from 0 to `vocab_size` - 1.

    With `variable_length`, END_SYMBOL ends a message and pads it to `length`.
    """

    length: int
    vocab_size: int = 2
    variable_length: bool = False

    @classmethod
    def from_terms(cls, terms: Terms) -> Self:
        """Return the space that a handshake specifies."""
        return cls(
            length=terms.bits, vocab_size=terms.symbols or 2, variable_length=terms.variable_length
        )

    def __str__(self) -> str:
        """Return text such as "8 bits" or "up to 3 symbols of 16", which logs also store."""
        unit = f"{self.unit}s" if self.length > 1 else self.unit
        if self.is_bits:
            return f"{self.length} {unit}"
        prefix = "up to " if self.variable_length else ""
        return f"{prefix}{self.length} {unit} of {self.vocab_size}"

    @cached_property
    def is_bits(self) -> bool:
        return self.vocab_size == 2 and not self.variable_length

    @property
    def unit(self) -> str:
        return "bit" if self.is_bits else "symbol"

    @property
    def message_count(self) -> int:
        """The number of distinct messages."""
        if self.variable_length:
            return sum((self.vocab_size - 1) ** length for length in range(self.length + 1))
        return int(self.vocab_size**self.length)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one message's logits, and of the gradient on it."""
        return (self.length,) if self.is_bits else (self.length, self.vocab_size)

    @cached_property
    def logit_count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def byte_count(self) -> int:
        """The size of one packed message."""
        bit_count = (self.vocab_size**self.length - 1).bit_length()
        return count_message_bytes(bit_count)

    @property
    def dtype(self) -> Any:
        """The smallest unsigned integer dtype that holds a symbol."""
        return np.min_scalar_type(self.vocab_size - 1)

    def zero_after_end(self, messages: Array) -> Array:
        """Return `messages` with zeros after each end symbol, if the length is variable."""
        if not self.variable_length:
            return messages
        is_before_end = np.logical_and.accumulate(messages != END_SYMBOL, axis=-1)
        return np.asarray(messages * is_before_end)

    def to_lists(self, messages: Array) -> list[list[int]]:
        """Return each message as a list of symbols, without the end symbol and padding."""
        rows: list[list[int]] = messages.tolist()
        if not self.variable_length:
            return rows
        return [row[: row.index(END_SYMBOL)] if END_SYMBOL in row else row for row in rows]

    def format_messages(self, messages: Array) -> list[str]:
        """Return each message as the log stores it: `01011010`, or `[3, 0, 15]`."""
        rows = self.to_lists(messages)
        if self.is_bits:
            return ["".join(map(str, row)) for row in rows]
        return [str(row) for row in rows]

    def pack_messages(self, messages: Array) -> bytes:
        """Return `byte_count` bytes per message.

        Symbols are the digits of one big-endian integer in base `vocab_size`.
        """
        if self.is_bits:
            return pack_bits(messages)
        integers = messages.astype(self._digit_weights.dtype) @ self._digit_weights
        packed = (integers[:, None] >> self._byte_shifts) & 0xFF
        return bytes(packed.astype(np.uint8).tobytes())

    def unpack_messages(self, data: bytes, description: str, row_count: int | None = None) -> Array:
        """Return the [rows, length] messages in `data`, or raise MalformedDataError.

        Args:
            data: the result of `pack_messages`.
            description: the field's name, for the error message.
            row_count: the expected number of messages, or None for any.
        """
        if self.is_bits:
            return unpack_bits(data, self.length, description, row_count)
        packed = unpack_array(data, "u1", self.byte_count, description, row_count)
        shifted_bytes = packed.astype(self._digit_weights.dtype) << self._byte_shifts
        quotients = shifted_bytes.sum(axis=1, keepdims=True) // self._digit_weights
        messages = (quotients % self.vocab_size).astype(self.dtype)
        is_out_of_range = (quotients[:, 0] >= self.vocab_size).any()
        if is_out_of_range or (self.zero_after_end(messages) != messages).any():
            raise MalformedDataError(f"{description}: a row is not a valid message of {self}")
        return np.asarray(messages)

    @property
    def _integer_dtype(self) -> Any:
        """The dtype for a message as one integer. Over 64 bits it needs Python's integers."""
        return np.uint64 if self.byte_count <= 8 else object

    @cached_property
    def _digit_weights(self) -> Array:
        """[length] powers of `vocab_size`, most significant first."""
        weights = [self.vocab_size**power for power in reversed(range(self.length))]
        return np.array(weights, self._integer_dtype)

    @cached_property
    def _byte_shifts(self) -> Array:
        """[byte_count] bit offsets of the bytes, most significant first."""
        shifts = [8 * index for index in reversed(range(self.byte_count))]
        return np.array(shifts, self._integer_dtype)
