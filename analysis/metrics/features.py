"""Observed features as discrete levels: their values where those repeat, and else bins."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from analysis.messages import factorize_values, find_representative_rows
from analysis.record import TeamRecord
from bitspeak_core.arrays import Floats, Ints

BIN_COUNT = 8
MAX_INTEGER_CATEGORIES = 256
MAX_REAL_CATEGORIES = 32
MIN_MEAN_REPEATS = 5
MAX_UNREPEATED_FRACTION = 0.05
# A sample with replacement that expects this many collisions has none with probability 0.01.
MIN_EXPECTED_COLLISIONS = 4.6


class Levels(NamedTuple):
    """One discrete feature: its [rows] codes, and the number of levels."""

    codes: Ints
    size: int


def is_categorical(column: Floats) -> bool:
    """Return whether a column has few distinct values: 256 integers, or 32 reals that repeat."""
    if np.array_equal(column, np.rint(column)):
        return len(np.unique(column)) <= MAX_INTEGER_CATEGORIES
    value_count = len(np.unique(column))
    return value_count <= max(2, min(MAX_REAL_CATEGORIES, len(column) // 2))


def _has_recurring_values(column: Floats, episodes: Ints | None) -> bool:
    """Return whether the values recur across episodes. A constant of one episode does not."""
    if len(np.unique(column)) * MIN_MEAN_REPEATS > len(column):
        return False
    codes = factorize_values(column)[0]
    if episodes is not None:
        pair_codes, pair_count = factorize_values(np.column_stack([codes, episodes]))
        codes = codes[find_representative_rows(pair_codes, pair_count)]
    counts = np.bincount(codes)
    if counts.mean() < MIN_MEAN_REPEATS:
        return False
    return bool(np.count_nonzero(counts == 1) <= MAX_UNREPEATED_FRACTION * len(codes))


def assign_bins(column: Floats, weights: Floats | None = None) -> Levels:
    """Return the quantile bins of a [rows] column.

    A value with more than 1 / BIN_COUNT of the weight gets a separate bin. The other rows are
    split into BIN_COUNT bins of equal weight.
    """
    masses: Floats | Ints
    if weights is None:
        values, masses = np.unique(column, return_counts=True)
    else:
        values, codes = np.unique(column, return_inverse=True)
        masses = np.bincount(codes, weights)
    edges = []
    for _ in range(BIN_COUNT):
        is_frequent = masses * BIN_COUNT > masses.sum()
        if not is_frequent.any():
            break
        edges += [values[is_frequent], np.nextafter(values[is_frequent], np.inf)]
        masses = np.where(is_frequent, 0, masses)
    if masses.any():
        quantiles = np.arange(1, BIN_COUNT) * masses.sum() / BIN_COUNT
        edges.append(values[np.searchsorted(masses.cumsum(), quantiles, side="right")])
    bins = np.zeros(len(column), np.uint8)
    for edge in np.unique(np.concatenate(edges)):
        bins += column >= edge
    return Levels(bins, int(bins.max()) + 1)


class DiscretizedFeatures:
    """The observed features of a record, each discretized on first use.

    Args:
        record: a record that has observations.

    Attributes:
        values: the [rows, features] observations.
        count: the number of features.
    """

    def __init__(self, record: TeamRecord) -> None:
        self.record = record
        self.values: Floats = np.asarray(record.observations)
        self.count: int = self.values.shape[1]
        self._is_binned: dict[int, bool] = {}
        self._levels: dict[int, Levels] = {}

    def is_categorical(self, feature: int) -> bool:
        """Return whether a feature is an attribute or has few distinct values."""
        return feature in self.record.attributes or is_categorical(self._get_column(feature))

    def is_binned(self, feature: int) -> bool:
        """Return whether a feature's levels are quantile bins and not its values."""
        if feature not in self._is_binned:
            self._is_binned[feature] = not (
                self.is_categorical(feature)
                or _has_recurring_values(self._get_column(feature), self.record.episodes)
            )
        return self._is_binned[feature]

    def get_levels(self, feature: int) -> Levels:
        """Return a feature's [rows] discrete levels."""
        if feature not in self._levels:
            column = self._get_column(feature)
            if self.is_binned(feature):
                self._levels[feature] = assign_bins(column, self.record.weights)
            else:
                self._levels[feature] = Levels(*_factorize_column(column))
        return self._levels[feature]

    @cached_property
    def enumerated_items(self) -> Ints | None:
        """The [rows] item codes if the log enumerates items, or None if it may be a sample."""
        grid_size = 1
        for feature in range(self.count):
            if self.is_binned(feature):
                return None
            grid_size *= self.get_levels(feature).size
            # There are no more items than rows, so an image is ruled out after a few pixels.
            if grid_size > _get_max_enumerated_grid(len(self.values)):
                return None
        columns = [self.get_levels(feature).codes for feature in range(self.count)]
        items, item_count = factorize_values(np.column_stack(columns))
        is_uniform = np.ptp(np.bincount(items)) == 0
        return items if is_uniform and grid_size <= _get_max_enumerated_grid(item_count) else None

    def _get_column(self, feature: int) -> Floats:
        return np.ascontiguousarray(self.values[:, feature])


def _get_max_enumerated_grid(item_count: int) -> float:
    """Return the largest grid of feature values that equally frequent items may enumerate.

    They must cover all of it, or be so many that a random sample would have had collisions.
    """
    return max(item_count, item_count**2 / (2 * MIN_EXPECTED_COLLISIONS))


def _factorize_column(column: Floats) -> tuple[Ints, int]:
    """Return `factorize_values(column)`, casting small integers first since they need no sort."""
    if np.abs(column).max() < 2**31 and np.array_equal(column, np.rint(column)):
        return factorize_values(column.astype(np.int64))
    return factorize_values(column)


def is_function_of(outputs: Ints, inputs: Ints) -> bool:
    """Return whether all rows with the same input code have the same output code."""
    representatives = find_representative_rows(inputs, int(inputs.max()) + 1)
    return np.array_equal(outputs, outputs[representatives][inputs])
