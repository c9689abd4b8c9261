import numpy as np
import pytest
from mpe2 import simple_spread_v4, simple_tag_v4, simple_v3

from analysis.io.env_labels import get_feature_names
from bitspeak_core.config.schema import Settings
from env_server.envs.builtin.scenarios import SimpleEnv, SpreadEnv, TagEnv
from env_server.policies.scripted import select_chase_actions


@pytest.mark.parametrize(
    ("env_class", "reference_module", "options"),
    [
        (SimpleEnv, simple_v3, {}),
        (SimpleEnv, simple_v3, {"max_cycles": 7}),
        (TagEnv, simple_tag_v4, {}),
        (TagEnv, simple_tag_v4, {"num_good": 2, "num_adversaries": 4, "num_obstacles": 3}),
        (TagEnv, simple_tag_v4, {"num_adversaries": 1, "num_obstacles": 0, "max_cycles": 60}),
        (SpreadEnv, simple_spread_v4, {}),
        (SpreadEnv, simple_spread_v4, {"N": 1}),
        (SpreadEnv, simple_spread_v4, {"N": 6, "max_cycles": 10}),
    ],
)
def test_vector_env_matches_mpe2_at_every_step(env_class, reference_module, options):
    seeds = np.array([0, 1, 2, 999, 2**30, 2**31 - 1])
    rng = np.random.default_rng(0)
    envs = env_class(len(seeds), **options)
    envs.reset(np.arange(len(seeds)), seeds)
    references = [reference_module.parallel_env(**options) for _ in seeds]
    expected_observations = [
        env.reset(seed=int(seed))[0] for env, seed in zip(references, seeds, strict=True)
    ]
    assert [agent for team in envs.teams for agent in team.agents] == references[0].possible_agents

    def assert_matches(team_arrays, env_dicts, tolerance):
        for team, array in zip(envs.teams, team_arrays, strict=True):
            expected = [by_agent[agent] for by_agent in env_dicts for agent in team.agents]
            np.testing.assert_allclose(array, expected, rtol=0, atol=tolerance)

    max_reward = -np.inf
    while references[0].agents:
        assert all(alive.all() for alive in envs.get_alive_masks())
        vectors = [observations.vectors for observations in envs.get_observations()]
        assert_matches(vectors, expected_observations, tolerance=1e-6)
        actions = [rng.integers(5, size=len(rows)) for rows in vectors]
        if env_class is TagEnv:  # Chasing causes collisions.
            offsets = vectors[0][:, envs.teams[0].target_offset_columns]
            actions[0] = select_chase_actions(offsets.reshape(len(offsets), -1, 2))
        actions_by_env = np.hstack([array.reshape(len(seeds), -1) for array in actions]).tolist()
        reference_results = [
            env.step(dict(zip(env.possible_agents, env_actions, strict=True)))
            for env, env_actions in zip(references, actions_by_env, strict=True)
        ]
        expected_observations, rewards, terminated, truncated, _ = zip(
            *reference_results, strict=True
        )
        results = envs.step(actions)
        assert_matches([result.rewards for result in results], rewards, tolerance=1e-9)
        assert_matches([result.terminated for result in results], terminated, tolerance=1e-9)
        assert_matches([result.truncated for result in results], truncated, tolerance=1e-9)
        max_reward = max(max_reward, results[0].rewards.max())
    assert not any(alive.any() for alive in envs.get_alive_masks())
    if env_class is TagEnv:
        assert max_reward >= 10


def test_select_chase_actions_follows_longer_axis_to_nearest_target():
    far = [9, 9]
    offsets = np.array([[[-2, 1], far], [far, [2, 1]], [[1, -2], far], [far, [1, 2]]])
    assert select_chase_actions(offsets).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("team", ["adversary", "agent"])
def test_tag_feature_names_match_mpe2_state(team):
    options = {"num_good": 2, "num_obstacles": 1}
    env = simple_tag_v4.parallel_env(**options)
    env.reset(seed=0)
    observation = env.step(dict.fromkeys(env.agents, 2))[0][f"{team}_0"]
    names = get_feature_names(Settings(env="simple_tag", env_args=options), team)
    features = dict(zip(names, observation, strict=True))
    states = {body.name: body.state for body in env.unwrapped.world.entities}
    agent_state = states[f"{team}_0"]
    prey = "prey 1" if team == "adversary" else "other prey"
    assert features["position y"] == pytest.approx(agent_state.p_pos[1])
    assert features[f"{prey} x"] == pytest.approx(states["agent_1"].p_pos[0] - agent_state.p_pos[0])
    assert features[f"{prey} velocity x"] == pytest.approx(states["agent_1"].p_vel[0])
