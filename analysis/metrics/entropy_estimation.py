"""Entropy from a sample, corrected for the outcomes that the sample misses or overcounts.

The estimator is that of Chao, Wang and Jost (2013). With probabilities p, counts k, n rows,
f1 singletons and f2 doubletons (outcomes that occur once and twice), it is, in nats:

    H = Σ p (ψ(n) − ψ(k)) + (f1 / n) Σ_{j ≥ 1} (1 − A)^j / (n + j − 1)
    A / (1 − A) = 2 (f2 + 1) / ((n − 1) (f1 − 1))

Rows of one episode are not independent. There, k and n are Kish's effective counts over blocks of
episodes, and f1 and f2 count the outcomes that occur in one and in two blocks.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from analysis.metrics.resampling import Blocks, Undefined
from bitspeak_core.arrays import Floats, Ints

MIN_REPEATED_OUTCOMES = 10
MAX_EXPONENT = 500  # keeps exp() finite
ENTROPY_TOLERANCE = 1e-9  # in bits: a variable with less entropy counts as constant


class Coverage(NamedTuple):
    """How well a sample covers its distribution.

    Attributes:
        unseen_mass: the Good-Turing estimate of the probability of the outcomes that it lacks.
        has_repeats: whether enough outcomes recur to extrapolate from.
        max_entropy: log₂ of the number of outcomes if there is no singleton, and else infinity.
    """

    unseen_mass: float
    has_repeats: bool
    max_entropy: float


def _compute_x_log_x(values: Floats) -> Floats:
    """Return x ln x, and 0 for 0. It is several times faster than `special.xlogy`."""
    return np.asarray(values * np.log(np.maximum(values, np.finfo(float).tiny)))


def _compute_log_bias(counts: Floats) -> Floats:
    """Return ln k − ψ(k) for k ≥ 1. The series is within 0.002, and much faster than digamma."""
    inverse = 1 / counts
    square = inverse * inverse
    return np.asarray(inverse / 2 + square * (1 / 12 - square / 160))


class Distributions:
    """The outcome counts of one or more distributions over the same rows, by block.

    Args:
        counts: [outcomes, blocks] weights, dense or sparse.
        blocks: the blocks of those columns.
        groups: [outcomes] index of the distribution that has each outcome. With None, all
            outcomes belong to one distribution.
    """

    def __init__(self, counts: Any, blocks: Blocks, groups: Ints | None = None) -> None:
        self._counts = counts
        self._blocks = blocks
        self._groups = groups

    @cached_property
    def _squared_counts(self) -> Any:
        return self._counts * self._counts

    @cached_property
    def _incidence(self) -> Any:
        return self._counts.sign() if sparse.issparse(self._counts) else np.sign(self._counts)

    @cached_property
    def _block_sizes(self) -> Floats:
        sizes = np.asarray(self._counts.sum(axis=0))
        distribution_count = 1 if self._groups is None else self._groups.max() + 1
        return sizes / distribution_count

    def _sum_groups(self, terms: Any) -> Floats:
        if self._groups is None:
            return np.array([terms.sum()], float)
        return np.asarray(np.bincount(self._groups, terms), float)

    def _count_occurrences(self, counts: Floats, block_mask: Floats) -> Floats:
        """Return the number of independent units, blocks or rows, that have each outcome."""
        return np.asarray(self._incidence @ block_mask) if self._blocks.is_clustered else counts

    def measure_coverage(self) -> Coverage:
        """Return the coverage of the worst sampled distribution."""
        block_mask = np.ones(self._counts.shape[1])
        counts = self._counts @ block_mask
        if not counts.any():
            raise Undefined("there are no messages")
        occurrences = self._count_occurrences(counts, block_mask)
        unseen_mass = self._sum_groups(counts * (occurrences == 1)) / self._block_sizes.sum()
        has_repeats = self._sum_groups(occurrences > 1) >= MIN_REPEATED_OUTCOMES
        return Coverage(
            unseen_mass=float(unseen_mass.max()),
            has_repeats=bool((has_repeats | (unseen_mass < 0.5)).all()),
            max_entropy=math.inf if unseen_mass.any() else math.log2(np.count_nonzero(counts)),
        )

    def compute_entropies(self, block_mask: Floats, corrected: bool) -> Floats:
        """Return the [distributions] entropies in bits, on the blocks where `block_mask` is 1."""
        row_count = self._block_sizes @ block_mask
        if not row_count:
            raise Undefined("there are no messages")
        counts = self._counts @ block_mask
        nats = -self._sum_groups(_compute_x_log_x(counts / row_count))
        if corrected:
            nats = self._correct_bias(nats, counts, block_mask)
        return np.asarray(nats / math.log(2))

    def compute_entropy(self, block_mask: Floats, corrected: bool) -> float:
        """Return the entropy of the only distribution."""
        return float(self.compute_entropies(block_mask, corrected).item())

    def _correct_bias(self, plug_in: Floats, counts: Floats, block_mask: Floats) -> Floats:
        """Return the module's formula in nats, from the [distributions] plug-in entropies."""
        row_count = self._block_sizes @ block_mask
        unit_count = row_count
        effective_total = row_count
        effective_counts = counts
        if self._blocks.is_clustered:
            unit_count = np.count_nonzero(self._block_sizes * block_mask)
            effective_total = row_count**2 / (self._block_sizes**2 @ block_mask)
            effective_counts = counts * counts / np.maximum(self._squared_counts @ block_mask, 1)
        bias = self._sum_groups(counts * _compute_log_bias(np.maximum(effective_counts, 1)))
        bias = np.maximum(bias / row_count - _compute_log_bias(effective_total), 0)

        occurrences = self._count_occurrences(counts, block_mask)
        is_singleton = occurrences == 1
        singletons = self._sum_groups(is_singleton)
        doubletons = self._sum_groups(occurrences == 2)
        odds = 2 * (doubletons + 1) / np.maximum((unit_count - 1) * (singletons - 1), 1e-9)
        decay = np.log1p(odds)  # −ln(1 − A)
        # The sum over j, as an integral from j = 1/2.
        exponent = np.minimum(decay * (unit_count - 0.5), MAX_EXPONENT)
        tail = np.exp(exponent - decay / 2) * special.exp1(exponent)
        singleton_counts = counts * is_singleton
        singleton_rows = self._sum_groups(singleton_counts)
        entropies = plug_in + bias + tail * singleton_rows / row_count
        if self._blocks.is_clustered:
            # How long a singleton lasts in its episode is noise, so each counts as their mean.
            mean_length = singleton_rows / np.maximum(singletons, 1)
            length_terms = self._sum_groups(_compute_x_log_x(singleton_counts))
            entropies += (length_terms - special.xlogy(singleton_rows, mean_length)) / row_count
        return np.asarray(entropies)
