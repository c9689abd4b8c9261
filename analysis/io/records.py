"""Converts a log's Arrow table, with any column names, to a TeamRecord for each team."""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io import cells
from analysis.io.actions import describe_compound_actions, encode_chosen_candidates
from analysis.io.columns import ColumnResolver
from analysis.io.conversations import SENDER_ACTION_COLUMN, join_first_receiver
from analysis.io.feature_blocks import FeatureMatrix, collapse_one_hot, join_features
from analysis.io.message_cells import MessageColumn
from analysis.io.observations import make_missing_values_error, read_column, split_by_layout
from analysis.io.text_files import NoteCallback, get_separator
from analysis.messages import MAX_EXPANDED_ROWS, PAD, Messages, expand_weights
from analysis.record import TeamRecord
from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.log_schema import PIXELS_FIELD
from bitspeak_core.run_directory.observations import (
    ACTIONS_METADATA_KEY,
    CANDIDATES_METADATA_KEY,
    LAYOUTS_METADATA_KEY,
    SYMBOLS_METADATA_KEY,
    ObservationLayout,
    unpack_layouts,
)

DEFAULT_TEAM_NAME = "all"  # for a log that names no teams
MAX_TEAMS = 10_000
MAX_EXPANDED_VALUES = 2**28  # rows times features, once integer weights are expanded


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading a log."""

    columns: ColumnResolver = field(default_factory=ColumnResolver)
    bits: int | None = None  # the width to which leading zeros are restored
    eos: int | str | None = None  # the end-of-sequence symbol
    cut: bool = True  # whether `eos` and everything after it is removed
    one_hot: bool = True  # whether one-hot columns become attributes
    categorical: tuple[str, ...] = ()  # numeric features that are attributes
    split: str | None = None  # how the text of a message splits into symbols. None infers it
    pool: int | None = None  # the maximum number of features for each array


def build_team_records(
    table: pa.Table, options: ReadOptions, add_note: NoteCallback
) -> dict[str, TeamRecord]:
    """Return a record of the rows that have a message, for each team that sent any."""
    return _RecordBuilder(join_first_receiver(table), options, add_note).build_records()


def get_record_fields(features: FeatureMatrix) -> dict[str, Any]:
    """Return `features` as keyword arguments of TeamRecord."""
    return {
        "observations": features.values,
        "feature_names": features.names,
        "attributes": features.attributes,
    }


class _RecordBuilder:
    """Parses the columns of one table. `rows` is always a boolean mask, or `cells.ALL_ROWS`."""

    def __init__(self, table: pa.Table, options: ReadOptions, add_note: NoteCallback) -> None:
        metadata = table.schema.metadata or {}
        self._separator = get_separator(table)
        self._layouts = unpack_layouts(metadata.get(LAYOUTS_METADATA_KEY, "{}"))
        self._compound_actions = json.loads(metadata.get(ACTIONS_METADATA_KEY, "{}"))
        self._candidates = json.loads(metadata.get(CANDIDATES_METADATA_KEY, "{}"))
        # If so, the messages are not bits, even if every symbol is 0 or 1.
        self._has_symbol_messages = SYMBOLS_METADATA_KEY in metadata
        self._table = table.flatten()  # so {"observation": {"colour": ...}} is `observation.colour`
        self._options = options
        self._add_note = add_note
        self._names_by_role = options.columns.resolve_roles(self._table.column_names)
        # All teams share these, so each column is parsed once.
        self._get_message_column = cache(self._build_message_column)
        self._get_numbers = cache(self._parse_numbers)

    def build_records(self) -> dict[str, TeamRecord]:
        has_message = self._get_message_column("message").has_message
        if not has_message.any():
            raise BadInput("it holds no messages")
        team_codes, team_names = self._read_teams(has_message)
        sending_teams = np.unique(team_codes[has_message])
        if len(sending_teams) > MAX_TEAMS:
            raise BadInput(f"it has {len(sending_teams):,} teams, and the limit is {MAX_TEAMS:,}")
        dropped_count = self._count_actions(~has_message & np.isin(team_codes, sending_teams))
        if dropped_count:
            self._add_note(f"{dropped_count:,} rows have no message, and were left out.")
        return {
            team_names[code]: self._build_record(
                team_names[code], has_message & (team_codes == code)
            )
            for code in sending_teams
        }

    def _build_record(self, team: str, row_mask: Bools) -> TeamRecord:
        roles = self._names_by_role.keys()
        if "weight" in roles:
            weights = self._read_finite_numbers("weight", row_mask)
            if weights.min() < 0 or not weights.any():
                raise BadInput("weights must be 0 or more, and not all 0")
            row_mask[row_mask] = weights > 0
        rows = cells.ALL_ROWS if row_mask.all() else row_mask

        fields = self._read_observation_fields(team, rows)
        fields["sent"] = self._read_messages("message", rows)
        fields["received"] = self._read_messages("received", rows)
        if "action" in roles:
            fields |= self._read_action_fields(team, rows)
        if SENDER_ACTION_COLUMN in self._table.column_names:
            sender_actions, _ = cells.parse_labels(self._table[SENDER_ACTION_COLUMN], rows)
            fields["sender_actions"] = sender_actions
        if "explored" in roles:
            column = self._get_column("explored")
            fields["explored"] = cells.parse_booleans(column, rows, self._get_name("explored"))
        if "weight" in roles:
            fields["weights"] = self._get_numbers("weight")[rows].astype(float, copy=False)
        if "reward" in roles:
            fields["rewards"] = self._get_numbers("reward")[rows].astype(float, copy=False)
        if "step" in roles:
            fields["steps"] = self._read_times("step", rows)
        if "tick" in roles:
            fields["ticks"] = self._read_times("tick", rows)
        if "episode" in roles:
            fields["episodes"], fields["episode_labels"] = self._read_ids("episode", rows)
        if "agent" in roles:
            fields["agents"], fields["agent_labels"] = self._read_ids("agent", rows)
        return _expand_integer_weights(TeamRecord(**fields))

    def _get_name(self, role: str) -> str:
        return self._names_by_role[role][0]

    def _get_column(self, role: str) -> Any:
        return self._table[self._get_name(role)]

    def _build_message_column(self, role: str) -> MessageColumn:
        return MessageColumn(
            self._get_column(role),
            self._get_name(role),
            split=self._options.split,
            typed=not self._separator,
        )

    def _parse_numbers(self, role: str) -> Floats:
        return cells.parse_numbers(self._get_column(role), self._get_name(role), self._separator)

    def _read_teams(self, has_message: Bools) -> tuple[Ints, list[str]]:
        """Return each row's index into the team names, and those names."""
        if "team" in self._names_by_role:
            codes, names = cells.parse_labels(self._get_column("team"), cells.ALL_ROWS, exact=True)
            has_team = codes[has_message] >= 0
            if has_team.all():
                return codes, names
            if has_team.any():
                raise BadInput("some messages have a team and some have none")
        return np.zeros(len(has_message), np.int32), [DEFAULT_TEAM_NAME]

    def _count_actions(self, row_mask: Bools) -> int:
        """Return how many of the selected rows have an action."""
        if not row_mask.any() or "action" not in self._names_by_role:
            return 0
        codes, _ = cells.parse_labels(self._get_column("action"), row_mask)
        return int((codes >= 0).sum())

    def _read_finite_numbers(self, role: str, rows: Any) -> Any:
        values = self._get_numbers(role)[rows]
        missing_count = int(np.count_nonzero(~np.isfinite(values)))
        if missing_count:
            raise make_missing_values_error(missing_count, role)
        return values

    def _read_times(self, role: str, rows: Any) -> Any:
        """Return each row's step or tick: integers, unless some are times such as 0.25."""
        values = self._read_finite_numbers(role, rows)
        return values if (values % 1).any() else values.astype(int, copy=False)

    def _read_ids(self, role: str, rows: Any) -> tuple[Ints | None, list[str]]:
        """Return each row's episode or agent, and their labels unless they are typed integers."""
        column = self._get_column(role)
        if pa.types.is_integer(column.type) and not column.null_count:
            return column.to_numpy()[rows], []
        codes, labels = cells.parse_labels(column, rows, exact=True)
        if not labels:
            return None, []
        if codes.min() < 0:
            raise BadInput(f"some messages have no {role}. Fill the column down")
        return codes, labels

    def _read_messages(self, role: str, rows: Any) -> Messages | None:
        """Return the messages in the column with `role`, or None if these rows have none."""
        if role not in self._names_by_role:
            return None
        column = self._get_message_column(role)
        if not column.has_message[rows].any():
            return None
        is_bitspeak_log = self._has_symbol_messages or self._layouts
        one_hot = False if is_bitspeak_log else None  # bitspeak never logs one-hot messages
        messages = column.parse_rows(rows, self._options.bits, self._add_note, one_hot)
        if self._has_symbol_messages:
            messages = replace(messages, eos=PAD)
        eos = self._options.eos
        if eos is not None:
            uncut = messages.apply_eos(eos, cut=False)
            if not (uncut.table == uncut.eos).any():
                self._add_note(f"No message in '{self._get_name(role)}' has the symbol {eos}.")
        return messages.apply_eos(eos, self._options.cut)

    def _read_action_fields(self, team: str, rows: Any) -> dict[str, Any]:
        codes, labels = cells.parse_labels(self._get_column("action"), rows)
        # The metadata describes only the column that bitspeak wrote.
        is_logged_column = self._names_by_role["action"] == ["action"]
        words = {}
        if is_logged_column and team in self._compound_actions:
            branch_sizes, branch_starts = self._compound_actions[team]
            first_part = self._layouts[team][0]
            words = describe_compound_actions(labels, branch_sizes, branch_starts, first_part)
        has_candidates = team in self._candidates and "observation" in self._table.column_names
        if is_logged_column and has_candidates:
            (observations,) = read_column(self._table["observation"], "observation", rows)
            part_index, first_action = self._candidates[team]
            candidate_indices = np.array(labels, int)[codes] - first_action
            codes, labels = encode_chosen_candidates(
                observations.values, candidate_indices, self._layouts[team], part_index
            )
        else:
            null_like_labels = [label for label in labels if label.lower() in cells.MISSING_VALUES]
            if null_like_labels:
                self._add_note(
                    f"'{null_like_labels[0]}' counts as an action. "
                    "A row with none has an empty cell."
                )
        return {"actions": codes, "action_labels": labels, "action_words": words}

    def _read_observation_fields(self, team: str, rows: Any) -> dict[str, Any]:
        options = self._options
        names = self._names_by_role.get("observation", [])
        blocks = []
        for name in names:
            column = self._table[name]
            blocks += read_column(column, name.strip(), rows, self._separator, options.categorical)

        # The metadata describes only the column that bitspeak wrote.
        layout = self._layouts.get(team, []) if names == ["observation"] else []
        vectors: Any = blocks[0].values if blocks else np.zeros((len(self._table), 0))[rows]
        has_image = False
        if layout and vectors.shape[1:] == (sum(part.size for part in layout),):
            pixels = self._read_pixels(layout, rows, row_count=len(vectors))
            blocks = list(
                split_by_layout(vectors, pixels, layout, decode_attributes=options.one_hot)
            )
            has_image = any(
                part.picture and part.get_visibility_mask("observer").any() for part in layout
            )
        elif options.one_hot:
            blocks = collapse_one_hot(blocks, self._add_note)
        features = join_features(blocks, options.pool, self._add_note)
        return {} if features is None else get_record_fields(features) | {"has_image": has_image}

    def _read_pixels(self, layout: ObservationLayout, rows: Any, row_count: int) -> Any:
        """Return [rows, pixel count] the flattened images, with no columns if there are none."""
        if not any(part.picture for part in layout):
            return np.zeros((row_count, 0), np.uint8)
        column = cells.select_rows(self._table[PIXELS_FIELD.name], rows)
        return pc.list_flatten(column).to_numpy().reshape(row_count, -1)


def _expand_integer_weights(record: TeamRecord) -> TeamRecord:
    """Treat integer weights as counts: repeat each row that often, if the result is not too big."""
    if record.weights is None:
        return record
    row_limit = min(MAX_EXPANDED_ROWS, MAX_EXPANDED_VALUES // (1 + len(record.feature_names)))
    row_indices = expand_weights(record.weights, max_rows=max(row_limit, len(record)))
    if row_indices is None:
        return record
    return replace(record, weights=None).select_rows(row_indices)
