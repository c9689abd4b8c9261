"""Labels for a run's actions, where the logged action index alone is not meaningful."""

import zlib
from typing import Any

import numpy as np

from bitspeak_core.arrays import Ints
from bitspeak_core.run_directory.observations import ObservationLayout, ObservationPart


def describe_compound_actions(
    labels: list[str],
    branch_sizes: list[int],
    branch_starts: list[int],
    observed_part: ObservationPart,
) -> dict[str, str]:
    """Return a description of each multi-discrete action, keyed by its label.

    An action is described by the values that the environment receives, as in "[2, 0]". If its
    branches are the attributes of an items file, that file's words are used instead.

    Args:
        labels: the logged actions, each a flat index into `branch_sizes`.
        branch_sizes: the number of choices in each branch of the action space.
        branch_starts: the lowest value of each branch.
        observed_part: the first part of the team's observation.
    """
    choices = np.column_stack(np.unravel_index(list(map(int, labels)), branch_sizes))
    if any(observed_part.labels) and list(observed_part.values) == branch_sizes:
        descriptions = _format_items(choices, observed_part)
    else:
        descriptions = list(map(str, (choices + branch_starts).tolist()))
    return dict(zip(labels, descriptions, strict=True))


def encode_chosen_candidates(
    observations: Any, actions: Ints, layout: ObservationLayout, part_index: int
) -> tuple[Ints, list[str]]:
    """Return the item that each action chose, as [rows] codes and the label of each code.

    A candidate's index says nothing about the item. A feature vector has no words, so its label
    is a checksum.

    Args:
        observations: [rows, observation size] the logged vector observations.
        actions: [rows] the index of the chosen candidate.
        layout: the parts of an observation.
        part_index: the index in `layout` of the part that holds the candidates.
    """
    part = layout[part_index]
    start = sum(earlier_part.size for earlier_part in layout[:part_index])
    row_count = len(observations)
    candidates = observations[:, start : start + part.size].reshape(row_count, part.shape[0], -1)
    chosen_items = candidates[np.arange(row_count), actions].astype(np.float32)
    distinct_items, codes = np.unique(chosen_items, axis=0, return_inverse=True)
    is_categorical = bool(part.values) and all(part.values)
    if not is_categorical or part.one_hot:
        return codes, [f"item {zlib.crc32(item.tobytes()):08x}" for item in distinct_items]
    attribute_codes = distinct_items.astype(int) - part.first[: distinct_items.shape[1]]
    return codes, _format_items(attribute_codes, part)


def _format_items(attribute_codes: Ints, part: ObservationPart) -> list[str]:
    """Return each row of [items, attributes] codes as its attributes' labels, joined by spaces."""
    label_columns = [
        np.take(part.get_value_labels(index), column)
        for index, column in enumerate(attribute_codes.T)
    ]
    return list(map(" ".join, zip(*label_columns, strict=True)))
