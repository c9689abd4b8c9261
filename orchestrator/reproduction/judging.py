"""Evaluating an experiment's tables and claims over seeds, and saving them."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from analysis.formatting import format_number, format_with_interval
from analysis.language.estimates import try_compute
from analysis.metrics import Undefined
from analysis.plots.seeds import plot_seeds
from analysis.report.rendering import SavedFigure, embed_figures
from analysis.report.tables import save_table
from analysis.statistics.intervals import UNLIMITED, Limits, compute_t_interval
from orchestrator.reproduction.building_blocks import Claim, Experiment, Measure, Row, Runs, Table

# For each preset, the runs of each seed.
RunsByPreset = Mapping[str, Sequence[Runs]]
# The result of `measure_over_seeds`.
SeedStatistics = dict[str, Any]

NOT_TESTED = "not tested"
STILL_LABEL = "standing still"


def measure_over_seeds(
    measure: Measure, runs_by_seed: Sequence[Runs], limits: Limits
) -> SeedStatistics:
    """Return a measure's `mean`, its 95% t-interval (`low`, `high`), and its `values`.

    `seeds` counts the seeds with a finite value, and `missing` the others, such as failed runs.
    """
    values = []
    for runs in runs_by_seed:
        value, _ = try_compute(partial(measure, runs))
        if value is not None and math.isfinite(value):
            values.append(float(value))
    interval: dict[str, Any] = {"mean": None, "low": None, "high": None}
    if values:
        interval = compute_t_interval(np.array(values), limits=limits)._asdict()
    missing_count = len(runs_by_seed) - len(values)
    return interval | {"seeds": len(values), "missing": missing_count, "values": values}


def compute_verdict(parts: Sequence[Mapping[str, Any]]) -> str:
    """Return "holds", "does not hold" or "undecided", from the statistics of a claim's parts."""
    # Seeds do not fail at random, so the remaining ones are a biased sample.
    if any(part["missing"] for part in parts):
        return "undecided"
    if any(part["high"] is not None and part["high"] <= 0 for part in parts):
        return "does not hold"
    if all(part["low"] is not None and part["low"] > 0 for part in parts):
        return "holds"
    return "undecided"


def evaluate_claim(
    claim: Claim, presets: RunsByPreset, deviations: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the claim's parts over seeds, and its verdict for each preset.

    Args:
        claim: the claim to evaluate.
        presets: each preset's runs, by seed.
        deviations: how the runs differ from the declared experiment, such as `scale=0.2`. With
            any, the parts are still measured and the verdict is "not tested".
    """
    parts = {
        name: {
            preset: measure_over_seeds(measure, runs_by_seed, claim.limits.get(name, UNLIMITED))
            for preset, runs_by_seed in presets.items()
        }
        for name, measure in claim.parts.items()
    }

    verdicts = {}
    missing_counts = {}
    verdict_texts = {}
    for preset, runs_by_seed in presets.items():
        preset_parts = [part[preset] for part in parts.values()]
        missing_count = max(part["missing"] for part in preset_parts)
        verdict = NOT_TESTED if deviations else compute_verdict(preset_parts)
        text = verdict
        if missing_count and not deviations:
            text += f" ({missing_count} of {len(runs_by_seed)} seeds failed or gave no value)"
        verdicts[preset] = verdict
        missing_counts[preset] = missing_count
        verdict_texts[preset] = text

    return {
        "claim": claim.number,
        "text": claim.text,
        "deviations": list(deviations),
        "verdicts": verdicts,
        "missing": missing_counts,
        "said": verdict_texts,
        "parts": parts,
    }


def save_claims(stem: Path, claims: Sequence[Mapping[str, Any]]) -> None:
    """Save the results of `evaluate_claim` as a table. The CSV has a row for each part."""
    cells = [["Claim", *(f"{preset} preset" for preset in claims[0]["verdicts"])]]
    csv_rows = []
    for claim in claims:
        cells.append([f"{claim['claim']}. {claim['text']}", *claim["said"].values()])
        for part, statistics_by_preset in claim["parts"].items():
            for preset, statistics in statistics_by_preset.items():
                row = {
                    "claim": claim["claim"],
                    "preset": preset,
                    "verdict": claim["verdicts"][preset],
                    "part": part,
                    **{key: statistics[key] for key in ("mean", "low", "high", "seeds", "missing")},
                    "deviations": ", ".join(claim["deviations"]),
                }
                csv_rows.append(row)
    save_table(stem, cells, csv_rows)


def build_section(
    name: str, experiment: Experiment, presets: RunsByPreset, output_directory: Path
) -> dict[str, Any]:
    """Save an experiment's tables and figures, and return its section of the report."""
    figures = []
    for figure_number, build_figure in enumerate(experiment.figures, start=1):
        for preset, runs_by_seed in presets.items():
            runs = runs_by_seed[0]
            stem = output_directory / "figures" / f"{name}-{figure_number}-{preset}"
            with suppress(Undefined):
                figure = build_figure(runs, stem)
                caption = f"The {preset} preset, seed {runs.seed}. {figure.caption}"
                figures.append(figure._replace(caption=caption))
    tables = [
        _build_table(f"{name}-{table.name}", table, presets, output_directory)
        for table in experiment.tables
    ]
    embedded_figures, _ = embed_figures(figures, output_directory, sys.maxsize)
    return {
        "title": experiment.title,
        "source": experiment.source,
        "differences": experiment.differences,
        "tables": tables,
        "figures": embedded_figures,
    }


def _build_table(
    name: str, table: Table, presets: RunsByPreset, output_directory: Path
) -> dict[str, Any]:
    """Measure and save a table and its plot, and return its part of the report."""
    rows = list(table.rows)
    if table.still:
        rows.append(Row(STILL_LABEL, None, table.still))
    statistics_by_preset = {
        preset: [
            measure_over_seeds(row.measure, runs_by_seed, _get_limits(row, table)) for row in rows
        ]
        for preset, runs_by_seed in presets.items()
    }
    cells = _format_cells(table, rows, presets, statistics_by_preset)
    csv_rows = _build_csv_rows(name, table, rows, statistics_by_preset)
    save_table(output_directory / "tables" / name, cells, csv_rows)

    plots = []
    if table.still or table.unit:
        plots.append(_plot_table(output_directory / "figures" / name, table, statistics_by_preset))
    embedded_plots, _ = embed_figures(plots, output_directory, sys.maxsize)
    return {
        "title": table.title,
        "cells": cells,
        "rows": csv_rows,
        "figures": embedded_plots,
        "name": name,
    }


def _get_limits(row: Row, table: Table) -> Limits:
    return table.limits if row.limits == UNLIMITED else row.limits


def _format_cells(
    table: Table,
    rows: Sequence[Row],
    presets: RunsByPreset,
    statistics_by_preset: Mapping[str, Sequence[SeedStatistics]],
) -> list[list[str]]:
    """Return the table as text: a label, any reference value, and a column for each preset."""
    headings = [f"{preset} preset" for preset in presets]
    if list(presets) == ["default"]:
        headings = [f"Mean of {len(presets['default'])} seeds (95% interval)"]
    cells = [["", table.reference, *headings]]
    for index, row in enumerate(rows):
        results = [
            _format_statistics(statistics[index], table.digits)
            for statistics in statistics_by_preset.values()
        ]
        cells.append([row.label, format_number(row.paper, table.digits), *results])
    for label, value in table.known.items():
        results = [format_number(value, table.digits)] * len(presets)
        cells.append([label, "–", *results])
    if all(row.paper is None for row in rows):
        return [[label, *results] for label, _reference, *results in cells]
    return cells


def _format_statistics(statistics: SeedStatistics, digits: int) -> str:
    text = format_with_interval(statistics["mean"], statistics["low"], statistics["high"], digits)
    if statistics["missing"]:
        seed_count = statistics["seeds"] + statistics["missing"]
        text += f" [{statistics['seeds']} of {seed_count} seeds]"
    return text


def _build_csv_rows(
    name: str,
    table: Table,
    rows: Sequence[Row],
    statistics_by_preset: Mapping[str, Sequence[SeedStatistics]],
) -> list[dict[str, Any]]:
    """Return a CSV row for each table row and preset."""
    csv_rows: list[dict[str, Any]] = []
    for index, row in enumerate(rows):
        for preset, statistics in statistics_by_preset.items():
            csv_row = {"table": name, "row": row.label, "paper": row.paper, "preset": preset}
            csv_row |= {key: value for key, value in statistics[index].items() if key != "values"}
            csv_rows.append(csv_row)
    for label, value in table.known.items():
        for preset in statistics_by_preset:
            csv_rows.append({"table": name, "row": label, "preset": preset, "mean": value})
    return csv_rows


def _plot_table(
    stem: Path, table: Table, statistics_by_preset: Mapping[str, Sequence[SeedStatistics]]
) -> SavedFigure:
    series = {
        f"{preset} preset": statistics[: len(table.rows)]
        for preset, statistics in statistics_by_preset.items()
    }
    reference_lines = dict(table.known)
    if table.still:
        # Against trained opponents the baseline differs by preset, and only the table shows it.
        still_means = {statistics[-1]["mean"] for statistics in statistics_by_preset.values()}
        if len(still_means) == 1:
            reference_lines[STILL_LABEL] = still_means.pop()
    reference_points = (table.reference, [row.paper for row in table.rows])
    labels = [row.label for row in table.rows]
    plot_seeds(stem, labels, series, reference_points, reference_lines, table.unit or "mean return")
    return SavedFigure(stem, table.title, "")
