"""mpe2's particle physics, vectorized over environments.

A 2D vector is stored as a complex number, which halves the array operations of a step.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.training.serialization import StateDict, copy_arrays_into
from env_server.envs.actions import ActionSpec
from env_server.envs.base import ObservationBatch, StepResult, Team

Vectors2D = NDArray[np.complex128]

STEP_SECONDS = 0.1
DAMPING = 0.25
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
# Across a wider gap between two entities, the contact force is below float64's precision.
MAX_CONTACT_GAP = 40 * CONTACT_MARGIN
MIN_DISTANCE = 1e-200  # avoids dividing by zero where two entities coincide
DIRECTIONS = np.array([0, -1, 1, -1j, 1j])  # by action: stay, left, right, down, up
ACTION_SPEC = ActionSpec((len(DIRECTIONS),))


class ParticleEnv(ABC):
    """A `VectorEnv` of entities in the plane: first the agents, then the static landmarks.

    Internal arrays are [entities, env_count] or [agents, env_count].
    """

    OPTIONS: tuple[str, ...]  # the arguments of mpe2's environment that this class supports
    teams: list[Team]
    hit_step_limit = False
    has_own_channel = False
    notes: Sequence[str] = ()

    def __init__(
        self, env_count: int, max_cycles: int, agent_count: int, spawn_ranges: list[float]
    ) -> None:
        """Both coordinates of entity i start uniformly within ±`spawn_ranges[i]`."""
        self.env_count = env_count
        self.declared_limit: int | None = max_cycles
        self._max_cycles = max_cycles
        self._agent_count = agent_count
        self._coordinate_ranges = np.repeat(spawn_ranges, 2)
        self._positions: Vectors2D = np.zeros((len(spawn_ranges), env_count), complex)
        self._velocities: Vectors2D = np.zeros((agent_count, env_count), complex)
        self._episode_steps = np.full(env_count, max_cycles)  # no episode runs until `reset`

    def reset(self, env_indices: Ints, seeds: Ints) -> None:
        ranges = self._coordinate_ranges
        samples = np.empty((len(seeds), len(ranges)))
        for env_index, seed, row in zip(env_indices.tolist(), seeds.tolist(), samples, strict=True):
            self._sample_initial_state(env_index, np.random.default_rng(seed), row)
        self._positions[:, env_indices] = (samples * (2 * ranges) - ranges).view(complex).T
        self._velocities[:, env_indices] = 0
        self._episode_steps[env_indices] = 0

    @abstractmethod
    def get_observations(self) -> list[ObservationBatch]: ...

    def get_alive_masks(self) -> list[Bools]:
        is_running = self._episode_steps < self._max_cycles
        return [is_running.repeat(len(team.agents)) for team in self.teams]

    def step(self, actions: list[Ints]) -> list[StepResult]:
        was_running = self._episode_steps < self._max_cycles
        actions_by_agent = np.concatenate(
            [team_actions.reshape(self.env_count, -1).T for team_actions in actions]
        )
        forces = self._compute_forces(DIRECTIONS[actions_by_agent])
        # Positions are updated first, so an action affects the reward one step later.
        self._positions[: self._agent_count] += self._velocities * STEP_SECONDS
        self._velocities *= 1 - DAMPING
        self._velocities += forces * STEP_SECONDS
        self._limit_speed()
        self._episode_steps += 1
        has_ended = self._episode_steps == self._max_cycles
        results = []
        for team, rewards in zip(self.teams, self._compute_rewards(), strict=True):
            truncated = has_ended.repeat(len(team.agents))
            terminated = np.zeros(len(truncated), bool)
            results.append(StepResult((rewards * was_running).T.ravel(), terminated, truncated))
        return results

    def state_dict(self) -> StateDict:
        return {
            "position": self._positions.view(float),
            "velocity": self._velocities.view(float),
            "steps": self._episode_steps,
        }

    def load_state_dict(self, state: StateDict) -> bool:
        copy_arrays_into(self.state_dict(), state)
        return True

    def close(self) -> None:  # noqa: B027
        """Do nothing: there are no resources to release."""

    def _sample_initial_state(
        self, env_index: int, rng: np.random.Generator, coordinates: NDArray[np.float64]
    ) -> None:
        """Fill [2 * entities] `coordinates` from [0, 1), in the order of mpe2's random draws."""
        rng.random(out=coordinates)

    @abstractmethod
    def _compute_forces(self, directions: Vectors2D) -> Vectors2D:
        """Return the [agents, env_count] forces, from the directions of the agents' actions."""

    def _limit_speed(self) -> None:  # noqa: B027
        """Clip the velocities in place. By default there is no maximum speed."""

    @abstractmethod
    def _compute_rewards(self) -> list[Floats]:
        """Return each team's [agents, env_count] rewards."""


def flatten_vectors(vectors: Vectors2D, observation_size: int) -> Floats:
    """Return [env_count * agents, observation_size] float32 rows of (x, y) pairs.

    Args:
        vectors: [agents * observation_size / 2, env_count], with each agent's vectors together.
        observation_size: the number of values that one agent observes.
    """
    return vectors.T.astype(np.complex64, order="C").view(np.float32).reshape(-1, observation_size)


class ContactModel:
    """mpe2's soft collision forces on agents, from other agents and from solid landmarks."""

    def __init__(self, agent_count: int, radii: Floats) -> None:
        """`radii` is [entities], for the agents and then for the solid landmarks."""
        # The two entity indices of each pair that can collide.
        self._first, self._second = np.triu_indices(agent_count, 1, len(radii))
        self._contact_distances = (radii[self._first] + radii[self._second])[:, None]
        # [agents, pairs]: a pair's force acts on its two entities with opposite signs.
        agent_indices = np.arange(agent_count)[:, None]
        signs = (self._first == agent_indices).astype(float) - (self._second == agent_indices)
        self._force_weights = signs * (CONTACT_FORCE * CONTACT_MARGIN)

    def compute_forces(self, positions: Vectors2D) -> Vectors2D:
        """Return the [agents, env_count] contact forces at [entities, env_count] positions."""
        offsets = positions.take(self._first, 0) - positions.take(self._second, 0)
        distances = np.abs(offsets).ravel()
        overlaps = (self._contact_distances - distances.reshape(offsets.shape)).ravel()
        # Few pairs are near enough to matter, so only theirs are computed.
        (near_indices,) = (overlaps > -MAX_CONTACT_GAP).nonzero()
        penetrations = np.logaddexp(0, overlaps[near_indices] / CONTACT_MARGIN)
        scales = penetrations / np.maximum(distances[near_indices], MIN_DISTANCE)
        pair_forces = np.zeros(offsets.shape, complex)
        pair_forces.ravel()[near_indices] = offsets.take(near_indices) * scales
        forces: Vectors2D = (self._force_weights @ pair_forces.view(float)).view(complex)
        return forces
