"""A sweep's plots over seeds: a metric against a setting, and learning curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.transforms import offset_copy

from analysis.plots.common import (
    COLORS,
    LINE_STYLES,
    MARKERS,
    CsvRows,
    create_figure,
    draw_baseline,
)
from analysis.plots.labels import abbreviate_labels
from analysis.sweeps.contrasts import Contrast, SeedSummary
from bitspeak_core.arrays import Floats

MAX_SERIES = 7  # per figure. The eighth color is too pale for a line
MAX_TICKS = 24
MAX_TICK_LABEL_LENGTH = 28
MAX_HORIZONTAL_TICK_CHARACTERS = 60  # in all tick labels together. Longer ones are rotated
MAX_LEGEND_LABEL_LENGTH = 70
MAX_X_LABEL_LENGTH = 60
MAX_Y_LABEL_LENGTH = 46
SERIES_SPACING = 5  # in typographic points
MARKERS_PER_CURVE = 8


class CellCurves(NamedTuple):
    """The learning curves of one sweep cell."""

    seed_curves: dict[int, tuple[Floats, Floats]]  # each seed's ticks and mean returns
    ticks: Floats  # [points] at which every seed has a return
    intervals: Floats  # [points, 3] mean over seeds, lower bound and upper bound


@contextmanager
def _create_axes(
    stem: Path, data: CsvRows, series_labels: Sequence[str], baselines: Mapping[str, float]
) -> Iterator[Any]:
    """Yield the axes of a new figure. On exit, add the baselines and the legend, and save it."""
    legend_labels = [label for label in series_labels if label] + list(baselines)
    max_label_length = max(map(len, legend_labels), default=0)
    if max_label_length > 34:
        legend_columns = 1
    elif max_label_length > 18:
        legend_columns = 2
    else:
        legend_columns = 3
    legend_rows = math.ceil(len(legend_labels) / legend_columns)
    size = (5.2, 3.2 + 0.18 * legend_rows)
    with create_figure(stem, data, size=size, png=False, layout="constrained") as figure:
        axes = figure.add_subplot()
        yield axes
        for (label, value), style in zip(baselines.items(), ("--", ":"), strict=False):
            draw_baseline(axes, value, label, style)
        if legend_labels:
            figure.legend(loc="outside lower center", ncols=legend_columns)


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)  # a bool is a category


def _prefers_log_scale(values: Sequence[float]) -> bool:
    """Return whether a log scale spaces `values` clearly more evenly than a linear one."""
    ascending = np.sort(values)
    if len(values) <= 2 or ascending[0] <= 0:
        return False
    logarithms = np.log(ascending)
    min_linear_gap = np.diff(ascending).min() / np.ptp(ascending)
    min_log_gap = np.diff(logarithms).min() / np.ptp(logarithms)
    return bool(min_log_gap > 1.2 * min_linear_gap)


def _configure_x_axis(axes: Any, values: Sequence[Any]) -> dict[Any, float]:
    """Set the scale and ticks for a setting's values, and return each value's x coordinate."""
    coordinates: list[float]
    if _are_numbers(values):
        coordinates = [float(value) for value in values]
        margin = 0.1
        if _prefers_log_scale(values):
            axes.set_xscale("log")
    else:
        coordinates = list(range(len(values)))
        margin = 0.5 / max(len(values) - 1, 1)
    stride = math.ceil(len(values) / MAX_TICKS)
    labels = abbreviate_labels([str(value) for value in values], MAX_TICK_LABEL_LENGTH)
    label_style = {}
    if max(map(len, labels)) * len(labels[::stride]) > MAX_HORIZONTAL_TICK_CHARACTERS:
        label_style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(coordinates[::stride], labels[::stride], **label_style)
    axes.set_xticks([], minor=True)
    axes.set_xmargin(margin)
    return dict(zip(values, coordinates, strict=True))


def plot_contrast(stem: Path, contrast: Contrast, baselines: Mapping[str, float]) -> None:
    """Plot a metric against a setting: each seed, and the mean with its confidence interval."""
    data: list[Any] = [("series", contrast.axis or "cell", "seed", contrast.measure)]
    for name, summaries in contrast.series.items():
        for setting_value, summary in summaries.items():
            data += [(name, setting_value, seed, y) for seed, y in summary.seed_values.items()]
    measured_series = {
        name: summaries
        for name, summaries in contrast.series.items()
        if any(summary.seed_values for summary in summaries.values())
    }
    labels = abbreviate_labels(list(measured_series), MAX_LEGEND_LABEL_LENGTH)
    is_numeric = _are_numbers(contrast.values)
    # On a numeric axis, a larger offset would look like a different value of the setting.
    spacing = SERIES_SPACING if is_numeric else SERIES_SPACING * 2.6
    with _create_axes(stem, data, labels, baselines) as axes:
        x_by_value = _configure_x_axis(axes, contrast.values)
        for index, summaries in enumerate(measured_series.values()):
            _draw_series(
                axes,
                {x_by_value[value]: summary for value, summary in summaries.items()},
                index=index,
                label=labels[index],
                offset=spacing * (index - (len(labels) - 1) / 2) / max(len(labels) / 4, 1),
                line_style=LINE_STYLES[index] if is_numeric else "",
            )
        axes.autoscale_view()
        (x_label,) = abbreviate_labels([contrast.axis], MAX_X_LABEL_LENGTH)
        if axes.get_xscale() == "log":
            x_label += " (log scale)"
        (y_label,) = abbreviate_labels([contrast.label], MAX_Y_LABEL_LENGTH)
        axes.set(xlabel=x_label, ylabel=y_label)


def _draw_series(
    axes: Any,
    summaries: Mapping[float, SeedSummary],
    index: int,
    label: str,
    offset: float,
    line_style: str,
) -> None:
    """Draw one series from its summaries by x coordinate, `offset` typographic points right."""
    xs = sorted(summaries)
    means, lows, highs = np.array([summaries[x].interval for x in xs], float).T
    seed_points = [(x, y) for x in xs for y in summaries[x].seed_values.values()]
    # Artists with an offset transform do not update the data limits themselves.
    axes.update_datalim(
        [*seed_points, *zip(xs, lows, strict=True), *zip(xs, highs, strict=True)],
    )
    mean_transform = offset_copy(axes.transData, axes.figure, offset, units="points")
    seed_offset = offset + SERIES_SPACING
    seed_transform = offset_copy(axes.transData, axes.figure, seed_offset, units="points")
    style = {"color": COLORS[index], "marker": MARKERS[index]}
    seed_xs, seed_ys = np.reshape(seed_points, (-1, 2)).T
    axes.plot(
        seed_xs,
        seed_ys,
        linestyle="",
        markersize=3,
        markeredgewidth=0,
        alpha=0.5,
        transform=seed_transform,
        **style,
    )
    axes.vlines(xs, lows, highs, color=COLORS[index], linewidth=1.2, transform=mean_transform)
    axes.plot(
        xs,
        means,
        linestyle=line_style,
        linewidth=1,
        markersize=5,
        label=label,
        transform=mean_transform,
        **style,
    )


def plot_learning_curves(
    stem: Path, cells: Mapping[str, CellCurves], baselines: Mapping[str, float], y_label: str
) -> None:
    """Plot each cell's per-seed learning curves, and their mean with its confidence band."""
    data: list[Any] = [("cell", "seed", "tick", "return")]
    for name, cell in cells.items():
        for seed, curve in cell.seed_curves.items():
            data += [(name, seed, *point) for point in np.transpose(curve).tolist()]
    labels = abbreviate_labels(list(cells), MAX_LEGEND_LABEL_LENGTH)
    with _create_axes(stem, data, labels, baselines) as axes:
        for index, cell in enumerate(cells.values()):
            color = COLORS[index]
            for ticks, returns in cell.seed_curves.values():
                axes.plot(ticks, returns, color=color, linewidth=0.4, alpha=0.35)
            means, lows, highs = cell.intervals.T
            marker_stride = max(len(cell.ticks) // MARKERS_PER_CURVE, 1)
            axes.plot(
                cell.ticks,
                means,
                color=color,
                linewidth=1.4,
                label=labels[index],
                zorder=3,
                marker=MARKERS[index],
                markersize=4,
                markevery=(index % marker_stride, marker_stride),
            )
            axes.fill_between(cell.ticks, lows, highs, color=color, alpha=0.15, linewidth=0)
        axes.set(xlabel="tick", ylabel=y_label)
