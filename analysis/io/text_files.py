"""Reads CSV, TSV and JSON as Arrow tables. The cells of a delimited file remain text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import batched, chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from analysis.io.columns import ColumnResolver, make_no_message_column_error
from analysis.io.python_values import convert_cells
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.log_schema import CONVERSATION_FIELDS, MEMBER_INDEX_FIELDS

MAX_HEADER_LINES = 100  # the header must be among the first lines
JSON_BATCH_SIZE = 20_000
CSV_BLOCK_BYTES = 2**26
SEPARATORS = ",;\t|"
SEPARATOR_METADATA_KEY = b"separator"
COMMENT_PREFIXES = ("#", "//", "```")  # the last is the fence around text copied from Markdown
JSON_ARRAY_START_PATTERN = re.compile(r"\[\s*\{|\[$")
# A line that holds only a message: [1, 2], tensor([1, 2]), 0110, "0110" or 1 2.
BARE_MESSAGE_PATTERN = re.compile(r'(tensor\()?\[[-\d\s,.\[\]]*\]\)?|"?\d+"?|\d+( +\d+)+')
TRUNCATED_LINE_NOTE = (
    "The last line, '{}', looks truncated, as after a crash, and was left out. "
    "If it is complete, end it with a line break."
)
NoteCallback = Callable[[str], None]  # receives a remark for the user on how the input was read


class _Header(NamedTuple):
    line_count: int  # the number of lines before the first data row
    separator: str
    names: list[str]


def ignore_note(_text: str) -> None:
    """Discard a note. This is the NoteCallback of callers that report none."""


def attach_separator(table: pa.Table, separator: str) -> pa.Table:
    """Return `table` with the field separator of its text file in the schema metadata."""
    return table.replace_schema_metadata({SEPARATOR_METADATA_KEY: separator})


def get_separator(table: pa.Table) -> str:
    """Return the field separator of the table's file, or "" if its format has typed values."""
    separator: bytes = (table.schema.metadata or {}).get(SEPARATOR_METADATA_KEY, b"")
    return separator.decode()


def is_pandas_default_header(row: list[str]) -> bool:
    """Return whether `row` is 0, 1, 2 and so on, maybe after the empty name of an index."""
    names = row if row[0] else row[1:]
    return len(names) >= 2 and names == list(map(str, range(len(names))))


def read_text_table(data: bytearray, columns: ColumnResolver, add_note: NoteCallback) -> pa.Table:
    """Read a JSON array, JSON lines, a delimited table, or one bare message per line."""
    try:
        first_lines = [line.rstrip("\n") for line in islice(_decode_lines(data), MAX_HEADER_LINES)]
        first_line = _find_first_content_line(first_lines)
        if JSON_ARRAY_START_PATTERN.match(first_line):
            objects = _parse_json_array("".join(_decode_without_comments(data)))
            return _convert_json_objects(objects, columns)
        if first_line.startswith("{"):
            objects = _parse_json_lines(_decode_without_comments(data), add_note)
            return _convert_json_objects(objects, columns)
        header = _find_header(first_lines, columns, add_note)
        if header is not None:
            return _read_delimited_log(data, header, columns, add_note)
        if BARE_MESSAGE_PATTERN.fullmatch(first_line):
            lines = "".join(_decode_without_comments(data)).split("\n")
            return _read_bare_messages(lines, add_note)
    except UnicodeDecodeError:
        raise BadInput("it is not UTF-8 text. Save it as CSV UTF-8") from None
    except (pa.ArrowException, csv.Error) as error:
        advice = ". Save it as CSV UTF-8" if "UTF8" in str(error) else ""
        raise BadInput(f"{str(error).splitlines()[0][:200]}{advice}") from None
    raise make_no_message_column_error(re.split(f"[{SEPARATORS}]", first_line))


def _decode_lines(data: bytearray) -> Iterator[str]:
    return io.TextIOWrapper(pa.BufferReader(data), encoding="utf-8-sig")


def _decode_without_comments(data: bytearray) -> Iterator[str]:
    """Yield each line, with comments blanked so that line numbers are preserved."""
    for line in _decode_lines(data):
        yield "\n" if line.lstrip().startswith(COMMENT_PREFIXES) else line


def _find_first_content_line(lines: list[str]) -> str:
    """Return the first line that is not blank or a comment, or else the first comment."""
    nonblank_lines = [line.strip() for line in lines if line.strip()]
    if not nonblank_lines:
        raise BadInput("it is empty")
    for line in nonblank_lines:
        if not line.startswith(COMMENT_PREFIXES):
            return line
    return nonblank_lines[0]


def _fits_csv_reader(line: str, separator: str) -> bool:
    # A quoted cell may span separators, so each pair of quotes bounds a field too.
    fields = line.split(separator) + line.split('"')[1::2]
    return max(map(len, fields)) < csv.field_size_limit()


def _find_header(
    lines: list[str], columns: ColumnResolver, add_note: NoteCallback
) -> _Header | None:
    """Return the most plausible header, trying each of `lines` with each separator."""
    candidates = [
        _Header(line_number, separator, names)
        for line_number, line in enumerate(lines, start=1)
        for separator in SEPARATORS
        if line.strip(SEPARATORS + " ") and _fits_csv_reader(line, separator)
        for names in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    if not columns.is_positional or not candidates:
        # A title such as "Messages" has fewer cells than the header below it.
        return max(
            (header for header in candidates if any(map(columns.is_message_name, header.names))),
            key=lambda header: (sum(map(bool, header.names)), len(header.names)),
            default=None,
        )
    widest = max(candidates, key=lambda header: (len(header.names), -header.line_count))
    if len(widest.names) > 2 and is_pandas_default_header(widest.names):
        line = widest.separator.join(widest.names)
        add_note(f"The line {line[:40]} is read as the header, as Pandas writes one.")
        return widest
    add_note(f"The table is read with no header, from line {widest.line_count}.")
    column_numbers = [str(index + 1) for index in range(len(widest.names))]
    return _Header(widest.line_count - 1, widest.separator, column_numbers)


def read_delimited_table(
    data: bytes | bytearray,
    skip_line_count: int,
    separator: str,
    column_count: int,
    is_truncated: Callable[[Any], bool] = lambda _: False,
) -> pa.Table:
    """Return the cells as text, in columns named "0", "1" and so on.

    A row with the wrong number of cells is an error, unless it is blank or a comment, or
    `is_truncated` returns true for its `pyarrow.csv.InvalidRow`. Those are skipped.
    """
    invalid_rows = []

    def handle_invalid_row(row: Any) -> str:
        is_blank = not row.text.strip(separator + " \t")
        if is_truncated(row) or is_blank or row.text.startswith(COMMENT_PREFIXES):
            return "skip"
        invalid_rows.append(row)
        return "error"

    names = [str(index) for index in range(column_count)]
    read_options = pyarrow.csv.ReadOptions(
        skip_rows=skip_line_count, column_names=names, block_size=CSV_BLOCK_BYTES, use_threads=False
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, invalid_row_handler=handle_invalid_row
    )
    convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data), read_options, parse_options, convert_options
        )
    except pa.ArrowInvalid as error:
        if invalid_rows:
            row = invalid_rows[0]
            if row.actual_columns > column_count:
                advice = f"Put quotes around cells that hold '{separator}'"
            else:
                advice = "Fill in the missing cells"
            raise BadInput(
                f"the row '{row.text[:60]}' has {row.actual_columns} cells, and the header "
                f"{column_count}. {advice}"
            ) from None
        if re.search("Empty CSV|Could not skip", str(error)):
            raise BadInput("it has a header and no rows") from None
        raise


def _read_delimited_log(
    data: bytearray, header: _Header, columns: ColumnResolver, add_note: NoteCallback
) -> pa.Table:
    """Read a delimited log, without a truncated last line or repetitions of the header."""
    # The text after the last line break is empty unless the writer may have been interrupted.
    last_line_start = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    unterminated_line = data[last_line_start:].decode(errors="replace")
    was_truncated = False

    def is_truncated(row: Any) -> bool:
        nonlocal was_truncated
        if row.text == unterminated_line and row.actual_columns < row.expected_columns:
            was_truncated = True
            return True
        return False

    table = read_delimited_table(
        data, header.line_count, header.separator, len(header.names), is_truncated
    )
    if (
        unterminated_line
        and len(table)
        and not was_truncated
        and columns.may_have_role(header.names[-1])
        and _is_last_cell_truncated(table.columns[-1], unterminated_line)
    ):
        was_truncated = True
        table = table[:-1]
    if was_truncated:
        add_note(TRUNCATED_LINE_NOTE.format(unterminated_line[:40]))
    if not columns.is_positional:
        table = _drop_repeated_headers(table, header.names)
    return attach_separator(table.rename_columns(header.names), header.separator)


def _drop_repeated_headers(table: pa.Table, names: list[str]) -> pa.Table:
    """Drop each row that equals the header, as where several files were concatenated."""
    matches_by_column = (
        pc.equal(pc.utf8_trim(column, " \ufeff"), name.strip())
        for column, name in zip(table.columns, names, strict=True)
    )
    is_header = reduce(pc.and_, matches_by_column)
    return table.filter(pc.invert(is_header))


def _is_last_cell_truncated(column: Any, line: str) -> bool:
    """Return whether the last cell, which has no line break after it, is certainly incomplete.

    Raises:
        BadInput: it may be, because it occurs only as the start of a value that others repeat.
    """
    last_cell = column[-1].as_py()
    other_cells = column[:-1]
    if _has_unclosed_bracket(last_cell):
        return True
    completions = other_cells.filter(pc.starts_with(other_cells, last_cell)).to_pylist()
    if last_cell in completions or len(set(completions)) == len(completions):
        return False
    raise BadInput(
        f"the last line, '{line[:60]}', has no line break and may be truncated: other rows have "
        f"'{completions[0][:40]}'. If it is complete, end it with a line break. If not, remove it"
    )


def _has_unclosed_bracket(text: str) -> bool:
    return text.count("[") > text.count("]")


def _read_bare_messages(lines: list[str], add_note: NoteCallback) -> pa.Table:
    if _has_unclosed_bracket(lines[-1]):
        truncated_line = lines.pop()
        add_note(TRUNCATED_LINE_NOTE.format(truncated_line[:40]))
    table = pa.table({"message": pa.array(lines, pa.large_string())})
    return attach_separator(table, "\n")


def _parse_json_lines(lines: Iterable[str], add_note: NoteCallback) -> Iterator[Any]:
    for line_number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            yield json.loads(line)
        except json.JSONDecodeError as error:
            if line.endswith("\n") or line_number == 1:
                raise BadInput(
                    f"line {line_number} is not JSON: {error.msg}. "
                    "Each line must be one complete object"
                ) from None
            add_note(TRUNCATED_LINE_NOTE.format(line[:40]))


def _parse_json_array(text: str) -> Iterator[Any]:
    try:
        values: list[Any] = json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(f"it is not valid JSON: {error}") from None
    return iter(values)


def _convert_json_objects(objects: Iterable[Any], columns: ColumnResolver) -> pa.Table:
    """Return a table with a row per object. A value that is not an object is a message.

    Only the keys that may have a role are converted, so the others may hold anything.
    """
    optional_keys = [field.name for field in (*CONVERSATION_FIELDS, *MEMBER_INDEX_FIELDS)]
    all_keys: dict[str, None] = {}  # an ordered set
    used_keys = []
    batch_tables = []
    for batch in batched(objects, JSON_BATCH_SIZE, strict=False):
        rows = [value if isinstance(value, dict) else {"message": value} for value in batch]
        all_keys |= dict.fromkeys(chain.from_iterable(rows))
        used_keys = [key for key in all_keys if columns.may_have_role(key) or key in optional_keys]
        batch_tables.append(_convert_rows(rows, used_keys))
    if not any(map(columns.may_have_role, all_keys)):
        raise make_no_message_column_error(list(all_keys))
    try:
        table = pa.concat_tables(batch_tables, promote_options="permissive")
    except pa.ArrowException:  # the type of a key's values changes between batches
        rows = [row for batch_table in batch_tables for row in batch_table.to_pylist()]
        table = _convert_rows(rows, used_keys)
    # Validates the keys, and records the unused ones, which the table lacks.
    dropped_keys = [key for key in all_keys if key not in table.column_names]
    columns.resolve_roles([*table.flatten().column_names, *dropped_keys])
    return table


def _convert_rows(rows: list[dict[str, Any]], keys: list[str]) -> pa.Table:
    return pa.table({key: convert_cells([row.get(key) for row in rows]) for key in keys})
