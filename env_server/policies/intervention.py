"""Positive listening (Lowe et al. 2019): what an Explorer would have done with other messages."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bitspeak_core.arrays import Bits, Bools, Floats, Ints
from env_server.channel.channel import Channel
from env_server.channel.transmission import TickMessages
from env_server.clients.pair import AgentPair
from env_server.envs.base import NO_SENDER, ObservationBatch
from env_server.envs.episodes import Policy, PolicyOutput, TimeStep
from env_server.policies.listening_estimate import StateResponses, compute_pseudovalues
from env_server.tick import exchange_messages

MAX_STATES = 1024
MAX_MESSAGES = 32_768
MAX_GROUPS = 32
# A query is one row for the Explorer. Their number is proportional to the evaluation's rows.
QUERIES_PER_ROW = 2
MIN_QUERIES = 4096
MAX_QUERIES = 51_200
QUERIES_PER_REQUEST = 512
# Fewer states give a poor interval, and fewer messages for each a biased entropy.
MIN_STATES = 40
MIN_MESSAGES_PER_STATE = 128
MIN_MESSAGES_PER_ACTION = 4


class ExplorerStates(NamedTuple):
    """All that an Explorer's action depends on besides its messages, with a row for each."""

    observations: ObservationBatch
    hidden_states: Floats
    sender_mask: Bools  # [rows, slots]
    episodes: Ints
    actions: Ints  # for the real messages


class Reservoir:
    """A uniform sample without replacement from a stream of rows, by smallest random key."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.offered_count = 0
        self._capacity = capacity
        self._rng = rng
        self._threshold = 1.0
        self._chunks: list[list[Any]] = []
        self._row_count = 0

    def add(self, rows: Ints, *columns: Any) -> None:
        """Offer these `rows` of the columns, each of which is an array or None."""
        self.offered_count += len(rows)
        keys = self._rng.random(len(rows))
        accepted = keys < self._threshold
        if accepted.any():
            self._chunks.append([keys[accepted], *_take_rows(columns, rows[accepted])])
            self._row_count += int(accepted.sum())
        if self._row_count > 2 * self._capacity:
            self._discard_excess_rows()

    def get_sample(self) -> list[Any]:
        """Return the sample's columns, with the rows in random order."""
        self._discard_excess_rows()
        return self._chunks[0][1:]

    def _discard_excess_rows(self) -> None:
        columns: list[Any] = [
            None if parts[0] is None else np.concatenate(parts)
            for parts in zip(*self._chunks, strict=True)
        ]
        rows = np.argsort(columns[0])[: self._capacity]
        self._chunks = [_take_rows(columns, rows)]
        self._row_count = len(rows)
        if len(rows) == self._capacity:
            self._threshold = float(columns[0][rows[-1]])


def _take_rows(columns: Any, rows: Ints) -> list[Any]:
    return [None if column is None else column[rows] for column in columns]


class ReplacementMessages:
    """Messages to put in all of an Explorer's slots, each set drawn from one group of episodes."""

    def __init__(self, messages: Bits, episodes: Ints, slot_count: int) -> None:
        self._episodes = np.unique(episodes)
        self.group_count = int(np.clip(len(self._episodes) // slot_count, 1, MAX_GROUPS))
        order = np.argsort(episodes, kind="stable")
        groups = self.get_groups(episodes[order])
        message_sets = []
        for group in range(self.group_count):
            rows = order[groups == group]
            # Rows this far apart are of different episodes, so the slots are independent.
            shifts = np.arange(slot_count) * len(rows) // slot_count
            message_sets.append(np.hstack([messages[np.roll(rows, shift)] for shift in shifts]))
        self.groups = np.sort(groups)
        # [distinct sets, slots × length], and each set's index among them
        self.distinct, self.indices = _find_unique_rows(np.concatenate(message_sets))

    def get_groups(self, episodes: Ints) -> Ints:
        """Return the group index of each episode id."""
        return np.asarray(np.searchsorted(self._episodes, episodes) % self.group_count)


def _find_unique_rows(table: Bits) -> tuple[Bits, Ints]:
    """Return the distinct rows and each row's index, many times faster than `np.unique(axis=0)`."""
    row_bytes = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}").ravel()
    _, first_rows, indices = np.unique(row_bytes, return_index=True, return_inverse=True)
    return table[first_rows], indices


class InterventionPolicy(Policy):
    """A greedy policy that samples states and messages, for `run_interventions` to recombine.

    Attributes:
        pseudovalues: [groups, 2] the result of `compute_pseudovalues`, after `run_interventions`.
    """

    def __init__(self, pair: AgentPair, channel: Channel, rng: np.random.Generator) -> None:
        self._pair = pair
        self._channel = channel
        self._rng = rng
        self._states = Reservoir(MAX_STATES, rng)
        self._messages = Reservoir(MAX_MESSAGES, rng)
        self.pseudovalues: Floats = np.zeros((0, 2))

    async def select_actions(self, time_step: TimeStep) -> PolicyOutput:
        hidden_states = self._pair.explorer.hidden_states.get_masked(time_step)
        output = await exchange_messages(self._pair, self._channel, time_step)
        sender_indices = time_step.observations.sender_indices
        if sender_indices is None:
            sender_mask = time_step.alive[:, None]
        else:
            sender_mask = sender_indices != NO_SENDER
        self._states.add(
            np.flatnonzero(sender_mask.any(axis=1)),
            hidden_states,
            sender_mask,
            time_step.episode_ids,
            output.actions,
            *time_step.observations,
        )
        slot_episodes = time_step.episode_ids.repeat(sender_mask.shape[1])
        self._messages.add(np.flatnonzero(sender_mask), output.received, slot_episodes)
        return output

    def _get_sampled_states(self) -> ExplorerStates:
        hidden_states, sender_mask, episodes, actions, *observations = self._states.get_sample()
        return ExplorerStates(
            ObservationBatch(*observations), hidden_states, sender_mask, episodes, actions
        )

    def run_interventions(self) -> Iterator[None]:
        """Set `pseudovalues`, yielding after each request to the Explorer."""
        if not self._states.offered_count:
            return
        states = self._get_sampled_states()
        messages, episodes = self._messages.get_sample()
        replacements = ReplacementMessages(messages, episodes, states.sender_mask.shape[1])
        occurrences, draws = self._plan_queries(states, replacements)

        # Each distinct state is queried once for each distinct replacement that it drew.
        queries = [np.unique(replacements.indices[draw], return_inverse=True) for draw in draws]
        query_counts = [len(indices) for indices, _ in queries]
        state_rows = np.repeat([rows[0] for rows in occurrences], query_counts)
        message_rows = np.concatenate([indices for indices, _ in queries])
        actions = np.zeros(len(state_rows), int)
        for start in range(0, len(actions), QUERIES_PER_REQUEST):
            batch = slice(start, start + QUERIES_PER_REQUEST)
            batch_messages = replacements.distinct[message_rows[batch]]
            actions[batch] = self._query_actions(states, state_rows[batch], batch_messages)
            yield

        def iterate_responses() -> Iterator[StateResponses]:
            actions_by_state = np.split(actions, np.cumsum(query_counts)[:-1])
            for rows, draw, (_, query_indices), state_actions in zip(
                occurrences, draws, queries, actions_by_state, strict=True
            ):
                distinct_actions, action_indices = np.unique(state_actions, return_inverse=True)
                action_count = len(distinct_actions)
                cells = replacements.groups[draw] * action_count + action_indices[query_indices]
                counts = np.bincount(cells, minlength=replacements.group_count * action_count)
                yield StateResponses(
                    actions=distinct_actions,
                    counts=counts.reshape(replacements.group_count, action_count),
                    sample_groups=replacements.get_groups(states.episodes[rows]),
                    sample_actions=states.actions[rows],
                )

        self.pseudovalues = compute_pseudovalues(iterate_responses(), replacements.group_count)

    def _plan_queries(
        self, states: ExplorerStates, replacements: ReplacementMessages
    ) -> tuple[list[Ints], list[Ints]]:
        """Return each distinct state's rows in `states`, and the replacements drawn for it."""
        state_indices = self._index_distinct_states(states)
        distinct_state_count = int(state_indices.max()) + 1
        distinct_message_count = len(replacements.distinct)
        query_count = int(
            np.clip(QUERIES_PER_ROW * self._states.offered_count, MIN_QUERIES, MAX_QUERIES)
        )

        action_count = self._pair.team.action_spec.action_count
        desired_per_state = max(MIN_MESSAGES_PER_STATE, MIN_MESSAGES_PER_ACTION * action_count)
        minimum_per_state = min(desired_per_state, query_count // MIN_STATES)
        queries_per_state = max(query_count // distinct_state_count, minimum_per_state)
        max_state_count = query_count // min(queries_per_state, distinct_message_count)
        state_count = min(distinct_state_count, max_state_count)
        if state_count < distinct_state_count:  # a prefix of the sample is a uniform sample too
            state_indices = state_indices[: np.argmax(state_indices == state_count)]

        replacement_count = len(replacements.indices)
        draw_size = queries_per_state
        if distinct_message_count <= queries_per_state:  # so more draws cost no more queries
            max_draw_size = max(queries_per_state, MAX_GROUPS * MAX_MESSAGES // state_count)
            draw_size = min(replacement_count, max_draw_size)
        occurrences: list[Ints] = [
            np.flatnonzero(state_indices == index) for index in range(state_count)
        ]
        draws: list[Ints] = [
            self._rng.choice(replacement_count, draw_size, replace=False) for _ in occurrences
        ]
        return occurrences, draws

    def _index_distinct_states(self, states: ExplorerStates) -> Ints:
        """Number the states that the Explorer can distinguish, in order of first occurrence."""
        selector = self._pair.team.make_selector("explorer")
        rows = np.arange(len(states.episodes))
        member_indices = self._pair.explorer.get_member_indices(_make_time_step(states, rows))
        indices_by_key: dict[tuple[bytes, ...], int] = {}
        state_indices = []
        for row in rows:
            observation = states.observations.select_rows(slice(row, row + 1))
            key = (
                selector.pack_view(observation),
                b"" if observation.action_mask is None else observation.action_mask.tobytes(),
                member_indices[row].tobytes(),
                states.hidden_states[row].tobytes(),
                states.sender_mask[row].tobytes(),
            )
            state_indices.append(indices_by_key.setdefault(key, len(indices_by_key)))
        return np.array(state_indices)

    def _query_actions(self, states: ExplorerStates, rows: Ints, replacements: Bits) -> Ints:
        """Return the actions in these `rows` of `states`, given [rows, slots × length] messages."""
        explorer = self._pair.explorer.copy_for_rollout()
        explorer.hidden_states.values = states.hidden_states[rows]
        messages: Bits = replacements.reshape(-1, self._pair.space.length)
        messages = messages * states.sender_mask[rows].reshape(-1, 1)
        received = TickMessages(rollout=messages, replay=messages[:0], replay_next=messages[:0])
        pending_actions = explorer.request_actions(
            received, _make_time_step(states, rows), None, None
        )
        return pending_actions.result().actions


def _make_time_step(states: ExplorerStates, rows: Ints) -> TimeStep:
    # Step counts above 0 keep the hidden states from being reset.
    ones = np.ones(len(rows), int)
    return TimeStep(
        observations=states.observations.select_rows(rows),
        alive=ones.astype(bool),
        alive_rows=slice(None),
        episode_ids=states.episodes[rows],
        episode_steps=ones,
        agent_steps=ones,
    )
