"""Plots of return against the strength of each fault."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from analysis.plots.common import COLORS, TICK_STEPS, create_figure, draw_baseline
from analysis.plots.labels import abbreviate_labels
from bitspeak_core.faults.kinds import FAULT_CLASSES
from protos.message_space import MessageSpace

Row = Mapping[str, Any]  # of stress.csv

SINGLE_MASK_KIND = "one bit"  # the `kind` of the rows in which a single position is masked
MAX_ENV_NAME_LENGTH = 80


def plot_stress(
    stem: Path,
    rows: Sequence[Row],
    space: MessageSpace,
    no_op_returns: Mapping[str, float],
    no_op_label: str,
) -> None:
    """Plot a grid for each team, with one panel per kind of fault.

    Args:
        stem: the output path without a suffix.
        rows: the rows of stress.csv.
        space: the message space, which determines the faults that apply.
        no_op_returns: each team's mean return under the `still` baseline policy.
        no_op_label: that baseline's legend entry.
    """
    x_labels = {kind: fault.unit for kind, fault in FAULT_CLASSES.items() if fault.strengths(space)}
    x_labels[SINGLE_MASK_KIND] = "index of the masked bit"
    column_count = 4 if len(x_labels) % 4 == 0 else 3
    row_count = math.ceil(len(x_labels) / column_count)
    team_count = len(no_op_returns)
    size = (11, 2.6 * row_count * team_count)
    with create_figure(stem, data=None, size=size, layout="constrained") as figure:
        subfigures = figure.subfigures(team_count, squeeze=False)[:, 0]
        for subfigure, team in zip(subfigures, no_op_returns, strict=True):
            team_rows = [row for row in rows if row["team"] == team]
            (env_name,) = abbreviate_labels([team_rows[0]["world"]], MAX_ENV_NAME_LENGTH)
            subfigure.suptitle(
                f"{env_name}, team {team}: mean return, with 95% intervals over episodes"
            )
            shuffled_return = _get_mean_return(team_rows, "shuffle")
            grid = subfigure.subplots(row_count, column_count)
            for axes, (kind, x_label) in zip(grid.flat, x_labels.items(), strict=False):
                if kind == SINGLE_MASK_KIND:
                    _draw_single_mask_panel(axes, team_rows, space.unit)
                else:
                    _draw_strength_panel(axes, team_rows, kind)
                axes.set_xlabel(x_label.replace("bit", space.unit))
                draw_baseline(axes, no_op_returns[team], no_op_label)
                axes.axhline(
                    shuffled_return, color=COLORS[1], linestyle=":", label="shuffled messages"
                )
            grid[0, 0].legend(loc="best")
            for axes in grid[:, 0]:
                axes.set_ylabel("return")


def _get_mean_return(rows: Sequence[Row], kind: str) -> float:
    return float(next(row["return_mean"] for row in rows if row["kind"] == kind))


def _extract_columns(rows: Sequence[Row], kinds: Sequence[str]) -> Any:
    """Return the strength, mean return, low and high of the rows of these kinds, as [4, rows]."""
    selected_rows = [row for row in rows if row["kind"] in kinds]
    keys = ("strength", "return_mean", "low", "high")
    return np.array([[row[key] for row in selected_rows] for key in keys], float)


def _set_strength_ticks(axes: Any, strengths: Sequence[float]) -> None:
    is_integer = all(strength == int(strength) for strength in strengths)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=TICK_STEPS, integer=is_integer))


def _draw_strength_panel(axes: Any, rows: Sequence[Row], kind: str) -> None:
    strengths, means, lows, highs = _extract_columns(rows, kinds=[kind, "none"])
    axes.plot(strengths, means, "o-", markersize=3)
    axes.fill_between(strengths, lows, highs, alpha=0.25, linewidth=0)
    _set_strength_ticks(axes, strengths)
    axes.set_title(kind)


def _draw_single_mask_panel(axes: Any, rows: Sequence[Row], unit: str) -> None:
    positions, means, lows, highs = _extract_columns(rows, kinds=[SINGLE_MASK_KIND])
    axes.plot(positions, means, "o", markersize=3)
    axes.vlines(positions, lows, highs)
    _set_strength_ticks(axes, positions)
    axes.axhline(_get_mean_return(rows, "none"), color=COLORS[2], linewidth=1)
    axes.set_title(f"one {unit} (solid line: none masked)")
    # Differences between positions are small, so the baselines must not widen the range.
    axes.set_ylim(axes.get_ylim())
