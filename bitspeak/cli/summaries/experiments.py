"""Summaries of the commands that train many runs."""

import textwrap
from collections.abc import Collection

from analysis.formatting import choose_score_decimals, format_with_interval
from bitspeak.cli.dispatch import Result
from bitspeak.cli.summaries.text_layout import (
    LINE_WIDTH,
    format_table,
    replace_minus_signs,
    wrap_paragraphs,
)

MAX_FAILURES = 12
MAX_CELLS = 48
CELL_KEYS = ("cell", "team", "channel", "seeds", "failed")


def format_sweep_summary(result: Result) -> str:
    cells = result["cells"]
    decimals = choose_score_decimals(cell["mean"] for cell in cells)
    has_held_out = any(cell["held_out"] for cell in cells)
    header = [*CELL_KEYS, "return (95% over seeds)"]
    if has_held_out:
        header.append("on held-out items")
    rows = [header]
    for cell in cells[:MAX_CELLS]:
        row = [str(cell[key]) for key in CELL_KEYS]
        row.append(_format_estimate(cell, decimals))
        if has_held_out:
            row.append(_format_estimate(cell["held_out"] or {"mean": None}, decimals))
        rows.append(row)
    lines = format_table(rows, indent="")
    if len(cells) > MAX_CELLS:
        lines.append("The page has the other cells.")
    lines += _format_differences("cells", result["differences"])
    return "\n".join([*lines, "", *_format_run_totals(result)])


def format_reproduce_summary(result: Result) -> str:
    claims = result["claims"]
    lines = []
    if claims:
        rows = [["Claim", *result["presets"]]]
        for claim in claims:
            rows.append([f"{claim['claim']}. {claim['text']}", *claim["said"].values()])
        lines += format_table(rows, indent="")
    deviations = dict.fromkeys(text for claim in claims for text in claim["deviations"])
    if deviations:
        lines.append(f"These runs differ from the declared experiment: {', '.join(deviations)}.")
    for name, differences_by_preset in result["differences"].items():
        keys = dict.fromkeys(key for keys in differences_by_preset.values() for key in keys)
        lines += _format_differences(f"the stages of {name}", keys)
    return "\n".join([*lines, "", *_format_run_totals(result)])


def _format_differences(subject: str, keys: Collection[str]) -> list[str]:
    if not keys:
        return []
    return textwrap.wrap(f"Settings that differ between {subject}: {', '.join(keys)}.", LINE_WIDTH)


def _format_estimate(estimate: Result, decimals: int) -> str:
    text = format_with_interval(
        estimate["mean"], estimate.get("low"), estimate.get("high"), decimals
    )
    return replace_minus_signs(text).replace("–", "-")


def _format_run_totals(result: Result) -> list[str]:
    errors_by_run = result["failed"]
    lines = [
        f"{result['runs']:,} runs: {result['skipped']:,} were done already, "
        f"and {len(errors_by_run):,} failed."
    ]
    for name, error in list(errors_by_run.items())[:MAX_FAILURES]:
        lines.append(f"  {name}: {error.splitlines()[0]}")
    lines += wrap_paragraphs(result["notes"])
    return [*lines, f"Results: {result['results']}", f"Page: {result['page']}"]
