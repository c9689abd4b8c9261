"""The parser of messages: bits, numbered symbols, one-hot rows, letters or words.

`analyze`, the functions of `bitspeak.metrics` and `bitspeak.load` all read messages here.
"""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io import cells
from analysis.io.columns import ColumnResolver
from analysis.io.message_formats import (
    EXPORT_AS_TEXT_ADVICE,
    is_bit_string,
    parse_bit_strings,
    parse_list_column,
    parse_list_texts,
)
from analysis.io.python_values import convert_to_column, convert_to_table, get_columns
from analysis.io.symbol_lists import ContinuousMessageError, join_symbols
from analysis.io.text_files import NoteCallback, ignore_note
from analysis.messages import Messages, factorize_values
from bitspeak_core.arrays import Bools, Ints
from bitspeak_core.errors import BadInput

SPLIT_MODES = ("characters", "words", "none")
MAX_SYMBOL_DIGITS = 5  # no vocabulary is numbered beyond 99,999
# A cell in brackets, or of numbers alone. Any other cell is read as letters or words.
NUMERIC_MESSAGE_PATTERN = re.compile(
    r"""[=+'"\s\d.,eE-]*\d['".]*|(tensor|array|(np|numpy)\.\w+)?[\[(].*""", re.DOTALL
)


def parse_messages(
    values: Any, *, split: str | None = None, bits: int | None = None, one_hot: bool | None = None
) -> Messages:
    """Parse a batch of messages from a list, array, tensor, column or table.

    Args:
        values: one message per row. A table gives its `sent` or `message` column, and without
            one each of its columns is a position.
        split: one of SPLIT_MODES, for messages that are text without brackets. None infers it.
        bits: the width to which leading zeros are restored.
        one_hot: whether a flat row with a single 1 is one symbol. None infers it.
    """
    column = convert_messages(values)
    if not len(column):
        return Messages.from_flat_symbols(np.zeros(0, int), np.zeros(0, int))
    message_column = MessageColumn(column, name=None, split=split)
    return message_column.parse_rows(cells.ALL_ROWS, bits, ignore_note, one_hot)


def parse_codes(values: Any) -> Ints:
    """Return one code per row, equal for equal messages or labels.

    Equality does not depend on how a scalar splits into symbols, so no scalar is ambiguous here.
    """
    if isinstance(values, Messages):
        return factorize_values(values.codes)[0]
    check_batch_axis(values)
    column = convert_messages(values)
    with suppress(ContinuousMessageError):
        if cells.is_list(column) or _has_printed_lists(column):
            return parse_messages(column).codes
    cell_codes, texts = cells.encode_distinct(column)
    missing_count = pc.sum(pc.is_null(column, nan_is_null=True)).as_py()
    if missing_count:
        raise BadInput(f"{missing_count:,} of {len(column):,} rows are None or NaN. Remove them")
    text_codes, _ = factorize_values(texts)  # distinct cells may be equal once stripped
    return factorize_values(text_codes[cell_codes])[0]


def _has_printed_lists(column: Any) -> bool:
    if not cells.is_text(column):
        return False
    _, texts = cells.encode_distinct(column)
    return any(
        text.endswith(("]", ")")) and NUMERIC_MESSAGE_PATTERN.fullmatch(text) for text in texts
    )


def check_batch_axis(values: Any) -> None:
    """Raise BadInput for a shape such as (1, 1000, 3), which would be read as a single message."""
    shape = tuple(getattr(values, "shape", ()))
    if len(shape) > 2 and shape[0] == 1 and shape[1] > 1:
        raise BadInput(
            f"an array of shape {shape} holds only one message, since axis 0 counts the messages. "
            "Remove that axis, as in array[0]"
        )


def convert_messages(values: Any) -> Any:
    """Return Python values as an Arrow column with one message per row."""
    columns = get_columns(values)
    if columns is None:
        return convert_to_column(values, "messages")
    resolver = ColumnResolver()
    if any(map(resolver.is_message_name, columns)):
        message_name = resolver.resolve_roles(list(columns))["message"][0]
        return convert_to_column(columns[message_name], "messages")
    table = convert_to_table(columns, "messages")
    if table.num_columns == 1:
        return table.column(0)
    positions = [np.asarray(column) for column in table.columns]
    return convert_to_column(np.column_stack(positions), "messages")


class MessageColumn:
    """A column of messages, from which each team's rows can be parsed.

    Args:
        column: an Arrow column.
        name: its name in the file, or None for Python values.
        split: one of SPLIT_MODES, or None to infer it.
        typed: whether the source distinguishes a string from a number, which CSV does not.

    Attributes:
        has_message: [rows] false where the cell is null or a missing value.
    """

    def __init__(
        self, column: Any, name: str | None, *, split: str | None = None, typed: bool = True
    ) -> None:
        self._column = column
        self._name = name
        self._split = split
        self._typed = typed
        self.has_message: Bools
        if cells.is_list(column):
            self.has_message = column.is_valid().to_numpy()
            return

        self._codes, self._texts = cells.encode_distinct(column)
        self._has_numeric_type = not cells.is_text(column)
        if self._has_numeric_type:
            self._texts = [cells.BOOLEAN_DIGITS.get(text.lower(), text) for text in self._texts]
        self._is_all_binary = is_bit_string("".join(self._texts))
        self._is_alphabetic = False
        if not (self._is_all_binary or self._has_numeric_type):
            counts = np.bincount(self._codes, minlength=len(self._texts))
            self._is_alphabetic = cells.is_mostly_words(
                self._texts, counts, NUMERIC_MESSAGE_PATTERN
            )

        missing_values = ("",) if self._is_alphabetic else cells.MISSING_VALUES
        is_present = np.array([text.lower() not in missing_values for text in self._texts])
        self.has_message = is_present[self._codes]
        if name is None and not self._has_numeric_type:  # in Python, "" is a message of length 0
            self.has_message |= pc.equal(column.cast(pa.string()), "").fill_null(False).to_numpy()

    def parse_rows(
        self, rows: Any, bits: int | None, add_note: NoteCallback, one_hot: bool | None = None
    ) -> Messages:
        """Return the messages in the selected rows.

        Args:
            rows: a boolean mask, or `cells.ALL_ROWS`.
            bits: the width to which leading zeros are restored, or None.
            add_note: receives remarks on how the cells were split into symbols.
            one_hot: whether a flat row with a single 1 is one symbol. None infers it.
        """
        if bits:
            one_hot = False
        try:
            if not self.has_message[rows].all():
                raise BadInput("some rows have no message")
            messages = self._parse_cells(rows, bits, add_note, one_hot)
            if bits and not (messages.is_bits and messages.width == bits):
                raise BadInput(f"the messages are not all {bits} bits. Leave out --bits")
        except BadInput as error:
            if self._name is None:
                raise
            raise BadInput(f"in the column '{self._name}', {error}") from None
        return messages

    def _parse_cells(
        self, rows: Any, bits: int | None, add_note: NoteCallback, one_hot: bool | None
    ) -> Messages:
        if cells.is_list(self._column):
            return parse_list_column(cells.select_rows(self._column, rows), one_hot)
        # Parse each distinct text of these rows once. The table holds indices into `_texts`.
        text_indices = np.arange(len(self._texts))[:, None]
        selection = Messages(self._codes, text_indices).select_rows(rows)
        texts = [self._texts[index] for index in selection.table[:, 0].tolist()]
        if self._is_alphabetic:
            messages = self._parse_letters(texts, add_note)
        else:
            messages = self._parse_numbers(texts, bits, add_note, one_hot)
        return replace(messages, codes=messages.codes[selection.codes])

    def _parse_letters(self, texts: list[str], add_note: NoteCallback) -> Messages:
        texts = [unicodedata.normalize("NFC", text) for text in texts]
        split = self._split or self._inferred_letter_split
        if split == "none":
            return join_symbols([[text] if text else [] for text in texts], str)
        if split == "words":
            add_note(f"The messages in '{self._name}' are sentences, so each word is a symbol.")
            return join_symbols([text.split() for text in texts], str)
        add_note(f"The messages in '{self._name}' are words, so each letter is a symbol.")
        return join_symbols(texts, str)

    @cached_property
    def _inferred_letter_split(self) -> str:
        """The split mode for text, inferred from the entire column so that all teams share it."""
        messages = [text.split() for text in self._texts if text]
        sentences = [words for words in messages if len(words) > 1]
        if 2 * len(sentences) > len(messages):
            return "words"
        word_counts = Counter(chain.from_iterable(map(set, messages)))
        for words in sentences:
            if all(word_counts[word] > 1 for word in words):
                raise self._make_split_error(" ".join(words), unit="a word", split="words")
        return "characters"

    def _parse_numbers(
        self, texts: list[str], bits: int | None, add_note: NoteCallback, one_hot: bool | None
    ) -> Messages:
        if not (self._is_all_binary or self._has_numeric_type):
            for text in texts:
                _check_numeric_text(text)
        if not self._is_all_binary:
            texts = list(map(_strip_number, texts))
        if not all(_is_digits(text) for text in texts if text):
            return parse_list_texts(texts, one_hot)
        if bits and is_bit_string("".join(texts)):
            return parse_bit_strings(texts, bits)
        split = self._split or self._infer_digit_split(texts)
        if split == "bits":
            return parse_bit_strings(texts, bits)
        example = max(texts, key=len)[:20]
        if split == "characters":
            add_note(f"In messages such as {example}, each digit is read as a symbol.")
            return join_symbols(texts, int)
        if len(example) > 1 and not self._has_numeric_type:
            add_note(f"Each message is read as one symbol, such as {example}.")
        return parse_list_texts(texts, one_hot=False)

    def _infer_digit_split(self, texts: list[str]) -> str:
        """Return "bits", "characters" or "none" for one team's cells, which are all digits."""
        longest = max(texts, key=len)
        is_binary = is_bit_string("".join(texts))
        if self._has_numeric_type:
            if is_binary and len(longest) > 2 and len(texts) > 2:
                raise BadInput(
                    f"integers such as {longest[:40]} look like bits without their leading zeros. "
                    "Read them as text (dtype=str in pandas), or give analyze --bits N. If each is "
                    "one symbol, write it as a list, or give analyze --split none"
                )
            return "none"
        if len(longest) < 2:
            return "none"
        has_leading_zero = any(map(_has_leading_zero, texts))
        if is_binary and (self._is_all_binary or has_leading_zero or len(longest) > 2):
            # A typed string that kept a leading zero has not been through a spreadsheet.
            is_ragged = len(set(map(len, texts))) > 1
            return "characters" if is_ragged and has_leading_zero and self._typed else "bits"
        return self._inferred_digit_split

    @cached_property
    def _inferred_digit_split(self) -> str:
        """The split mode for digits, inferred from the entire column so that all teams share it."""
        digit_texts = filter(_is_digits, map(_strip_number, self._texts))
        # Bit strings belong to other teams.
        texts = [text for text in digit_texts if len(text) < 3 or not is_bit_string(text)]
        widths = set(map(len, texts))
        if max(widths) > MAX_SYMBOL_DIGITS or any(map(_has_leading_zero, texts)):
            return "characters"
        if len(widths) == 1 and self._typed:
            return "characters"
        uses_every_digit = len(set("".join(texts))) == 10
        if len(widths) > 1 and (max(widths) == 2 or uses_every_digit):
            return "none"
        raise self._make_split_error(max(texts, key=len), unit="the whole number", split="none")

    def _make_split_error(self, example: str, unit: str, split: str) -> BadInput:
        """Return the error for a cell whose symbols could be characters, or each be `unit`."""
        if self._name is None:
            advice = "Write each message as a list of its symbols"
        else:
            advice = f"Give --split characters or --split {split}"
        return BadInput(f"in '{example[:40]}', a symbol could be one character or {unit}. {advice}")


def _is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit()


def _has_leading_zero(text: str) -> bool:
    return len(text) > 1 and text[0] == "0"


def _strip_number(text: str) -> str:
    """Remove a spreadsheet's text markers, and the decimals of an integer such as 7.0."""
    unquoted = re.sub(r"""^=?["']+|["']+$""", "", text)
    return re.sub(r"^(\d+)\.0*$", r"\1", unquoted)


def _check_numeric_text(text: str) -> None:
    stripped = _strip_number(text)
    if re.fullmatch(r"\d[.,]?\d*[eE]\+?\d+", stripped):
        raise BadInput(f"a spreadsheet has rounded a message to '{text}'. {EXPORT_AS_TEXT_ADVICE}")
    if text and not NUMERIC_MESSAGE_PATTERN.fullmatch(stripped):
        raise BadInput(f"'{text[:40]}' is not a message, as the others are numbers. Remove it")
