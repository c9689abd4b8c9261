"""Wrapping a Gymnasium environment as a PettingZoo parallel environment with one agent."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from env_server.envs.adapters.team_specs import check_returned_tuple

AGENT_NAME = "agent_0"


class SingleAgentWrapper:
    possible_agents = (AGENT_NAME,)

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.agents: list[str] = []
        self.max_cycles = min(_iterate_time_limits(env), default=None)
        self.close = env.close
        self._env = env  # this name is in the paths from which `seed_generators` derives seeds

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self._env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self._env.action_space

    def reset(self, seed: int) -> tuple[dict[str, Any], ...]:
        observation, info = check_returned_tuple(self._env.reset(seed=seed), "reset")
        self.agents = [AGENT_NAME]
        return {AGENT_NAME: observation}, {AGENT_NAME: info}

    def step(self, actions: dict[str, int]) -> list[dict[str, Any]]:
        returned = check_returned_tuple(self._env.step(actions[AGENT_NAME]), "step")
        return [{AGENT_NAME: value} for value in returned]


def _iterate_time_limits(env: gymnasium.Env[Any, Any]) -> Iterator[int]:
    # A TimeLimit exposes its limit only through a spec, which an unregistered environment lacks.
    env.unwrapped.spec = env.unwrapped.spec or EnvSpec("unregistered")
    while True:
        if env.spec and env.spec.max_episode_steps:
            yield env.spec.max_episode_steps
        if not isinstance(env, gymnasium.Wrapper):
            return
        env = env.env
