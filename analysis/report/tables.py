"""Saving a table as CSV, Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bitspeak_core.csv_format import format_csv_table

TextRows = Sequence[Sequence[str]]  # the first row is the header

MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\|<*`]|\](?=\()")
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, these would be parsed as arguments of the preceding \\.
    | {character: f"{{{character}}}" for character in "[*"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"−": "$-$", "–": "--"}
)


def format_markdown(text_rows: TextRows) -> str:
    """Return a Markdown table in which all columns but the first are right-aligned."""
    header, *body = (
        [MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", cell) for cell in row] for row in text_rows
    )
    alignments = ["---"] + ["---:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *body])


def format_latex(text_rows: TextRows) -> str:
    """Return a LaTeX `tabular` in which all columns but the first are right-aligned."""
    header, *body = text_rows
    alignments = "l" + "r" * (len(header) - 1)
    lines = [
        rf"\begin{{tabular}}{{{alignments}}}",
        _format_latex_row(header),
        r"\hline",
        *map(_format_latex_row, body),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(row: Sequence[str]) -> str:
    cells = [" ".join(cell.split()).translate(LATEX_ESCAPES) for cell in row]
    return " & ".join(cells) + r" \\"


def save_table(stem: Path, text_rows: TextRows, csv_rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `text_rows` to `stem`.md and `stem`.tex, and the unrounded `csv_rows` to `stem`.csv."""
    Path(f"{stem}.csv").write_text(format_csv_table(csv_rows), encoding="utf-8")
    Path(f"{stem}.md").write_text(format_markdown(text_rows), encoding="utf-8")
    Path(f"{stem}.tex").write_text(format_latex(text_rows), encoding="utf-8")
