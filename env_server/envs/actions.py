"""A team's discrete action space. An action is one integer, even if it has several branches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.errors import BadInput

MAX_ACTIONS = 2**62
MAX_LOGITS = 100_000


@dataclass(frozen=True)
class ActionSpec:
    """An action makes one choice per branch, as in `MultiDiscrete`, and has a row-major index.

    A network has one logit per choice of each branch, which is far fewer than one per action.

    Attributes:
        branch_sizes: the number of choices in each branch.
        branch_starts: the environment's value for choice 0 of each branch.
    """

    branch_sizes: tuple[int, ...]
    branch_starts: tuple[int, ...] = (0,)

    @property
    def action_count(self) -> int:
        return math.prod(self.branch_sizes)

    @property
    def logit_count(self) -> int:
        return sum(self.branch_sizes)

    @property
    def is_compound(self) -> bool:
        return len(self.branch_sizes) > 1

    @cached_property
    def branch_slices(self) -> list[slice]:
        """Each branch's columns in a [rows, logit_count] array."""
        boundaries = accumulate(self.branch_sizes, initial=0)
        return [slice(start, stop) for start, stop in pairwise(boundaries)]

    def unravel_actions(self, actions: Ints) -> Ints:
        """Return the [rows, branches] choices of [rows] actions."""
        return np.column_stack(np.unravel_index(actions, self.branch_sizes))

    def ravel_choices(self, choices: Ints) -> Ints:
        """Return the [rows] actions that make [rows, branches] choices."""
        return np.asarray(np.ravel_multi_index(tuple(choices.T), self.branch_sizes))

    def get_action_columns(self, actions: Ints) -> Ints:
        """Return the [rows, branches] logit columns of [rows] actions."""
        return self.get_choice_columns(self.unravel_actions(actions))

    def get_choice_columns(self, choices: Ints) -> Ints:
        """Return the [rows, branches] logit columns of [rows, branches] choices."""
        offsets = [columns.start for columns in self.branch_slices]
        return np.asarray(choices + offsets)

    def select_greedy(self, logits: Floats, action_mask: Bools | None) -> Ints:
        """Return the [rows] actions that take the largest legal logit in each branch.

        Args:
            logits: [rows, logit_count] logits or Q-values.
            action_mask: [rows, logit_count] True for legal choices, or None if all are legal.
        """
        if action_mask is not None:
            logits = np.where(action_mask, logits, -np.inf)
        choices = [logits[:, columns].argmax(axis=1) for columns in self.branch_slices]
        return np.asarray(np.ravel_multi_index(choices, self.branch_sizes))

    def sample_uniform(
        self, row_count: int, action_mask: Bools | None, rng: np.random.Generator
    ) -> Ints:
        """Return [row_count] actions, drawn uniformly from the legal ones."""
        if action_mask is None:
            return rng.integers(self.action_count, size=row_count)
        return self.select_greedy(rng.random(action_mask.shape), action_mask)

    def map_branches(self, function: Callable[..., Floats], *arrays: Floats | Bools) -> Floats:
        """Apply `function` to each branch's columns, and concatenate the results by column.

        Args:
            function: takes one [rows, branch_size] argument for each of `arrays`.
            arrays: [rows, logit_count] each.
        """
        results = [
            function(*(array[:, columns] for array in arrays)) for columns in self.branch_slices
        ]
        return np.hstack(results)


def check_action_count(action_spec: ActionSpec, env_name: str) -> None:
    if action_spec.logit_count > MAX_LOGITS:
        raise BadInput(
            f"{env_name} has too many actions: its branches have {action_spec.logit_count:,} "
            f"choices in total, and the maximum is {MAX_LOGITS:,}"
        )
    if action_spec.action_count > MAX_ACTIONS:
        raise BadInput(
            f"{env_name} has too many actions: its branches have "
            f"2**{math.log2(action_spec.action_count):.1f} combinations, and the maximum is 2**62"
        )
