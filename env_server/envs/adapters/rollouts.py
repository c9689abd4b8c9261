"""Random rollouts in one copy of an environment, recorded before the cast to float32."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.config.schema import EnvSettings
from env_server.envs.adapters.sync_vector_env import EnvProfile, SyncVectorEnv
from env_server.envs.adapters.team_buffer import TeamBuffer

# Results that differ by less are equal: an environment may sum floats in another order.
RELATIVE_TOLERANCE = 1e-7
ABSOLUTE_TOLERANCE = 1e-12


def are_close(expected: Floats, actual: Floats) -> bool:
    return np.allclose(expected, actual, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)


@dataclass
class Rollout:
    """One episode, or its first steps. Its seed determines its actions."""

    seed: int
    step_count: int = 0
    is_complete: bool = False  # whether the environment itself ended it
    is_truncated: bool = False  # whether it did so by truncation
    returns: list[Floats] = field(default_factory=list)  # [agents] for each team
    observations: list[list[Floats]] = field(default_factory=list)  # by step and team
    rewards: list[Floats] = field(default_factory=list)  # by step, [all agents]
    values: list[Floats] = field(default_factory=list)  # by step, all that training depends on

    def matches(self, other: Rollout) -> bool:
        if len(self.values) != len(other.values):
            return False
        return all(map(are_close, self.values, other.values, strict=True))


class RolloutEnv(SyncVectorEnv):
    """One copy of an environment, run with a uniformly random policy."""

    observation_dtype = np.float64

    def __init__(
        self, env_name: str, make_env: Callable[[], Any], settings: EnvSettings, profile: EnvProfile
    ) -> None:
        super().__init__(env_name, make_env, env_count=1, settings=settings, profile=profile)
        # Up to two distinct values of each part of the observation that a network cannot read.
        self.unreadable_values: dict[str, set[str]] = defaultdict(set)
        self.before_reset: Callable[[], None] = lambda: None

    @property
    def env(self) -> Any:
        return self._envs[0]

    def run_until(self, seed: int, should_stop: Callable[[int], bool]) -> Rollout:
        """Run an episode until it ends, or until `should_stop(step_count)`."""
        rollout = Rollout(seed)
        for _ in self.iterate_steps(rollout):
            if should_stop(rollout.step_count):
                break
        return rollout

    def run_episode(self, seed: int, max_steps: int | None) -> Rollout:
        """Run at most `max_steps` steps of an episode, or with None all of them."""
        return self.run_until(seed, lambda step_count: step_count == max_steps)

    def iterate_steps(self, rollout: Rollout) -> Iterator[None]:
        """Record the episode of `rollout.seed` in `rollout`, pausing before each step."""
        rng = np.random.default_rng([rollout.seed, 1])
        self.hit_step_limit = False
        self.before_reset()
        self.reset(np.zeros(1, int), np.array([rollout.seed]))
        rollout.returns = [np.zeros(len(team.agents)) for team in self.teams]
        self._record_step(rollout, rollout.returns)
        while any(buffer.alive.any() for buffer in self._buffers):
            yield
            results = self.step([_sample_actions(buffer, rng) for buffer in self._buffers])
            rollout.step_count += 1
            rollout.is_truncated = any(result.truncated.any() for result in results)
            for returns, result in zip(rollout.returns, results, strict=True):
                returns += result.rewards
            self._record_step(rollout, [result.rewards for result in results])
        rollout.is_complete = not self.hit_step_limit

    def _record_step(self, rollout: Rollout, rewards: list[Floats]) -> None:
        self._check_observations_finite()
        rollout.observations.append([buffer.vectors[buffer.alive] for buffer in self._buffers])
        rollout.rewards.append(np.concatenate(rewards))
        values: list[Any] = list(rewards)
        for buffer in self._buffers:
            # Checksums must match exactly, so each is split in halves too small for a tolerance.
            pixel_checksum = divmod(zlib.crc32(buffer.pixels), 2**16)
            values += [buffer.vectors, pixel_checksum, buffer.alive]
            values += [buffer.action_mask, buffer.labels, buffer.sender_indices]
        rollout.values.append(np.concatenate(values, axis=None))

    def _store_observation(self, buffer: TeamBuffer, row: int, observation: Any, info: Any) -> None:
        super()._store_observation(buffer, row, observation, info)
        for name, value in buffer.spec.reader.get_unreadable_values(observation):
            if len(self.unreadable_values[name]) < 2:
                self.unreadable_values[name].add(repr(value))


def _sample_actions(buffer: TeamBuffer, rng: np.random.Generator) -> Ints:
    team = buffer.spec.team
    action_mask = buffer.action_mask if team.has_action_masks else None
    return team.action_spec.sample_uniform(len(buffer.alive), action_mask, rng)
