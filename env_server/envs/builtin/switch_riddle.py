"""The switch riddle (Foerster et al. 2016), vectorized over environments.

Each day one of n prisoners, drawn uniformly, enters a room and receives the previous visitor's
message. The visitor may announce that all have been there, for a reward of +1 if that is true and
−1 if not. After 4n − 6 days the episode ends with a reward of 0.
"""

from collections.abc import Sequence

import numpy as np

from bitspeak_core.arrays import Bools, Ints
from bitspeak_core.run_directory.observations import ObservationPart
from bitspeak_core.seeding import hash_counters
from bitspeak_core.training.serialization import StateDict, copy_arrays_into
from env_server.envs.actions import ActionSpec
from env_server.envs.base import NO_SENDER, ObservationBatch, StepResult, Team

ANNOUNCE_ACTION = 1  # action 0 waits
VISITOR_HASH_KEY = np.uint64(1)


class SwitchRiddleEnv:
    """A `VectorEnv` with one team of prisoners."""

    OPTIONS = ("prisoners",)
    hit_step_limit = False
    has_own_channel = False
    notes: Sequence[str] = ()

    def __init__(self, env_count: int, prisoners: int = 3) -> None:
        self.env_count = env_count
        self._prisoner_count = prisoners
        self._prisoner_indices = np.arange(prisoners)
        self._day_count = 4 * prisoners - 6
        self.declared_limit: int | None = self._day_count
        private_part = ObservationPart(
            name="own",
            shape=[3],
            values=[prisoners, self._day_count, 2],
            first=[0, 0, 0],
            names=["prisoner", "day", "in the room"],
            shown=[(0, 3)],
        )
        critic_only_part = ObservationPart("visited", [prisoners], unseen=[(0, prisoners)])
        team = Team(
            name="prisoner",
            agents=tuple(f"prisoner_{index}" for index in range(prisoners)),
            layout=(private_part, critic_only_part),
            action_spec=ActionSpec((2,)),
            has_action_masks=True,
            slot_count=1,
        )
        self.teams = [team]
        self._seeds = np.zeros(env_count, int)
        self._days = np.zeros(env_count, int)
        self._visitors = np.zeros(env_count, int)
        self._previous_visitors = np.zeros(env_count, int)
        self._has_visited = np.zeros((env_count, prisoners), bool)
        self._is_running = np.zeros(env_count, bool)

    def reset(self, env_indices: Ints, seeds: Ints) -> None:
        self._seeds[env_indices] = seeds
        self._is_running[env_indices] = True
        self._days[env_indices] = 0
        self._visitors[env_indices] = NO_SENDER
        self._has_visited[env_indices] = False
        self._sample_visitors(env_indices)

    def get_observations(self) -> list[ObservationBatch]:
        is_in_room = (self._visitors[:, None] == self._prisoner_indices).ravel()
        columns = [
            np.tile(self._prisoner_indices, self.env_count),
            self._days.repeat(self._prisoner_count),
            is_in_room,
            self._has_visited.repeat(self._prisoner_count, axis=0),
        ]
        vectors = np.column_stack(columns).astype(np.float32)
        # Only the visitor may announce, and only the visitor receives a message.
        action_mask = np.column_stack([np.ones_like(is_in_room), is_in_room])
        previous_visitors = self._previous_visitors.repeat(self._prisoner_count)
        sender_indices = np.where(is_in_room, previous_visitors, NO_SENDER)[:, None]
        return [ObservationBatch(vectors, action_mask=action_mask, sender_indices=sender_indices)]

    def get_alive_masks(self) -> list[Bools]:
        return [self._is_running.repeat(self._prisoner_count)]

    def step(self, actions: list[Ints]) -> list[StepResult]:
        actions_by_env = actions[0].reshape(self.env_count, -1)
        visitor_actions = actions_by_env[np.arange(self.env_count), self._visitors]
        has_announced = self._is_running & (visitor_actions == ANNOUNCE_ACTION)
        announcement_rewards = np.where(self._has_visited.all(axis=1), 1.0, -1.0)
        rewards = np.where(has_announced, announcement_rewards, 0.0)
        is_last_day = self._is_running & (self._days == self._day_count - 1)
        has_ended = has_announced | is_last_day
        self._is_running &= ~has_ended
        running_indices = np.flatnonzero(self._is_running)
        self._days[running_indices] += 1
        self._sample_visitors(running_indices)
        terminated = has_ended.repeat(self._prisoner_count)
        truncated = np.zeros_like(terminated)
        return [StepResult(rewards.repeat(self._prisoner_count), terminated, truncated)]

    def state_dict(self) -> StateDict:
        return {
            "seeds": self._seeds,
            "day": self._days,
            "playing": self._is_running,
            "visitor": self._visitors,
            "last": self._previous_visitors,
            "visited": self._has_visited,
        }

    def load_state_dict(self, state: StateDict) -> bool:
        copy_arrays_into(self.state_dict(), state)
        return True

    def close(self) -> None:
        """Do nothing: there are no resources to release."""

    def _sample_visitors(self, env_indices: Ints) -> None:
        """Draw each environment's visitor from the episode's seed and the day."""
        hashes = hash_counters(VISITOR_HASH_KEY, self._seeds[env_indices], self._days[env_indices])
        self._previous_visitors[env_indices] = self._visitors[env_indices]
        self._visitors[env_indices] = hashes % self._prisoner_count
        self._has_visited[env_indices, self._visitors[env_indices]] = True
