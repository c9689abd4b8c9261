"""Counts by block, from which a metric is resampled without another pass over the rows.

A block is a random set of whole episodes. A `Statistic` is a metric as a function of a [blocks]
mask, which is 1.0 for each block in a subsample and 0.0 for the others. `counts @ block_mask`
turns [outcomes, blocks] counts into the subsample's [outcomes] counts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from analysis.messages import factorize_values
from analysis.record import TeamRecord
from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.errors import BadInput

MAX_BLOCKS = 32
LONG_LOG_ROWS = 200_000  # a longer log gets half as many blocks, and so half as many resamples
MIN_CLUSTERS = 4  # with fewer episodes, the correction treats rows as independent
MIN_SAMPLE_ROWS = 30  # fewer rows get no bias correction
MIN_CORRECTION = 0.01  # below it the plug-in value is reported, as other tools report it
MAX_UNSEEN_MASS = 0.25  # above it, a correction leaves a bias of unknown size
SMALL_TABLE_CELLS = 2**16  # a table of counts up to this size is always dense

Statistic = Callable[[Floats], float]


class Undefined(ValueError):
    """The metric has no value for this data. The message gives the reason."""


@dataclass(frozen=True)
class Estimator:
    """A statistic with a bias correction. Calling it gives the corrected value, unclipped.

    Attributes:
        compute: returns the value for a [blocks] mask, with the correction or without.
        is_corrected: whether the correction applies to this log.
        maximum: the upper bound of the reported value. The lower bound is 0.
        unseen_mass: the estimated probability of the outcomes that the log lacks.
        value_error: the reason why only the plug-in value exists, if so.
        interval_error: the reason why there is no interval, if so.
    """

    compute: Callable[[Floats, bool], float]
    is_corrected: bool
    maximum: float = math.inf
    unseen_mass: float = 0.0
    value_error: str | None = None
    interval_error: str | None = None

    @classmethod
    def create_maximum(cls, estimators: list[Estimator]) -> Estimator:
        """Return the estimator of the largest of these quantities that the log can estimate."""
        usable = [estimator for estimator in estimators if not estimator.value_error]
        if not usable:
            usable = estimators

        def compute_maximum(block_mask: Floats, corrected: bool) -> float:
            return max(estimator.compute(block_mask, corrected) for estimator in usable)

        return cls(
            compute_maximum,
            is_corrected=usable[0].is_corrected,
            maximum=max(estimator.maximum for estimator in usable),
            unseen_mass=max(estimator.unseen_mass for estimator in usable),
            value_error=usable[0].value_error,
        )

    def __call__(self, block_mask: Floats) -> float:
        return self.compute(block_mask, self.is_corrected)

    def compute_reported_value(self, block_mask: Floats, corrected: bool) -> float:
        """Return the value, clipped to its bounds. A correction under MIN_CORRECTION is dropped."""
        plug_in = self._clip_value(self.compute(block_mask, False))
        if not (corrected and self.is_corrected):
            return plug_in
        if self.value_error:
            raise Undefined(self.value_error)
        value = self._clip_value(self(block_mask))
        return value if abs(value - plug_in) >= MIN_CORRECTION else plug_in

    def _clip_value(self, value: float) -> float:
        return min(max(0.0, value), self.maximum)


@dataclass(frozen=True)
class Blocks:
    """A partition of a log's rows into the blocks that are resampled.

    Attributes:
        row_blocks: [rows] the block index of each row.
        count: the number of blocks.
        weights: [rows] weights, or None if each row counts once.
        is_clustered: whether rows are correlated within episodes.
    """

    row_blocks: Ints
    count: int
    weights: Floats | None = None
    is_clustered: bool = False

    @classmethod
    def create_single(cls, row_count: int, weights: Any = None) -> Blocks:
        """Return one block of all rows, which gives values but no intervals."""
        if not row_count:
            raise Undefined("there are no messages")
        parsed_weights = None if weights is None else parse_weights(weights)
        return cls(np.zeros(row_count, np.int32), count=1, weights=parsed_weights)

    @classmethod
    def from_record(cls, record: TeamRecord, seed: int, resampled: bool) -> Blocks:
        """Assign episodes, or else rows, at random to a power-of-two number of blocks.

        Unless `resampled`, independent rows form one block, which is enough for a value.
        """
        if not len(record) or (record.episodes is None and not resampled):
            return cls.create_single(len(record), record.weights)
        episodes = np.arange(len(record)) if record.episodes is None else record.episodes
        row_units, unit_count = factorize_values(episodes)
        max_count = MAX_BLOCKS // 2 if len(record) > LONG_LOG_ROWS else MAX_BLOCKS
        count = min(2 ** int(math.log2(unit_count)), max_count)
        unit_blocks = (np.random.default_rng(seed).permutation(unit_count) % count).astype(np.int32)
        is_clustered = MIN_CLUSTERS <= unit_count < len(record)
        return cls(unit_blocks[row_units], count, record.weights, is_clustered)

    @property
    def is_sample(self) -> bool:
        """Whether the rows are a sample of known size, large enough to correct an estimate."""
        return self.weights is None and len(self.row_blocks) >= MIN_SAMPLE_ROWS

    @property
    def full_mask(self) -> Floats:
        """The [blocks] mask that selects the whole log."""
        return np.ones(self.count)

    def select_rows(self, rows: Any) -> Blocks:
        """Return the blocks of the rows that a mask, a slice or an index array selects."""
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, row_blocks=self.row_blocks[rows], weights=weights)

    def count_codes(self, codes: Ints, size: int) -> Any:
        """Return the [size, blocks] weight of each of the [rows] `codes` in each block."""
        return count_cells(codes, self.row_blocks, (size, self.count), self.weights)

    def evaluate_statistic(self, statistic: Statistic, corrected: bool = True) -> float:
        """Return the value on the whole log: the plug-in value if `corrected` is false."""
        if isinstance(statistic, Estimator):
            return statistic.compute_reported_value(self.full_mask, corrected)
        return statistic(self.full_mask)


def parse_weights(weights: Any) -> Floats:
    """Return a user's weights as a [rows] array, or raise `BadInput`."""
    parsed = np.asarray(weights, float)
    if parsed.ndim != 1 or not (np.isfinite(parsed).all() and (parsed >= 0).all() and parsed.any()):
        raise BadInput("weights must be one finite number per row, 0 or more, and not all 0")
    return parsed


def count_cells(rows: Ints, columns: Ints, shape: tuple[int, int], weights: Floats | None) -> Any:
    """Return a contingency table: a dense matrix where that is small, and else a sparse one.

    Args:
        rows: [samples] each sample's row in the table.
        columns: [samples] each sample's column.
        shape: the table's shape.
        weights: [samples] weights, or None to count each sample once.
    """
    _check_equal_lengths(rows, columns)
    cell_count = shape[0] * shape[1]
    if cell_count <= max(len(rows), SMALL_TABLE_CELLS):
        cells = rows.astype(np.int64) * shape[1] + columns
        return np.bincount(cells, weights, minlength=cell_count).reshape(shape).astype(float)
    if weights is None:
        weights = np.ones(len(rows))
    return sparse.csr_array((weights, (rows, columns)), shape)


def _check_equal_lengths(first: Ints, second: Ints) -> None:
    if len(first) != len(second):
        raise ValueError(
            f"the arrays have {len(first)} and {len(second)} rows, and must have equal lengths"
        )


@dataclass(frozen=True)
class JointCounts:
    """The joint counts of two variables, for the pairs of codes that occur.

    Attributes:
        first: [pairs] each pair's code of the first variable.
        second: [pairs] each pair's code of the second variable.
        counts: [pairs, blocks] weights, dense or sparse.
    """

    first: Ints
    second: Ints
    counts: Any

    @classmethod
    def from_codes(cls, first: Ints, second: Ints, blocks: Blocks) -> JointCounts:
        """Count the pairs in two [rows] arrays of codes."""
        _check_equal_lengths(first, second)
        second_size = int(second.max(initial=0)) + 1
        pair_codes, pair_count = factorize_values(first.astype(np.int64) * second_size + second)
        pair_firsts = np.zeros(pair_count, np.int64)
        pair_firsts[pair_codes] = first
        pair_seconds = np.zeros(pair_count, np.int64)
        pair_seconds[pair_codes] = second
        return cls(pair_firsts, pair_seconds, blocks.count_codes(pair_codes, pair_count))
