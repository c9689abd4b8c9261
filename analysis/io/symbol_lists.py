"""Decodes nested lists into messages, handling one-hot rows, padding and axes of length 1."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from analysis.messages import Messages
from bitspeak_core.arrays import Ints
from bitspeak_core.errors import BadInput

MAX_SYMBOLS = 2**20  # in one message
MIN_ONE_HOT_MESSAGES = 3  # fewer distinct rows of bits have a single 1 each by chance
MAX_LEVELS = 256  # of a quantised real value, each of which is a symbol
SUM_TOLERANCE = 0.02  # of a row of probabilities that was rounded or is in half precision
ROUNDING_TOLERANCE = 1e-6  # a straight-through estimator gives 0.99999994 for 1, and errs around 0


class ContinuousMessageError(BadInput):
    """The messages hold real numbers that do not form a small set of levels."""


def decode_lists(values: Any, lengths: list[Ints], one_hot: bool | None) -> Messages:
    """Return the messages of a ragged array.

    Args:
        values: its numbers or words, flattened.
        lengths: for each level of nesting, outermost first, the length of each list.
        one_hot: whether a flat row with a single 1 is one symbol. None infers it.
    """
    shape = _format_shape(lengths)
    if len(lengths) > 1 and (lengths[-1] == 1).all():
        lengths = lengths[:-1]
    while len(lengths) > 2 and any((level == 1).all() for level in lengths[:-1]):
        unit_level = next(index for index, level in enumerate(lengths) if (level == 1).all())
        lengths = lengths[:unit_level] + lengths[unit_level + 1 :]
    if len(lengths) == 1:
        return _decode_flat_lists(values, lengths[0], one_hot)
    symbols = _decode_one_hot(values, lengths[-1]) if len(lengths) == 2 else None
    if symbols is not None:
        return _join_padded(symbols, lengths[0])
    if len(lengths) == 2 and (lengths[0] == 1).all():
        return _decode_flat_lists(values, lengths[1], one_hot)
    raise BadInput(
        f"the messages have shape {shape}. Expected (messages, symbols), or else (messages, "
        "symbols, vocabulary), whose rows must be one-hot or probabilities. Take argmax of logits"
    )


def join_symbols(rows: Sequence[Sequence[str]], dtype: type) -> Messages:
    """Return the messages whose symbols are the elements of each row, converted to `dtype`."""
    lengths = np.array([len(row) for row in rows])
    return _join_padded(np.array(list(chain.from_iterable(rows)), dtype), lengths)


def _format_shape(lengths: list[Ints]) -> str:
    sizes = [str(len(lengths[0]))]
    for level in filter(len, lengths):
        minimum = level.min()
        maximum = level.max()
        sizes.append(str(minimum) if minimum == maximum else f"{minimum} to {maximum}")
    return f"({', '.join(sizes)})"


def _decode_flat_lists(values: Any, lengths: Ints, one_hot: bool | None) -> Messages:
    symbols = _decode_one_hot(values, lengths)
    if symbols is not None and not np.isnan(symbols).any():
        if one_hot is None:
            one_hot = len(np.unique(symbols)) >= MIN_ONE_HOT_MESSAGES
        if one_hot or not np.isin(values, (0, 1)).all():
            return _join_padded(symbols, np.ones(len(symbols), int))
    return _join_padded(values, lengths)


def _decode_one_hot(values: Any, row_lengths: Ints) -> Any:
    """Return each row's argmax, or None unless all are probabilities. A row of zeros gives NaN."""
    if values.dtype.kind not in "biuf" or not len(row_lengths):
        return None
    if np.ptp(row_lengths) or row_lengths[0] < 2:
        return None
    rows = values.reshape(len(row_lengths), -1)
    sums = rows.sum(axis=1)
    if not ((sums == 0) | (np.abs(sums - 1.0) < SUM_TOLERANCE)).all():
        return None
    if rows.min() < -ROUNDING_TOLERANCE:
        return None
    return np.where(sums == 0, np.nan, rows.argmax(axis=1))


def _join_padded(symbols: Any, lengths: Ints) -> Messages:
    """Join flattened symbols into messages. NaN at the end of a message is padding."""
    if lengths.max(initial=0) > MAX_SYMBOLS:
        raise BadInput(f"a message has {lengths.max():,} symbols. The limit is {MAX_SYMBOLS:,}")
    if symbols.dtype == object:  # Arrow's nulls
        symbols = symbols.astype(float)
    if symbols.dtype.kind != "f":
        return Messages.from_flat_symbols(symbols, lengths)
    is_padding = np.isnan(symbols)
    if is_padding.any():
        row_indices = np.arange(len(lengths)).repeat(lengths)
        if (is_padding[:-1] & ~is_padding[1:] & (np.diff(row_indices) == 0)).any():
            raise BadInput("a missing symbol or a row of zeros may only pad the end of a message")
        lengths = np.bincount(row_indices[~is_padding], minlength=len(lengths))
        symbols = symbols[~is_padding]
    integers = np.rint(symbols)
    is_integer = np.isclose(symbols, integers, rtol=0, atol=ROUNDING_TOLERANCE)
    is_valid = is_integer & (np.abs(integers) < 2**63)
    if is_valid.all():
        return Messages.from_flat_symbols(integers.astype(np.int64), lengths)
    if len(np.unique(symbols)) > min(MAX_LEVELS, len(symbols) // 2):
        raise ContinuousMessageError(
            f"{symbols[~is_valid].min():g} is not a discrete symbol. "
            "Log what was sent: the numbers rounded, or their argmax"
        )
    return Messages.from_flat_symbols(symbols, lengths)
