"""Running episodes in a `VectorEnv`: their ids, seeds and returns, and automatic resets."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bitspeak_core.arrays import Bits, Bools, Floats, Ints
from bitspeak_core.seeding import MIN_TRAINING_SEED
from bitspeak_core.training.serialization import StateDict, copy_arrays_into
from env_server.envs.base import ObservationBatch, StepResult, VectorEnv
from env_server.envs.routing import resolve_senders

EVALUATION_SEED_STRIDE = 10**6  # between the first episodes of consecutive evaluation seeds


@dataclass(frozen=True)
class EpisodeSeeds:
    """Episode i has the seed `base + (offset + i) % MIN_TRAINING_SEED`.

    Evaluation and training have different bases, so they never share a seed.
    """

    base: int
    offset: int

    @classmethod
    def for_evaluation(cls, seed: int) -> EpisodeSeeds:
        return cls(base=0, offset=seed * EVALUATION_SEED_STRIDE % MIN_TRAINING_SEED)

    @classmethod
    def for_training(cls, seed: int) -> EpisodeSeeds:
        return cls(base=MIN_TRAINING_SEED, offset=seed % MIN_TRAINING_SEED)

    def get_seeds(self, episode_ids: Ints) -> Ints:
        return self.base + (self.offset + episode_ids) % MIN_TRAINING_SEED


class TimeStep(NamedTuple):
    """The input to one team's policy at one tick. Its arrays are never modified afterwards.

    Attributes:
        alive: [rows] whether each agent acts.
        alive_rows: the index of the live rows. If all are alive it is a slice, which avoids a copy.
        episode_ids: [rows]
        episode_steps: [rows] steps since the episode started.
        agent_steps: [rows] steps since the agent entered the episode.
    """

    observations: ObservationBatch
    alive: Bools
    alive_rows: Any
    episode_ids: Ints
    episode_steps: Ints
    agent_steps: Ints


class Transition(NamedTuple):
    """One team's step. `next_observations` are taken before any automatic reset."""

    time_step: TimeStep
    actions: Ints
    result: StepResult
    next_observations: ObservationBatch


class PolicyOutput(NamedTuple):
    """One team's actions and messages at one tick. A scripted policy has no messages.

    Attributes:
        actions: [rows]
        sent: each row's message before the channel.
        received: the messages after the channel, one for each slot of each row.
        fault_label: the name of the active faults.
        hidden_states: [rows, observer_size + explorer_size] the hidden states before this tick.
        member_indices: in a population, the [rows] indices of the Observers and of the Explorers.
        explored: [rows] whether exploration chose the action.
        off_policy: [rows] whether the action was random, or is clearly worse by the critic.
        behavior_indices: [rows] indices into PLAY_MODES. None means that all rows are greedy.
    """

    actions: Ints
    sent: Bits | None = None
    received: Bits | None = None
    fault_label: str = ""
    hidden_states: Floats | None = None
    member_indices: tuple[Ints, Ints] | None = None
    explored: Bools | None = None
    off_policy: Bools | None = None
    behavior_indices: Ints | None = None


class Policy:
    """Selects the actions of one team."""

    async def select_actions(self, time_step: TimeStep) -> PolicyOutput:
        raise NotImplementedError

    def store_transition(self, transition: Transition) -> None:
        """Receive the result of the last `select_actions`. By default it is discarded."""


class EpisodeRunner:
    """Steps a `VectorEnv`, and resets each environment when all its agents have finished.

    Attributes:
        time_steps: each team's input for the next step.
    """

    def __init__(
        self, envs: VectorEnv, seeds: EpisodeSeeds, episode_count: int | None = None
    ) -> None:
        """Start the first episodes. `episode_count` is the total to run, or None for no limit."""
        self.envs = envs
        self.seeds = seeds
        self.time_steps: list[TimeStep] = []
        self._max_episodes = episode_count
        self._started_count = 0
        self._finished_returns: list[Floats] = []
        self._team_sizes = [len(team.agents) for team in envs.teams]
        # [env_count] each.
        self._episode_ids = np.zeros(envs.env_count, int)
        self._episode_steps = np.zeros(envs.env_count, int)
        self._is_running = np.zeros(envs.env_count, bool)
        # [rows] for each team.
        row_counts = [envs.env_count * team_size for team_size in self._team_sizes]
        self._agent_steps = [np.zeros(row_count, int) for row_count in row_counts]
        self._reward_sums = [np.zeros(row_count) for row_count in row_counts]
        self._participated = [np.zeros(row_count, bool) for row_count in row_counts]
        self._start_episodes(np.arange(envs.env_count))

    @property
    def is_finished(self) -> bool:
        """Whether all `episode_count` episodes have ended."""
        return not self._is_running.any()

    def step(self, actions: list[Ints]) -> list[Transition]:
        """Apply each team's [rows] actions, and return each team's transition."""
        results = self.envs.step(actions)
        observations = self.envs.get_observations()
        alive_masks = self.envs.get_alive_masks()
        transitions = list(
            map(Transition, self.time_steps, actions, results, observations, strict=True)
        )
        self._episode_steps += 1
        for team_index, (time_step, _, result, _) in enumerate(transitions):
            self._reward_sums[team_index] += result.rewards
            self._participated[team_index] |= time_step.alive | (result.rewards != 0)
            self._agent_steps[team_index] = (time_step.agent_steps + 1) * time_step.alive
        self._update_time_steps(observations, alive_masks)

        # While every agent of the first team is alive, no episode can have ended.
        if not isinstance(self.time_steps[0].alive_rows, slice):
            alive_by_env = [alive.reshape(self.envs.env_count, -1) for alive in alive_masks]
            has_live_agents = np.hstack(alive_by_env).any(axis=1)
            ended_indices = np.flatnonzero(self._is_running & ~has_live_agents)
            if len(ended_indices):
                self._finish_episodes(ended_indices)
                self._start_episodes(ended_indices)
        return transitions

    def pop_returns(self) -> Floats:
        """Return [episodes, 2 + teams] for the episodes that have ended since the last call.

        A row holds the episode's id, each team's return, and the environment's index.
        """
        returns = self._concatenate_returns()
        self._finished_returns = []
        return returns

    def state_dict(self) -> StateDict:
        return self._get_state_arrays() | {
            "worlds": self.envs.state_dict(),
            "started": self._started_count,
            "finished": self._concatenate_returns(),
        }

    def load_state_dict(self, state: StateDict) -> bool:
        """Restore the episodes in progress. If that fails, start new ones and return False."""
        copy_arrays_into(self._get_state_arrays(), state)
        self._started_count = int(state["started"])
        self._finished_returns = [state["finished"]]
        if not self.envs.load_state_dict(state["worlds"]):
            self._start_episodes(np.arange(self.envs.env_count))
            return False
        self._update_time_steps(self.envs.get_observations(), self.envs.get_alive_masks())
        return True

    def _concatenate_returns(self) -> Floats:
        no_rows = np.zeros((0, 2 + len(self._team_sizes)))
        return np.concatenate([no_rows, *self._finished_returns])

    def _finish_episodes(self, env_indices: Ints) -> None:
        """Record each team's return: the mean over the agents that acted or were rewarded."""
        team_returns = []
        for team_size, reward_sums, participated in zip(
            self._team_sizes, self._reward_sums, self._participated, strict=True
        ):
            total_rewards = reward_sums.reshape(-1, team_size)[env_indices].sum(axis=1)
            agent_counts = participated.reshape(-1, team_size)[env_indices].sum(axis=1)
            team_returns.append(total_rewards / np.maximum(agent_counts, 1))
        columns = [self._episode_ids[env_indices], *team_returns, env_indices]
        self._finished_returns.append(np.column_stack(columns))
        self._is_running[env_indices] = False

    def _start_episodes(self, env_indices: Ints) -> None:
        if self._max_episodes is not None:
            env_indices = env_indices[: self._max_episodes - self._started_count]
        self._episode_ids[env_indices] = self._started_count + np.arange(len(env_indices))
        self._started_count += len(env_indices)
        self._episode_steps[env_indices] = 0
        self._is_running[env_indices] = True
        # Earlier time steps refer to these arrays, and must not change.
        self._agent_steps = [agent_steps.copy() for agent_steps in self._agent_steps]
        for array in (*self._agent_steps, *self._reward_sums, *self._participated):
            array.reshape(self.envs.env_count, -1)[env_indices] = 0
        self.envs.reset(env_indices, self.seeds.get_seeds(self._episode_ids[env_indices]))
        self._update_time_steps(self.envs.get_observations(), self.envs.get_alive_masks())

    def _update_time_steps(
        self, observations: list[ObservationBatch], alive_masks: list[Bools]
    ) -> None:
        self.time_steps = [
            TimeStep(
                observations=resolve_senders(team_observations, alive, team),
                alive=alive,
                alive_rows=slice(None) if alive.all() else np.flatnonzero(alive),
                episode_ids=self._episode_ids.repeat(len(team.agents)),
                episode_steps=self._episode_steps.repeat(len(team.agents)),
                agent_steps=agent_steps,
            )
            for team, team_observations, alive, agent_steps in zip(
                self.envs.teams, observations, alive_masks, self._agent_steps, strict=True
            )
        ]

    def _get_state_arrays(self) -> StateDict:
        """Return the arrays that a checkpoint stores, by key, without copying them."""
        team_arrays = {
            "ages": self._agent_steps,
            "sums": self._reward_sums,
            "took_part": self._participated,
        }
        arrays = {
            f"{key}.{team_index}": array
            for key, arrays_by_team in team_arrays.items()
            for team_index, array in enumerate(arrays_by_team)
        }
        return arrays | {"episodes": self._episode_ids, "steps": self._episode_steps}
