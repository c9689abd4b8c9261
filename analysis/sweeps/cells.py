"""The return of each sweep cell over seeds. A cell is one combination of the varied settings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from analysis.statistics.intervals import (
    UNIT_LIMITS,
    UNLIMITED,
    Limits,
    clip_interval,
    compute_interquartile_mean,
    compute_t_interval,
)

Row = Mapping[str, Any]  # of results.csv

AS_TRAINED = "as trained"  # the `eval_fault` of an evaluation on the run's training channel
MIN_IQM_SEEDS = 10  # for an interquartile mean


def get_cell_name(row: Row, varied_keys: Sequence[str]) -> str:
    """Return the name of the row's cell, such as "bits=4, fault=flip:0.1"."""
    return ", ".join(f"{key}={row[key]}" for key in varied_keys) or "all"


def get_channel_name(fault: str) -> str:
    """Return the display name of an `eval_fault` value."""
    return "clean" if fault == "none" else fault


def get_limits(rows: Sequence[Row], measure: str, default: Limits = UNLIMITED) -> Limits:
    """Return the widest of the bounds that the rows declare for `measure`."""
    declared = [row.get("limits", {}).get(measure, default) for row in rows]
    return min(low for low, _ in declared), max(high for _, high in declared)


def summarize_cells(rows: Sequence[Row], varied_keys: Sequence[str]) -> list[dict[str, Any]]:
    """Return one summary over seeds for each cell, team and evaluation channel.

    A failed run counts in its cell's `failed`, and in no statistic. A cell whose runs all failed
    gets a summary with no values.
    """
    groups: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    failure_counts = Counter[str]()
    for row in rows:
        cell = get_cell_name(row, varied_keys)
        group = groups[cell, row["team"], row["eval_fault"]]
        if row["error"]:
            failure_counts[cell] += 1
        else:
            group.append(row)
    measured_cells = {cell for (cell, _, _), group in groups.items() if group}

    summaries = []
    for (cell, team, eval_fault), group in groups.items():
        if not group and cell in measured_cells:
            continue
        returns = np.array([row["return_mean"] for row in group])
        no_op_returns = np.array([row["return_still"] for row in group], float)
        verdicts = [row["learned"] for row in group if row["learned"]]
        summaries.append(
            {
                "cell": cell,
                "team": team,
                "eval_fault": eval_fault,
                "seeds": len(group),
                **_summarize_returns(group),
                "held_out": _summarize_held_out(group),
                "channel": get_channel_name(eval_fault),
                "interquartile": _summarize_interquartile(group),
                "returns": returns.tolist(),
                "failed": failure_counts[cell],
                "no_better_than_still": int((returns <= no_op_returns).sum()),
                "learned": verdicts.count("yes") if verdicts else None,
            }
        )
    return summaries


def _summarize_returns(rows: Sequence[Row]) -> dict[str, Any]:
    """Return the mean return with its t-interval, and the mean returns of two baselines."""
    if not rows:
        return dict.fromkeys(("mean", "low", "high", "still", "random"))
    returns = np.array([row["return_mean"] for row in rows])
    interval = compute_t_interval(returns, limits=get_limits(rows, "return_mean"))
    return {
        **interval._asdict(),
        "still": _compute_column_mean(rows, "return_still"),
        "random": _compute_column_mean(rows, "return_random"),
    }


def _summarize_held_out(rows: Sequence[Row]) -> dict[str, Any] | None:
    returns = [row["held_out.return_mean"] for row in rows if "held_out.gap" in row]
    if not returns:
        return None
    return compute_t_interval(np.array(returns), limits=UNIT_LIMITS)._asdict()


def _summarize_interquartile(rows: Sequence[Row]) -> dict[str, Any] | None:
    if len(rows) < MIN_IQM_SEEDS:
        return None
    interval = compute_interquartile_mean(np.array([row["return_mean"] for row in rows]))
    return clip_interval(interval, get_limits(rows, "return_mean"))._asdict()


def _compute_column_mean(rows: Sequence[Row], key: str) -> float | None:
    values = [row[key] for row in rows]
    return None if None in values else float(np.mean(values))
