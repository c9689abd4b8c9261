"""A sweep's statistics over seeds: cell summaries and contrasts."""

import numpy as np
import pytest
from scipy import stats

from analysis.sweeps.cells import summarize_cells
from analysis.sweeps.contrasts import compute_contrasts

BASE_ROW = {"team": "a", "eval_fault": "none", "error": None, "limits": {}}


def summarize_returns(returns, **limits):
    """Return the summary of a cell that has one seed for each of `returns`, and one failed seed."""
    row = BASE_ROW | {"return_still": 2, "return_random": 0, "learned": "yes", "limits": limits}
    rows = [row | {"return_mean": mean} for mean in returns]
    failed_row = row | {"team": "", "error": "diverged"}
    (summary,) = summarize_cells([*rows, failed_row], [])
    return summary


def test_summarize_cells_few_seeds_gives_t_interval_and_counts():
    summary = summarize_returns([1, 2, 6])
    expected_interval = stats.t.interval(0.95, df=2, loc=3, scale=np.sqrt(7 / 3))
    assert (summary["low"], summary["high"]) == pytest.approx(expected_interval)
    assert summary["no_better_than_still"] == 2
    assert summary["failed"] == 1
    assert summary["interquartile"] is None
    assert summary["channel"] == "clean"
    assert summary["learned"] == 3


def test_summarize_cells_bounded_return_clips_interval():
    summary = summarize_returns([0.1, 1, 1], return_mean=(0, 1))
    assert (summary["low"], summary["high"]) == (0, 1)


def test_summarize_cells_many_seeds_gives_interquartile_mean():
    interquartile = summarize_returns([*range(11), 1000])["interquartile"]
    assert interquartile["low"] < interquartile["mean"] == 5.5


def test_contrasts_channel_independent_metric_has_one_series():
    rows = []
    for bits in (2, 4):
        for channel in ("none", "flip:0.1"):
            run_columns = {"run": bits, "seed": 0, "bits": bits, "eval_fault": channel}
            metrics = {"topsim": bits / 10, "vocabulary": bits + len(channel)}
            rows.append(BASE_ROW | run_columns | metrics)
    series_names = {
        contrast.measure: list(contrast.series)
        for contrast in compute_contrasts(rows, ["bits"])
        if contrast.axis == "bits"
    }
    assert series_names["topsim"] == [""]
    assert series_names["vocabulary"] == ["tested clean", "tested under flip:0.1"]


@pytest.mark.parametrize("measure", ["info.success", "return_mean", "held_out.info.success"])
def test_contrasts_repeated_extreme_is_not_a_bound(measure):
    row = BASE_ROW | {"return_least": 0.2, "return_most": 0.5}
    rows = [row | {"seed": seed, measure: mean} for seed, mean in enumerate([0.5, 0.5, 0.2])]
    (contrast,) = compute_contrasts(rows, [])
    assert contrast.series[""]["all"].interval == pytest.approx((0.4, -0.03, 0.83), abs=0.001)
