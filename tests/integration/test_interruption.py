"""Signals and closed pipes: an interrupted command loses no work, and leaves no partial result."""

import shlex
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

import bitspeak
from bitspeak_core.errors import BitspeakError
from tests.conftest import CUSTOM_CODE_FILE
from tests.helpers.commands import (
    BITSPEAK_EXECUTABLE,
    QUICK_SETTINGS,
    format_set_options,
    list_checkpoints,
    read_run_record,
    start_process,
    wait_until,
)
from tests.helpers.training_process import run_suggested_command


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_train_signal_saves_checkpoint_before_exit(service_options, tmp_path, signal_number):
    options = format_set_options(QUICK_SETTINGS | {"ticks": 10**6, "checkpoint.seconds": 1000})
    with start_process("train", *options, *service_options, "--out", tmp_path) as process:
        signal_tick = wait_until(lambda: read_run_record(tmp_path).get("tick"))
        process.send_signal(signal_number)
        assert process.wait(30) == 130
    checkpoint_tick = int(list_checkpoints(tmp_path)[-1].name.removeprefix("tick-"))
    assert checkpoint_tick == read_run_record(tmp_path)["tick"] >= signal_tick


def test_train_second_sigint_exits_while_env_hangs(service_options, tmp_path):
    run = tmp_path / "run"
    hang_file = tmp_path / "hang"  # once it exists, the environment writes to it and hangs
    settings = QUICK_SETTINGS | {
        "env": f"{CUSTOM_CODE_FILE}:Corridor",
        "env_args.quirk": "hangs",
        "env_args.signal": str(hang_file),
        "ticks": 10**6,
    }
    _, *agent_options = service_options  # the shared environment server must not hang
    options = [*format_set_options(settings), *agent_options, "--out", run]
    with start_process("train", *options) as process:
        wait_until(lambda: read_run_record(run).get("tick"))
        hang_file.touch()
        wait_until(hang_file.read_text)
        process.send_signal(signal.SIGINT)
        time.sleep(1)
        assert process.poll() is None
        for _ in range(10):  # two signals count as one if both arrive before the handler runs
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
        assert process.returncode == 130


def test_train_sigint_during_report_prints_summary(service_options, tmp_path):
    options = [*format_set_options(QUICK_SETTINGS), "--report", *service_options]
    with start_process("train", *options, "--out", tmp_path) as process:
        wait_until(lambda: any(tmp_path.glob(".analysis-*")))
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=30)
    assert process.returncode == 130
    assert "trained pair" in stdout
    assert not any(tmp_path.glob("*analysis*"))
    run_suggested_command(stderr)
    assert (tmp_path / "report.html").exists()


def test_train_sigint_during_imports_prints_no_traceback(tmp_path):
    with start_process("train", "--out", tmp_path) as process:

        def has_loaded_grpc():
            mappings = psutil.Process(process.pid).memory_maps()
            return any("cygrpc" in mapping.path for mapping in mappings)

        wait_until(has_loaded_grpc)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=30)
    assert process.returncode == 130, stderr
    assert stderr.startswith("Interrupted."), stderr


def test_train_closed_output_pipe_finishes_run(service_options, tmp_path):
    options = [*format_set_options(QUICK_SETTINGS), *service_options, "--out", str(tmp_path)]
    command = shlex.join([BITSPEAK_EXECUTABLE, "train", *options])
    subprocess.run(["bash", "-o", "pipefail", "-c", f"{command} 2>&1 | head -1"], check=True)
    assert read_run_record(tmp_path)["state"] == "finished"


def test_analyze_killed_evaluation_is_rejected(default_run, service_options, tmp_path):
    options = ["--no-baselines", "--episodes=1000000", "--out", tmp_path]
    with start_process("eval", default_run["run"], *options, *service_options):
        wait_until((tmp_path / "messages/eval/part-00000001.parquet").exists)
    with pytest.raises(BitspeakError, match="has not finished"):
        bitspeak.analyze(tmp_path, report=False)
