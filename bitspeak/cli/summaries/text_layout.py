"""Tables and paragraphs for a terminal."""

import textwrap
from collections.abc import Sequence

LINE_WIDTH = 98
INDENT = "  "


def format_table(rows: Sequence[Sequence[str]], indent: str = INDENT) -> list[str]:
    """Return a line for each row. The first column is left-aligned, and the rest right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *values in rows:
        cells = [label.ljust(widths[0]), *map(str.rjust, values, widths[1:], strict=True)]
        lines.append((indent + "  ".join(cells)).rstrip())
    return lines


def replace_minus_signs(text: str) -> str:
    """Return `text` with an ASCII hyphen for each typographic minus sign."""
    return text.replace("−", "-")


def wrap_paragraphs(paragraphs: Sequence[str]) -> list[str]:
    """Return each paragraph indented and wrapped to LINE_WIDTH."""
    wrapper = textwrap.TextWrapper(LINE_WIDTH, initial_indent=INDENT, subsequent_indent=INDENT)
    return [wrapper.fill(replace_minus_signs(paragraph)) for paragraph in paragraphs]
