"""The message log's rows. Transitions are buffered as they occur, and converted in bulk."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitspeak_core.arrays import Bits, Bools, Ints
from bitspeak_core.run_directory.log_schema import (
    CONVERSATION_FIELDS,
    GREEDY,
    MEMBER_INDEX_FIELDS,
    MESSAGE_LOG_SCHEMA,
    PIXELS_FIELD,
    PLAY_MODES,
)
from bitspeak_core.run_directory.observations import (
    ACTIONS_METADATA_KEY,
    CANDIDATES_METADATA_KEY,
    LAYOUTS_METADATA_KEY,
    SYMBOLS_METADATA_KEY,
    pack_layouts,
)
from env_server.envs.base import NO_SENDER, ObservationBatch, Team
from env_server.envs.episodes import EpisodeSeeds, PolicyOutput, Transition
from env_server.recording.arrow_arrays import (
    make_array,
    make_bit_string_array,
    make_list_array,
    make_string_array,
)
from protos.message_space import MessageSpace

MAX_BUFFER_BYTES = 2**24
SCALAR_COLUMN_BYTES = 80  # an estimate, per row
# Null in the row of an agent that is rewarded while it is not in the episode.
ACTING_COLUMNS = ("observation", "sent", "received", "action", PIXELS_FIELD.name)
# Null for a scripted team. For the others, those that do not apply are null.
PAIR_COLUMNS = (
    "sent",
    "received",
    "play",
    *(field.name for field in CONVERSATION_FIELDS),
    *(field.name for field in MEMBER_INDEX_FIELDS),
)

Columns = dict[str, pa.Array]


def build_log_schema(
    teams: list[Team], space: MessageSpace, is_population: bool = False
) -> pa.Schema:
    """Return the log's schema. Its metadata describes each team's observations and actions."""
    fields = list(MESSAGE_LOG_SCHEMA)
    if any(team.pixel_count for team in teams):
        fields.append(PIXELS_FIELD)
    if any(team.slot_count for team in teams):
        fields.extend(CONVERSATION_FIELDS)
    if is_population:
        fields.extend(MEMBER_INDEX_FIELDS)

    compound_actions = {}
    candidates = {}
    for team in teams:
        action_spec = team.action_spec
        if action_spec.is_compound:
            compound_actions[team.name] = [action_spec.branch_sizes, action_spec.branch_starts]
        if team.candidate_part:
            part_index = team.layout.index(team.candidate_part)
            candidates[team.name] = [part_index, action_spec.branch_starts[0]]
    metadata = {
        LAYOUTS_METADATA_KEY: pack_layouts({team.name: team.layout for team in teams}),
        ACTIONS_METADATA_KEY: json.dumps(compound_actions),
        CANDIDATES_METADATA_KEY: json.dumps(candidates),
    }
    if not space.is_bits:
        metadata[SYMBOLS_METADATA_KEY] = str(space)
    return pa.schema(fields).with_metadata(metadata)


class MessageLogBuffer:
    """Buffers ticks until `pop_table` converts them to rows of the message log.

    Args:
        teams: the teams to log.
        space: the message space.
        seeds: maps episode ids to the values of the `episode_seed` column.
        schema: the result of `build_log_schema`.
    """

    def __init__(
        self, teams: list[Team], space: MessageSpace, seeds: EpisodeSeeds, schema: pa.Schema
    ) -> None:
        self._teams = teams
        self._space = space
        self._seeds = seeds
        self._schema = schema
        self._clear_buffers()

    def _clear_buffers(self) -> None:
        self._ticks: list[int] = []
        # Indexed by buffered tick, and then by team.
        self._transitions: list[list[Transition]] = []
        self._policy_outputs: list[list[PolicyOutput]] = []
        self._estimated_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._estimated_bytes >= MAX_BUFFER_BYTES

    def add(
        self, tick: int, transitions: list[Transition], policy_outputs: list[PolicyOutput]
    ) -> None:
        """Buffer one tick, which has a transition and a policy output for each team."""
        self._ticks.append(tick)
        self._transitions.append(transitions)
        self._policy_outputs.append(policy_outputs)
        for team, transition, output in zip(self._teams, transitions, policy_outputs, strict=True):
            row_bytes = 4 * team.vector_size + team.pixel_count + SCALAR_COLUMN_BYTES
            self._estimated_bytes += row_bytes * len(transition.actions)
            if output.sent is not None:
                self._estimated_bytes += (2 + 3 * team.slot_count) * output.sent.size

    def pop_table(self) -> pa.Table:
        """Return and clear the buffered rows, ordered by tick, then team, then environment."""
        if not self._ticks:
            return pa.Table.from_batches([], self._schema)
        tables = []
        tick_indices = []
        for index, team in enumerate(self._teams):
            builder = _TeamTableBuilder(
                team,
                self._space,
                transitions=[by_team[index] for by_team in self._transitions],
                policy_outputs=[by_team[index] for by_team in self._policy_outputs],
            )
            tables.append(builder.build_table(self._schema, self._ticks, self._seeds))
            tick_indices.append(builder.tick_indices)
        self._clear_buffers()
        if len(tables) == 1:
            return tables[0]
        order = np.concatenate(tick_indices).argsort(kind="stable")
        return pa.concat_tables(tables).take(make_array(order))


class _TeamTableBuilder:
    """Converts one team's buffered ticks, with a row for each agent that acted or was rewarded."""

    def __init__(
        self,
        team: Team,
        space: MessageSpace,
        transitions: list[Transition],
        policy_outputs: list[PolicyOutput],
    ) -> None:
        self._team = team
        self._space = space
        self._transitions = transitions
        self._outputs = policy_outputs

        alive = np.concatenate([transition.time_step.alive for transition in transitions])
        rewards = np.concatenate([transition.result.rewards for transition in transitions])
        is_logged = alive | (rewards != 0)
        rows_per_tick = len(transitions[0].actions)
        # For each logged row, the index of its buffered tick, and its row within that tick.
        self.tick_indices, tick_rows = np.divmod(np.flatnonzero(is_logged), rows_per_tick)
        self._agent_indices = tick_rows % len(team.agents)
        self._row_count = len(self.tick_indices)
        self._unfiltered_row_count = len(alive)
        # Indexing with a slice copies nothing.
        self._logged_rows = slice(None) if is_logged.all() else is_logged
        self._is_absent = ~alive[self._logged_rows]

        all_observations = [transition.time_step.observations for transition in transitions]
        self._observations = ObservationBatch.concatenate(all_observations).select_rows(
            self._logged_rows
        )

    def build_table(self, schema: pa.Schema, ticks: list[int], seeds: EpisodeSeeds) -> pa.Table:
        """Return the rows, given the tick number of each buffered tick."""
        columns = {
            field.name: pa.nulls(self._row_count, field.type)
            for field in schema
            if field.name in PAIR_COLUMNS
        }
        columns |= self._build_index_columns(ticks, seeds)
        columns |= self._build_transition_columns()
        if PIXELS_FIELD.name in schema.names:
            columns[PIXELS_FIELD.name] = self._build_pixels_column()
        is_scripted = self._outputs[0].sent is None
        if not is_scripted:
            columns |= self._build_pair_columns()

        table = pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)
        if self._is_absent.any():
            table = _clear_acting_columns(table, self._is_absent)
        return table

    def _concatenate_ticks(self, arrays: list[Any]) -> Any:
        """Return the logged rows, given an array for each buffered tick."""
        return np.concatenate(arrays)[self._logged_rows]

    def _build_index_columns(self, ticks: list[int], seeds: EpisodeSeeds) -> Columns:
        time_steps = [transition.time_step for transition in self._transitions]
        episode_ids = self._concatenate_ticks([step.episode_ids for step in time_steps])
        episode_steps = self._concatenate_ticks([step.episode_steps for step in time_steps])
        return {
            "tick": make_array(np.array(ticks)[self.tick_indices]),
            "episode": make_array(episode_ids),
            "episode_seed": make_array(seeds.get_seeds(episode_ids)),
            "step": make_array(episode_steps),
            "team": make_string_array([self._team.name], np.zeros(self._row_count, int)),
            "agent": make_string_array(self._team.agents, self._agent_indices),
        }

    def _build_transition_columns(self) -> Columns:
        # The log has the environment's own values, which need not start at 0.
        vectors = self._observations.vectors
        first_values = self._team.get_attribute_metadata("first")
        if any(first_values):
            vectors = vectors + np.array(first_values, np.float32)
        actions = self._concatenate_ticks([transition.actions for transition in self._transitions])
        if not self._team.action_spec.is_compound:
            actions = actions + self._team.action_spec.branch_starts[0]

        if self._is_greedy:
            explored = np.zeros(self._row_count, bool)
        else:
            explored = self._concatenate_ticks([output.explored for output in self._outputs])

        results = [transition.result for transition in self._transitions]
        rewards = self._concatenate_ticks([result.rewards for result in results])
        terminated = self._concatenate_ticks([result.terminated for result in results])
        truncated = self._concatenate_ticks([result.truncated for result in results])
        fault_labels = [output.fault_label for output in self._outputs]
        return {
            "observation": make_list_array(vectors),
            "action": make_array(actions),
            "explored": make_array(explored & ~self._is_absent),
            "reward": make_array(rewards),
            "terminated": make_array(terminated | self._is_absent),
            "truncated": make_array(truncated),
            "faults": make_string_array(fault_labels, self.tick_indices),
        }

    @property
    def _is_greedy(self) -> bool:
        return self._outputs[0].explored is None

    def _build_pixels_column(self) -> pa.Array:
        if self._observations.pixels is None:
            return make_list_array(np.zeros((self._row_count, 0), np.uint8))
        return make_list_array(self._observations.pixels)

    def _build_pair_columns(self) -> Columns:
        """Return those of PAIR_COLUMNS that apply to the team."""
        outputs = self._outputs
        if self._is_greedy:
            modes = np.full(self._row_count, GREEDY)
        else:
            modes = self._concatenate_ticks([output.behavior_indices for output in outputs])
        sent = self._concatenate_ticks([output.sent for output in outputs])
        columns = {
            "sent": self._format_messages(sent),
            "play": make_string_array(PLAY_MODES, modes),
        }

        if not self._team.slot_count:
            received = self._concatenate_ticks([output.received for output in outputs])
            columns["received"] = self._format_messages(received)
        if self._observations.sender_indices is not None:
            columns |= self._build_conversation_columns(self._observations.sender_indices)

        member_indices = [output.member_indices for output in outputs if output.member_indices]
        if member_indices:
            for role_index, field in enumerate(MEMBER_INDEX_FIELDS):
                role_indices = [by_role[role_index] for by_role in member_indices]
                columns[field.name] = make_array(self._concatenate_ticks(role_indices))
        return columns

    def _build_conversation_columns(self, sender_indices: Ints) -> Columns:
        """Return each row's list of senders, and the list of the messages received from them."""
        received_by_tick: list[Any] = [output.received for output in self._outputs]
        shape = (self._unfiltered_row_count, self._team.slot_count, -1)
        received = np.concatenate(received_by_tick).reshape(shape)[self._logged_rows]

        sender_mask = sender_indices != NO_SENDER
        offsets = make_array(np.append(0, sender_mask.sum(axis=1).cumsum()).astype(np.int32))
        senders = make_string_array(self._team.agents, sender_indices[sender_mask])
        messages = self._format_messages(received[sender_mask])
        senders_field, messages_field = CONVERSATION_FIELDS
        return {
            senders_field.name: pa.ListArray.from_arrays(offsets, senders),
            messages_field.name: pa.ListArray.from_arrays(offsets, messages),
        }

    def _format_messages(self, messages: Bits) -> pa.Array:
        if self._space.is_bits:
            return make_bit_string_array(messages)
        return make_string_array(self._space.format_messages(messages), np.arange(len(messages)))


def _clear_acting_columns(table: pa.Table, is_absent: Bools) -> pa.Table:
    for index, field in enumerate(table.schema):
        if field.name in ACTING_COLUMNS:
            nulls = pa.nulls(len(table), field.type)
            column = pc.if_else(make_array(is_absent), nulls, table[field.name])
            table = table.set_column(index, field, column)
    return table
