"""Named blocks of observed features: collapsing one-hot columns, and joining them in a matrix."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from analysis.io.text_files import NoteCallback
from bitspeak_core.arrays import Floats, Pixels

MAX_CONSTANT_FEATURES = 1000  # a longer observation keeps only the features that vary
MAX_LISTED_RANGES = 8  # in the note on one-hot columns
BOOLEAN_LABELS = ["False", "True"]


class FeatureBlock(NamedTuple):
    """An array of numeric features, or one categorical feature (an attribute)."""

    name: str
    values: Floats | Pixels  # [rows, *shape]; for an attribute, [rows] indices into `labels`
    labels: list[str] | None = None


class FeatureMatrix(NamedTuple):
    """All features of a batch of observations, flattened."""

    values: Floats  # [rows, features]
    names: list[str]
    attributes: dict[int, list[str]]  # for each categorical feature, the labels of its codes


def get_element_names(name: str, shape: Sequence[int]) -> list[str]:
    """Return a name such as `name[0, 1]` for each element of an array, in row-major order."""
    if math.prod(shape) == 1:
        return [name]
    return [f"{name}[{', '.join(map(str, index))}]" for index in np.ndindex(*shape)]


def collapse_one_hot(blocks: list[FeatureBlock], add_note: NoteCallback) -> list[FeatureBlock]:
    """Replace each one-hot range of features by one attribute, in a log that has no layout.

    A range is one-hot if it consists of adjacent binary features with exactly one 1 in every row.
    """
    features = _split_binary_arrays(blocks)
    collapsed = []
    start = 0
    while start < len(features):
        end = start + _count_one_hot_features(features, start)
        if end - start > 1:
            collapsed.append(_decode_one_hot_range(features[start:end]))
        else:
            if not features[start].values.any():
                # No range starts at a column of zeros if none started at the zeros before it.
                while end < len(features) and not features[end].values.any():
                    end += 1
            collapsed += features[start:end]
        start = end
    if len(collapsed) == len(features):
        return blocks

    range_names = [block.name for block in collapsed if block.labels and " to " in block.name]
    if len(range_names) > MAX_LISTED_RANGES:
        range_names = [*range_names[:MAX_LISTED_RANGES], "…"]
    add_note(
        "These columns are one-hot, so each range is read as one attribute: "
        f"{'; '.join(range_names)}. --no-one-hot keeps the columns."
    )
    return collapsed


def _split_binary_arrays(blocks: list[FeatureBlock]) -> list[FeatureBlock]:
    """Split each array that has a binary feature into one block per feature."""
    features: list[FeatureBlock] = []
    for block in blocks:
        values = block.values
        is_array = block.labels is None and values.ndim > 1
        if is_array and ((values == 0) | (values == 1)).all(axis=0).any():
            names = get_element_names(block.name, values.shape[1:])
            columns = values.reshape(len(values), -1).T
            features.extend(map(FeatureBlock, names, columns, strict=True))
        else:
            features.append(block)
    return features


def _count_one_hot_features(features: list[FeatureBlock], start: int) -> int:
    """Return the length of the one-hot range that begins at `start`, or 1 if there is none."""
    row_sums: Floats = np.zeros(len(features[start].values))
    for index in range(start, len(features)):
        _, values, labels = features[index]
        if labels not in (None, BOOLEAN_LABELS) or values.ndim > 1:
            break
        if not ((values == 0) | ((values == 1) & (row_sums == 0))).all():
            break
        row_sums = row_sums + values
        if row_sums.all():
            return 1 if values.all() else index + 1 - start
    return 1


def _decode_one_hot_range(features: list[FeatureBlock]) -> FeatureBlock:
    codes = np.argmax([feature.values for feature in features], axis=0).astype(float)
    labels = list(map(str, range(len(features))))
    return FeatureBlock(f"{features[0].name} to {features[-1].name}", codes, labels)


def join_features(
    blocks: list[FeatureBlock], pool: int | None, add_note: NoteCallback
) -> FeatureMatrix | None:
    """Return the blocks as one matrix, or None if they hold no feature.

    With `pool`, each longer array is average-pooled to at most that many features.
    """
    input_size = sum(block.values[0].size for block in blocks)
    names: list[str] = []
    matrices: list[Any] = []
    attributes = {}
    for block in blocks:
        values = block.values
        block_names = get_element_names(block.name, values.shape[1:])
        if pool and len(block_names) > pool:
            values, block_names = _pool_block(block, pool)
        matrix = values.reshape(len(values), -1)
        if input_size > MAX_CONSTANT_FEATURES:
            varying_indices = np.flatnonzero(np.ptp(matrix, axis=0))
            matrix = matrix.take(varying_indices, axis=1)  # indexing would transpose in memory
            block_names = [block_names[index] for index in varying_indices]
        if block.labels and block_names:
            attributes[len(names)] = block.labels
        matrices.append(matrix.astype(np.float32) if matrix.dtype == np.uint8 else matrix)
        names += block_names
    if len(names) < input_size:
        kind = "means over blocks of neighbours" if pool else "numbers that ever change"
        add_note(
            f"An observation has {input_size:,} numbers. The analysis uses {len(names):,} {kind}."
        )
    if not names:
        return None
    joined = matrices[0] if len(matrices) == 1 else np.hstack(matrices)
    return FeatureMatrix(joined, names, attributes)


def _pool_block(block: FeatureBlock, max_size: int) -> tuple[Floats | Pixels, list[str]]:
    """Return the block average-pooled to at most `max_size` features, and their names.

    An image gets a lower resolution, and a vector becomes the means of its segments.
    """
    values = block.values
    shape = values.shape[1:]
    pooled_shape = list(shape)
    while math.prod(pooled_shape) > max_size:
        longest_axis = int(np.argmax(pooled_shape))
        pooled_shape[longest_axis] = math.ceil(pooled_shape[longest_axis] / 2)

    slice_names_by_axis = []
    for axis, (length, pooled_length) in enumerate(zip(shape, pooled_shape, strict=True), start=1):
        edges = np.arange(pooled_length + 1) * length // pooled_length
        if pooled_length < length:
            segments = np.split(values, edges[1:-1], axis)
            values = np.stack([segment.mean(axis) for segment in segments], axis)
        slice_names_by_axis.append(
            [str(start) if end == start + 1 else f"{start}:{end}" for start, end in pairwise(edges)]
        )
    names = [
        f"{block.name}[{', '.join(slice_names)}]" if slice_names else block.name
        for slice_names in product(*slice_names_by_axis)
    ]
    return values, names
