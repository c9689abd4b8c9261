"""Dictionary-encoded messages: each row is an index into a table of the distinct messages.

Metrics work on the table, so their cost per row is small.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bitspeak_core.arrays import Ints
from bitspeak_core.errors import BadInput

PAD = -1  # fills a table row after the end of a short message
MAX_TABLE_CELLS = 2**29  # the message count times the length of the longest message
MAX_EXPANDED_ROWS = 10**7  # the maximum number of rows to which integer weights are expanded
MAX_BITS = 4096  # a longer row of 0s and 1s is an entire conversation, and is read as symbols
MAX_COMBINED_CODES = 2**62  # keeps a mixed-radix code within int64
MAX_RANGE_PER_VALUE = 4  # up to this integer range per value, counting is faster than sorting


def factorize_values(values: Any) -> tuple[Ints, int]:
    """Return a code from 0 for each value, in sorted order, and the number of distinct values.

    Args:
        values: [rows] scalars, or [rows, ...], in which case each row is one value.
    """
    values = np.asarray(values)
    if values.ndim > 1:
        return _factorize_rows(values)
    if values.dtype.kind in "iub" and len(values):
        values = values.astype(np.int64)
        minimum = int(values.min())
        if int(values.max()) - minimum < MAX_RANGE_PER_VALUE * len(values):
            offsets = values - minimum
            ranks = np.cumsum(np.bincount(offsets) > 0)
            return ranks[offsets] - 1, int(ranks[-1])
    distinct_values, codes = np.unique(values, return_inverse=True)
    return codes, len(distinct_values)


def _factorize_rows(values: Any) -> tuple[Ints, int]:
    """Combine the columns' codes as the digits of a mixed-radix number, and factorize that."""
    codes: Ints = np.zeros(len(values), np.int64)
    if not len(values):
        return factorize_values(codes)
    code_count = 1
    for column in values.reshape(len(values), -1).T:
        column_codes, radix = factorize_values(column)
        if code_count * radix >= MAX_COMBINED_CODES:
            codes, code_count = factorize_values(codes)
        codes = codes * radix + column_codes
        code_count *= radix
    return factorize_values(codes)


def find_representative_rows(codes: Ints, code_count: int) -> Ints:
    """Return, for each code below `code_count`, the index of a row that has it."""
    row_indices = np.zeros(code_count, np.int64)
    row_indices[codes] = np.arange(len(codes))
    return row_indices


def expand_weights(weights: Any, max_rows: int = MAX_EXPANDED_ROWS) -> Ints | None:
    """Return each row's index, repeated as often as its weight.

    Returns None if a weight is not an integer, or if the weights sum to more than `max_rows`.
    """
    weights = np.asarray(weights, float)
    if weights.sum() > max_rows or not np.array_equal(weights, np.rint(weights)):
        return None
    return np.arange(len(weights)).repeat(weights.astype(int))


@dataclass(frozen=True)
class Messages:
    """A batch of messages. The message of row `i` is `table[codes[i]]`."""

    codes: Ints  # [rows]
    table: Ints  # [distinct messages, width]; a short message ends in PAD
    alphabet: Sequence[str] = ()  # the name of each symbol; empty if symbols are plain integers
    eos: int | None = None  # the end-of-sequence symbol, which carries no content

    @classmethod
    def from_values(cls, messages: Any, one_hot: bool | None = None) -> Messages:
        """Parse Python values as `analyze` parses a file. See `parse_messages`."""
        if isinstance(messages, Messages):
            return messages
        # The parser builds Messages, so it cannot be imported before this class exists.
        from analysis.io.message_cells import check_batch_axis, parse_messages

        check_batch_axis(messages)
        return parse_messages(messages, one_hot=one_hot)

    @classmethod
    def from_flat_symbols(cls, symbols: Any, lengths: Ints) -> Messages:
        """Build a batch from the concatenated symbols of all messages.

        Messages of only −1 and 1 are bits, and a negative integer that occurs only at the ends of
        messages is padding. Any other symbols that are not small non-negative integers are
        numbered, and their names become the alphabet.

        Args:
            symbols: [sum(lengths)] integers, floats or strings.
            lengths: [rows] the number of symbols in each message.
        """
        width = int(lengths.max(initial=1))
        if len(lengths) * width > MAX_TABLE_CELLS:
            raise BadInput(
                f"{len(lengths):,} messages of up to {width:,} symbols exceed the limit of "
                f"{MAX_TABLE_CELLS:,} symbols"
            )
        symbol_mask = np.arange(width) < lengths[:, None]
        alphabet = []
        symbol_codes = _try_read_integer_symbols(symbols, symbol_mask)
        if symbol_codes is None:
            names, symbol_codes = np.unique(symbols, return_inverse=True)
            alphabet = list(map(str, names.tolist()))
        table = np.full(symbol_mask.shape, PAD, np.int32)
        table[symbol_mask] = symbol_codes
        return cls(np.arange(len(table)), table, alphabet).merge_duplicates()

    def merge_duplicates(self) -> Messages:
        """Return the same batch with a table whose rows are distinct and sorted."""
        new_codes, distinct_count = factorize_values(self.table)
        table = self.table[find_representative_rows(new_codes, distinct_count)]
        width = int((table != PAD).sum(axis=1).max(initial=1))
        return replace(self, codes=new_codes[self.codes], table=table[:, :width])

    def select_rows(self, rows: Any) -> Messages:
        """Return the rows that a mask, slice or index array selects, without unused messages."""
        selected_codes = self.codes[rows]
        is_used = np.bincount(selected_codes, minlength=len(self.table)) > 0
        new_codes = np.cumsum(is_used, dtype=np.int32) - 1
        return replace(self, codes=new_codes[selected_codes], table=self.table[is_used])

    def apply_eos(self, eos: int | str | None, cut: bool = True) -> Messages:
        """Return the batch with `eos` as its end-of-sequence symbol.

        Args:
            eos: the symbol's number or name. None changes nothing.
            cut: whether to remove the first `eos` of each message and everything after it.
        """
        if eos is None:
            return self
        if self.is_bits and self.width > 2 and (self.table.sum(axis=1) == 1).all():
            # Bits have no end symbol, so these rows are one-hot vectors of a single symbol.
            decoded = replace(self, table=self.table.argmax(axis=1)[:, None])
            return decoded.merge_duplicates().apply_eos(eos, cut)
        if self.alphabet:
            # A name that is not in the alphabet gets the first unused code.
            eos = [*self.alphabet, str(eos)].index(str(eos))
        elif not str(eos).isdecimal():
            raise BadInput(f"--eos cannot be {eos}: these symbols are numbered from 0")
        eos = int(eos)
        if not cut:
            return replace(self, eos=eos)
        has_ended = np.logical_or.accumulate(self.table == eos, axis=1)
        table = np.where(has_ended, PAD, self.table)
        return replace(self, table=table, eos=eos).merge_duplicates()

    @property
    def width(self) -> int:
        """The number of columns in the table, which is at least the longest message's length."""
        return int(self.table.shape[1])

    @cached_property
    def is_fixed_length(self) -> bool:
        return not (self.table == PAD).any()

    @cached_property
    def is_bits(self) -> bool:
        """Whether the messages are bit strings of one length."""
        if self.alphabet or self.eos is not None or self.width > MAX_BITS:
            return False
        return self.is_fixed_length and int(self.table.max(initial=0)) <= 1

    @cached_property
    def lengths(self) -> Ints:
        """[distinct messages] the number of symbols in each."""
        return np.asarray((self.table != PAD).sum(axis=1))

    def pad_table(self, width: int) -> Ints:
        """Return the table, extended with PAD to `width` columns."""
        table = self.table.astype(np.int8) if self.is_bits else self.table
        return np.pad(table, [(0, 0), (0, width - self.width)], constant_values=PAD)

    def to_lists(self, indices: Any = slice(None)) -> list[list[int]]:
        """Return the distinct messages at `indices` as lists of symbols, without padding."""
        rows = self.table[indices].tolist()
        lengths = self.lengths[indices]
        return [row[:length] for row, length in zip(rows, lengths, strict=True)]

    def to_strings(self, indices: Any = slice(None)) -> list[str]:
        """Return the distinct messages at `indices` as text: 0110, [3, 1], abc or [red, box]."""
        if self.is_bits:
            characters = np.ascontiguousarray(self.table[indices] + ord("0"), np.uint8)
            return list(map(bytes.decode, characters.view(f"S{self.width}")[:, 0].tolist()))
        if not self.alphabet:
            return list(map(str, self.to_lists(indices)))
        named_rows = ([self.alphabet[symbol] for symbol in row] for row in self.to_lists(indices))
        if max(map(len, self.alphabet)) == 1:
            return list(map("".join, named_rows))
        return [f"[{', '.join(row)}]" for row in named_rows]


def _try_read_integer_symbols(symbols: Any, symbol_mask: Any) -> Any:
    """Return `symbols` as table entries, or None if they need an alphabet.

    Args:
        symbols: [symbols] the concatenated symbols of all messages.
        symbol_mask: [rows, width] true at each position that holds one of them.
    """
    if symbols.dtype.kind not in "biu" or symbols.max(initial=0) >= 2**31:
        return None
    minimum = symbols.min(initial=0)
    if minimum >= 0:
        return symbols
    if symbol_mask.all() and (np.abs(symbols) == 1).all():
        return symbols > 0
    is_negative = np.zeros(symbol_mask.shape, bool)
    is_negative[symbol_mask] = symbols < 0
    is_non_negative = symbol_mask & ~is_negative
    negatives_only_trail = not (is_negative[:, :-1] & is_non_negative[:, 1:]).any()
    if negatives_only_trail and (symbols[symbols < 0] == minimum).all():
        return np.maximum(symbols, PAD)
    return None


def encode_one_hot(table: Ints) -> tuple[Any, Ints]:
    """Return a sparse one-hot encoding of `table`, and the first column of each position.

    Args:
        table: [messages, width] symbols. The encoding has a row for each message, and a column
            for each symbol that occurs at each position.
    """
    position_codes, symbol_counts = zip(*map(factorize_values, table.T), strict=True)
    offsets = np.cumsum([0, *symbol_counts])
    column_indices = (np.column_stack(position_codes) + offsets[:-1]).ravel()
    row_pointers = np.arange(0, len(column_indices) + 1, table.shape[1])
    ones = np.ones(len(column_indices))
    matrix = sparse.csr_array((ones, column_indices, row_pointers), shape=(len(table), offsets[-1]))
    return matrix, offsets[:-1]
