"""Validation of an environment before training, and the properties that the adapter measures."""

from contextlib import closing

import numpy as np
import pytest

from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import CodeAllowlist, is_code_spec
from env_server.envs.episodes import EpisodeRunner, EpisodeSeeds
from env_server.envs.registry import make_env_factory
from orchestrator.runs.configuration import build_settings
from tests.helpers.commands import ROOT

STATEFUL_ENVS_FILE = ROOT / "tests" / "fixtures" / "stateful_envs.py"


def create_factory(env, settings=None, **env_args):
    if env.isidentifier():
        env = f"{STATEFUL_ENVS_FILE}:{env}"
    resolved = build_settings({"env": env, "env_args": env_args} | (settings or {}))
    return make_env_factory(resolved, CodeAllowlist([env] if is_code_spec(env) else []))


def run_episodes(factory, episode_count, env_count=1):
    """Return the first team's steps, with every action 0."""
    steps = []
    with closing(factory(env_count)) as envs:
        runner = EpisodeRunner(envs, EpisodeSeeds(0, 0), episode_count)
        while not runner.is_finished:
            actions = [np.zeros(len(time_step.alive), int) for time_step in runner.time_steps]
            steps.append(runner.step(actions)[0])
    return steps


def get_observations(steps):
    return np.concatenate(
        [step.time_step.observations.vectors[step.time_step.alive] for step in steps]
    )


@pytest.mark.parametrize(
    ("env", "layer"),
    [
        ("make_normalized_observation", "the wrapper NormalizeObservation"),
        ("make_normalized_reward", "the wrapper NormalizeReward"),
        ("make_running_mean", "the wrapper RunningMean"),
        ("CurriculumEnv", "CurriculumEnv"),
        ("ReversalEnv", "ReversalEnv"),
        ("DatasetCursorEnv", "DatasetCursorEnv"),
        ("make_hidden_generator", "QuartileEnv"),
    ],
)
def test_validate_persistent_state_names_its_layer(env, layer):
    (error,) = create_factory(env).validate()
    assert f"outlives an episode, in {layer}:" in error
    assert "worlds.scale" in error


@pytest.mark.parametrize("env", ["ClassStateEnv", "ClassCurriculumEnv"])
def test_validate_class_level_state_is_rejected(env):
    (error,) = create_factory(env).validate()
    assert "all its copies share" in error


@pytest.mark.parametrize("env", ["get_shared_instance", "make_wrapped_shared_instance"])
def test_factory_shared_instance_is_rejected(env):
    with pytest.raises(BadInput, match="the same CartPoleEnv instance"):
        create_factory(env)(1)


@pytest.mark.parametrize(
    ("env", "env_args"),
    [
        ("ConstructorSeedEnv", {}),
        ("ModuleGeneratorEnv", {}),
        ("DeterministicEnv", {}),
        ("UnseededEnv", {}),
        ("UnseededEnv", {"probability": 0.02}),
        ("ShuffledItemsEnv", {}),
        ("ShuffledItemsEnv", {"is_shared": True}),
        ("ReusedBufferEnv", {}),
        ("LongEnv", {"length": 1000}),
        ("OffsetEnv", {"offset": 1e7, "dtype": "int64"}),
        ("make_harmless_wrappers", {}),
        ("make_frozen_normalizer", {}),
        ("make_wrapped_reference", {"wrapper": "BaseParallelWrapper"}),
        ("LunarLander-v3", {}),
        ("butterfly/knights_archers_zombies-v11", {}),
        *[
            ("PayoffEnv", {"payoff": payoff})
            for payoff in ("cooperative", "independent", "unequal_costs", "dilemma")
        ],
    ],
)
def test_validate_harmless_environment_is_accepted(env, env_args):
    if env.startswith("Lunar"):
        pytest.importorskip("Box2D")
    factory = create_factory(env, **env_args)
    assert factory.validate() == []
    factory(1).close()


@pytest.mark.parametrize(
    ("env", "env_args"),
    [
        ("classic/rps-v2", {}),
        ("PayoffEnv", {"payoff": "zero_sum"}),
        ("PayoffEnv", {"payoff": "winner_takes_one"}),
    ],
)
def test_validate_constant_sum_team_is_rejected(env, env_args):
    (error,) = create_factory(env, **env_args).validate()
    assert "team 'player' are opponents" in error


@pytest.mark.parametrize(("offset", "dtype"), [(1e10, "float64"), (1e8, "float64"), (2e9, "int64")])
def test_validate_offset_beyond_float32_names_the_feature(offset, dtype):
    (error,) = create_factory("OffsetEnv", offset=offset, dtype=dtype).validate()
    assert "the feature observation[1] of team" in error


def test_validate_varying_text_is_rejected_unless_dropped():
    (error,) = create_factory("InstructionEnv").validate()
    assert "'text'" in error
    assert create_factory("InstructionEnv", {"worlds.drop_unreadable": True}).validate() == []


def test_validate_disabled_accepts_persistent_state():
    assert create_factory("CurriculumEnv", {"worlds.check": False}).validate() == []


@pytest.mark.parametrize("env", ["ModuleGeneratorEnv", "ShuffledItemsEnv", "ReusedBufferEnv"])
def test_validate_accepted_environment_keeps_its_episodes(env):
    expected = get_observations(run_episodes(create_factory(env), 20, 4))
    factory = create_factory(env)
    factory.validate()
    assert np.array_equal(get_observations(run_episodes(factory, 20, 4)), expected)


@pytest.mark.parametrize("env", ["ConstructorSeedEnv", "ModuleGeneratorEnv", "ReusedBufferEnv"])
def test_factory_episodes_are_distinct_and_depend_on_seed_alone(env):
    factory = create_factory(env)
    batched_observations = get_observations(run_episodes(factory, 64, 16))
    assert len(np.unique(batched_observations)) == 64
    assert np.array_equal(get_observations(run_episodes(factory, 64, 1)), batched_observations)


@pytest.mark.parametrize(
    ("env", "env_args", "has_warning"),
    [
        ("CurriculumEnv", {"episodes": 2500}, True),
        ("QuartileEnv", {}, False),
        ("ShuffledItemsEnv", {}, False),
    ],
)
def test_get_drift_warnings_only_late_curriculum_warns(env, env_args, has_warning):
    factory = create_factory(env, **env_args)
    assert factory.validate() == []
    with closing(factory(1)) as envs:
        for seed in range(2600):
            envs.reset(np.zeros(1, int), np.array([seed]))
        assert bool(factory.get_drift_warnings(envs)) == has_warning


@pytest.mark.parametrize("wrapper", ["FrameStack", "ReversedObservation"])
def test_factory_wrapper_that_changes_mpe2_observation_is_rejected(wrapper):
    with pytest.raises(BadInput, match=f"inside _?{wrapper}"):
        create_factory("make_wrapped_reference", wrapper=wrapper)(1)


@pytest.mark.parametrize(
    ("env", "settings", "expected_length"),
    [
        ("make_multi_episode", {}, 15),
        ("make_multi_episode", {"worlds.max_steps": 15}, 15),
        ("LongEnv", {}, 1500),
        ("LongEnv", {"env_args": {"length": 0}}, 1000),
        ("minigrid:MiniGrid-Empty-5x5-v0", {"env_args": {"max_steps": 1100}}, 1100),
    ],
)
def test_factory_episode_runs_to_env_time_limit(env, settings, expected_length):
    assert len(run_episodes(create_factory(env, settings), 1)) == expected_length


def test_factory_image_keeps_every_pixel_by_default():
    steps = run_episodes(create_factory("OccupancyGridEnv"), 10)
    images = np.concatenate([step.time_step.observations.pixels for step in steps])
    assert images.shape == (10, 64 * 64)
    assert images.sum(axis=1).tolist() == [1] * 10


def test_factory_reward_to_unknown_agent_is_rejected():
    with pytest.raises(BadInput, match="gave a reward to 'player_2'"):
        run_episodes(create_factory("ScheduledEnv", payee="player_2"), 1)
