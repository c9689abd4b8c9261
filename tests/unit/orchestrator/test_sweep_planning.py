"""The expansion of a sweep's grid into runs, and its validation."""

import pytest

from orchestrator.runs.inspection import EnvInspector
from orchestrator.sweeps.grid import SweepGrid
from tests.helpers.commands import get_error_output


@pytest.mark.parametrize(
    ("faults", "expected_ticks"),
    [(("none", "flip:0.1"), 400), (("none", "mask:4-7@600.."), 1000)],
)
def test_plan_runs_control_has_same_ticks_as_run_with_fault(faults, expected_ticks):
    grid = SweepGrid(
        overrides={},
        config=None,
        vary={"fault": faults},
        seed_count=1,
        eval_faults=(),
        allow=(),
        trust_code=False,
        report=False,
    )
    assert {run.settings.ticks for _, run in grid.plan_runs(EnvInspector())} == {expected_ticks}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--vary bits=4,0", "bits must be an integer from 1 to 256, got 0"),
        ("--vary bits=4,8 --eval-fault mask:5", "from 0 to 3 in a message of length 4"),
        ("--vary bits=4,8 --seeds 50001", "runs, got 100,002"),
        ("--vary bits=4,4", "twice"),
        ("--vary bits=4 --bits 8", "given twice"),
    ],
)
def test_sweep_invalid_grid_is_rejected_before_any_write(
    tmp_path, monkeypatch, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    assert expected_message in get_error_output("sweep", *arguments.split())
    assert not any(tmp_path.iterdir())
