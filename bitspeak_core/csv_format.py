"""CSV output that is safe from formula injection when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_formula(value: object) -> object:
    """Return `value`, prefixed with an apostrophe if it is text that would run as a formula."""
    if isinstance(value, str) and value.startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV lines, with no header."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows(map(escape_formula, row) for row in rows)
    return buffer.getvalue()


def format_csv_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Return `rows` as CSV with a header of all their keys. A missing key is an empty cell."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(column) for column in columns] for row in rows]
    return format_csv_rows([columns, *cells])
