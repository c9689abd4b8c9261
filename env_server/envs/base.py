"""The `VectorEnv` protocol, and the types that it exchanges.

Each team's arrays have one row per agent per environment, and environment 0's agents come first.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints, Pixels
from bitspeak_core.run_directory.observations import ObservationLayout, ObservationPart
from bitspeak_core.training.serialization import StateDict
from env_server.envs.actions import ActionSpec
from protos.agents_pb2 import View
from protos.packing import pack_observations

NO_LABEL = -1
NO_SENDER = -1
MAX_OBSERVATION_SIZE = 100_000


class ObservationBatch(NamedTuple):
    """A team's observations. A field that the environment does not provide is None.

    Attributes:
        vectors: [rows, vector_size]. A categorical attribute is one integer, counted from 0.
        pixels: [rows, pixel_count] the flattened images.
        action_mask: [rows, logit_count] True for legal choices. The Observer never receives it.
        labels: [rows] the correct actions, or NO_LABEL. They are used only as training targets.
        sender_indices: [rows, slot_count] the index in the team of the sender of each message
            slot, or NO_SENDER.
    """

    vectors: Floats
    pixels: Pixels | None = None
    action_mask: Bools | None = None
    labels: Ints | None = None
    sender_indices: Ints | None = None

    def select_rows(self, rows: Any) -> ObservationBatch:
        """Return the batch indexed by `rows`, which is any NumPy index."""
        fields: Any = [None if array is None else array[rows] for array in self]
        return ObservationBatch(*fields)

    @staticmethod
    def concatenate(batches: Sequence[ObservationBatch]) -> ObservationBatch:
        fields: Any = [
            None if arrays[0] is None else np.concatenate(arrays)
            for arrays in zip(*batches, strict=True)
        ]
        return ObservationBatch(*fields)

    def equals(self, other: ObservationBatch) -> bool:
        field_pairs: Any = zip(self, other, strict=True)
        return all(np.array_equal(left, right) for left, right in field_pairs)


class StepResult(NamedTuple):
    """One team's result of a step.

    Attributes:
        rewards: [rows]
        terminated: [rows]
        truncated: [rows]
        infos: the scalar entries of the final `info` of each agent whose episode ended.
    """

    rewards: Floats
    terminated: Bools
    truncated: Bools
    infos: Iterable[Mapping[str, float]] = ()


class ObservationSelector(NamedTuple):
    """The columns of an observation that one role receives.

    Attributes:
        vector_columns: an index into the columns of `ObservationBatch.vectors`.
        pixel_columns: the same for `pixels`, or None if the role receives no image.
        vector_size: the width of the vector that the role receives.
        view: the description of these inputs for the handshake.
    """

    vector_columns: Ints | slice
    pixel_columns: Ints | slice | None
    vector_size: int
    view: View

    def pack_view(self, observations: ObservationBatch) -> bytes:
        """Return the selected columns in the wire format."""
        vectors = observations.vectors[:, self.vector_columns]
        if self.vector_size > vectors.shape[1]:  # an Observer with no input receives a constant 0
            vectors = np.zeros((len(vectors), 1))
        if self.pixel_columns is None or observations.pixels is None:
            return pack_observations(vectors, None)
        return pack_observations(vectors, observations.pixels[:, self.pixel_columns])


@dataclass(frozen=True)
class Team:
    """Agents that have the same spaces and share one pair.

    Attributes:
        target_offset_columns: the observation's (x, y) offsets to the targets of the scripted
            policy `chase`, or None if it does not apply.
        has_action_masks: whether some actions can be illegal.
        has_labels: whether the environment provides the correct actions.
        slot_count: the maximum number of teammates' messages that an Explorer receives in one
            step, or 0 if it receives only its own Observer's.
    """

    name: str
    agents: tuple[str, ...]
    layout: ObservationLayout
    action_spec: ActionSpec
    target_offset_columns: slice | None = None
    has_action_masks: bool = False
    has_labels: bool = False
    slot_count: int = 0

    @property
    def sender_names(self) -> tuple[str, ...]:
        """The agents that send messages to teammates."""
        return self.agents if self.slot_count else ()

    @property
    def group_size(self) -> int:
        """The number of consecutive rows that exchange messages, and so must stay together."""
        return len(self.agents) if self.slot_count else 1

    @cached_property
    def vector_size(self) -> int:
        return sum(part.size for part in self.layout)

    @cached_property
    def pixel_count(self) -> int:
        return sum(part.pixel_count for part in self.layout)

    @property
    def needs_logits(self) -> bool:
        """Whether selecting an action needs all the Explorer's logits, and not just the argmax."""
        return self.has_action_masks or self.action_spec.is_compound

    @cached_property
    def candidate_part(self) -> ObservationPart | None:
        """The Explorer's entire view if it is named `candidates` and has one row per action."""
        explorer_parts = [part for part in self.layout if part.shown]
        if len(explorer_parts) != 1 or self.action_spec.is_compound:
            return None
        part = explorer_parts[0]
        if part.picture or not part.name.endswith("candidates"):
            return None
        is_fully_visible = part.get_visibility_mask("explorer").all()
        has_row_per_action = list(part.shape[:1]) == [self.action_spec.action_count]
        return part if is_fully_visible and has_row_per_action else None

    def get_attribute_metadata(self, field: str) -> list[int]:
        """Return a field of `ObservationPart` for each vector column, or 0 if it is no attribute.

        Args:
            field: "values" for each attribute's number of values, or "first" for its minimum.
        """
        metadata: list[int] = []
        for part in self.layout:
            entries = getattr(part, field)
            if part.one_hot or not entries:
                entries = [0] * part.size
            metadata.extend(entries)
        return metadata

    def make_selector(self, role: str) -> ObservationSelector:
        """Return the selector of "observer", "explorer", or "critic", which sees everything."""
        vector_masks = [np.zeros(0, bool)]
        pixel_masks = [np.zeros(0, bool)]
        images = []
        for part in self.layout:
            is_visible = part.get_visibility_mask(role) | (role == "critic")
            if not part.picture:
                vector_masks.append(is_visible)
                continue
            pixel_masks.append(is_visible.repeat(part.pixel_count))
            if is_visible.item():
                height, width, channels = part.shape
                images.append(View.Picture(height=height, width=width, channels=channels))
        vector_columns = np.flatnonzero(np.concatenate(vector_masks))
        pixel_columns = np.flatnonzero(np.concatenate(pixel_masks))

        value_counts = np.array(self.get_attribute_metadata("values"), int)[vector_columns].tolist()
        view = View(values=value_counts if any(value_counts) else [], pictures=images)
        if role == "explorer" and self.candidate_part:
            view.candidates = self.action_spec.action_count
        vector_size = len(vector_columns)
        if role == "observer" and not vector_size and not images:
            vector_size = 1  # `pack_view` supplies a constant
        return ObservationSelector(
            vector_columns=_simplify_index(vector_columns),
            pixel_columns=_simplify_index(pixel_columns) if images else None,
            vector_size=vector_size,
            view=view,
        )


class VectorEnv(Protocol):
    """Copies of one multi-agent environment. Every list has one entry per team.

    Attributes:
        declared_limit: the maximum episode length, if the environment declares one.
        notes: messages for the user about how the environment is interpreted.
        has_own_channel: whether its agents can communicate other than through bitspeak's channel.
        hit_step_limit: whether bitspeak's step limit, and not the environment, has ended any
            episode.
    """

    env_count: int
    teams: list[Team]
    declared_limit: int | None
    notes: Sequence[str]
    has_own_channel: bool
    hit_step_limit: bool

    def reset(self, env_indices: Ints, seeds: Ints) -> None:
        """Start an episode in each of `env_indices`, as PettingZoo's `reset(seed=...)` does."""

    def get_observations(self) -> list[ObservationBatch]:
        """Return the latest observations. An agent that has finished keeps its final one."""

    def get_alive_masks(self) -> list[Bools]:
        """Return [rows] masks of the agents that act in the next step."""

    def step(self, actions: list[Ints]) -> list[StepResult]:
        """Apply the [rows] actions of the live agents. The others may still receive rewards."""

    def state_dict(self) -> StateDict: ...

    def load_state_dict(self, state: StateDict) -> bool:
        """Restore the episodes in progress. Return False if they could not be reproduced."""

    def close(self) -> None: ...


def make_vector_layout(size: int) -> ObservationLayout:
    """Return the layout of an observation that is one flat vector."""
    return (ObservationPart("observation", (size,)),)


def get_team_name(agent: str) -> str:
    """Return the agent's name without its trailing number."""
    return re.sub(r"[ _-]?[0-9]+$", "", agent) or "agent"


def _simplify_index(indices: Ints) -> Ints | slice:
    """Return sorted `indices` as a slice if they are consecutive, since slicing does not copy."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return slice(indices[0], indices[-1] + 1)
    return indices
