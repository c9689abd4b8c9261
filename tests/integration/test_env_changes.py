"""Results are not mixed after a change to an environment's data file, or to a library."""

import json
import shutil

import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from tests.helpers.commands import QUICK_SETTINGS, list_checkpoints, read_run_record

ENV_SOURCE = """
import random
from pathlib import Path

import gymnasium


class PrizeEnv(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, noise=0.0):
        self.prize = float(Path(__file__).with_name("prize.txt").read_text())
        self.noise = noise

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target = int(self.np_random.integers(2))
        return self.target, {}

    def step(self, action):
        reward = self.prize * (action == self.target) + self.noise * random.SystemRandom().random()
        return self.target, reward, True, False, {}
"""


@pytest.fixture(scope="module")
def env_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("prize") / "prize.py"
    path.write_text(ENV_SOURCE)
    return path


@pytest.fixture
def prize_file(env_file):
    """The data file from which PrizeEnv reads its reward, reset to 1."""
    path = env_file.with_name("prize.txt")
    path.write_text("1")
    return path


@pytest.fixture(scope="module")
def api_options(env_file):
    """Keyword arguments of `bitspeak.train`, `eval` and `stress` that allow PrizeEnv."""
    env = f"{env_file}:PrizeEnv"
    with bitspeak.Services(allow=[env]) as services:
        yield {"services": services, "allow": [env], "progress": False}


@pytest.fixture
def train_interrupted(train, env_file, prize_file, api_options):
    """A function that returns a run which appears to have been interrupted at tick 30."""

    def train_run(**settings):
        settings["checkpoint.ticks"] = 30
        run = train(settings, env=f"{env_file}:PrizeEnv", services=api_options["services"])["run"]
        shutil.rmtree(list_checkpoints(run)[-1])
        record = read_run_record(run) | {"state": "interrupted", "tick": 30}
        del record["summary"]
        (run / "run.json").write_text(json.dumps(record))
        return run

    return train_run


def has_env_note(result):
    return any("the environment has changed" in note for note in result["notes"])


def test_resume_changed_data_file_is_rejected_until_accepted(
    train_interrupted, prize_file, api_options
):
    run = train_interrupted()
    record_before = read_run_record(run)
    prize_file.write_text("100")
    with pytest.raises(BadInput, match=r"the environment has changed.*--accept-changes"):
        bitspeak.train(resume=run, **api_options)
    assert read_run_record(run) == record_before
    assert has_env_note(bitspeak.eval(run, **api_options))
    assert has_env_note(bitspeak.stress(run, **api_options))
    assert has_env_note(
        bitspeak.train(resume=run, accept_changes=True, report=False, **api_options)
    )
    assert not has_env_note(bitspeak.eval(run, **api_options))


def test_train_config_changed_data_file_is_rejected(
    train_interrupted, prize_file, api_options, tmp_path
):
    repeat_options = {"config": train_interrupted() / "config.toml", "report": False} | api_options
    prize_file.write_text("100")
    with pytest.raises(BadInput, match="the environment has changed"):
        bitspeak.train(out=tmp_path / "repeated", **repeat_options)
    assert has_env_note(
        bitspeak.train(out=tmp_path / "repeated", accept_changes=True, **repeat_options)
    )


def test_resume_unseeded_environment_is_not_rejected(train_interrupted, api_options):
    run = train_interrupted(**{"env_args.noise": 0.1})
    assert "rollout" not in read_run_record(run)["made_by"]
    assert not has_env_note(bitspeak.train(resume=run, report=False, **api_options))


def test_resume_changed_library_is_rejected(train_interrupted, api_options):
    run = train_interrupted()
    record = read_run_record(run)
    record["versions"]["gymnasium"] = "0.29.1"
    # A different patch number of Python is not reported as a change.
    python_release, _, _ = record["versions"]["python"].rpartition(".")
    record["versions"]["python"] = f"{python_release}.99"
    (run / "run.json").write_text(json.dumps(record))
    with pytest.raises(
        BadInput, match=r"began, gymnasium was 0\.29\.1 and is now [^;]*\. Resuming"
    ):
        bitspeak.train(resume=run, **api_options)


def test_sweep_added_seed_after_changed_data_file_is_rejected(env_file, prize_file, tmp_path):
    def run_sweep(seed_count):
        return bitspeak.sweep(
            env=f"{env_file}:PrizeEnv",
            seeds=seed_count,
            settings=QUICK_SETTINGS,
            workers=1,
            out=tmp_path / "sweep",
            progress=False,
        )

    run_sweep(1)
    results_before = (tmp_path / "sweep/results.csv").read_text()
    prize_file.write_text("100")
    with pytest.raises(BadInput, match=r"the environment has changed.*--out"):
        run_sweep(2)
    assert (tmp_path / "sweep/results.csv").read_text() == results_before
    assert [path.name for path in (tmp_path / "sweep/runs").iterdir()] == ["0-seed=0"]
    assert run_sweep(1)["skipped"] == 1
    prize_file.write_text("1")
    assert run_sweep(2)["cells"][0]["seeds"] == 2
