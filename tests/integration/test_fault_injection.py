"""`bitspeak fault`: changing the channel of a run while it trains."""

import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from tests.helpers.commands import (
    QUICK_SETTINGS,
    assert_same_run,
    format_set_options,
    get_error_output,
    read_log,
    read_run_record,
    run_command,
    run_json_command,
    wait_until,
)
from tests.helpers.training_process import TrainingProcess


def test_fault_injections_survive_kill_and_config_repeats_them(train, service_options, tmp_path):
    run = tmp_path
    config_path = run / "config.toml"
    options = format_set_options(
        QUICK_SETTINGS | {"ticks": 400, "fault": "flip:0.1+drop:0.5@390.."}
    )
    with TrainingProcess(run, *options, *service_options, "--out", run, "--pace=2") as training:
        wait_until(lambda: read_run_record(run).get("tick", 0) > 0)

        # A rejected injection leaves the config unchanged.
        original_config = config_path.read_text()
        assert "Valid forms" in get_error_output("fault", run, "flip:0.1", "mask:8")
        with pytest.raises(BadInput, match="has already ended"):
            bitspeak.fault(run, "mask:0@1..2")
        assert config_path.read_text() == original_config

        injection = run_json_command("fault", run, "MASK: 4-7", "delay:2")
        status = run_json_command("status", run)
        assert status["state"] == "running"
        assert set(status["services"]) == {"env", "observer", "explorer"}
        assert status["faults"] == injection["faults"] == ["flip:0.1", "mask:4-7", "delay:2"]
        wait_until(lambda: read_run_record(run)["tick"] > injection["tick"])
        removal = bitspeak.fault(run, clear=True)
        training.process.kill()
    assert "is interrupted" in get_error_output("fault", run, "shuffle")
    run_command("train", "--resume", run, "--no-report", *service_options)

    faults_by_tick = read_log(run).groupby("tick").faults.first().tolist()
    assert 0 < injection["tick"] < removal["tick"] < 390
    assert faults_by_tick == (
        ["flip:0.1"] * injection["tick"]
        + ["flip:0.1+mask:4-7+delay:2"] * (removal["tick"] - injection["tick"])
        + [""] * removal["ticks_left"]
    )
    assert_same_run(run, train(base={}, config=config_path)["run"])
