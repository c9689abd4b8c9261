"""A strip plot of per-seed values, with each group's mean and confidence interval."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from analysis.plots.common import COLORS, GRAY, MARKERS, TICK_STEPS, create_figure
from analysis.plots.labels import abbreviate_labels

BASELINE_STYLES = ["--", ":", "-.", "-"]
MAX_LABEL_LENGTH = 48
SERIES_SPACING = 0.35  # in rows
SEED_JITTER = 0.08  # in rows


def plot_seeds(
    stem: Path,
    labels: Sequence[str],
    series: Mapping[str, Sequence[Mapping[str, Any]]],
    reference: tuple[str, Sequence[float | None]],
    baselines: Mapping[str, float],
    unit: str,
) -> None:
    """Plot one row per label, with a point per seed.

    Args:
        stem: the output path without a suffix.
        labels: the label of each row.
        series: for each series and row, the per-seed `values` and their `mean`, `low` and `high`.
        reference: the name of the reference values, and each row's value or None.
        baselines: values that are drawn as vertical lines, by label.
        unit: the title of the horizontal axis.
    """
    height = 1.3 + len(labels) * (0.12 + 0.16 * len(series))
    data: list[Any] = [("series", "row", unit)]
    for name, groups in series.items():
        for label, group in zip(labels, groups, strict=True):
            data += [(name, label, value) for value in group["values"]]
    with create_figure(stem, data, size=(6.4, height), layout="constrained") as figure:
        axes = figure.add_subplot()
        for index, (name, groups) in enumerate(series.items()):
            color = COLORS[index]
            marker = MARKERS[index]
            offset = SERIES_SPACING * (index - (len(series) - 1) / 2)
            for row, group in enumerate(groups):
                _draw_group(axes, group, y=row + offset, color=color, marker=marker)
            axes.plot([], [], marker=marker, markersize=4, color=color, label=name)  # legend entry
        _draw_reference(axes, *reference)
        for (name, value), style in zip(baselines.items(), cycle(BASELINE_STYLES)):
            axes.axvline(value, color=GRAY, linestyle=style, linewidth=1, label=name)
        axes.set_yticks(range(len(labels)), abbreviate_labels(labels, MAX_LABEL_LENGTH), size=8)
        axes.set(xlabel=unit, ylim=(len(labels) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=TICK_STEPS))
        figure.legend(loc="outside upper right", ncols=3 if len(baselines) > 1 else 4)


def _draw_group(axes: Any, group: Mapping[str, Any], y: float, color: str, marker: str) -> None:
    values = group["values"]
    jitter = np.linspace(-SEED_JITTER, SEED_JITTER, len(values) + 2)[1:-1]
    low, mean, high = np.array([group["low"], group["mean"], group["high"]], float)
    axes.plot(values, y + jitter, marker, color=color, alpha=0.55, markeredgewidth=0, markersize=4)
    axes.plot([low, high], [y, y], color=color, linewidth=1)
    axes.plot(mean, y, "|", color=color, markersize=9, markeredgewidth=1.5)


def _draw_reference(axes: Any, label: str, values: Sequence[float | None]) -> None:
    x = np.array(values, float)
    if np.isnan(x).all():
        return
    rows = range(len(values))
    axes.plot(x, rows, "D", color="#000000", markerfacecolor="none", markersize=6, label=label)
