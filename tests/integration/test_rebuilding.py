"""Finished runs with missing or edited files: they are rebuilt without losing the original."""

import shutil
import signal

import numpy as np
import pytest

import bitspeak
from bitspeak_core.errors import BitspeakError
from tests.conftest import STORED_RUNS
from tests.helpers.commands import (
    assert_same_run,
    get_error_output,
    load_tensors,
    read_run_record,
    run_command,
    start_process,
    wait_until,
)
from tests.helpers.training_process import run_suggested_command


@pytest.fixture(scope="module")
def original(train):
    """The result of a finished run, which no test modifies."""
    return train()


@pytest.fixture
def run(original, tmp_path):
    """A copy of the original run's directory."""
    return shutil.copytree(original["run"], tmp_path / "run")


def read_visible_files(directory):
    """Return the bytes of each file under `directory` by path, except hidden paths."""
    contents = {}
    for path in directory.rglob("*"):
        is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
        if path.is_file() and not is_hidden:
            contents[path] = path.read_bytes()
    return contents


def test_rebuild_interrupted_leaves_run_unchanged_and_resumes(original, run, service_options):
    for path in run.glob("checkpoints/*/env.safetensors"):
        path.unlink()
    shutil.rmtree(run / "messages" / "untrained")
    files_before = read_visible_files(run)
    with start_process("train", "--resume", run, "--pace=10", *service_options) as process:
        wait_until(lambda: 0 < read_run_record(run / ".rebuild").get("tick", 0) < 60)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        stderr = process.stderr.read()
    assert read_visible_files(run) == files_before
    run_suggested_command(stderr, "--no-report", *service_options)
    assert_same_run(original["run"], run)
    assert not (run / ".rebuild").exists()
    assert not (run / "replaced").exists()


@pytest.mark.parametrize("deleted_name", ["eval", "eval/part-00000001.parquet"])
def test_rebuild_suggested_command_restores_evaluation_log(
    original, run, service_options, deleted_name
):
    deleted_path = run / "messages" / deleted_name
    if deleted_path.is_dir():
        shutil.rmtree(deleted_path)
    else:
        deleted_path.unlink()
    run_suggested_command(get_error_output("analyze", run), "--no-report", *service_options)
    assert_same_run(original["run"], run)


def test_rebuild_with_different_result_keeps_replaced_run(services, tmp_path):
    stored_run = STORED_RUNS / "format-1" / "simple"
    run = shutil.copytree(stored_run, tmp_path / "run")
    (run / "messages" / "train" / "part-00000002.parquet").unlink()
    (run / "messages" / "train" / "part-00000001.parquet").unlink()
    with pytest.raises(BitspeakError, match="Rebuild it with"):
        bitspeak.analyze(run, ticks="0..")
    result = bitspeak.train(resume=run, services=services, report=False, progress=False)
    replaced_run = run / "replaced"
    assert str(replaced_run) in result["notes"][-1]
    np.testing.assert_equal(
        load_tensors(replaced_run, "observer.0"), load_tensors(stored_run, "observer.0")
    )
    assert read_run_record(replaced_run) == read_run_record(stored_run)


def test_resume_increased_ticks_requires_accept_changes(run, service_options):
    config_path = run / "config.toml"
    config_path.write_text(config_path.read_text().replace("ticks = 60", "ticks = 90"))
    error_output = get_error_output("train", "--resume", run, *service_options)
    assert "ticks was 60 and is now 90" in error_output
    assert "--accept-changes" in error_output
    run_command("train", "--resume", run, "--accept-changes", "--no-report", *service_options)
    record = read_run_record(run)
    assert record["state"] == "finished"
    assert record["tick"] == 90


def test_eval_deleted_config_gives_same_result(original, run, evaluate):
    (run / "config.toml").unlink()
    assert evaluate(run, baselines=True)["teams"] == original["teams"]
