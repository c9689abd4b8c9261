"""A run that recovers from killed processes or damaged checkpoints equals an uninterrupted run."""

import shutil
import signal
from pathlib import Path

import psutil
import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from tests.helpers.commands import (
    QUICK_SETTINGS,
    assert_same_run,
    format_set_options,
    get_error_output,
    has_exited,
    list_checkpoints,
    read_log,
    read_run_record,
    run_command,
    run_json_command,
    run_subprocess,
    wait_until,
)
from tests.helpers.training_process import SETTINGS, TrainingProcess, count_restores

LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [200_000] * 2)"


@pytest.fixture(scope="module")
def reference_run(train):
    """An uninterrupted run of SETTINGS, without periodic checkpoints."""
    return train(base=SETTINGS | {"checkpoint.ticks": 0})["run"]


def start_training(run, settings, ticks_per_second):
    options = [*format_set_options(settings), "--out", run, f"--pace={ticks_per_second}"]
    return TrainingProcess(run, *options)


def resume_and_interrupt(run, signal_number, service_options):
    """Resume `run` for a few ticks, and assert that `signal_number` ends it with resume advice."""
    start_tick = read_run_record(run)["tick"]
    with TrainingProcess(run, "--resume", run, "--pace=10", *service_options) as training:
        wait_until(lambda: read_run_record(run)["tick"] > start_tick + 5)
        training.process.send_signal(signal_number)
        assert training.process.wait(30) == 130
        assert f"--resume {run}" in training.process.stderr.read()
    assert read_run_record(run)["state"] == "interrupted"


def test_supervisor_killed_or_stopped_services_are_replaced(reference_run, tmp_path):
    def is_saving_or_near_end():
        is_saving = any((tmp_path / ".staging").glob("*/env.safetensors"))
        return is_saving or read_run_record(tmp_path)["tick"] > 140

    with start_training(tmp_path, SETTINGS, ticks_per_second=60) as training:
        assert training.wait_for_tick(25)
        assert training.send_signal("observer")

        assert training.wait_for_tick(60)
        assert training.send_signal("explorer", signal.SIGSTOP)

        assert training.wait_for_tick(80)
        env_server_pid = training.get_pids()["env"]
        launcher = psutil.Process(env_server_pid).parent()
        launcher.kill()
        wait_until(lambda: has_exited(env_server_pid))

        assert training.wait_for_tick(100)
        wait_until(is_saving_or_near_end)
        assert training.send_signal("env")

        assert training.wait_for_tick(150)  # the final evaluation has started
        assert training.send_signal("explorer")

        exit_status, stderr = training.wait_for_exit()
    assert exit_status == 0, stderr
    assert count_restores(tmp_path) >= 4
    assert len(list_checkpoints(tmp_path)) == 3
    assert_same_run(reference_run, tmp_path)


def test_resume_after_kill_signals_and_damaged_checkpoint_equals_reference(
    reference_run, service_options, tmp_path
):
    with start_training(tmp_path, SETTINGS, ticks_per_second=30) as training:
        assert training.wait_for_tick(25)
        assert "is live" in get_error_output("train", "--resume", tmp_path)
        training.send_signal("orchestrator")
        training.wait_for_exit()
    assert run_json_command("status", tmp_path)["state"] == "interrupted"
    assert read_log(tmp_path).tick.max() >= 20

    resume_and_interrupt(tmp_path, signal.SIGINT, service_options)
    resume_and_interrupt(tmp_path, signal.SIGTERM, service_options)

    damaged_file = list_checkpoints(tmp_path)[-1] / "observer.1.safetensors"
    damaged_file.write_bytes(damaged_file.read_bytes()[:-4] + b"oops")
    stderr = run_command("train", "--resume", tmp_path, "--no-report", *service_options).stderr
    assert f"{damaged_file.parent} is damaged: observer.1.safetensors" in stderr
    assert count_restores(tmp_path) == 3
    assert_same_run(reference_run, tmp_path)


def test_resume_after_failed_write_sends_same_messages(reference_run, service_options, tmp_path):
    options = [*format_set_options(SETTINGS | {"record.episodes": 20}), *service_options]
    output = run_subprocess("train", *options, "--out", tmp_path, status=1, first=LIMIT_FILE_SIZE)
    assert "cannot write" in output.stderr
    assert run_json_command("status", tmp_path)["state"] == "failed"
    assert len(read_log(tmp_path)) > 0
    run_command("train", "--resume", tmp_path, "--no-report", *service_options)
    assert read_log(tmp_path).sent.equals(read_log(reference_run).sent)


def test_checkpoint_seconds_shorter_than_a_tick_saves_every_tick(train):
    run = train({"ticks": 5, "checkpoint.seconds": 1e-6, "checkpoint.keep": 10})["run"]
    checkpoint_ticks = [int(path.name.removeprefix("tick-")) for path in list_checkpoints(run)]
    assert checkpoint_ticks == list(range(6))


def test_checkpoint_damaged_manifest_is_reported_and_rebuilt(
    reference_run, services, evaluate, tmp_path
):
    run = shutil.copytree(reference_run, tmp_path / "run")
    manifest = list_checkpoints(run)[-1] / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"tick": 150', '"tick": 151'))
    result = evaluate(run, episodes=2)
    assert result["tick"] < 150
    assert "manifest.json fails its checksum" in result["notes"][0]
    bitspeak.train(resume=run, services=services, report=False)
    assert_same_run(reference_run, run)


def test_resume_with_setting_override_is_rejected(reference_run):
    with pytest.raises(BadInput, match="use --from"):
        bitspeak.train(resume=reference_run, ticks=500)


def test_supervisor_restart_limit_exceeded_fails_with_log_tail(tmp_path):
    settings = QUICK_SETTINGS | {"supervision.restarts": 1}
    with start_training(tmp_path, settings, ticks_per_second=0.5) as training:
        for _ in range(2):
            assert training.wait_for_tick(1)
            assert training.send_signal("explorer")
        exit_status, stderr = training.wait_for_exit()
    assert exit_status == 1
    assert "The Explorer's last lines:" in stderr
    assert "listening on" in stderr
    assert "it exited with status -9" in stderr
    assert "listening on" in (tmp_path / "logs" / "explorer.log").read_text()


def test_orchestrator_killed_ends_stopped_services_and_removes_sockets(tmp_path):
    with start_training(tmp_path, QUICK_SETTINGS, ticks_per_second=0.5) as training:
        assert training.wait_for_tick(1)
        observer = psutil.Process(training.get_pids()["observer"])
        observer.suspend()
        launcher_pid = observer.ppid()
        env_address = read_run_record(tmp_path)["services"]["env"]["address"]
        socket_directory = Path(env_address.removeprefix("unix:")).parent
        assert socket_directory.exists()
        training.send_signal("orchestrator")
        exit_status, _ = training.wait_for_exit()
    assert exit_status == -signal.SIGKILL
    wait_until(lambda: has_exited(launcher_pid), 20)
    assert len(training.service_pids) == 3
    assert not socket_directory.exists()
