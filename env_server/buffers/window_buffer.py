"""Sequence replay, for recurrent agents and for teams whose agents exchange messages."""

from typing import NamedTuple

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.training.serialization import StateDict
from env_server.envs.base import Team
from env_server.envs.episodes import TimeStep

MIN_GROUPS_PER_BATCH = 2


class SequenceWindow(NamedTuple):
    """The structure of a batch whose rows are [time, rows]. It may cross into the next episode."""

    episode_steps: Ints  # [time, rows]
    sender_indices: Ints | None  # [time, rows, slots]
    hidden_states: Floats  # [rows, observer_size + explorer_size], before the first step
    loss_mask: Bools  # [time × rows] true for the rows that contribute to the loss

    @property
    def length(self) -> int:
        return len(self.episode_steps)


class WindowBuffer:
    """The sequence data of a `ReplayBuffer`, stored at the same positions.

    A window starts at a multiple of `window_length` steps into an episode, so most start with zero
    hidden states. The others start with those stored during the rollout (Kapturowski et al. 2019).

    Args:
        capacity: the replay buffer's number of rows.
        rows_per_tick: the number of environments times the team's number of agents.
        team: the team whose transitions are stored.
        window_length: the number of consecutive steps in a window.
        hidden_size: the sum of the Observer's and Explorer's hidden sizes.
    """

    def __init__(
        self, capacity: int, rows_per_tick: int, team: Team, window_length: int, hidden_size: int
    ) -> None:
        self._capacity = capacity
        self._rows_per_tick = rows_per_tick
        self._group_size = team.group_size
        self._window_length = window_length
        self._hidden_size = hidden_size
        self._episode_steps = np.zeros(capacity, np.int32)
        self._loss_mask = np.zeros(capacity, bool)
        self._sender_indices = np.zeros((capacity, team.slot_count), np.int16)
        self._hidden_states: dict[int, Floats] = {}  # by position, only where a window starts

    def add(
        self, start: int, time_step: TimeStep, loss_mask: Bools, hidden_states: Floats | None
    ) -> None:
        """Store one tick from the position `start`. See `ReplayBuffer.add` for the shapes."""
        positions = slice(start, start + self._rows_per_tick)
        episode_steps = time_step.episode_steps
        self._episode_steps[positions] = episode_steps
        self._loss_mask[positions] = loss_mask
        if time_step.observations.sender_indices is not None:
            self._sender_indices[positions] = time_step.observations.sender_indices
        if hidden_states is not None:
            starts_later_window = (episode_steps > 0) & (episode_steps % self._window_length == 0)
            for row in np.flatnonzero(starts_later_window).tolist():
                self._hidden_states[start + row] = hidden_states[row].copy()

    def sample(
        self,
        batch_size: int,
        delay: int,
        oldest_id: int,
        added_count: int,
        rng: np.random.Generator,
    ) -> tuple[Ints, SequenceWindow] | None:
        """Return [time × rows] transition ids and their window, or None if no window fits yet.

        Args:
            batch_size: the approximate number of transitions. Groups of teammates are never split.
            delay: the channel's delay in ticks, which is added to the window's length.
            oldest_id: the first id that can be sampled.
            added_count: the number of rows added to the replay buffer.
            rng: the generator for sampling.
        """
        length = self._window_length + delay
        group_size = self._group_size
        end_id = added_count - (length - 1) * self._rows_per_tick
        if end_id <= 0:
            return None

        group_count = max(batch_size // (self._window_length * group_size), MIN_GROUPS_PER_BATCH)
        first_group = min(oldest_id, end_id - group_size) // group_size
        group_ids = group_size * rng.integers(first_group, end_id // group_size, group_count)
        # Move each group back to the start of its window.
        steps_into_window = self._episode_steps[group_ids % self._capacity] % self._window_length
        group_ids -= steps_into_window * self._rows_per_tick

        first_ids = (group_ids[:, None] + np.arange(group_size)).ravel()
        time_offsets = np.arange(length)[:, None]
        ids = first_ids + self._rows_per_tick * time_offsets
        positions = ids % self._capacity
        episode_steps = self._episode_steps[positions]

        hidden_states = np.zeros((len(first_ids), self._hidden_size), np.float32)
        if self._hidden_size:
            for row in np.flatnonzero(episode_steps[0]):
                hidden_states[row] = self._hidden_states[positions[0, row]]

        # Under a delay, the first steps receive messages that were sent before the window.
        has_all_messages = np.minimum(episode_steps, delay) <= time_offsets
        window = SequenceWindow(
            episode_steps=episode_steps,
            sender_indices=self._sender_indices[positions] if self._sender_indices.size else None,
            hidden_states=hidden_states,
            loss_mask=(self._loss_mask[positions] & has_all_messages).ravel(),
        )
        return ids.ravel(), window

    def state_dict(self, added_count: int) -> StateDict:
        positions = sorted(self._hidden_states)
        hidden_states = [self._hidden_states[position] for position in positions]
        return {
            "steps": self._episode_steps[:added_count],
            "counted": self._loss_mask[:added_count],
            "hears": self._sender_indices[:added_count],
            "places": np.array(positions, int),
            "carries": np.array(hidden_states, np.float32),
        }

    def load_state_dict(self, state: StateDict, added_count: int) -> None:
        self._episode_steps[:added_count] = state["steps"]
        self._loss_mask[:added_count] = state["counted"]
        self._sender_indices[:added_count] = state["hears"]
        self._hidden_states = dict(zip(state["places"].tolist(), state["carries"], strict=True))
