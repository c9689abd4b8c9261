"""A `VectorEnv` that steps copies of a PettingZoo parallel environment one after another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.config.schema import EnvSettings
from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.plugins.loading import add_error_context
from bitspeak_core.training.global_rng import GLOBAL_RNG_LOCK, seed_global_rngs
from env_server.envs.adapters.action_spaces import ACTION_MASK_KEY, LABEL_KEY, to_env_action
from env_server.envs.adapters.generators import find_generators, seed_generators
from env_server.envs.adapters.layers import (
    DEFAULT_MAX_STEPS,
    get_declared_limit,
    get_layers,
    get_max_steps,
)
from env_server.envs.adapters.replayable import EpisodeHistory, ReplayableEnv
from env_server.envs.adapters.team_buffer import TeamBuffer
from env_server.envs.adapters.team_specs import (
    TeamSpec,
    check_returned_tuple,
    extract_info_scalars,
    read_teams,
    to_scalar,
)
from env_server.envs.base import ObservationBatch, StepResult

ACTION_MASK_NOTE = (
    f"The environment's {ACTION_MASK_KEY} is applied, also in the baselines: no agent takes an "
    "action that it forbids. worlds.action_masks=false ignores it."
)


@dataclass(frozen=True)
class EnvProfile:
    """The result of `measure_profile`. The defaults trust the environment."""

    limit: int | Literal["declared"] | None = "declared"  # the longest episode, if there is one
    max_steps: int = DEFAULT_MAX_STEPS  # where an episode is truncated if there is no limit
    generator_paths: tuple[str, ...] = ()  # the generators to reseed, from `find_generators`


class AgentRow(NamedTuple):
    """The location of one agent of one environment in the teams' arrays."""

    agent: Any
    team_index: int
    row: int


class SyncVectorEnv(ReplayableEnv):
    observation_dtype: type[np.floating[Any]] = np.float32

    def __init__(
        self,
        env_name: str,
        make_env: Callable[[], Any],
        env_count: int,
        settings: EnvSettings,
        profile: EnvProfile,
    ) -> None:
        self.env_count = env_count
        self.hit_step_limit = False
        self._description = f"the environment {env_name}"

        def make_copy() -> Any:
            seed_global_rngs(0)  # so that copies are equal even if the constructor draws a map
            return make_env()

        with self._guard_env_code():
            # Inspecting resets an environment. A separate copy keeps the others' histories equal.
            inspected_env = make_copy()
            specs = read_teams(inspected_env, env_name, settings)
            unwrapped_env = getattr(inspected_env, "unwrapped", inspected_env)
            declared_limit = get_declared_limit(inspected_env)
            inspected_env.close()
            self._envs = [make_copy() for _ in range(env_count)]
        self._layers = [get_layers(env) for env in self._envs]
        _check_distinct(env_name, [get_layers(inspected_env), *self._layers])

        self._generators = [_select_generators(env, profile) for env in self._envs]
        self._shared_generators = {
            path: generator
            for path, generator in _select_generators(inspected_env, profile).items()
            if generator is self._generators[0].get(path)
        }

        self.teams = [spec.team for spec in specs]
        self.notes: Sequence[str] = _collect_notes(specs)
        self.has_own_channel = _has_mpe_channel(unwrapped_env)
        self.declared_limit = declared_limit if profile.limit == "declared" else profile.limit
        self._requested_max_steps = None if settings.max_steps == "auto" else settings.max_steps
        self._default_max_steps = self.declared_limit or profile.max_steps
        self._max_steps = [0] * env_count

        self._possible_agents = {agent for spec in specs for agent in spec.agents}
        self._agent_rows = [_get_agent_rows(specs, env_index) for env_index in range(env_count)]
        self._buffers = [
            TeamBuffer(
                spec,
                env_count,
                vector_dtype=self.observation_dtype,
                uses_action_masks=settings.action_masks,
                env_description=self._description,
            )
            for spec in specs
        ]
        self._histories = [EpisodeHistory(seed=0, actions=[]) for _ in range(env_count)]

    def reset(self, env_indices: Ints, seeds: Ints) -> None:
        with self._guard_env_code():
            for env_index, seed in zip(env_indices.tolist(), seeds.tolist(), strict=True):
                self._reset_env(env_index, seed)

    def get_observations(self) -> list[ObservationBatch]:
        self._check_observations_finite()
        return [buffer.copy_observations() for buffer in self._buffers]

    def get_alive_masks(self) -> list[Bools]:
        return [buffer.alive.copy() for buffer in self._buffers]

    def step(self, actions: list[Ints]) -> list[StepResult]:
        results = self._allocate_results()
        action_lists = [team_actions.tolist() for team_actions in actions]
        with self._guard_env_code():
            for env_index, agent_rows in enumerate(self._agent_rows):
                agent_actions = [action_lists[team_index][row] for _, team_index, row in agent_rows]
                self._step_env(env_index, agent_actions, results)
        self._check_finite([result.rewards for result in results], "a reward")
        return results

    def get_histories(self) -> list[EpisodeHistory]:
        return self._histories

    def replay_histories(self, histories: list[EpisodeHistory]) -> None:
        self.reset(np.arange(self.env_count), np.array([history.seed for history in histories]))
        discarded_results = self._allocate_results()
        with self._guard_env_code():
            for env_index, history in enumerate(histories):
                for agent_actions in history.actions:
                    self._step_env(env_index, agent_actions, discarded_results)

    def close(self) -> None:
        with add_error_context(self._description):
            for env in self._envs:
                env.close()

    @contextmanager
    def _guard_env_code(self) -> Iterator[None]:
        """Lock the global generators, and attribute exceptions to the environment.

        Callers seed the generators before each call of the environment's code, so that an
        episode's random draws depend on no other environment or run.
        """
        with GLOBAL_RNG_LOCK, add_error_context(self._description):
            yield

    def _reset_env(self, env_index: int, seed: int) -> None:
        env = self._envs[env_index]
        seed_generators(self._generators[env_index], seed)
        seed_global_rngs(seed)
        observations, infos = check_returned_tuple(env.reset(seed=seed), "reset")
        live_agents = env.agents
        if not live_agents:
            raise BitspeakError(f"{self._description} has no agents after reset(seed={seed})")
        self._check_agents_known(live_agents, "has the agent")
        self._histories[env_index] = EpisodeHistory(seed, actions=[])
        self._max_steps[env_index] = self._get_max_steps(env_index)
        for agent, team_index, row in self._agent_rows[env_index]:
            buffer = self._buffers[team_index]
            buffer.reset_row(row, is_alive=agent in live_agents)
            if agent in live_agents:
                self._store_observation(buffer, row, observations[agent], infos.get(agent))

    def _step_env(self, env_index: int, agent_actions: list[int], results: list[Any]) -> None:
        """Step one environment, unless its episode has ended.

        Args:
            env_index: the environment.
            agent_actions: an action for each of its possible agents, alive or not.
            results: each team's `StepResult`, whose rows for this environment are filled in.
        """
        env_actions = self._convert_actions(env_index, agent_actions)
        if not env_actions:
            return
        env = self._envs[env_index]
        history = self._histories[env_index]
        step_seed = hash((history.seed, len(history.actions))) % 2**32
        seed_generators(self._shared_generators, step_seed)
        seed_global_rngs(step_seed)
        returned = env.step(dict(env_actions))  # a copy, since the environment may modify it
        observations, rewards, terminations, truncations, infos = check_returned_tuple(
            returned, "step"
        )
        history.actions.append(agent_actions)
        is_at_limit = len(history.actions) >= self._max_steps[env_index]
        live_agents = env.agents
        self._check_agents_known(live_agents, "has the agent")
        unknown_agents = rewards.keys() - self._possible_agents
        rewarded_unknown_agents = [agent for agent in unknown_agents if np.any(rewards[agent])]
        self._check_agents_known(rewarded_unknown_agents, "gave a reward to")

        for agent, team_index, row in self._agent_rows[env_index]:
            buffer = self._buffers[team_index]
            result = results[team_index]
            terminated = bool(to_scalar(terminations.get(agent, 0), "terminated"))
            truncated = bool(to_scalar(truncations.get(agent, 0), "truncated"))
            is_present = agent in live_agents and agent in observations
            would_continue = is_present and not (terminated or truncated)
            is_alive = would_continue and not is_at_limit
            buffer.alive[row] = is_alive
            if agent in observations:
                self._store_observation(buffer, row, observations[agent], infos.get(agent))

            reward = to_scalar(rewards.get(agent, 0), "a reward") + buffer.entry_rewards[row]
            has_acted = agent in env_actions
            is_entering = is_alive and not has_acted
            buffer.entry_rewards[row] = reward if is_entering else 0
            result.rewards[row] = 0 if is_entering else reward
            if is_alive or not has_acted:
                continue

            # The agent's episode has ended. One that leaves with neither flag counts as
            # terminated, since it has no next state to bootstrap from.
            self.hit_step_limit |= would_continue
            result.terminated[row] = terminated or not (would_continue or truncated)
            result.truncated[row] = truncated or would_continue
            info_scalars = extract_info_scalars(infos.get(agent))
            if buffer.spec.team.has_labels:
                info_scalars.pop(LABEL_KEY, None)
            result.infos.append(info_scalars)

    def _convert_actions(self, env_index: int, agent_actions: list[int]) -> dict[Any, Any]:
        """Return the live agents' actions, as the environment's `step` takes them."""
        env_actions = {}
        agent_rows = self._agent_rows[env_index]
        for (agent, team_index, row), action in zip(agent_rows, agent_actions, strict=True):
            buffer = self._buffers[team_index]
            if buffer.alive[row]:
                spec = buffer.spec
                env_actions[agent] = to_env_action(action, spec.team.action_spec, spec.action_space)
        return env_actions

    def _store_observation(self, buffer: TeamBuffer, row: int, observation: Any, info: Any) -> None:
        """Store one agent's observation. A subclass may extend this to inspect it."""
        buffer.write_observation(row, observation, info)

    def _get_max_steps(self, env_index: int) -> int:
        if self._requested_max_steps:
            return self._requested_max_steps
        # BabyAI sets its max_steps in each reset.
        max_steps = get_max_steps(self._layers[env_index])
        if max_steps > DEFAULT_MAX_STEPS:
            return max(max_steps, self._default_max_steps)
        return self._default_max_steps

    def _allocate_results(self) -> list[StepResult]:
        return [
            StepResult(
                rewards=np.zeros(len(buffer.alive)),
                terminated=np.zeros_like(buffer.alive),
                truncated=np.zeros_like(buffer.alive),
                infos=[],
            )
            for buffer in self._buffers
        ]

    def _check_agents_known(self, agents: Iterable[Any], predicate: str) -> None:
        for agent in agents:
            if agent not in self._possible_agents:
                raise BadInput(
                    f"{self._description} {predicate} {agent!r}, which is not in its "
                    "possible_agents. List every agent there"
                )

    def _check_observations_finite(self) -> None:
        self._check_finite([buffer.vectors for buffer in self._buffers], "an observation")

    def _check_finite(self, arrays: list[Floats], quantity: str) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise BitspeakError(f"{self._description} returned {quantity} that is NaN or infinite")


def _get_agent_rows(specs: list[TeamSpec], env_index: int) -> list[AgentRow]:
    return [
        AgentRow(agent, team_index, row=env_index * len(spec.agents) + agent_index)
        for team_index, spec in enumerate(specs)
        for agent_index, agent in enumerate(spec.agents)
    ]


def _collect_notes(specs: list[TeamSpec]) -> list[str]:
    notes = [note for spec in specs for note in spec.reader.notes]
    if any(spec.team.has_action_masks for spec in specs):
        notes.append(ACTION_MASK_NOTE)
    return list(dict.fromkeys(notes))


def _has_mpe_channel(unwrapped_env: Any) -> bool:
    """Return whether this is an mpe2 environment in which some agent can send messages."""
    if not type(unwrapped_env).__module__.startswith("mpe2."):
        return False
    agents = getattr(getattr(unwrapped_env, "world", None), "agents", [])
    return not all(agent.silent for agent in agents)


def _check_distinct(env_name: str, layers_by_copy: list[list[Any]]) -> None:
    """Raise if two copies of the environment have a layer in common."""
    layer_ids: set[int] = set()
    for layers in layers_by_copy:
        for layer in layers:
            if id(layer) in layer_ids:
                raise BadInput(
                    f"{env_name} returns the same {type(layers[-1]).__name__} instance on every "
                    "call, so all copies would share one episode. Create the environment, and all "
                    "that it wraps, inside the function"
                )
            layer_ids.add(id(layer))


def _select_generators(env: Any, profile: EnvProfile) -> dict[str, Any]:
    if not profile.generator_paths:
        return {}
    generators = find_generators(env)
    return {path: generators[path] for path in profile.generator_paths if path in generators}
