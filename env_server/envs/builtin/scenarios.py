"""Vectorized implementations of five mpe2 scenarios.

They are `simple`, `simple_tag`, `simple_spread`, and, without mpe2's own channel,
`simple_speaker_listener` and `simple_reference`.
"""

import numpy as np
from numpy.typing import NDArray

from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.config.particle_observations import (
    TAG_DEFAULTS,
    ObservedVector,
    get_observed_vectors,
    get_tag_observed_vectors,
)
from bitspeak_core.run_directory.observations import ObservationPart
from bitspeak_core.training.serialization import StateDict
from env_server.envs.base import ObservationBatch, Team, make_vector_layout
from env_server.envs.builtin.particles import (
    ACTION_SPEC,
    ContactModel,
    ParticleEnv,
    Vectors2D,
    flatten_vectors,
)

DEFAULT_MAX_CYCLES = 25
DEFAULT_ACCELERATION = 5.0

# In the two scenarios with a goal, the Explorer sees its velocity and its offset to each landmark.
# The Observer sees the goal landmark's color.
LANDMARK_COUNT = 3
NAVIGATION_SIZE = 2 + 2 * LANDMARK_COUNT
GOAL_LAYOUT = (ObservationPart("explorer", [NAVIGATION_SIZE]), ObservationPart("observer", [3]))


class SimpleEnv(ParticleEnv):
    """One agent, whose reward is its negative squared distance from a landmark."""

    OPTIONS = ("max_cycles",)
    OBSERVATION_SIZE = 4  # its velocity, and its offset to the landmark

    def __init__(self, env_count: int, max_cycles: int = DEFAULT_MAX_CYCLES) -> None:
        super().__init__(env_count, max_cycles, agent_count=1, spawn_ranges=[1, 1])
        layout = make_vector_layout(self.OBSERVATION_SIZE)
        team = Team("agent", ("agent_0",), layout, ACTION_SPEC, target_offset_columns=slice(2, 4))
        self.teams = [team]

    def get_observations(self) -> list[ObservationBatch]:
        offsets = self._positions[1:] - self._positions[:1]
        vectors = np.concatenate([self._velocities, offsets])
        return [ObservationBatch(flatten_vectors(vectors, self.OBSERVATION_SIZE))]

    def _compute_forces(self, directions: Vectors2D) -> Vectors2D:
        return directions * DEFAULT_ACCELERATION

    def _compute_rewards(self) -> list[Floats]:
        offsets = self._positions[1:] - self._positions[:1]
        return [-(offsets.real**2 + offsets.imag**2)]


class SpeakerListenerEnv(ParticleEnv):
    """Only the Observer knows which of three landmarks the Explorer must reach."""

    OPTIONS = ("max_cycles",)
    LANDMARK_COLORS = (0.15 + 0.5 * np.eye(LANDMARK_COUNT)).astype(np.float32)

    def __init__(self, env_count: int, max_cycles: int = DEFAULT_MAX_CYCLES) -> None:
        spawn_ranges = [1.0] * (1 + LANDMARK_COUNT)
        super().__init__(env_count, max_cycles, agent_count=1, spawn_ranges=spawn_ranges)
        self.teams = [Team("listener", ("listener_0",), GOAL_LAYOUT, ACTION_SPEC)]
        self._goals = np.zeros(env_count, int)

    def get_observations(self) -> list[ObservationBatch]:
        offsets = self._positions[1:] - self._positions[:1]
        navigation = flatten_vectors(np.concatenate([self._velocities, offsets]), NAVIGATION_SIZE)
        return [ObservationBatch(np.hstack([navigation, self.LANDMARK_COLORS[self._goals]]))]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"goals": self._goals}

    def _sample_initial_state(
        self, env_index: int, rng: np.random.Generator, coordinates: NDArray[np.float64]
    ) -> None:
        self._goals[env_index] = rng.integers(LANDMARK_COUNT)
        rng.random(2)  # mpe2 draws the speaker's position, which no agent observes
        super()._sample_initial_state(env_index, rng, coordinates)

    def _compute_forces(self, directions: Vectors2D) -> Vectors2D:
        return directions * DEFAULT_ACCELERATION

    def _compute_rewards(self) -> list[Floats]:
        goal_positions = self._positions[1 + self._goals, np.arange(self.env_count)]
        offsets = goal_positions - self._positions[:1]
        return [-(offsets.real**2 + offsets.imag**2)]


class ReferenceEnv(ParticleEnv):
    """Each of two agents knows only which of three landmarks the other must reach."""

    OPTIONS = ("max_cycles",)
    LANDMARK_COLORS = (0.25 + 0.5 * np.eye(LANDMARK_COUNT)).astype(np.float32)

    def __init__(self, env_count: int, max_cycles: int = DEFAULT_MAX_CYCLES) -> None:
        spawn_ranges = [1.0] * (2 + LANDMARK_COUNT)
        super().__init__(env_count, max_cycles, agent_count=2, spawn_ranges=spawn_ranges)
        self.teams = [Team("agent", ("agent_0", "agent_1"), GOAL_LAYOUT, ACTION_SPEC)]
        self._partner_goals = np.zeros((env_count, 2), int)

    def get_observations(self) -> list[ObservationBatch]:
        offsets = self._positions[2:] - self._positions[:2, None]  # [agents, landmarks, env_count]
        vectors = np.concatenate([self._velocities[:, None], offsets], axis=1)
        navigation = flatten_vectors(vectors.reshape(-1, self.env_count), NAVIGATION_SIZE)
        colors = self.LANDMARK_COLORS[self._partner_goals.ravel()]
        return [ObservationBatch(np.hstack([navigation, colors]))]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"known": self._partner_goals}

    def _sample_initial_state(
        self, env_index: int, rng: np.random.Generator, coordinates: NDArray[np.float64]
    ) -> None:
        self._partner_goals[env_index, 0] = rng.integers(LANDMARK_COUNT)
        self._partner_goals[env_index, 1] = rng.integers(LANDMARK_COUNT)
        super()._sample_initial_state(env_index, rng, coordinates)

    def _compute_forces(self, directions: Vectors2D) -> Vectors2D:
        return directions * DEFAULT_ACCELERATION

    def _compute_rewards(self) -> list[Floats]:
        """Average each agent's local reward, its partner's negative distance, with their mean."""
        goal_positions = self._positions[2 + self._partner_goals.T, np.arange(self.env_count)]
        partner_positions = self._positions[1::-1]
        distances = np.abs(partner_positions - goal_positions)
        return [-(distances + distances.mean(axis=0)) / 2]


class RelativeViewEnv(ParticleEnv):
    """A scenario whose observations are gathered by precomputed indices.

    Each observed vector is the difference of two rows of the table [positions, velocities, zero].
    """

    ZERO_ROW = -1

    def __init__(
        self, env_count: int, max_cycles: int, agent_count: int, spawn_ranges: list[float]
    ) -> None:
        super().__init__(env_count, max_cycles, agent_count, spawn_ranges)
        self.teams = []
        # For each team, [2, observed vectors]: the row of each vector, and that of its origin.
        self._table_rows: list[Ints] = []
        self._zero: Vectors2D = np.zeros((1, env_count), complex)

    def get_observations(self) -> list[ObservationBatch]:
        table = np.concatenate([self._positions, self._velocities, self._zero])
        observations = []
        for team, (rows, origin_rows) in zip(self.teams, self._table_rows, strict=True):
            vectors = table.take(rows, 0) - table.take(origin_rows, 0)
            observations.append(ObservationBatch(flatten_vectors(vectors, team.vector_size)))
        return observations

    def _add_team(
        self, name: str, agent_views: list[list[ObservedVector]], padding_count: int = 0
    ) -> None:
        """Add a team whose agents observe `agent_views`, and then `padding_count` zero vectors."""
        row_pairs = []
        for view in agent_views:
            agent_index = view[0].entity_index
            row_pairs += [self._get_table_rows(vector, agent_index) for vector in view]
            row_pairs += [(self.ZERO_ROW, self.ZERO_ROW)] * padding_count
        self._table_rows.append(np.array(row_pairs).T)

        agents = tuple(f"{name}_{index}" for index in range(len(agent_views)))
        layout = make_vector_layout(2 * (len(agent_views[0]) + padding_count))
        target_columns = _find_prey_columns(agent_views[0]) if name == "adversary" else None
        self.teams.append(
            Team(name, agents, layout, ACTION_SPEC, target_offset_columns=target_columns)
        )

    def _get_table_rows(self, vector: ObservedVector, agent_index: int) -> tuple[int, int]:
        """Return the rows of `vector` and of its origin, as the agent observes it."""
        if vector.is_velocity:
            return len(self._positions) + vector.entity_index, self.ZERO_ROW
        if vector.entity_index == agent_index:
            return agent_index, self.ZERO_ROW
        return vector.entity_index, agent_index


def _find_prey_columns(view: list[ObservedVector]) -> slice:
    """Return the observation's columns that hold the offsets to the prey."""
    indices = [
        index
        for index, vector in enumerate(view)
        if vector.kind == "prey" and not vector.is_velocity
    ]
    return slice(2 * indices[0], 2 * indices[-1] + 2)


class TagEnv(RelativeViewEnv):
    """Adversaries are rewarded for touching faster prey, among round obstacles."""

    OPTIONS = tuple(TAG_DEFAULTS)
    ADVERSARY_RADIUS = 0.075
    PREY_RADIUS = 0.05
    OBSTACLE_RADIUS = 0.2
    ACCELERATIONS = (3.0, 4.0)  # of an adversary and of a prey
    MAX_SPEEDS = (1.0, 1.3)  # likewise
    TAG_REWARD = 10.0

    def __init__(self, env_count: int, **env_args: int) -> None:
        options = TAG_DEFAULTS | env_args
        adversary_count = options["num_adversaries"]
        prey_count = options["num_good"]
        obstacle_count = options["num_obstacles"]
        agent_count = adversary_count + prey_count
        spawn_ranges = [1.0] * agent_count + [0.9] * obstacle_count
        super().__init__(env_count, options["max_cycles"], agent_count, spawn_ranges)
        self._adversary_rows = slice(adversary_count)
        self._prey_rows = slice(adversary_count, agent_count)
        team_sizes = [adversary_count, prey_count]
        self._accelerations = np.repeat(self.ACCELERATIONS, team_sizes)[:, None]
        self._max_speeds = np.repeat(self.MAX_SPEEDS, team_sizes)[:, None]
        radii = np.repeat(
            [self.ADVERSARY_RADIUS, self.PREY_RADIUS, self.OBSTACLE_RADIUS],
            [adversary_count, prey_count, obstacle_count],
        )
        self._contact_model = ContactModel(agent_count, radii)
        for name, agent_views in get_tag_observed_vectors(env_args).items():
            self._add_team(name, agent_views)

    def _compute_forces(self, directions: Vectors2D) -> Vectors2D:
        contact_forces = self._contact_model.compute_forces(self._positions)
        forces: Vectors2D = contact_forces + directions * self._accelerations
        return forces

    def _limit_speed(self) -> None:
        speeds = np.abs(self._velocities)
        self._velocities *= self._max_speeds / np.maximum(speeds, self._max_speeds)

    def _compute_rewards(self) -> list[Floats]:
        adversaries = self._positions[self._adversary_rows]
        prey = self._positions[self._prey_rows]
        distances = np.abs(adversaries[:, None] - prey)  # [adversaries, prey, env_count]
        is_tagged = distances < self.ADVERSARY_RADIUS + self.PREY_RADIUS
        tag_rewards = self.TAG_REWARD * is_tagged.sum(axis=0)
        adversary_rewards = tag_rewards.sum(axis=0, keepdims=True).repeat(len(adversaries), axis=0)
        penalties = _compute_boundary_penalties(prey.view(float))  # x and y alternate
        prey_rewards = -tag_rewards - penalties[:, 0::2] - penalties[:, 1::2]
        return [adversary_rewards, prey_rewards]


def _compute_boundary_penalties(coordinates: Floats) -> Floats:
    """Return mpe2's penalty: 0 within ±0.9, linear out to ±1, and then exponential up to 10."""
    distances = np.abs(coordinates)
    linear = np.maximum((distances - 0.9) * 10, 0)
    exponential = np.exp(2 * np.minimum(distances - 1, np.log(10) / 2))
    return np.where(distances < 1, linear, exponential)


class SpreadEnv(RelativeViewEnv):
    """N agents must cover N landmarks.

    They share a penalty for each landmark's distance from the nearest agent, and each has a
    penalty for its own collisions.
    """

    OPTIONS = ("max_cycles", "N")
    AGENT_RADIUS = 0.15

    def __init__(self, env_count: int, max_cycles: int = DEFAULT_MAX_CYCLES, N: int = 3) -> None:
        super().__init__(env_count, max_cycles, agent_count=N, spawn_ranges=[1.0] * 2 * N)
        self._contact_model = ContactModel(N, np.full(N, self.AGENT_RADIUS))
        agent_views = [
            get_observed_vectors(agent_index, ["agent"] * N, ["landmark"] * N)
            for agent_index in range(N)
        ]
        # mpe2 appends the other agents' messages, which are always zero in this scenario.
        self._add_team("agent", agent_views, padding_count=N - 1)

    def _compute_forces(self, directions: Vectors2D) -> Vectors2D:
        contact_forces = self._contact_model.compute_forces(self._positions)
        return contact_forces + directions * DEFAULT_ACCELERATION

    def _compute_rewards(self) -> list[Floats]:
        agent_count = self._agent_count
        # [agents, entities, env_count]
        distances = np.abs(self._positions[:agent_count, None] - self._positions)
        is_touching = distances[:, :agent_count] < 2 * self.AGENT_RADIUS
        collision_counts = is_touching.sum(axis=1) - 1  # every agent touches itself
        coverage_penalties = distances[:, agent_count:].min(axis=0).sum(axis=0)
        return [-(coverage_penalties + collision_counts) / 2]
