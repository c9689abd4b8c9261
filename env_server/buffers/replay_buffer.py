"""One team's replay buffer.

A transition's *id* counts the rows added since the start of the run. Its *position* in the ring
buffer is its id modulo the capacity. An agent's consecutive transitions are `rows_per_tick` apart.
"""

from typing import NamedTuple

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints, Pixels
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.kinds import MAX_DELAY
from bitspeak_core.training.serialization import StateDict
from env_server.buffers.window_buffer import SequenceWindow, WindowBuffer
from env_server.envs.base import ObservationBatch, Team
from env_server.envs.episodes import Transition

# The default size is DEFAULT_TRANSITIONS or MIN_DEFAULT_TICKS, whichever is larger, but it takes
# at most DEFAULT_BYTES.
DEFAULT_TRANSITIONS = 60_000
MIN_DEFAULT_TICKS = 100
DEFAULT_BYTES = 2**28
MAX_BYTES = 2**32

# A float32 row holds the observation vector, the next one, the action's choices, and then these.
REWARD_COLUMN = -3
TERMINATED_COLUMN = -2
AGENT_STEP_COLUMN = -1

ABSENT = -1  # the agent step of an agent that is not in the episode


class ReplaySample(NamedTuple):
    """A batch of n-step transitions."""

    observations: ObservationBatch
    next_observations: ObservationBatch  # after the last step
    choices: Ints  # [rows, branches] of the first action
    rewards: Floats  # [rows] the discounted sum over the steps
    terminated: Bools  # [rows] at the last step
    step_counts: Ints | int  # [rows] n, or 1 if every transition has one step
    agent_steps: Ints  # [rows] steps since the agent entered the episode, or ABSENT
    # The observations whose messages arrive at the first and next step. They differ from
    # `observations` and `next_observations` only under a delay.
    sender_observations: ObservationBatch
    next_sender_observations: ObservationBatch | None
    # Set if the rows are sequences. The channel then applies any delay itself.
    window: SequenceWindow | None = None


class ReplayBuffer:
    """A ring buffer of transitions, added one tick at a time.

    Args:
        buffer_size: the number of transitions to sample from, or None for the default. It is
            rounded down to complete ticks.
        rows_per_tick: the number of environments times the team's number of agents.
        team: the team whose transitions are stored.
        rng: the generator for sampling.
        window_length: the number of consecutive steps that recurrent agents train on.
        hidden_size: the sum of the Observer's and Explorer's hidden sizes.
    """

    def __init__(
        self,
        buffer_size: int | None,
        rows_per_tick: int,
        team: Team,
        rng: np.random.Generator,
        window_length: int = 1,
        hidden_size: int = 0,
    ) -> None:
        self._rows_per_tick = rows_per_tick
        self._team = team
        self._rng = rng

        vector_size = team.vector_size
        self._vector_columns = slice(vector_size)
        self._next_vector_columns = slice(vector_size, 2 * vector_size)
        self._choice_columns = slice(2 * vector_size, REWARD_COLUMN)
        column_count = 2 * vector_size + len(team.action_spec.branch_sizes) + 3
        mask_size = team.action_spec.logit_count if team.has_action_masks else 0
        row_bytes = 4 * column_count + team.pixel_count + 2 * mask_size

        if not buffer_size:
            desired_size = max(DEFAULT_TRANSITIONS, MIN_DEFAULT_TICKS * rows_per_tick)
            buffer_size = min(desired_size, DEFAULT_BYTES // row_bytes)
        self._buffer_size = max(buffer_size // rows_per_tick, 1) * rows_per_tick
        # The extra rows are never sampled. They hold the observations of delayed messages.
        capacity = self._buffer_size + MAX_DELAY * rows_per_tick
        required_bytes = capacity * row_bytes
        if required_bytes > MAX_BYTES:
            raise BadInput(
                f"the replay buffer would take {required_bytes / 2**30:.0f} GiB, and the maximum "
                f"is {MAX_BYTES >> 30} GiB. Lower learning.memory or worlds.count"
            )
        self._capacity = capacity

        self._rows = np.zeros((capacity, column_count), np.float32)
        self._off_policy = np.zeros(capacity, bool)
        self._action_masks = np.zeros((capacity, 2, mask_size), bool)  # current and next
        # Images are large, so each is stored once: the next image is usually the next tick's.
        # The exceptions, the newest and those that end an episode, are stored by position.
        self._pixels = np.zeros((capacity, team.pixel_count), np.uint8)
        self._next_pixels: dict[int, Pixels] = {}
        self._window_buffer: WindowBuffer | None = None
        if hidden_size or team.slot_count:
            self._window_buffer = WindowBuffer(
                capacity, rows_per_tick, team, window_length, hidden_size
            )
        self._added_count = 0

    def add(
        self,
        transition: Transition,
        off_policy: Bools | None,
        hidden_states: Floats | None = None,
        loss_mask: Bools | bool = True,
    ) -> None:
        """Store one tick's transitions.

        Args:
            transition: the tick, with `rows_per_tick` rows.
            off_policy: [rows] true where an n-step return must stop before this action. None
                means all false.
            hidden_states: [rows, hidden_size] the recurrent agents' states before the tick.
            loss_mask: [rows] false for a transition that is replayed only as part of a window.
        """
        time_step = transition.time_step
        observations = time_step.observations
        next_observations = transition.next_observations
        rewards = transition.result.rewards
        start = self._added_count % self._capacity
        positions = slice(start, start + self._rows_per_tick)

        has_loss = time_step.alive & loss_mask
        is_replayed = has_loss
        if self._window_buffer:
            self._window_buffer.add(start, time_step, has_loss, hidden_states)
            is_replayed = time_step.alive
        agent_steps = np.where(is_replayed, time_step.agent_steps, ABSENT)

        rows = self._rows[positions]
        rows[:, self._vector_columns] = observations.vectors
        rows[:, self._next_vector_columns] = next_observations.vectors
        branch_sizes = self._team.action_spec.branch_sizes
        rows.T[self._choice_columns] = np.unravel_index(transition.actions, branch_sizes)
        rows[:, REWARD_COLUMN] = rewards
        rows[:, TERMINATED_COLUMN] = transition.result.terminated
        rows[:, AGENT_STEP_COLUMN] = agent_steps
        self._off_policy[positions] = False if off_policy is None else off_policy
        if observations.action_mask is not None:
            self._action_masks[positions, 0] = observations.action_mask
            self._action_masks[positions, 1] = next_observations.action_mask
        if observations.pixels is not None and next_observations.pixels is not None:
            self._pixels[positions] = observations.pixels
            self._store_next_pixels(start, next_observations.pixels, agent_steps)

        for row in np.flatnonzero(~time_step.alive & (rewards != 0)).tolist():
            self._credit_last_action(row, time_step.episode_steps[row], rewards[row])
        self._added_count += self._rows_per_tick

    def _store_next_pixels(self, start: int, next_pixels: Pixels, agent_steps: Ints) -> None:
        for row, pixels in enumerate(next_pixels):
            self._next_pixels[start + row] = pixels.copy()
            if agent_steps[row] > 0:  # the previous transition's next image is now in `_pixels`
                previous_position = (start + row - self._rows_per_tick) % self._capacity
                del self._next_pixels[previous_position]

    def _credit_last_action(self, row: int, episode_step: int, reward: float) -> None:
        """Add a reward that came after the agent left to its last transition in this episode."""
        tick_count = min(episode_step, self._buffer_size // self._rows_per_tick)
        earlier_ids = self._added_count + row - self._rows_per_tick * np.arange(1, tick_count + 1)
        positions = earlier_ids[earlier_ids >= 0] % self._capacity
        present_positions = positions[self._rows[positions, AGENT_STEP_COLUMN] != ABSENT]
        if len(present_positions):
            self._rows[present_positions[0], REWARD_COLUMN] += reward

    def sample(
        self, batch_size: int, delay: int, n_steps: int = 1, discount: float = 1
    ) -> ReplaySample | None:
        """Return a uniform sample with replacement, or None if there is nothing to sample yet.

        Args:
            batch_size: the number of transitions. With windows it is approximate.
            delay: the channel's delay in ticks.
            n_steps: the maximum number of steps in a transition. It stops earlier at the end of
                an episode, and before an off-policy action.
            discount: the discount factor γ of the n-step reward.
        """
        sampled = self._sample_ids(batch_size, delay)
        if sampled is None:
            return None
        ids, window = sampled

        first_positions = ids % self._capacity
        first_rows = self._rows.take(first_positions, axis=0)
        agent_steps = first_rows[:, AGENT_STEP_COLUMN].astype(int)
        step_counts: Ints | int
        if n_steps > 1:
            rewards, step_counts, last_positions = self._compute_n_step_rewards(
                ids, agent_steps, n_steps, discount
            )
            last_rows = self._rows.take(last_positions, axis=0)
        else:
            rewards = first_rows[:, REWARD_COLUMN]
            step_counts = 1
            last_positions = first_positions
            last_rows = first_rows

        observations = self._get_observations(first_rows, first_positions)
        next_observations = self._get_next_observations(last_rows, last_positions)
        sender_observations = observations
        next_sender_observations = next_observations
        if delay and not window:
            sender_observations = self._get_past_observations(ids, agent_steps, delay)
            next_sender_observations = self._get_past_observations(ids, agent_steps, delay - 1)

        return ReplaySample(
            observations=observations,
            next_observations=next_observations,
            choices=first_rows[:, self._choice_columns].astype(int),
            rewards=rewards,
            terminated=last_rows[:, TERMINATED_COLUMN] > 0,
            step_counts=step_counts,
            agent_steps=agent_steps,
            sender_observations=sender_observations,
            next_sender_observations=next_sender_observations,
            window=window,
        )

    def _sample_ids(self, batch_size: int, delay: int) -> tuple[Ints, SequenceWindow | None] | None:
        """Return the sampled transitions' ids, and their window if they are sequences."""
        added_count = self._added_count
        oldest_id = max(added_count - self._buffer_size, 0)
        if self._window_buffer:
            return self._window_buffer.sample(batch_size, delay, oldest_id, added_count, self._rng)
        if not added_count:
            return None

        offsets = (self._rng.random(batch_size) * (added_count - oldest_id)).astype(int)
        ids: Ints = oldest_id + offsets
        if self._rows[ids % self._capacity, AGENT_STEP_COLUMN].min() > ABSENT:
            return ids, None

        # Some sampled agents were absent, so scan the buffer and sample only the present ones.
        stored_ids = np.arange(oldest_id, added_count)
        is_present = self._rows[stored_ids % self._capacity, AGENT_STEP_COLUMN] != ABSENT
        present_ids = stored_ids[is_present]
        if not len(present_ids):
            return None
        return present_ids[self._rng.integers(len(present_ids), size=batch_size)], None

    def _compute_n_step_rewards(
        self, ids: Ints, agent_steps: Ints, n_steps: int, discount: float
    ) -> tuple[Floats, Ints, Ints]:
        """Return each transition's discounted reward, number of steps and last position."""
        # The arrays below are [n_steps, batch].
        offsets = np.arange(n_steps)[:, None]
        step_ids = ids + offsets * self._rows_per_tick
        positions = step_ids % self._capacity
        is_same_episode = self._rows[positions, AGENT_STEP_COLUMN] == agent_steps + offsets
        can_continue = is_same_episode & ~self._off_policy[positions]

        group_size = self._team.group_size
        if group_size > 1:  # teammates' returns have the same number of steps
            by_group = (can_continue | (agent_steps == ABSENT)).reshape(n_steps, -1, group_size)
            can_continue = by_group.all(axis=2).repeat(group_size, axis=1)

        is_stored = step_ids < self._added_count
        is_included = np.logical_and.accumulate((can_continue & is_stored) | (offsets == 0))
        discounted = self._rows[positions, REWARD_COLUMN] * is_included * discount**offsets
        step_counts = is_included.sum(axis=0)
        last_positions = positions[step_counts - 1, np.arange(len(ids))]
        return discounted.sum(axis=0), step_counts, last_positions

    def _get_observations(self, rows: Floats, positions: Ints) -> ObservationBatch:
        pixels = self._pixels[positions] if self._team.pixel_count else None
        action_mask = self._action_masks[positions, 0] if self._team.has_action_masks else None
        return ObservationBatch(rows[:, self._vector_columns], pixels, action_mask)

    def _get_next_observations(self, rows: Floats, positions: Ints) -> ObservationBatch:
        pixels = None
        if self._team.pixel_count:
            next_positions = (positions + self._rows_per_tick) % self._capacity
            images = [
                self._next_pixels.get(position, self._pixels[next_position])
                for position, next_position in zip(positions, next_positions, strict=True)
            ]
            pixels = np.stack(images)
        action_mask = self._action_masks[positions, 1] if self._team.has_action_masks else None
        return ObservationBatch(rows[:, self._next_vector_columns], pixels, action_mask)

    def _get_past_observations(self, ids: Ints, agent_steps: Ints, lag: int) -> ObservationBatch:
        """Return each agent's observation from `lag` ticks before its transition."""
        # Until the first message arrives the channel outputs zeros, so any observation is valid.
        lags = np.where(agent_steps >= lag, lag, 0)
        positions = (ids - self._rows_per_tick * lags) % self._capacity
        return self._get_observations(self._rows.take(positions, axis=0), positions)

    def _get_filled_arrays(self) -> StateDict:
        """Return views of the rows that have been written, by checkpoint key."""
        arrays: StateDict = {
            "rows": self._rows,
            "off_policy": self._off_policy,
            "legal": self._action_masks,
            "pixels": self._pixels,
        }
        return {key: array[: self._added_count] for key, array in arrays.items() if array.size}

    def state_dict(self) -> StateDict:
        state = self._get_filled_arrays()
        state["added"] = self._added_count
        state["random"] = self._rng.bit_generator.state
        if self._next_pixels:
            positions = sorted(self._next_pixels)
            state["next_places"] = np.array(positions)
            state["next_pixels"] = np.stack([self._next_pixels[position] for position in positions])
        if self._window_buffer:
            state["windows"] = self._window_buffer.state_dict(self._added_count)
        return state

    def load_state_dict(self, state: StateDict) -> None:
        self._added_count = int(state["added"])
        self._rng.bit_generator.state = state["random"]
        for key, array in self._get_filled_arrays().items():
            array[:] = state[key]
        next_pixels = zip(state.get("next_places", ()), state.get("next_pixels", ()), strict=True)
        self._next_pixels = {int(position): pixels for position, pixels in next_pixels}
        if self._window_buffer:
            self._window_buffer.load_state_dict(state["windows"], self._added_count)
