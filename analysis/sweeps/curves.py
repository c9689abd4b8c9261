"""A sweep cell's learning curves over seeds, from each run's metrics.csv."""

from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path

import numpy as np

from analysis.plots.sweeps import CellCurves
from analysis.statistics.intervals import Limits, compute_t_interval
from analysis.sweeps.cells import Row
from bitspeak_core.arrays import Floats
from bitspeak_core.run_directory.layout import RunDirectory
from bitspeak_core.run_directory.metrics import read_metrics, select_return_column

BIN_COUNT = 100


def read_cell_curves(
    sweep_directory: Path, rows: Iterable[Row], limits: Limits
) -> tuple[str, CellCurves] | None:
    """Return the name of the plotted policy and a cell's curves, or None if no episode ended.

    Args:
        sweep_directory: the directory to which each row's `run` is relative.
        rows: one row of results.csv for each seed of the cell.
        limits: the possible range of the return.
    """
    seed_curves = {}
    policy_name = ""
    for row in rows:
        run = RunDirectory(sweep_directory / row["run"])
        if not run.metrics.exists():
            continue
        metrics = read_metrics(run, row["team"])
        policy_name, return_column = select_return_column(metrics)
        returns = return_column.to_numpy()
        has_return = np.isfinite(returns)
        if has_return.any():
            ticks = metrics["tick"].to_numpy()
            seed_curves[row["seed"]] = (ticks[has_return], returns[has_return])
    if not seed_curves:
        return None
    return policy_name, _aggregate_curves(seed_curves, limits)


def _aggregate_curves(
    seed_curves: Mapping[int, tuple[Floats, Floats]], limits: Limits
) -> CellCurves:
    """Average each (ticks, returns) curve within bins of ticks, and then over seeds."""
    last_tick = max(int(ticks[-1]) for ticks, _ in seed_curves.values())
    bin_width = last_tick / BIN_COUNT
    occupied_bins = {}
    binned_curves: dict[int, tuple[Floats, Floats]] = {}
    for seed, (ticks, returns) in seed_curves.items():
        occupied_bins[seed], bin_indices, counts = np.unique(
            ticks // bin_width, return_inverse=True, return_counts=True
        )
        mean_ticks = np.bincount(bin_indices, ticks) / counts
        mean_returns = np.bincount(bin_indices, returns) / counts
        binned_curves[seed] = (mean_ticks, mean_returns)

    common_bins = reduce(np.intersect1d, occupied_bins.values())
    common_ticks = []  # [seeds, common bins]
    common_returns = []
    for seed, (ticks, returns) in binned_curves.items():
        is_common = np.isin(occupied_bins[seed], common_bins)
        common_ticks.append(ticks[is_common])
        common_returns.append(returns[is_common])
    intervals = [
        compute_t_interval(returns, limits=limits) for returns in np.transpose(common_returns)
    ]
    return CellCurves(
        seed_curves=binned_curves,
        ticks=np.mean(common_ticks, axis=0),
        intervals=np.array(intervals, float).reshape(-1, 3),
    )
