"""Plots of several senders and receivers."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from analysis.formatting import choose_decimals, format_number
from analysis.plots.common import (
    COLORS,
    FRACTION_LIMITS,
    GRAY,
    create_figure,
    draw_baseline,
    tabulate_curves,
    tabulate_matrix,
)
from analysis.plots.labels import abbreviate_labels
from bitspeak_core.arrays import Floats

MAX_ANNOTATED_SIZE = 7  # a matrix with more rows or columns has no numbers in its cells
MAX_TICKS = 32
MAX_LABEL_LENGTH = 14


def plot_matrix(
    stem: Path,
    values: Floats,
    titles: Sequence[str],
    names: Sequence[str] = (),
    limits: tuple[float, float] | None = None,
) -> None:
    """Plot a matrix as a heatmap.

    Args:
        stem: the output path without a suffix.
        values: [rows, columns] matrix.
        titles: the titles of the rows, the columns and the color bar.
        names: the labels of both rows and columns. The default is their indices.
        limits: the range of the color bar. The default spans 0 and all values.
    """
    row_title, column_title, value_title = titles
    row_count, column_count = values.shape
    low, high = limits or (min(float(values.min()), 0), max(float(values.max()), 0))
    data = tabulate_matrix(
        corner_label=f"{row_title} by {column_title}",
        row_labels=names or range(row_count),
        column_labels=names or range(column_count),
        values=values,
    )
    with create_figure(stem, data, layout="constrained") as figure:
        axes = figure.add_subplot(xlabel=column_title, ylabel=row_title)
        image = axes.imshow(values, cmap="Blues", vmin=low, vmax=high, aspect="auto")
        figure.colorbar(image, label=value_title)
        _set_matrix_ticks(axes.yaxis, row_count, names)
        _set_matrix_ticks(axes.xaxis, column_count, names)
        axes.tick_params("x", labelrotation=90 if len(names) > 4 else 0)
        if max(values.shape) <= MAX_ANNOTATED_SIZE:
            _annotate_cells(axes, values, dark_threshold=low + 0.6 * (high - low))


def _set_matrix_ticks(axis: Any, count: int, names: Sequence[str]) -> None:
    labels = abbreviate_labels(names, MAX_LABEL_LENGTH) or [str(index) for index in range(count)]
    stride = math.ceil(count / MAX_TICKS)
    axis.set_ticks(range(0, count, stride), labels[::stride], fontsize=8 if count < 16 else 5)


def _annotate_cells(axes: Any, values: Floats, dark_threshold: float) -> None:
    """Write each value in its cell, in white if it is above `dark_threshold`."""
    extremes = [float(values.min()), float(values.max())]
    decimals = 0 if values.dtype == int else choose_decimals(extremes)
    for (row, column), value in np.ndenumerate(values):
        text = format_number(float(value), decimals)
        color = "white" if value > dark_threshold else "black"
        axes.text(column, row, text, ha="center", va="center", color=color, size=8)


def plot_dialect_agreement(stem: Path, dialects: Mapping[str, Any]) -> None:
    """Plot the agreement between Observers over training, from a team's `dialects` results."""
    ticks = dialects["curve"]["ticks"]
    agreements = dialects["curve"]["agreement"]
    random_agreement = dialects["by_chance"]
    curves = {"two Observers": (ticks, agreements), "by chance": ([None], [random_agreement])}
    data = tabulate_curves(("curve", "tick", "share"), curves)
    with create_figure(stem, data, layout="constrained") as figure:
        axes = figure.add_subplot(xlabel="tick", ylabel="message agreement", ylim=FRACTION_LIMITS)
        axes.plot(ticks, agreements, ".-", label="two Observers")
        draw_baseline(axes, random_agreement, "chance level at the last probe")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside lower center", ncols=2)


def plot_reset_curves(stem: Path, resets: Mapping[str, Any]) -> None:
    """Plot each member's learning curve after its reset, from a team's `newcomers` results."""
    initial_curve = (resets["founders"]["ticks"], resets["founders"]["returns"])
    curves = {"founders": initial_curve}
    for number, event in enumerate(resets["each"], start=1):
        curves[f"{event['role']} {number}"] = (event["ticks"], event["returns"])
    data = tabulate_curves(("curve", "ticks since it came", "mean return"), curves)
    with create_figure(stem, data, layout="constrained") as figure:
        axes = figure.add_subplot(xlabel="ticks since initialization", ylabel="mean return")
        axes.plot(*initial_curve, color=GRAY, linewidth=2, label="initial members")
        for role, color, style in (("observer", COLORS[0], "-"), ("explorer", COLORS[1], ":")):
            events = [event for event in resets["each"] if event["role"] == role]
            for index, event in enumerate(events):
                label = f"new {role.title()}" if index == 0 else None
                axes.plot(
                    event["ticks"], event["returns"], style, color=color, linewidth=1, label=label
                )
        draw_baseline(axes, resets["goal"], "learning threshold")
        figure.legend(loc="outside lower center", ncols=4, columnspacing=0.8)
