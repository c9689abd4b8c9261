"""Plots of one team's language.

Each function saves its figure and data at `stem`, as `create_figure` describes. Margins are fixed
fractions of the figure, since automatic layout doubles the time to draw one.
"""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from analysis.plots.common import (
    COLORS,
    FRACTION_LIMITS,
    GRAY,
    LINE_STYLES,
    MARKERS,
    TICK_STEPS,
    CsvRows,
    create_figure,
    draw_baseline,
    tabulate_curves,
    tabulate_matrix,
)
from analysis.plots.labels import abbreviate_labels
from bitspeak_core.arrays import Floats, Ints

FaultSpan = tuple[int, int, str]  # start tick, end tick and label

UNTRAINED_LABEL = "untrained pair"
MAX_LABEL_LENGTH = 20
MAX_LEGEND_FAULTS = 4
FAULT_HATCHES = ["", "//", "\\\\", ".."]
MATRIX_RIGHT_EDGE = 0.85  # leaves space for a color bar
MAX_VECTOR_POINTS = 500  # a longer band is rasterized, which keeps the SVG small
MAX_ZIPF_POINTS = 150
LENGTH_BIN_EDGE_COUNT = 30
MAX_MAP_TICKS = 12
MAX_MAP_X_LABEL_LENGTH = 14
MAX_MAP_TITLE_LENGTH = 40


@contextmanager
def _create_axes(
    stem: Path, data: CsvRows, left: float = 0.14, right: float = 0.97, bottom: float = 0.14
) -> Iterator[Any]:
    """Yield the axes of a new figure, with edges at these fractions of its width and height."""
    with create_figure(stem, data) as figure:
        axes = figure.add_axes((left, bottom, right - left, 0.96 - bottom))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=TICK_STEPS))
        yield axes


def _estimate_label_width(labels: Sequence[str]) -> float:
    """Return the fraction of the figure's width that the longest label takes as a tick label."""
    return 0.03 + 0.012 * max(map(len, labels), default=0)


def _get_line_style(index: int, label: str) -> dict[str, str]:
    color = GRAY if label == UNTRAINED_LABEL else COLORS[index]
    return {"label": label, "color": color, "linestyle": LINE_STYLES[index]}


def _shade_faults(axes: Any, fault_spans: Sequence[FaultSpan]) -> None:
    labels = abbreviate_labels([label for _, _, label in fault_spans], MAX_LABEL_LENGTH)
    colors = COLORS[1:6]  # the first is the main curve's
    for index, (start, end, _) in enumerate(fault_spans):
        axes.axvspan(
            start,
            end,
            hatch=FAULT_HATCHES[index % len(FAULT_HATCHES)],
            hatchcolor=GRAY,
            color=colors[index % len(colors)],
            alpha=0.15,
            linewidth=0,
            label=labels[index] if index < MAX_LEGEND_FAULTS else None,
        )


def _add_legend_below(axes: Any, **style: Any) -> None:
    axes.figure.legend(loc="lower center", ncols=3, columnspacing=0.8, handletextpad=0.3, **style)


def _add_colorbar(axes: Any, image: Any, label: str, integer_ticks: bool = False) -> None:
    position = axes.get_position()
    bar_axes = axes.figure.add_axes((0.865, position.y0, 0.025, position.height))
    ticks = MaxNLocator(4, steps=TICK_STEPS, integer=integer_ticks)
    axes.figure.colorbar(image, cax=bar_axes, label=label, ticks=ticks)


def _draw_fraction_matrix(axes: Any, fractions: Floats) -> Any:
    return axes.imshow(fractions, aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="none")


def _format_log_axis(axis: Any) -> None:
    """Label the powers of 10 as plain numbers, and remove the minor ticks."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def plot_learning_curve(
    stem: Path,
    curves: Mapping[str, tuple[Floats, Floats]],
    baselines: Mapping[str, float],
    fault_spans: Sequence[FaultSpan],
) -> None:
    """Plot curves of (ticks, mean returns), with the first emphasized, and baseline returns."""
    baseline_points = {label: ([None], [value]) for label, value in baselines.items()}
    data = tabulate_curves(("curve", "tick", "mean return"), {**curves, **baseline_points})
    with _create_axes(stem, data, bottom=0.27) as axes:
        for index, (label, (ticks, returns)) in enumerate(curves.items()):
            axes.plot(
                ticks,
                returns,
                marker="." if len(ticks) < 20 else "",
                label=label,
                linewidth=1.4 if index == 0 else 0.8,
                zorder=3 - index,
            )
        for (label, value), style in zip(baselines.items(), ("--", ":", "-."), strict=False):
            draw_baseline(axes, value, label, style)
        _shade_faults(axes, fault_spans)
        axes.set(xlabel="tick at which the episode began", ylabel="mean return")
        _add_legend_below(axes)


def plot_metric_curve(
    stem: Path,
    name: str,
    ticks: Sequence[int],
    values: Sequence[float],
    fault_spans: Sequence[FaultSpan],
) -> None:
    """Plot one metric's `values` over training."""
    data = [("tick", name), *zip(ticks, values, strict=True)]
    with _create_axes(stem, data, bottom=0.27 if fault_spans else 0.14) as axes:
        axes.plot(ticks, values, marker="o" if len(ticks) < 50 else "", markersize=3)
        _shade_faults(axes, fault_spans)
        axes.set(xlabel="tick", ylabel=textwrap.shorten(name, 50, placeholder="…"))
        if axes.get_legend_handles_labels()[0]:
            _add_legend_below(axes)


def plot_drift(
    stem: Path, ticks: Ints, curves: Mapping[str, Floats], fault_spans: Sequence[FaultSpan]
) -> None:
    """Plot each probe's agreement with the last one. `ticks` and each curve are [probes]."""
    points = {label: (ticks, agreements) for label, agreements in curves.items()}
    data = tabulate_curves(("curve", "tick", "share"), points)
    with _create_axes(stem, data, bottom=0.27) as axes:
        for (label, agreements), marker in zip(curves.items(), MARKERS, strict=False):
            axes.plot(ticks, agreements, marker=marker, markersize=3, label=label)
        _shade_faults(axes, fault_spans)
        axes.set(xlabel="tick", ylabel="agreement with the last probe", ylim=FRACTION_LIMITS)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _add_legend_below(axes)


def plot_action_heatmap(
    stem: Path, probabilities: Floats, messages: Sequence[str], actions: Sequence[str]
) -> None:
    """Plot P(action | message), which `probabilities` holds as [messages, actions]."""
    row_labels = abbreviate_labels(messages, MAX_LABEL_LENGTH)
    column_labels = abbreviate_labels(actions, MAX_LABEL_LENGTH)
    left = _estimate_label_width(row_labels) + 0.05
    bottom = 0.14
    rotation = 0
    label_width = _estimate_label_width(column_labels)
    available_width = MATRIX_RIGHT_EDGE - left + 0.02 * len(actions)
    if label_width * len(actions) > available_width:  # horizontal labels would overlap
        bottom = 0.08 + 1.3 * label_width
        rotation = 90
    data = tabulate_matrix("message", messages, actions, probabilities)
    with _create_axes(stem, data, left=left, right=MATRIX_RIGHT_EDGE, bottom=bottom) as axes:
        image = _draw_fraction_matrix(axes, probabilities)
        axes.set_yticks(range(len(messages)), row_labels, size=7)
        axes.set_xticks(range(len(actions)), column_labels, size=7, rotation=rotation)
        axes.set(xlabel="action", ylabel="sent message")
        _add_colorbar(axes, image, "P(action | sent message)")


def plot_hamming_matrix(
    stem: Path, distances: Ints, messages: Sequence[str], group_sizes: Ints, actions: Sequence[str]
) -> None:
    """Plot pairwise Hamming distances, with a square around each action's messages.

    Args:
        stem: the output path without a suffix.
        distances: [messages, messages] distances.
        messages: the messages as text, grouped by the action that they mean.
        group_sizes: [actions] number of messages in each group.
        actions: the name of each group's action.
    """
    meanings = np.repeat(actions, group_sizes).tolist()
    data = tabulate_matrix("meaning", meanings, messages, distances)
    group_ends = np.cumsum(group_sizes) - 0.5
    group_centers = group_ends - group_sizes / 2
    min_label_spacing = 0.04 * group_sizes.sum()
    labeled_groups = [0]
    for group, center in enumerate(group_centers):
        if center - group_centers[labeled_groups[-1]] >= min_label_spacing:
            labeled_groups.append(group)
    abbreviations = abbreviate_labels(actions, MAX_LABEL_LENGTH)
    labels = [abbreviations[group] for group in labeled_groups]
    left = _estimate_label_width(labels) + 0.05
    with _create_axes(stem, data, left=left, right=MATRIX_RIGHT_EDGE, bottom=0.08) as axes:
        image = axes.imshow(distances, aspect="auto", cmap="viridis", interpolation="none")
        for start, end in zip(group_ends - group_sizes, group_ends, strict=True):
            square_x = [start, end, end, start, start]
            square_y = [start, start, end, end, start]
            axes.plot(square_x, square_y, color="white", linewidth=1.2)
        axes.set_xticks([])
        axes.set_yticks(group_centers[labeled_groups], labels, size=7)
        axes.set(xlabel="the same messages", ylabel="sent messages, grouped by meaning")
        _add_colorbar(axes, image, "Hamming distance", integer_ticks=True)


def plot_reward_curves(stem: Path, curves: Mapping[str, tuple[Ints, Floats, Floats]]) -> None:
    """Plot reward against episode step. Each curve is (steps, means, standard deviations)."""
    data = tabulate_curves(("curve", "step", "mean", "deviation"), curves)
    with _create_axes(stem, data) as axes:
        for index, (label, (steps, mean, std)) in enumerate(curves.items()):
            style = _get_line_style(index, label)
            axes.plot(steps, mean, marker="." if len(steps) < 30 else "", **style)
            band = axes.fill_between(
                steps, mean - std, mean + std, color=style["color"], alpha=0.2, linewidth=0
            )
            band.set_rasterized(len(steps) > MAX_VECTOR_POINTS)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel="step of the episode", ylabel="reward, mean ± standard deviation")
        axes.legend(loc="best")


def _get_log_spaced_ranks(max_rank: int, max_count: int) -> Ints:
    return np.unique(np.geomspace(1, max_rank, max_count).round().astype(int))


def plot_zipf_curves(stem: Path, curves: Mapping[str, Floats]) -> None:
    """Plot frequency against rank on log-log axes. Each curve is the [messages] counts."""
    points = {}
    for label, counts in curves.items():
        ranks: Ints = np.arange(1, len(counts) + 1)
        if len(counts) > MAX_ZIPF_POINTS:
            ranks = _get_log_spaced_ranks(len(counts), MAX_ZIPF_POINTS)
        descending_counts = np.sort(counts)[::-1]
        points[label] = (ranks, descending_counts[ranks - 1] / counts.sum())
    data = tabulate_curves(("curve", "rank", "share"), points)
    with _create_axes(stem, data, left=0.16) as axes:
        for index, (label, (ranks, frequencies)) in enumerate(points.items()):
            style = _get_line_style(index, label)
            axes.loglog(ranks, frequencies, marker=".", markersize=3, linewidth=1, **style)
        _format_log_axis(axes.xaxis)
        _format_log_axis(axes.yaxis)
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, high / 11), high)  # include a power of 10, which has a label
        axes.set(xlabel="rank of the sent message", ylabel="relative frequency")
        axes.legend(loc="best")


def plot_bit_usage(stem: Path, curves: Mapping[str, Sequence[float | None]]) -> None:
    """Plot up to three series, each with one fraction per bit, or None where it is undefined."""
    points = {label: (range(len(fractions)), fractions) for label, fractions in curves.items()}
    data = tabulate_curves(("curve", "bit", "share"), points)
    with _create_axes(stem, data, bottom=0.24) as axes:
        for (label, fractions), marker in zip(curves.items(), "osx", strict=False):
            marker_size = 5 if len(fractions) < 40 else 2
            axes.plot(np.array(fractions, float), marker, markersize=marker_size, label=label)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set(xlabel="bit", ylim=(-0.04, 1.04))
        _add_legend_below(axes)


def plot_information_by_position(
    stem: Path, information: Floats, features: Sequence[str], unit: str
) -> None:
    """Plot the mutual information between each feature and each message position.

    Args:
        stem: the output path without a suffix.
        information: [features, positions] mutual information, divided by the position's entropy.
        features: the feature names.
        unit: "bit" or "symbol".
    """
    labels = abbreviate_labels(features, MAX_LABEL_LENGTH)
    data = tabulate_matrix("feature", features, range(information.shape[1]), information)
    left = _estimate_label_width(labels) + 0.03
    with _create_axes(stem, data, left=left, right=MATRIX_RIGHT_EDGE) as axes:
        image = _draw_fraction_matrix(axes, information)
        axes.set_yticks(range(len(labels)), labels, size=7)
        axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
        axes.set(xlabel=f"{unit} of the sent message")
        _add_colorbar(axes, image, f"fraction of the {unit}'s entropy")


def plot_length_by_rank(stem: Path, curves: Mapping[str, Ints]) -> None:
    """Plot mean message length in log-spaced bins of frequency rank.

    Each curve is the [messages] lengths, with the most frequent message first.
    """
    points = {}
    for label, lengths in curves.items():
        bin_edges = _get_log_spaced_ranks(len(lengths) + 1, LENGTH_BIN_EDGE_COUNT)
        first_ranks = bin_edges[:-1]
        length_sums = np.add.reduceat(lengths, first_ranks - 1)
        points[label] = (first_ranks, length_sums / np.diff(bin_edges))
    data = tabulate_curves(("curve", "from rank", "mean length"), points)
    with _create_axes(stem, data) as axes:
        for index, (label, (ranks, mean_lengths)) in enumerate(points.items()):
            style = _get_line_style(index, label)
            axes.semilogx(ranks, mean_lengths, marker=".", linewidth=1, **style)
        _format_log_axis(axes.xaxis)
        axes.set(xlabel="rank of the sent message", ylabel="mean length", ylim=(-0.1, None))
        axes.legend(loc="best")


class MapAxis(NamedTuple):
    """One observation feature as an axis of the message map."""

    name: str
    coordinates: Floats  # [points]
    # For a discrete feature, the label of each value. Its points are jittered around its index.
    value_labels: Sequence[str] = ()


def _get_tick_labels(value_labels: Sequence[str], max_length: int) -> dict[int, str]:
    """Return at most MAX_MAP_TICKS evenly spaced labels, by their index in `value_labels`."""
    stride = max(math.ceil(len(value_labels) / MAX_MAP_TICKS), 1)
    labels = abbreviate_labels(value_labels, max_length)
    return {index: labels[index] for index in range(0, len(labels), stride)}


def plot_message_map(
    stem: Path, data: CsvRows, x: MapAxis, y: MapAxis, label_indices: Ints, labels: Sequence[str]
) -> None:
    """Plot observations on two features, colored by the message that was sent.

    Args:
        stem: the output path without a suffix.
        data: the rows of the CSV file.
        x: the horizontal feature.
        y: the vertical feature.
        label_indices: [points] indices into `labels`. `len(labels)` means any other message.
        labels: the legend entry of each message that has a color.
    """
    x_labels = _get_tick_labels(x.value_labels, MAX_MAP_X_LABEL_LENGTH)
    y_labels = _get_tick_labels(y.value_labels, MAX_LABEL_LENGTH)
    left = max(0.14, 0.06 + _estimate_label_width(list(y_labels.values())))
    bottom = 0.32
    rotation = 0
    x_label_width = _estimate_label_width(list(x_labels.values()))
    if (x_label_width - 0.02) * len(x_labels) > 0.9 - left:  # horizontal labels would overlap
        bottom = 0.26 + 1.3 * x_label_width
        rotation = 90
    # Matplotlib leaves a label out of the legend if it is empty or starts with an underscore.
    legend_labels = [f" {label}" for label in (*labels, "other messages")]
    colors = [*COLORS[: len(labels)], "#cccccc"]
    markers = [*MARKERS[: len(labels)], "."]
    x_title, y_title = abbreviate_labels([x.name, y.name], MAX_MAP_TITLE_LENGTH)
    with _create_axes(stem, data, left=left, bottom=bottom) as axes:
        for index in np.unique(label_indices)[::-1]:
            mask = label_indices == index
            axes.plot(
                x.coordinates[mask],
                y.coordinates[mask],
                color=colors[index],
                marker=markers[index],
                label=legend_labels[index],
                linestyle="",
                markersize=2.2 if len(label_indices) > 1500 else 3.5,
                markeredgewidth=0,
                rasterized=True,
            )
        axes.set(xlabel=x_title, ylabel=y_title)
        if y_labels:
            axes.set_yticks(list(y_labels), list(y_labels.values()), size=7)
        if x_labels:
            axes.set_xticks(list(x_labels), list(x_labels.values()), size=7, rotation=rotation)
        _add_legend_below(axes, reverse=True, markerscale=2.5, fontsize=7)
