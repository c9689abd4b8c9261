"""Episodes as JSON for `templates/viewer.js`, from a run's log or from any `TeamRecord`.

An episode has a `name`, its `steps` and the number of `omitted_steps`. A step has its number as
`step`, its `agents`, and the numbers of `omitted` messages and agents. A step of a run's log also
has its `faults`, `transmissions` and `entities`. In a record's step, each agent has its own
`transmissions`.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io.actions import describe_compound_actions
from analysis.io.env_labels import get_action_words, get_feature_names, get_particle_views
from analysis.record import UNKNOWN_ACTION, TeamRecord
from analysis.report.rendering import take_within_budget
from analysis.report.viewer.observations import encode_entities, encode_observation, format_features
from analysis.report.viewer.transmissions import Row, encode_transmissions
from bitspeak_core.arrays import Ints
from bitspeak_core.config.schema import Settings
from bitspeak_core.run_directory.layout import AGENT_ROLES
from bitspeak_core.run_directory.observations import (
    ACTIONS_METADATA_KEY,
    CANDIDATES_METADATA_KEY,
    LAYOUTS_METADATA_KEY,
    SYMBOLS_METADATA_KEY,
    ObservationLayout,
    ObservationPart,
    unpack_layouts,
)

Json = dict[str, Any]

MAX_EPISODES = 4
MAX_STEPS = 200  # per episode
MAX_RUN_AGENTS = 6  # per step of a run's log
MAX_RECORD_AGENTS = 64  # per step of any other log
MAX_TRANSMISSIONS = 12  # per step
CONVERSION_BATCH_SIZE = 16  # rows are converted lazily, since only a prefix may fit in the page


class StepEncoder:
    """Encodes one team's rows of a run's log.

    Args:
        schema: the log's schema, whose metadata describes observations and actions.
        team: the team's name.
        settings: the run's settings, which give names to a built-in environment's features and
            actions.
    """

    def __init__(self, schema: pa.Schema, team: str, settings: Settings | None) -> None:
        metadata = schema.metadata or {}
        self.is_bits = SYMBOLS_METADATA_KEY not in metadata
        self._layout = unpack_layouts(metadata.get(LAYOUTS_METADATA_KEY, "{}")).get(team, [])
        # For a compound action: each branch's size, and each branch's first value.
        self._action_branches = json.loads(metadata.get(ACTIONS_METADATA_KEY, "{}")).get(team)
        # If an action selects a candidate: the index of their part, and the first one's action.
        self._candidates = json.loads(metadata.get(CANDIDATES_METADATA_KEY, "{}")).get(team)
        self._action_words = get_action_words(settings) if settings else {}
        self._feature_names = get_feature_names(settings, team) if settings else []
        self._vectors_by_agent = get_particle_views(settings, team) if settings else []

    @property
    def selects_candidate(self) -> bool:
        """Whether an action is the index of a candidate in the observation."""
        return bool(self._candidates)

    def format_action(self, action: int) -> str:
        """Return the display name of a value of the log's `action` column."""
        if self._candidates:
            _, first_action = self._candidates
            return f"candidate {action - first_action}"
        label = str(action)
        if self._action_branches:
            sizes, first_values = self._action_branches
            return describe_compound_actions([label], sizes, first_values, self._layout[0])[label]
        return f"{label} {self._action_words.get(label, '')}".strip()

    def encode_step(self, step_rows: Sequence[Row]) -> Json:
        """Return the viewer's data for the team's rows of one step of one episode."""
        first_row = step_rows[0]
        transmissions = encode_transmissions(step_rows)
        layout = self._get_named_layout(len(first_row["observation"]))
        agents = [self._encode_agent(row, layout) for row in step_rows[:MAX_RUN_AGENTS]]
        return {
            "step": first_row["step"],
            "faults": first_row["faults"],
            "transmissions": transmissions[:MAX_TRANSMISSIONS],
            "agents": agents,
            "omitted": [
                max(len(transmissions) - MAX_TRANSMISSIONS, 0),
                len(step_rows) - len(agents),
            ],
            "entities": encode_entities(step_rows, self._vectors_by_agent),
        }

    def _get_named_layout(self, vector_size: int) -> ObservationLayout:
        """Return the layout, with the environment's feature names in its first part."""
        # The layout metadata is optional.
        layout = self._layout or [ObservationPart("observation", [vector_size])]
        if not self._feature_names:
            return layout
        first_part, *other_parts = layout
        names = list(self._feature_names)
        names += [f"{first_part.name}[{index}]" for index in range(len(names), vector_size)]
        return [first_part._replace(names=names[: first_part.size]), *other_parts]

    def _encode_agent(self, row: Row, layout: ObservationLayout) -> Json:
        candidates_part = None
        if self._candidates:
            part_index, _ = self._candidates
            candidates_part = layout[part_index]
        agent = {
            "name": row["agent"],
            "action": self.format_action(row["action"]),
            "reward": row["reward"],
            "explored": row["explored"],
        }
        for role in AGENT_ROLES:
            agent[role] = encode_observation(row, layout, role, candidates_part)
        return agent


def _encode_episode(
    name: str, steps: Iterable[Json], step_count: int, max_bytes: int
) -> Json | None:
    """Return an episode with the first steps that fit in `max_bytes`, or None if none does."""
    included_steps = take_within_budget(islice(steps, MAX_STEPS), max_bytes)
    if not included_steps:
        return None
    return {
        "name": name,
        "steps": included_steps,
        "omitted_steps": step_count - len(included_steps),
    }


def encode_run_episodes(
    rows: pa.Table, encoder: StepEncoder, max_bytes: int, is_training: bool
) -> Iterator[Json]:
    """Yield each episode in a run's rows.

    Args:
        rows: one team's rows of a few episodes.
        encoder: the encoder for that team.
        max_bytes: the limit on the JSON of all episodes together.
        is_training: whether the rows are from training. Then each name includes the first tick.
    """
    # A row with no action only records the reward of an absent agent.
    rows = rows.filter(pc.field("action").is_valid())
    episode_ids = pc.unique(rows["episode"]).to_pylist()
    for episode_id in episode_ids:
        episode_rows = rows.filter(pc.field("episode") == episode_id)
        episode = _encode_episode(
            name=_get_episode_name(episode_rows, is_training),
            steps=map(encoder.encode_step, _iterate_steps(episode_rows)),
            step_count=len(pc.unique(episode_rows["step"])),
            max_bytes=max_bytes // len(episode_ids),
        )
        if episode is not None:
            yield episode


def _get_episode_name(episode_rows: pa.Table, is_training: bool) -> str:
    (first_row,) = episode_rows.slice(0, 1).to_pylist()
    name = f"Episode {first_row['episode']}"
    if is_training:
        name += f", from tick {first_row['tick']:,}"
    if "observer" in first_row:  # the log of a population
        name += f": Observer {first_row['observer']} and Explorer {first_row['explorer']}"
    return name


def _iterate_steps(episode_rows: pa.Table) -> Iterator[list[Row]]:
    batches = episode_rows.to_batches(CONVERSION_BATCH_SIZE)
    rows = (row for batch in batches for row in batch.to_pylist())
    for _, step_rows in groupby(rows, key=lambda row: row["step"]):
        yield list(step_rows)


def select_episodes(record: TeamRecord) -> list[int]:
    """Return the values of `record.episodes` that are shown: the first MAX_EPISODES in the log."""
    if record.episodes is None:
        return []
    _, first_rows = np.unique(record.episodes, return_index=True)
    return list(record.episodes[np.sort(first_rows)[:MAX_EPISODES]].tolist())


def encode_record_episodes(record: TeamRecord, max_bytes: int) -> Iterator[Json]:
    """Yield the first episodes of any log, with its own episode numbers, steps and agents.

    Their JSON takes at most `max_bytes` in total.
    """
    episode_ids = select_episodes(record)
    for episode_id in episode_ids:
        rows_by_step = _group_rows_by_step(record, np.flatnonzero(record.episodes == episode_id))
        steps = (
            _encode_record_step(record, step, rows) for step, rows in sorted(rows_by_step.items())
        )
        episode = _encode_episode(
            name=f"Episode {record.get_episode_label(episode_id)}",
            steps=steps,
            step_count=len(rows_by_step),
            max_bytes=max_bytes // len(episode_ids),
        )
        if episode is not None:
            yield episode


def _group_rows_by_step(record: TeamRecord, rows: Ints) -> dict[int, list[int]]:
    """Return an episode's row indices by step.

    In a log with no step column, each agent's rows are numbered from 0.
    """
    rows_by_step = defaultdict(list)
    row_counts = Counter[int]()
    for row in rows.tolist():
        agent = 0 if record.agents is None else int(record.agents[row])
        step = row_counts[agent] if record.steps is None else record.steps[row].item()
        row_counts[agent] += 1
        rows_by_step[step].append(row)
    return rows_by_step


def _encode_record_step(record: TeamRecord, step: int, rows: Sequence[int]) -> Json:
    agents = []
    for number, row in enumerate(rows[:MAX_RECORD_AGENTS], start=1):
        agent = _encode_record_row(record, row)
        if record.agents is not None:
            agent["name"] = record.get_agent_label(int(record.agents[row]))
        elif len(rows) > 1:
            agent["name"] = f"Row {number} of this step"
        agents.append(agent)
    omitted_count = len(rows) - len(agents)
    return {"step": step, "agents": agents, "omitted": [omitted_count, omitted_count]}


def _encode_record_row(record: TeamRecord, row: int) -> Json:
    transmission = {}
    for key, messages in (("sent", record.sent), ("received", record.received)):
        if messages:
            (transmission[key],) = messages.to_strings(messages.codes[row : row + 1])
    agent: Json = {"transmissions": [transmission]}
    if record.actions is not None:
        action = record.actions[row]
        agent["action"] = "" if action == UNKNOWN_ACTION else record.action_names[action]
        agent["explored"] = record.explored is not None and bool(record.explored[row])
    if record.rewards is not None and np.isfinite(record.rewards[row]):
        agent["reward"] = float(record.rewards[row])
    if record.observations is not None:
        values = record.observations[row].tolist()
        for feature, category_names in record.attributes.items():
            values[feature] = category_names[int(values[feature])]
        features = list(zip(record.feature_names, values, strict=True))
        agent["observer"] = {"features": format_features(features)}
    return agent
