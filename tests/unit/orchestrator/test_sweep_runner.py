"""The comparison of rollout checksums between the runs of a sweep."""

import pytest

from orchestrator.runs.configuration import build_settings
from orchestrator.runs.env_changes import EnvChangedError
from orchestrator.sweeps.runner import SweepRunner
from orchestrator.sweeps.worker import PlannedRun


def test_store_result_different_checksum_is_rejected_only_for_same_env(tmp_path):
    overrides_by_name = {
        "first": {},
        "other-env": {"env_args.max_cycles": 5},
        "other-bits": {"bits": 5},
    }
    planned_runs = [
        PlannedRun(name, build_settings(overrides), provenance={})
        for name, overrides in overrides_by_name.items()
    ]
    runner = SweepRunner(tmp_path, planned_runs)
    runner._store_result("first", {"rollout_checksum": "a"})
    runner._store_result("other-env", {"rollout_checksum": "b"})
    with pytest.raises(EnvChangedError, match="between the runs first and other-bits"):
        runner._store_result("other-bits", {"rollout_checksum": "b"})
    assert not (tmp_path / "results/other-bits.json").exists()
