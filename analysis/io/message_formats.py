"""A parser for each format of message: Arrow lists, printed lists and bit strings.

`message_cells` decides which of them a column has.
"""

import re
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io import cells
from analysis.io.symbol_lists import MAX_SYMBOLS, decode_lists
from analysis.messages import Messages
from bitspeak_core.arrays import Ints
from bitspeak_core.errors import BadInput

SPREADSHEET_DIGITS = 15  # a spreadsheet replaces any later digit of a number by 0
MIN_ROUNDED_MESSAGES = 10  # fewer long messages may all end in zeros by chance
EXPORT_AS_TEXT_ADVICE = "Export it again from the original, with the column formatted as text"
NESTED_LIST_PATTERN = re.compile(r"[\s(]*\[\s*\[")


def is_bit_string(text: str) -> bool:
    """Return whether `text` has no character but 0 and 1."""
    return not text.strip("01")


def parse_list_column(column: Any, one_hot: bool | None) -> Messages:
    """Parse an Arrow column of lists, nested to any depth."""
    lengths = []
    while cells.is_list(column):
        lengths.append(pc.list_value_length(column).fill_null(0).to_numpy())
        column = pc.list_flatten(column)
    if pa.types.is_nested(column.type):
        raise BadInput(f"a symbol must be a number or a word, got {column.type}")
    if cells.is_text(column) or pa.types.is_decimal(column.type):
        codes, tokens = cells.encode_distinct(column)
        if not column.null_count:
            tokens = tokens[:-1]  # the token for null
        symbols = _convert_tokens(tokens)[codes]
    else:
        symbols = column.to_numpy()
    return decode_lists(symbols, lengths, one_hot)


def parse_list_texts(texts: list[str], one_hot: bool | None) -> Messages:
    """Parse printed lists, such as "[1, 2]", "1 2" or "tensor([[0., 1.], [1., 0.]])"."""
    for text in texts:
        if re.search(cells.ELLIPSIS_PATTERN, text):
            raise BadInput(
                "NumPy or torch has shortened a message with '...'. Write message.tolist()"
            )
        if text.count("[") != text.count("]"):
            raise BadInput(f"'{text[:40]}' is not a message: its brackets do not match")
    texts = [re.sub(cells.ARRAY_WRAPPER_PATTERN, "", text) for text in texts]
    lengths: list[Ints] = []
    if any(map(NESTED_LIST_PATTERN.match, texts)):
        matrices = [re.findall(r"\[([^\[\]]+)\]", text) for text in texts]
        lengths.append(np.array([len(matrix) for matrix in matrices]))
        rows = list(map(cells.split_tokens, chain.from_iterable(matrices)))
    else:
        rows = _split_flat_lists(texts)
    lengths.append(np.array([len(row) for row in rows], int))
    code_by_token: dict[str, int] = {}
    token_codes = [
        code_by_token.setdefault(token, len(code_by_token)) for token in chain.from_iterable(rows)
    ]
    symbols = _convert_tokens(list(code_by_token))[token_codes]
    return decode_lists(symbols, lengths, one_hot)


def _split_flat_lists(texts: list[str]) -> list[list[str]]:
    """Return the tokens of each text. Among lists of bits, 0101 is read as [0, 1, 0, 1]."""
    rows = list(map(cells.split_tokens, texts))
    list_rows = [row for row, text in zip(rows, texts, strict=True) if not text.isdigit()]
    if not list_rows or not set(chain.from_iterable(list_rows)) <= {"0", "1"}:
        return rows
    return [
        list(text) if is_bit_string(text) else row for row, text in zip(rows, texts, strict=True)
    ]


def _convert_tokens(tokens: list[str]) -> Any:
    """Return numbers if every token is one, and else words. A missing value is NaN."""
    texts = [cells.BOOLEAN_DIGITS.get(token.lower(), token) for token in tokens]
    if all(
        text.lower() in cells.MISSING_VALUES or cells.NUMBER_PATTERN.fullmatch(text)
        for text in texts
    ):
        texts = ["nan" if text.lower() in cells.MISSING_VALUES else text for text in texts]
    try:
        numbers = np.array(texts, float)
    except ValueError:
        return np.array(tokens, str)
    if (np.abs(numbers) >= 2**53).any():  # float64 would merge them
        return np.array(tokens, str)
    return numbers


def parse_bit_strings(texts: list[str], bits: int | None) -> Messages:
    """Parse strings of 0s and 1s. With `bits`, each is left-padded with zeros to that width."""
    min_length = min(map(len, texts))
    longest = max(texts, key=len)
    max_length = len(longest)
    length_limit = bits or MAX_SYMBOLS
    if max_length > length_limit:
        raise BadInput(f"'{longest[:40]}' has {max_length:,} bits, more than {length_limit:,}")
    if min_length < max_length:
        if not bits:
            raise BadInput(
                f"messages have {min_length} to {max_length} bits, as when a spreadsheet strips "
                f"leading zeros. If it did, give the width, as in --bits {max_length}. "
                "If they do differ in length, give --split characters, or write them as lists"
            )
        _check_bits_not_rounded(texts)
    width = bits or max_length
    characters = np.frombuffer("".join(text.zfill(width) for text in texts).encode(), np.int8)
    table = (characters - ord("0")).reshape(-1, width)
    return Messages(np.arange(len(texts)), table).merge_duplicates()


def _check_bits_not_rounded(texts: list[str]) -> None:
    tails = [text[SPREADSHEET_DIGITS:] for text in texts if len(text) > SPREADSHEET_DIGITS]
    if len(tails) >= MIN_ROUNDED_MESSAGES and not any("1" in tail for tail in tails):
        raise BadInput(
            f"a spreadsheet has kept only {SPREADSHEET_DIGITS} digits of each message. "
            f"{EXPORT_AS_TEXT_ADVICE}"
        )
