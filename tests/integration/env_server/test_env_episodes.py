"""Episodes of user-supplied environments: limits, reproducibility, resuming and errors."""

import numpy as np
import pytest

import bitspeak
from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.run_directory.layout import RunDirectory
from env_server.envs.episodes import EpisodeRunner, EpisodeSeeds
from env_server.envs.registry import make_env_factory
from orchestrator.runs.configuration import build_settings
from tests.conftest import CUSTOM_CODE_FILE, ENVS_FILE
from tests.helpers.commands import ROOT, assert_same_run, list_checkpoints, read_log

CORRIDOR = f"{CUSTOM_CODE_FILE}:Corridor"
CUE = f"{ENVS_FILE}:Cue"
HARBOUR = f"{ROOT}/examples/harbour.py:Harbour"
LONG_LIMIT_ENV = f"{ENVS_FILE}:make_long_limit_env"


def test_train_rescaled_env_selects_same_actions(train):
    """Scaling by a power of two changes no rounding, so every action must be identical."""
    settings = {"ticks": 150, "record.episodes": 50}
    unscaled = train(settings | {"env_args.unit": 1}, env=HARBOUR)
    scaled = train(settings | {"env_args.unit": 1024}, env=HARBOUR)
    team = unscaled["teams"]["ship"]
    assert team["vocabulary"] > 4
    assert team["return_std"] > 0
    assert scaled["teams"]["ship"]["return_mean"] == 1024 * team["return_mean"]
    assert read_log(scaled["run"]).action.equals(read_log(unscaled["run"]).action)


def test_train_gymnasium_id_has_one_agent(train):
    run = train(env="cartpole-v1")["run"]
    settings = RunDirectory(run).read_settings()
    assert settings.env == "CartPole-v1"
    assert settings.learning.discount == 0.99
    rows = read_log(run)
    assert set(rows.agent) == {"agent_0"}
    assert rows.terminated.any()


def test_train_endless_episode_is_truncated(train):
    result = train({"env_args.quirk": "endless", "worlds.max_steps": 9}, env=CORRIDOR)
    rows = read_log(result["run"], "eval")
    assert rows.truncated.equals(rows.step == 8)
    assert "truncated at the step limit" in result["notes"][0]


@pytest.mark.parametrize(("quirk", "is_deterministic"), [("", True), ("unrepeatable", False)])
def test_resume_restores_unfinished_episodes_or_adds_note(train, services, quirk, is_deterministic):
    settings = {"env_args.quirk": quirk, "checkpoint.ticks": 25, "fault": "delay:1+shuffle@..9"}
    run = train(settings, env=CORRIDOR)["run"]
    (list_checkpoints(run)[-1] / "manifest.json").unlink()
    notes = bitspeak.train(resume=run, trust_code=True, services=services, report=False)["notes"]
    assert any("new episodes" in note for note in notes) != is_deterministic
    assert any("this result is not reproducible" in note for note in notes) != is_deterministic
    assert not read_log(run).duplicated(["episode", "step", "agent"]).any()
    if is_deterministic:
        assert_same_run(run, train(settings, env=CORRIDOR)["run"])


def test_train_slow_env_passes_health_check(train):
    settings = {
        "env_args.quirk": "slow",
        "supervision.health_seconds": 2,
        "supervision.restarts": 0,
    }
    assert train(settings, env=CORRIDOR)["notes"] == []


@pytest.mark.parametrize(
    ("env", "env_args", "message"),
    [
        (CORRIDOR, {"quirk": "continuous"}, "continuous actions"),
        (CORRIDOR, {"quirk": "unlike"}, "walker_0 and walker_1 have different spaces"),
        (CORRIDOR, {"quirk": "old"}, "step must return a tuple of observation, reward, term"),
        (CORRIDOR, {"limt": 3}, "Did you mean 'limit'"),
        ("simple_crypto", {}, "would not go from its speaker to its listener"),
        ("Pendulum-v1", {}, "continuous actions"),
        ("simple_spread", {"continuous_actions": True}, "continuous actions"),
        ("simple_tag", {"num_good": 0}, "num_good"),
        ("CartPole-v1", {"colour": "red"}, "colour"),
    ],
)
def test_train_unsupported_env_error_names_the_cause(train, env, env_args, message):
    with pytest.raises(BadInput, match=message):
        train({"env_args": env_args}, env=env)


def test_train_env_exception_includes_traceback(train):
    with pytest.raises(BitspeakError, match=r"(?s)custom_code.py.*in step.*the corridor fell in"):
        train({"env_args.quirk": "raises"}, env=CORRIDOR)


def test_train_nan_reward_raises(train):
    with pytest.raises(BitspeakError, match="a reward that is NaN"):
        train({"env_args.quirk": "nan"}, env=CORRIDOR)


def test_metrics_csv_formula_team_name_is_escaped(train):
    run = train({"env_args.quirk": "formula"}, env=CORRIDOR)["run"]
    assert ",'=1+1<b>," in (run / "metrics.csv").read_text()


def test_train_env_using_global_rng_is_reproducible(train):
    first = train({"env_args.own_seed": False}, env=CUE)
    second = train({"env_args.own_seed": False}, env=CUE)
    assert_same_run(first["run"], second["run"])
    assert first["notes"] == []
    episodes = read_log(first["run"]).groupby("episode")
    cue_sequences = episodes.observation.agg(lambda rows: tuple(row[1] for row in rows))
    assert cue_sequences.nunique() == len(cue_sequences)


def test_train_one_element_array_reward_equals_scalar_reward(train):
    array_run = train({"env_args.array_reward": True}, env=CUE)["run"]
    scalar_run = train({"env_args.array_reward": False}, env=CUE)["run"]
    assert_same_run(array_run, scalar_run)


@pytest.mark.parametrize(
    ("env", "settings", "length", "discount"),
    [
        ("simple", {"worlds.max_steps": 100, "learning.discount": "auto"}, 100, 0.95),
        ("simple", {"worlds.max_steps": 7}, 7, 0.55),
        ("MountainCar-v0", {"worlds.max_steps": 250}, 250, 0.99),
        (LONG_LIMIT_ENV, {"worlds.max_steps": 50}, 50, 0.98),
    ],
)
def test_train_max_steps_sets_episode_length_and_discount(train, env, settings, length, discount):
    run = train(settings | {"ticks": 2, "record.episodes": 1}, env=env)["run"]
    assert len(read_log(run, "eval")) == length
    assert RunDirectory(run).read_settings().learning.discount == pytest.approx(discount)


def test_episode_runner_env_time_limit_overrides_default_limit():
    settings = build_settings({"env": LONG_LIMIT_ENV})
    factory = make_env_factory(settings, CodeAllowlist([LONG_LIMIT_ENV]))
    runner = EpisodeRunner(factory(1), EpisodeSeeds(0, 0), episode_count=1)
    for _ in range(1020):
        assert not runner.is_finished
        runner.step([np.zeros(1, int)])
    assert runner.is_finished


def test_train_max_steps_above_env_limit_is_rejected(train):
    with pytest.raises(BadInput, match="ends its episodes after 10 steps"):
        train({"worlds.max_steps": 100}, env=CUE)
