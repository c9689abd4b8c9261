"""A sweep's tables, each as formatted text for a page or a paper and as numbers for a CSV file."""

from collections.abc import Sequence
from typing import Any

from analysis.formatting import (
    MISSING_VALUE,
    choose_score_decimals,
    format_number,
    format_with_interval,
)
from analysis.sweeps.contrasts import (
    Contrast,
    SeedSummary,
    compute_paired_difference,
    get_setting_label,
)

Json = dict[str, Any]
TextAndCsvRows = tuple[list[list[str]], list[Json]]  # the first text row is the header

CELL_CSV_COLUMNS = ("cell", "team", "channel", "seeds", "failed", "learned", "mean", "low", "high")


def tabulate_cells(cells: Sequence[Json]) -> TextAndCsvRows:
    """Return the table of the summaries from `summarize_cells`.

    The text omits the team and channel columns if they are constant.
    """
    decimals = choose_score_decimals(cell["mean"] for cell in cells)
    columns: dict[str, list[str]] = {}
    for key in ("cell", "team", "channel", "seeds"):
        texts = [str(cell[key]) for cell in cells]
        if key in ("cell", "seeds") or len(set(texts)) > 1:
            columns[key.title()] = texts
    columns["Learned"] = [format_number(cell["learned"]) for cell in cells]
    columns["Mean return (95% interval)"] = [_format_interval(cell, decimals) for cell in cells]
    if any(cell["held_out"] for cell in cells):
        columns["On held-out items"] = [
            _format_interval(cell["held_out"], decimals) for cell in cells
        ]
    text_rows = [list(columns)]
    text_rows += [list(row) for row in zip(*columns.values(), strict=True)]

    csv_rows = []
    for cell in cells:
        csv_row = {key: cell[key] for key in CELL_CSV_COLUMNS}
        if cell["held_out"]:
            csv_row |= {f"held_out_{key}": value for key, value in cell["held_out"].items()}
        csv_rows.append(csv_row)
    return text_rows, csv_rows


def _format_interval(interval: Json | None, decimals: int) -> str:
    if interval is None:
        return MISSING_VALUE
    return format_with_interval(interval["mean"], interval["low"], interval["high"], decimals)


def tabulate_contrast(contrast: Contrast) -> TextAndCsvRows:
    """Return a table with one row for each series and value of the setting.

    The reference of a paired difference is the series' first value at which the metric is defined.
    """
    decimals = choose_score_decimals(
        summary.interval.mean
        for summaries in contrast.series.values()
        for summary in summaries.values()
        if summary.seed_values
    )
    series_title = ", ".join(map(get_setting_label, contrast.other_settings))
    setting_title = contrast.axis or "cell"
    metric_title = f"{contrast.label} (95% interval)"
    text_rows = [[series_title, setting_title, "Seeds", metric_title, "Paired difference"]]
    csv_rows = []
    for name, summaries in contrast.series.items():
        series_text = name.removeprefix(f"{series_title}=")
        reference = next((value for value in summaries if summaries[value].seed_values), None)
        for value, summary in summaries.items():
            seed_count = len(summary.seed_values)
            csv_row = {"with": name, setting_title: value, "seeds": seed_count}
            metric_text = "undefined"
            difference_text = MISSING_VALUE
            if seed_count:
                metric_text = format_with_interval(*summary.interval, decimals)
                csv_row |= summary.interval._asdict()
                if value == reference:
                    difference_text = "reference"
                else:
                    difference_text, difference_columns = _tabulate_difference(
                        summary, summaries[reference], reference, decimals
                    )
                    csv_row |= difference_columns
            text_rows.append(
                [series_text, str(value), str(seed_count), metric_text, difference_text]
            )
            csv_rows.append(csv_row)

    if not series_title:  # there is one series
        text_rows = [row[1:] for row in text_rows]
    if len(contrast.values) <= 1:  # there are no differences
        text_rows = [row[:-1] for row in text_rows]
    return text_rows, csv_rows


def _tabulate_difference(
    summary: SeedSummary, reference: SeedSummary, reference_value: Any, decimals: int
) -> tuple[str, Json]:
    """Return a paired difference as text and as CSV columns."""
    difference = compute_paired_difference(summary, reference)
    if difference is None:
        return MISSING_VALUE, {}
    text = format_with_interval(*difference.interval, decimals)
    if difference.seed_count < len(summary.seed_values):
        text += f" [{difference.seed_count} seeds]"
    columns = {"from": reference_value, "pairs": difference.seed_count}
    columns |= {f"difference_{key}": value for key, value in difference.interval._asdict().items()}
    return text, columns
