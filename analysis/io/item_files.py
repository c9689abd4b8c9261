"""Reads an items file as an Arrow table: Parquet, .npy, or delimited text with optional header."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from analysis.io import cells
from analysis.io.columns import normalize_name
from analysis.io.feature_blocks import get_element_names
from analysis.io.files import PARQUET_SUFFIXES
from analysis.io.text_files import (
    COMMENT_PREFIXES,
    MAX_HEADER_LINES,
    SEPARATORS,
    attach_separator,
    is_pandas_default_header,
    read_delimited_table,
)
from bitspeak_core.errors import BadInput

# What pandas calls its index, and what people call a row's number.
ID_NAMES = ("", "unnamed:_0", "_index_level_0_", "id", "idx", "index")
EGG_TRIAL_PATTERN = re.compile(r"[-\d].*\s\.\s.*\d\s+\.\s+\d+")
JSON_START_PATTERN = re.compile(r'\{\s*("|$)|\[\s*([{\[]|$)|\[.*\],?$')


def read_item_table(path: Path) -> pa.Table:
    """Return a table with one row per item. Columns without a name are `column[0]` and so on."""
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return pq.read_table(path)
    if suffix == ".npy":
        return _read_numpy(path)
    return _read_text(path.read_bytes())


def is_default_name(name: str) -> bool:
    """Return whether `name` is one that `read_item_table` gives to a column without a name."""
    return bool(re.fullmatch(r"column(\[\d+\])?", name))


def _build_unnamed_table(columns: list[Any]) -> pa.Table:
    return pa.table(columns, names=get_element_names("column", [len(columns)]))


def _read_numpy(path: Path) -> pa.Table:
    try:
        array = np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise BadInput(f"it is not a complete .npy array of numbers or text: {error}") from None
    if array.dtype.names:
        return pa.table({name: array[name] for name in array.dtype.names})
    if not (array.ndim and array.size):
        raise BadInput("it holds no items")
    return _build_unnamed_table(list(array.reshape(len(array), -1).T))


def _read_text(data: bytes) -> pa.Table:
    """Read delimited text. The separator and the header are inferred from the first lines."""
    try:
        first_lines = data.decode("utf-8-sig").splitlines()[:MAX_HEADER_LINES]
    except UnicodeDecodeError:
        raise BadInput("it is not UTF-8 text. Save it as CSV UTF-8, Parquet or .npy") from None
    content_lines = {
        index: line
        for index, line in enumerate(first_lines)
        if line.strip(SEPARATORS + ' "') and not line.startswith(COMMENT_PREFIXES)
    }
    if not content_lines:
        raise BadInput("it is empty")
    _check_text_format(next(iter(content_lines.values())).strip())

    separator = _infer_separator(content_lines)
    rows = _split_lines(content_lines, separator)
    start = _find_first_row(rows)
    first_row = rows[start]
    other_rows = [row for index, row in rows.items() if index > start]
    column_count = len(first_row)

    previous_line = first_lines[start - 1] if start else ""
    commented_header = _read_commented_header(previous_line, separator, column_count)
    has_pandas_header = _is_pandas_header(first_row, other_rows)
    has_named_header = _is_named_header(first_row, other_rows)
    if commented_header and normalize_name(commented_header[0]) in ID_NAMES:
        has_named_header = False

    skip_line_count = start + 1 if has_named_header or has_pandas_header else start
    table = read_delimited_table(data, skip_line_count, separator, column_count)
    if has_named_header:
        table = table.rename_columns(first_row)
    elif has_pandas_header:
        has_index_column = not first_row[0]
        table = _build_unnamed_table(table.columns[1:] if has_index_column else table.columns)
    elif commented_header:
        table = table.rename_columns(commented_header)
    else:
        table = _build_unnamed_table(table.columns)
    return attach_separator(table, separator)


def _check_text_format(first_line: str) -> None:
    if EGG_TRIAL_PATTERN.fullmatch(first_line):
        raise BadInput(
            "it is in EGG's format for discrimination games: one trial per line, with ' . ' "
            "between the candidates and the target's index last. Expected one item per line. List "
            "each distinct item once, and set env_args.candidates: distractors are drawn for you"
        )
    if JSON_START_PATTERN.match(first_line):
        raise BadInput("it is JSON. Expected CSV, Parquet or .npy, with one row per item")


def _split_lines(lines: dict[int, str], separator: str) -> dict[int, list[str]]:
    """Return the stripped cells of each line. Both dicts are keyed by line index."""
    reader = csv.reader(lines.values(), delimiter=separator, skipinitialspace=True)
    return {
        index: [cell.strip() for cell in row] for index, row in zip(lines, reader, strict=False)
    }


def _find_modal_width(rows: dict[int, list[str]]) -> int:
    """Return the most common number of cells in a row. Later rows win a tie."""
    return Counter(map(len, reversed(rows.values()))).most_common(1)[0][0]


def _infer_separator(lines: dict[int, str]) -> str:
    # A comma may mark decimals, and a space lie within a word, so those come last.
    for separator in ";\t|,":
        if _find_modal_width(_split_lines(lines, separator)) > 1:
            return separator
    last_line = lines[max(lines)]
    return " " if all(map(cells.NUMBER_PATTERN.fullmatch, last_line.split())) else ","


def _find_first_row(rows: dict[int, list[str]]) -> int:
    """Return the line index of the first row after any title."""
    if _find_modal_width(rows) > 1:
        for index, row in rows.items():
            if not _is_title(row):
                return index
    return min(rows)


def _is_title(row: list[str]) -> bool:
    """Return whether `row` has only one cell with content, which is not a number."""
    if len(row) == 2 and not row[0]:  # pandas' header for an index and one column
        return False
    nonempty_cells = list(filter(None, row))
    return len(nonempty_cells) == 1 and not cells.NUMBER_PATTERN.fullmatch(nonempty_cells[0])


def _is_named_header(first_row: list[str], other_rows: list[list[str]]) -> bool:
    """Return whether `first_row` has no number, and no cell that recurs in its column."""
    if any(map(cells.NUMBER_PATTERN.fullmatch, first_row)):
        return False
    return not any(
        name and cell.lower() == name.lower()
        for row in other_rows
        for cell, name in zip(row, first_row, strict=False)
    )


def _is_pandas_header(first_row: list[str], other_rows: list[list[str]]) -> bool:
    """Return whether `first_row` is 0, 1, 2 and so on, as pandas names an array's columns."""
    if not is_pandas_default_header(first_row):
        return False
    # Above other rows of integers, 0, 1 may well be an item.
    return len(first_row) > 2 or not any(cell.isdecimal() for row in other_rows for cell in row)


def _read_commented_header(line: str, separator: str, column_count: int) -> list[str] | None:
    """Return the names in a line such as `#id,x,y`, which is how np.savetxt writes a header."""
    if not line.startswith("#"):
        return None
    (names,) = csv.reader([line[1:].strip(" ")], delimiter=separator, skipinitialspace=True)
    if len(names) != column_count or column_count < 2:
        return None
    if any(map(cells.NUMBER_PATTERN.fullmatch, names)):
        return None
    return [name.strip() for name in names]
