"""Distances between messages and between observations, for topographic similarity."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist, cpdist

from analysis.messages import PAD, Messages
from analysis.metrics.features import DiscretizedFeatures
from analysis.metrics.resampling import Undefined
from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.errors import BadInput, format_suggestion

MESSAGE_DISTANCES = ("auto", "hamming", "edit", "normalised-edit")
OBSERVATION_DISTANCES = ("auto", "hamming", "euclidean", "standardised-euclidean", "cosine")
# `auto` standardizes if half of the features' deviations are this many times below the largest.
MAX_SCALE_RATIO = 10
COSINE_DECIMALS = 12  # rounding keeps equal distances tied
CHUNK_CELLS = 2**15
CHUNK_FEATURES = 1000


@dataclass(frozen=True)
class TopsimOptions:
    """The options of topographic similarity. The field names are keys in `analyze`'s results.

    Attributes:
        messages: one of MESSAGE_DISTANCES.
        observations: one of OBSERVATION_DISTANCES.
        all_pairs: whether to use every pair of rows, including those with identical observations.
    """

    messages: str = "auto"
    observations: str = "auto"
    all_pairs: bool = False

    @classmethod
    def from_names(cls, messages: str, observations: str, all_pairs: bool) -> TopsimOptions:
        """Return the options for the distance names that a user typed, or raise `BadInput`."""
        return cls(
            _parse_distance_name(messages, "message", MESSAGE_DISTANCES),
            _parse_distance_name(observations, "observation", OBSERVATION_DISTANCES),
            all_pairs,
        )

    def resolve_auto(self, messages: Messages, features: DiscretizedFeatures) -> TopsimOptions:
        """Return a copy in which each `auto` is replaced by the default distance for this data."""
        message_distance = self.messages
        if message_distance == "auto":
            message_distance = "hamming" if messages.is_bits else "edit"
        observation_distance = self.observations
        if observation_distance == "auto":
            observation_distance = _select_observation_distance(features)
        return TopsimOptions(message_distance, observation_distance, self.all_pairs)


def _parse_distance_name(text: str, operand: str, choices: tuple[str, ...]) -> str:
    name = text.strip().lower().replace("_", "-").replace("ized", "ised")
    if name not in choices:
        raise BadInput(f"unknown {operand} distance '{text}'. {format_suggestion(name, choices)}")
    return name


def _compute_variances(observations: Floats, attributes: Collection[int]) -> Floats:
    """Return each feature's variance. That of an attribute is the sum over its one-hot vector."""
    variances = np.zeros(observations.shape[1])
    for index, column in enumerate(observations.T):
        if index in attributes:
            probabilities = np.bincount(column.astype(int)) / len(column)
            variances[index] = 1 - probabilities @ probabilities
        elif np.ptp(column) > 0:
            variances[index] = column.var(dtype=float)
    return variances


def _select_observation_distance(features: DiscretizedFeatures) -> str:
    if features.record.has_image:
        # Intensities are integers with few values, but they are quantities in one unit.
        return "euclidean"
    if all(map(features.is_categorical, range(features.count))):
        return "hamming"
    deviations = np.sqrt(_compute_variances(features.values, features.record.attributes))
    deviations = deviations[deviations > 0]
    is_dominated = deviations * MAX_SCALE_RATIO < deviations.max()
    return "standardised-euclidean" if is_dominated.mean() >= 0.5 else "euclidean"


def compute_message_distances(
    kind: str, messages: Messages, first_rows: Ints, second_rows: Ints
) -> Ints | Floats:
    """Return the distance between the messages of each pair of rows.

    Args:
        kind: `hamming`, under which the padding of a short message counts as symbols; `edit`, the
            Levenshtein distance; or `normalised-edit`, which divides that by the mean length.
        messages: the message of each row.
        first_rows, second_rows: row indices, which broadcast to the shape of the result.
    """
    first_codes = messages.codes[first_rows]
    second_codes = messages.codes[second_rows]
    if kind == "hamming":
        return _count_differing_symbols(messages, first_codes, second_codes)
    edit_counts = _count_edits(messages, first_codes, second_codes)
    if kind == "edit":
        return np.asarray(edit_counts, np.int32)
    lengths = (messages.table != PAD).sum(axis=1)
    length_sums = lengths[first_codes] + lengths[second_codes]
    return np.asarray(2 * edit_counts / length_sums.clip(min=1))


def _count_differing_symbols(messages: Messages, first_codes: Ints, second_codes: Ints) -> Ints:
    shape = np.broadcast_shapes(first_codes.shape, second_codes.shape)
    counts = np.zeros(shape, np.min_scalar_type(messages.width))
    if messages.is_bits:
        for byte_column in np.packbits(messages.table > 0, axis=1).T:
            counts += np.bitwise_count(byte_column[first_codes] ^ byte_column[second_codes])
    else:
        for column in messages.table.T:
            counts += column[first_codes] != column[second_codes]
    return counts


def _count_edits(messages: Messages, first_codes: Ints, second_codes: Ints) -> Any:
    pair_count = math.prod(np.broadcast_shapes(first_codes.shape, second_codes.shape))
    # With few distinct messages, the full distance matrix is cheaper than one distance per pair.
    if len(messages.table) ** 2 < 4 * pair_count:
        sequences = messages.to_lists()
        return cdist(sequences, sequences, scorer=Levenshtein.distance)[first_codes, second_codes]
    used_codes = np.union1d(first_codes, second_codes)
    sequence_by_code = dict(zip(used_codes.tolist(), messages.to_lists(used_codes), strict=True))
    first_sequences = [sequence_by_code[code] for code in first_codes.tolist()]
    second_sequences = [sequence_by_code[code] for code in second_codes.tolist()]
    return cpdist(first_sequences, second_sequences, scorer=Levenshtein.distance)


def compute_observation_distances(
    kind: str,
    observations: Floats,
    attributes: Collection[int],
    first_rows: Ints,
    second_rows: Ints,
) -> Ints | Floats:
    """Return the distance between the observations of each pair of rows.

    Euclidean distances are returned squared, since only their ranks are used.

    Args:
        kind: one of OBSERVATION_DISTANCES other than `auto`.
        observations: [rows, features].
        attributes: the indices of the features that have no scale. Except under `hamming`, each
            counts as its one-hot vector.
        first_rows, second_rows: row indices, which broadcast to the shape of the result.
    """
    feature_count = observations.shape[1]
    if kind == "hamming":
        counts = _sum_over_features(np.not_equal, observations, first_rows, second_rows)
        return counts.astype(np.min_scalar_type(feature_count))

    is_attribute = np.isin(np.arange(feature_count), list(attributes))
    if kind == "cosine":
        numeric_values = observations[:, ~is_attribute].astype(float)
        attribute_codes = observations[:, is_attribute]
        return _compute_cosine_distances(numeric_values, attribute_codes, first_rows, second_rows)

    weights: Floats = np.ones(feature_count)
    if kind == "standardised-euclidean":
        variances = _compute_variances(observations, attributes)
        weights = 1 / np.where(variances > 0, variances, 1)
    # Two different one-hot vectors have a squared distance of 2.
    distances = _sum_over_features(
        np.not_equal,
        observations[:, is_attribute],
        first_rows,
        second_rows,
        2 * weights[is_attribute],
    )
    # A float64 copy of all the features of an image would take gigabytes.
    numeric_features = np.flatnonzero(~is_attribute)
    for start in range(0, len(numeric_features), CHUNK_FEATURES):
        features = numeric_features[start : start + CHUNK_FEATURES]
        values = _select_columns(observations, features).astype(float, order="C")
        distances += _sum_over_features(
            _square_difference, values, first_rows, second_rows, weights[features]
        )
    return distances


def _select_columns(values: Floats, columns: Ints) -> Floats:
    """Return `values[:, columns]` for sorted `columns`, as a view if they are consecutive."""
    if columns[-1] - columns[0] == len(columns) - 1:
        return values[:, columns[0] : columns[-1] + 1]
    return values[:, columns]


def _compute_cosine_distances(
    numeric_values: Floats, attribute_codes: Floats, first_rows: Ints, second_rows: Ints
) -> Floats:
    squared_norms = np.square(numeric_values).sum(axis=1) + attribute_codes.shape[1]
    if not squared_norms.all():
        raise Undefined("an observation of all zeros has no cosine distance")
    dot_products = _sum_over_features(np.multiply, numeric_values, first_rows, second_rows)
    dot_products += _sum_over_features(np.equal, attribute_codes, first_rows, second_rows)
    norm_products = np.sqrt(squared_norms[first_rows] * squared_norms[second_rows])
    return np.asarray(np.round(1 - dot_products / norm_products, COSINE_DECIMALS))


def _square_difference(first: Floats, second: Floats) -> Floats:
    difference = first - second
    return np.square(difference, out=difference)


def _sum_over_features(
    compare: Callable[[Floats, Floats], Any],
    values: Floats,
    first_rows: Ints,
    second_rows: Ints,
    weights: Floats | None = None,
) -> Floats:
    """Return the weighted sum of `compare` over the columns of `values`, for each pair of rows.

    It gathers whole rows, in chunks that fit the CPU cache, so that wide observations stay fast.
    """
    first_rows, second_rows = np.broadcast_arrays(first_rows, second_rows)
    shape = first_rows.shape
    totals = np.zeros(first_rows.size)
    if not values.shape[1]:
        return totals.reshape(shape)
    values = np.ascontiguousarray(values)
    if weights is None:
        weights = np.ones(values.shape[1])
    first_rows = first_rows.ravel()
    second_rows = second_rows.ravel()
    chunk_size = max(CHUNK_CELLS // values.shape[1], 1)
    for start in range(0, len(totals), chunk_size):
        chunk = slice(start, start + chunk_size)
        terms = compare(
            values.take(first_rows[chunk], axis=0), values.take(second_rows[chunk], axis=0)
        )
        # Unlike BLAS, einsum sums every row in the same order, so equal pairs stay tied.
        totals[chunk] = np.einsum("ij,j->i", terms, weights)
    return totals.reshape(shape)
