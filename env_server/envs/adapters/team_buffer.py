"""One team's latest observations in all copies of an adapted environment."""

import reprlib
from typing import Any

import numpy as np

from bitspeak_core.errors import BadInput
from env_server.envs.adapters.action_spaces import (
    ACTION_MASK_KEY,
    LABEL_KEY,
    find_action_mask,
    parse_action_mask,
    read_label,
)
from env_server.envs.adapters.team_specs import TeamSpec
from env_server.envs.base import NO_LABEL, NO_SENDER, ObservationBatch
from env_server.envs.routing import SENDERS_KEY, get_named_senders, get_sender_indices


class TeamBuffer:
    """The arrays of an `ObservationBatch`, written one agent at a time.

    An array that the environment does not provide has size 0.

    Attributes:
        alive: [rows] whether each agent acts in the next step.
        entry_rewards: [rows] the reward that an agent received as it entered the episode. It is
            credited to the agent's first action.
    """

    def __init__(
        self,
        spec: TeamSpec,
        env_count: int,
        vector_dtype: type[np.floating[Any]],
        uses_action_masks: bool,
        env_description: str,
    ) -> None:
        """`env_description` is the subject of error messages."""
        self.spec = spec
        self._uses_action_masks = uses_action_masks
        self._env_description = env_description
        team = spec.team
        row_count = env_count * len(team.agents)
        mask_width = team.action_spec.logit_count if team.has_action_masks else 0
        self.alive = np.zeros(row_count, bool)
        self.entry_rewards = np.zeros(row_count)
        self.vectors = np.zeros((row_count, team.vector_size), vector_dtype)
        self.pixels = np.zeros((row_count, team.pixel_count), np.uint8)
        self.action_mask = np.ones((row_count, mask_width), bool)
        self.labels = np.full(row_count if team.has_labels else 0, NO_LABEL)
        self.sender_indices = np.full((row_count, team.slot_count), NO_SENDER)

    def reset_row(self, row: int, is_alive: bool) -> None:
        self.alive[row] = is_alive
        self.vectors[row] = 0
        self.pixels[row] = 0
        self.entry_rewards[row] = 0

    def copy_observations(self) -> ObservationBatch:
        return ObservationBatch(
            vectors=self.vectors.copy(),
            pixels=_copy_unless_empty(self.pixels),
            action_mask=_copy_unless_empty(self.action_mask),
            labels=_copy_unless_empty(self.labels),
            sender_indices=_copy_unless_empty(self.sender_indices),
        )

    def write_observation(self, row: int, observation: Any, info: Any) -> None:
        """Validate and store one agent's observation and info. Set `alive[row]` first."""
        team = self.spec.team
        reader = self.spec.reader
        try:
            reader.read(observation, self.vectors[row], self.pixels[row])
        except (LookupError, TypeError, ValueError) as error:
            raise BadInput(
                f"{self._env_description} returned the observation {reprlib.repr(observation)}, "
                f"which does not fit its space {reader.space}: {error!r}"
            ) from None

        mask = find_action_mask(observation, info) if self._uses_action_masks else None
        if mask is not None:
            self._write_action_mask(row, mask)
        elif team.has_action_masks:
            self.action_mask[row] = True

        senders = get_named_senders(info)
        if team.slot_count:
            self.sender_indices[row] = get_sender_indices(senders or [], self.spec.agents)
        elif senders:
            raise BadInput(
                f"{self._env_description} returned its first info['{SENDERS_KEY}'] after reset. "
                "Return one from every reset too"
            )

        if team.has_labels and self.alive[row]:
            self._write_label(row, info)

    def _write_action_mask(self, row: int, mask: Any) -> None:
        team = self.spec.team
        if not team.has_action_masks:
            raise BadInput(
                f"{self._env_description} returned its first {ACTION_MASK_KEY} after reset. "
                "Return one from every reset too"
            )
        try:
            is_legal = parse_action_mask(mask, team.action_spec, self.spec.action_space)
        except ValueError as error:
            raise BadInput(
                f"{self._env_description} returned {reprlib.repr(mask)}: {error}"
            ) from None
        if all(is_legal[columns].any() for columns in team.action_spec.branch_slices):
            self.action_mask[row] = is_legal
        elif self.alive[row]:
            raise BadInput(
                f"{self._env_description} returned an {ACTION_MASK_KEY} that allows no action to "
                "an agent that must act. Allow one action, such as waiting, or end its episode"
            )
        else:
            self.action_mask[row] = True

    def _write_label(self, row: int, info: Any) -> None:
        try:
            self.labels[row] = read_label(info, self.spec.team.action_spec)
        except ValueError:
            raise BadInput(
                f"{self._env_description} returned the {LABEL_KEY} "
                f"{reprlib.repr(info[LABEL_KEY])}, which is not in its action space "
                f"{self.spec.action_space}"
            ) from None


def _copy_unless_empty(array: Any) -> Any:
    return array.copy() if array.size else None
