"""A run records checksums of the code and the parent that produced it, and detects changes."""

import json
import shutil

import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from tests.conftest import ENVS_FILE
from tests.helpers.commands import (
    QUICK_SETTINGS,
    assert_same_run,
    format_set_options,
    get_error_output,
    list_checkpoints,
    read_log,
    read_run_record,
    run_command,
    run_json_command,
)

ENV_FACTORY_SOURCE = """

def make_env():
    from params import LENGTH

    return Cue(length=LENGTH)
"""


def write_project(directory, episode_length):
    """Write an environment that imports its episode length from params.py, and return its spec."""
    directory.mkdir(exist_ok=True)
    env_file = directory / "cue_env.py"
    env_file.write_text(ENVS_FILE.read_text() + ENV_FACTORY_SOURCE)
    (directory / "params.py").write_text(f"LENGTH = {episode_length}\n")
    return f"{env_file}:make_env"


@pytest.fixture(scope="module")
def project_directories(tmp_path_factory):
    return [tmp_path_factory.mktemp("code") for _ in range(2)]


@pytest.fixture(scope="module")
def project_services(project_directories):
    """Services that may run the environments of both projects."""
    env_specs = [write_project(directory, episode_length=3) for directory in project_directories]
    with bitspeak.Services(allow=env_specs) as services:
        yield services


def test_services_reused_load_current_code_for_each_run(
    project_services, project_directories, train
):
    first, second = project_directories
    for directory, episode_length in ((first, 3), (second, 4), (first, 5), (first, 6)):
        run = train(env=write_project(directory, episode_length), services=project_services)["run"]
        assert read_log(run, "eval").step.max() == episode_length - 1
    assert set(read_run_record(run)["made_by"]["code"]["env"]) == {"cue_env.py", "params.py"}


def test_train_changed_code_is_rejected_until_accepted(
    project_services, project_directories, train
):
    directory = project_directories[0]
    env = write_project(directory, episode_length=3)
    run = train({"checkpoint.ticks": 30}, env=env, services=project_services)["run"]
    shutil.rmtree(list_checkpoints(run)[-1])
    write_project(directory, episode_length=4)

    options = {"services": project_services, "trust_code": True, "progress": False}
    with pytest.raises(BadInput, match=r"has changed, in params\.py"):
        bitspeak.train(resume=run, **options)
    with pytest.raises(BadInput, match=r"has changed, in params\.py"):
        bitspeak.train(config=run / "config.toml", out=directory / "repeated", **options)
    assert any("params.py" in note for note in bitspeak.eval(run, **options)["notes"])

    # The error message suggests a copy of the config.
    config_copy = shutil.copy(run / "config.toml", directory / "copy.toml")
    new_run = train(base={}, config=config_copy, services=project_services)["run"]
    assert read_log(new_run, "eval").step.max() == 3

    result = bitspeak.train(resume=run, accept_changes=True, report=False, **options)
    assert any("resumed after a change" in note for note in result["notes"])
    assert result["teams"] == bitspeak.eval(run, **options)["teams"]


def test_resume_other_bitspeak_version_is_rejected(train, service_options):
    run = train({"checkpoint.ticks": 30})["run"]
    record = read_run_record(run) | {"state": "interrupted"}
    record["versions"]["bitspeak"] = "0.1.9"
    (run / "run.json").write_text(json.dumps(record))
    assert "bitspeak was 0.1.9" in get_error_output("train", "--resume", run, *service_options)


def test_sweep_changed_code_is_rejected(tmp_path):
    env = write_project(tmp_path, episode_length=3)
    arguments = ["sweep", "--env", env, "--seeds=1", *format_set_options(QUICK_SETTINGS)]
    run_command(*arguments, cwd=tmp_path)
    write_project(tmp_path, episode_length=4)
    assert "has changed, in params.py" in run_command(*arguments, cwd=tmp_path, status=2).stderr


def test_train_config_replaced_parent_is_rejected(train, tmp_path):
    parent = tmp_path / "parent"
    train(out=parent)
    child = train(from_run=parent)["run"]
    assert_same_run(child, train(base={}, config=child / "config.toml")["run"])
    shutil.rmtree(parent)
    train(out=parent, seed=1)
    with pytest.raises(BadInput, match="the parent run's weights have changed"):
        train(base={}, config=child / "config.toml")


def test_moved_project_evaluates_and_finetunes_as_same_env(service_options, tmp_path):
    _, *agent_options = service_options  # the shared environment server does not allow this code
    env = write_project(tmp_path / "old", episode_length=3)
    options = ["--env", env, *format_set_options(QUICK_SETTINGS), *agent_options]
    original = run_json_command("train", *options, "--out", tmp_path / "old/run")
    (tmp_path / "old").rename(tmp_path / "moved")
    moved_options = ["--env", "moved/cue_env.py:make_env", *agent_options]

    evaluation = run_json_command("eval", "moved/run", *moved_options, cwd=tmp_path)
    assert evaluation["teams"] == original["teams"]
    assert evaluation["notes"] == []

    child = run_json_command(
        "train", "--no-report", "--ticks=1", "--from", "moved/run", *moved_options, cwd=tmp_path
    )
    # This is the value for fine-tuning in the same environment as the parent.
    assert read_run_record(tmp_path / child["run"])["settings"]["epsilon.span"] == 0
