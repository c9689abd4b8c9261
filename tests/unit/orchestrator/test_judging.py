"""The verdicts on an experiment's claims."""

import numpy as np
import pytest
from scipy import stats

from analysis.metrics import Undefined
from orchestrator.commands.reproduce import _list_deviations
from orchestrator.reproduction.building_blocks import Claim, Experiment
from orchestrator.reproduction.judging import compute_verdict, evaluate_claim


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ([(1, 2), (1, 2)], "holds"),
        ([(1, 2), (-1, 2)], "undecided"),
        ([(1, 2), (-2, -1)], "does not hold"),
        ([(None, None)], "undecided"),  # one seed gives no interval
    ],
)
def test_compute_verdict_compares_every_interval_with_zero(intervals, expected):
    parts = [{"low": low, "high": high, "missing": 0} for low, high in intervals]
    assert compute_verdict(parts) == expected


def test_evaluate_claim_uses_t_interval_and_is_undecided_with_failed_seeds():
    def measure_gain(value):
        if value is None:
            raise Undefined("the run failed")
        return value

    gains = [5.0, 5.1, 4.7, 5.4, 5.2]
    claim = Claim("1", "It helps", {"gain": measure_gain})
    presets = {"complete": gains, "incomplete": [*gains[:2], None, None, None]}
    result = evaluate_claim(claim, presets)
    assert result["said"] == {
        "complete": "holds",
        "incomplete": "undecided (3 of 5 seeds failed or gave no value)",
    }
    part = result["parts"]["gain"]["complete"]
    expected_interval = stats.ttest_1samp(gains, 0).confidence_interval()
    assert (part["low"], part["high"]) == pytest.approx(expected_interval)


@pytest.mark.parametrize(
    ("seed_count", "changes", "expected_deviations", "expected_verdict"),
    [
        (5, {}, [], "does not hold"),
        (8, {"checkpoint.keep": 1}, [], "does not hold"),
        (4, {}, ["4 of 5 seeds"], "not tested"),
        (5, {"scale": 2, "learning.batch": 8}, ["scale=2", "learning.batch=8"], "not tested"),
    ],
)
def test_evaluate_claim_altered_experiment_is_not_tested(
    seed_count, changes, expected_deviations, expected_verdict
):
    claim = Claim("1", "It helps", {"gain": float})
    experiments = [Experiment("", [], [], [claim], seeds=seeds) for seeds in (5, 20)]
    deviations = _list_deviations(claim, experiments, seed_count, changes)
    result = evaluate_claim(claim, {"default": [-5.0, -5.1, -4.7]}, deviations)
    assert result["deviations"] == expected_deviations
    assert result["verdicts"] == {"default": expected_verdict}


def test_evaluate_claim_nan_measure_counts_as_missing():
    claim = Claim("1", "It helps", {"gain": float})
    result = evaluate_claim(claim, {"default": [5.0, 5.1, np.nan]})
    assert result["verdicts"] == {"default": "undecided"}
    assert result["missing"] == {"default": 1}
