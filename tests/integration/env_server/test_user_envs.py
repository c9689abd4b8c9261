"""Training on user-supplied environments: spaces, images, worker processes and id lookup."""

import subprocess
import sys

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from tests.conftest import CUSTOM_CODE_FILE, ENVS_FILE
from tests.helpers.commands import (
    QUICK_SETTINGS,
    assert_same_run,
    get_error_output,
    list_checkpoints,
    read_log,
    run_subprocess,
)
from tests.helpers.recording_proxy import RecordingProxy

SWITCHES = f"{CUSTOM_CODE_FILE}:Switches"
TINY_SETTINGS = {
    "ticks": 2,
    "worlds.count": 2,
    "worlds.max_steps": 2,
    "record.episodes": 1,
    "record.probes": 1,
}


def resume_from_previous_checkpoint(run, services):
    (list_checkpoints(run)[-1] / "manifest.json").unlink()
    return bitspeak.train(resume=run, trust_code=True, services=services, report=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_args": {"kind": "one", "mask": "nothing"}}, "allows no action"),
        ({"learning.method": "dqn"}, "dqn supports neither"),
        ({"critic.normalise": True}, "it applies only to learning.method=dqn"),
    ],
)
def test_train_unsupported_action_setup_is_rejected(train, settings, message):
    with pytest.raises(BadInput, match=message):
        train(settings, env=SWITCHES)


def test_train_image_env_keeps_uint8_pixels_and_resumes_exactly(train, services, addresses):
    settings = {
        "env": f"{ENVS_FILE}:ImageEnv",
        "ticks": 14,
        "worlds.count": 2,
        "checkpoint.ticks": 12,
        "record.probes": 1,
        "record.episodes": 2,
    }
    with RecordingProxy("observer", addresses["observer"]) as proxy:
        run = train(
            settings,
            services=None,
            env_server=addresses["env"],
            observer=proxy.address,
            explorer=addresses["explorer"],
        )["run"]
    table = pq.read_table(run / "messages" / "train")
    assert table["pixels"].type.value_type == pa.uint8()
    batch_bytes = 2 * 84 * 84 * 3
    sent = b"".join(request.act for request in proxy.frames if len(request.act) == batch_bytes)
    assert np.concatenate(table["pixels"].to_numpy()).tobytes() in sent

    resumed_run = train(settings)["run"]
    resume_from_previous_checkpoint(resumed_run, services)
    assert_same_run(run, resumed_run)


def test_train_worker_processes_match_single_process(train, services):
    settings = {"env_args": {"mask": "info"}, "ticks": 20, "checkpoint.ticks": 15}
    serial_run = train(settings, env=SWITCHES)["run"]
    parallel_run = train(settings | {"worlds.processes": 2}, env=SWITCHES)["run"]
    assert_same_run(serial_run, parallel_run)

    resumed = resume_from_previous_checkpoint(parallel_run, services)
    assert not any("new episodes" in note for note in resumed["notes"])
    assert_same_run(serial_run, parallel_run)

    workers = psutil.Process(services.describe_processes()["env"]["pid"]).children()
    _, running_workers = psutil.wait_procs(workers, timeout=10)
    assert running_workers == []


def test_train_gymnasium_id_with_module_prefix_is_resolved(train, addresses):
    run = train(
        TINY_SETTINGS,
        env="minigrid:MiniGrid-Empty-5x5-v0",
        services=None,
        observer=addresses["observer"],
        explorer=addresses["explorer"],
    )["run"]
    assert read_log(run, "eval").team.tolist() == ["agent"] * 2


def test_train_pettingzoo_id_is_resolved(train):
    env_args = {"n_pursuers": 1, "n_evaders": 1, "x_size": 7, "y_size": 7}
    run = train(TINY_SETTINGS | {"env_args": env_args}, env="SISL/pursuit_v6")["run"]
    assert read_log(run, "eval").team.tolist() == ["pursuer"] * 2


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ("classic/chess-v6", "write a single-agent Gymnasium environment"),
        ("pursuit_v6", "Did you mean 'sisl/pursuit-v6'"),
        ("MiniGrid-DoorKey-5x5-v0", "minigrid:MiniGrid"),
        ("highway_env:highway-v0", "pip install highway-env"),
    ],
)
def test_train_unusable_env_name_prints_advice(env, advice, tmp_path):
    # In a new process, since this one may have imported minigrid, which registers its ids.
    assert advice in run_subprocess("train", "--env", env, status=2, cwd=tmp_path).stderr


def test_train_missing_box2d_prints_install_command(tmp_path, monkeypatch):
    (tmp_path / "Box2D.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "--no-build-isolation box2d-py" in get_error_output("train", "--env", "LunarLander-v3")


def test_api_env_class_from_calling_script_runs_and_needs_trust_to_reload(tmp_path):
    script = f"""{ENVS_FILE.read_text()}
import bitspeak
with bitspeak.Services() as services:
    run = bitspeak.train(env=Cue, settings={QUICK_SETTINGS}, services=services, report=False)["run"]
    bitspeak.eval(run, env=lambda: Cue(length=3), services=services, out="lambda")
    bitspeak.eval(run, trust_code=True, services=services, out="trusted")
    gym.register("Custom-v0", Cue, max_episode_steps=5)
    bitspeak.eval(run, env="Custom-v0", services=services, out="registered")
    bitspeak.eval(run, services=services)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"the run names user code" in process.stderr.splitlines()[-1], process.stderr
    last_steps = [
        read_log(tmp_path / name, "eval").step.max() for name in ("lambda", "trusted", "registered")
    ]
    assert last_steps == [2, 9, 4]


def test_code_spec_of_script_class_depends_only_on_its_source(tmp_path):
    def compute_spec(preamble="", reward=1):
        script = f"""{preamble}
import dataclasses, enum, pathlib
from bitspeak_core.plugins.pickling import convert_env_to_spec
Move = enum.Enum("Move", "LEFT RIGHT")
@dataclasses.dataclass
class Env:
    size: int = 3
    def step(self, word):
        return {reward} * (word in {{"a", "b", "c", "d"}}), Move.LEFT, Env
print(convert_env_to_spec(Env, pathlib.Path()))"""
        path = tmp_path / f"script{len(preamble)}.py"
        path.write_text(script)
        return subprocess.check_output([sys.executable, path], cwd=tmp_path)

    spec = compute_spec()
    assert compute_spec(preamble="unrelated = 1\n\n") == spec
    assert compute_spec(reward=2) != spec


@pytest.mark.parametrize(
    ("env", "overrides", "expected_preset"),
    [
        ("CartPole-v1", {}, "control"),
        ("FrozenLake-v1", {}, "control"),
        ("CartPole-v1", {"observer.sees": "2-3", "explorer.sees": "0-1"}, "two-views"),
        ("Blackjack-v1", {"observer.sees": "2", "explorer.sees": "0-1"}, "two-views-categorical"),
        ("referential", {}, "supervised"),
        ("reconstruction", {"env_args.attributes": 1}, "supervised-one-attribute"),
    ],
)
def test_train_selects_preset_from_spaces(services, env, overrides, expected_preset):
    config = bitspeak.train(env=env, settings=overrides, print_config=True, services=services)
    assert config["config"]["preset"]["value"] == expected_preset
