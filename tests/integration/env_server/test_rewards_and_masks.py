"""Runs in which the logged return must equal the sum of the rewards, and action masks."""

import json
import subprocess
import sys

import pandas as pd
import pytest

import bitspeak
from analysis.statistics.training_curve import read_training_episodes
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import RunDirectory
from tests.helpers.commands import QUICK_SETTINGS, ROOT, read_log

STATEFUL_ENVS_FILE = ROOT / "tests" / "fixtures" / "stateful_envs.py"
ENV_NAMES = ("ScheduledEnv", "DelayedPayEnv", "OffsetEnv", "make_normalized_reward")


@pytest.fixture(scope="module")
def train_env(train, addresses):
    """Yield a function that trains with the shared agents and a server that allows ENV_NAMES."""
    agents = {role: addresses[role] for role in ("observer", "explorer")}
    with bitspeak.Services(
        allow=[f"{STATEFUL_ENVS_FILE}:{name}" for name in ENV_NAMES], **agents
    ) as services:
        yield lambda name, settings: train(
            settings, env=f"{STATEFUL_ENVS_FILE}:{name}", services=services
        )


@pytest.mark.parametrize(
    ("present", "rewards", "hears"),
    [
        pytest.param([1], [10, 0], "own", id="joins late"),
        pytest.param([0, 2], [1, 7, 2], "own", id="re-enters"),
        pytest.param([0], [1, 4, 5], "own", id="rewarded after leaving"),
        pytest.param([0], [1, 4, 5], "teammates", id="rewarded after leaving a conversation"),
        pytest.param([], [4, 6], "own", id="never acts"),
    ],
)
def test_train_reward_outside_an_agents_steps_counts_everywhere(train_env, present, rewards, hears):
    env_args = {"present": present, "rewards": rewards}
    result = train_env("ScheduledEnv", {"env_args": env_args, "hears": hears, "ticks": 30})
    run = result["run"]
    assert result["teams"]["player"]["return_mean"] == 5
    assert set(pd.read_csv(run / "metrics.csv").return_mean) == {5}
    assert set(read_training_episodes(RunDirectory(run))["player"].returns) == {5}
    rows = read_log(run, "eval")
    returns = rows.groupby(["agent", "episode"]).reward.sum()
    assert set(returns["player_0"]) == {0}
    assert set(returns["player_1"]) == {10}
    acting_rows = rows[rows.action.notna()]
    assert sorted(set(acting_rows.step[acting_rows.agent == "player_1"])) == present
    assert rows.sent.isna().equals(rows.action.isna())
    assert bitspeak.analyze(run)["teams"]["player"]["rows"] > 0


def test_train_reward_after_leaving_is_learned(train_env):
    result = train_env("DelayedPayEnv", {"ticks": 150})
    assert result["teams"]["player"]["return_mean"] == 0.5


def test_train_offset_within_float32_precision_is_learned(train_env):
    settings = {"env_args": {"offset": 1.6e7, "dtype": "int64"}, "ticks": 300}
    result = train_env("OffsetEnv", settings | {"record.episodes": 200})
    assert result["teams"]["agent"]["return_mean"] > 0.8


def test_train_persistent_state_is_rejected(train_env):
    with pytest.raises(BadInput, match=r"NormalizeReward.*worlds\.scale"):
        train_env("make_normalized_reward", {})


@pytest.mark.parametrize("uses_masks", [True, False])
def test_train_action_masks_are_reported_or_ignored(train, uses_masks):
    settings = {"worlds.action_masks": uses_masks, "worlds.max_steps": 20, "ticks": 5}
    result = train(settings, env="Taxi-v4")
    assert any("action_mask is applied" in note for note in result["notes"]) == uses_masks
    # Taxi gives a reward of -10 for a pickup or drop-off that its mask forbids.
    assert (read_log(result["run"]).reward == -10).any() != uses_masks


def test_train_id_registered_again_uses_the_scripts_spec(tmp_path):
    script = f"""
import json, gymnasium, bitspeak
entry_point = gymnasium.spec("CartPole-v1").entry_point
gymnasium.register("CartPole-v1", entry_point, max_episode_steps=5)
options = dict(settings={QUICK_SETTINGS | {"ticks": 1}}, report=False, progress=False)
with bitspeak.Services() as services:
    for env in ("CartPole-v1", lambda: gymnasium.make("CartPole-v1")):
        result = bitspeak.train(env=env, services=services, **options)
        print(result["teams"]["agent"]["return_mean"])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert list(map(json.loads, output.split())) == [5, 5]
