"""Removing the built-in channel from mpe2's `simple_speaker_listener` and `simple_reference`."""

from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium import spaces

from bitspeak_core.errors import BadInput
from env_server.envs.adapters.action_spaces import CONTINUOUS_ACTIONS_ERROR
from env_server.envs.adapters.layers import API_WRAPPERS, get_layers

# For each agent that moves: the agent whose observation holds the goal color for its Observer, and
# the first column of that color.
COLOR_SOURCES = {
    "simple_speaker_listener": {"listener_0": ("speaker_0", 0)},
    "simple_reference": {"agent_0": ("agent_0", 8), "agent_1": ("agent_1", 8)},
}
EXPLORER_VIEW_SIZE = 8
COLOR_SIZE = 3
MOVEMENT_ACTION_COUNT = 5

# Each agent's observation size and action count, which the columns above assume.
EXPECTED_SIZES = {
    "simple_speaker_listener": {"speaker_0": (3, 3), "listener_0": (11, 5)},
    "simple_reference": {"agent_0": (21, 50), "agent_1": (21, 50)},
}


def remove_mpe_channel(env: Any, env_name: str) -> Any:
    """Return `env` without mpe2's channel if it is in `COLOR_SOURCES`, and else unchanged."""
    unwrapped = getattr(env, "unwrapped", env)
    if not any(base.__module__.startswith("mpe2.") for base in type(unwrapped).__mro__):
        return env
    scenario = unwrapped.metadata.get("name", "").rpartition("_v")[0]
    return NoChannelWrapper(env, scenario, env_name) if scenario in COLOR_SOURCES else env


class NoChannelWrapper:
    """Exposes only movement actions, and splits each observation between the two roles."""

    def __init__(self, env: Any, scenario: str, env_name: str) -> None:
        self._env = env  # this name is in the paths from which `seed_generators` derives seeds
        self.close = env.close
        self._color_sources = COLOR_SOURCES[scenario]
        self._env_name = env_name
        wrapper_names = [type(layer).__name__ for layer in get_layers(env)[:-1]]
        self._custom_wrapper_names = [name for name in wrapper_names if name not in API_WRAPPERS]
        self._check_spaces(scenario)
        self.possible_agents = list(self._color_sources)
        self.max_cycles = env.unwrapped.max_cycles

    @property
    def agents(self) -> list[str]:
        return [agent for agent in self._env.agents if agent in self._color_sources]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return spaces.Discrete(MOVEMENT_ACTION_COUNT)

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        explorer_space = spaces.Box(-np.inf, np.inf, (EXPLORER_VIEW_SIZE,))
        observer_space = spaces.Box(-np.inf, np.inf, (COLOR_SIZE,))
        return spaces.Dict({"explorer": explorer_space, "observer": observer_space})

    def reset(self, seed: int) -> tuple[Any, ...]:
        observations, *other_fields = self._env.reset(seed=seed)
        return self._split_observations(observations), *other_fields

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        all_actions = dict.fromkeys(self._env.agents, 0) | actions
        observations, rewards, *other_fields = self._env.step(all_actions)
        # The speaker becomes the listener's Observer, and mpe2 gives both the same reward.
        rewards = {agent: rewards[agent] for agent in self._color_sources if agent in rewards}
        return self._split_observations(observations), rewards, *other_fields

    def _split_observations(self, observations: Any) -> dict[str, Any]:
        if self._custom_wrapper_names:
            self._check_observations_unchanged(observations)
        return {
            agent: {
                "explorer": observations[agent][:EXPLORER_VIEW_SIZE],
                "observer": observations[source_agent][column : column + COLOR_SIZE],
            }
            for agent, (source_agent, column) in self._color_sources.items()
        }

    def _check_spaces(self, scenario: str) -> None:
        for agent, (observation_size, action_count) in EXPECTED_SIZES[scenario].items():
            observation_space = self._env.observation_space(agent)
            if observation_space.shape != (observation_size,):
                self._raise_mismatch(f"the observation space of {agent} is {observation_space}")
            action_space = self._env.action_space(agent)
            if isinstance(action_space, spaces.Box):
                raise BadInput(CONTINUOUS_ACTIONS_ERROR.format(env_name=self._env_name))
            if action_space != spaces.Discrete(action_count):
                self._raise_mismatch(f"the action space of {agent} is {action_space}")

    def _check_observations_unchanged(self, observations: Any) -> None:
        for agent in observations:
            if not np.allclose(observations[agent], self._env.unwrapped.observe(agent), atol=1e-6):
                self._raise_mismatch(f"the observation of {agent} has other values")

    def _raise_mismatch(self, difference: str) -> NoReturn:
        location = ""
        if self._custom_wrapper_names:
            location = f" inside {', '.join(self._custom_wrapper_names)}"
        raise BadInput(
            f"{self._env_name} differs from mpe2's own environment{location}: {difference}. "
            "Its channel is replaced by splitting mpe2's observation at fixed columns, which "
            "would select the wrong ones. Remove the wrapper: observer.memory and explorer.memory "
            "give the agents a history, and worlds.scale standardizes observations"
        )
