"""Tests of whether messages for one action are closer together than those for different actions.

Both tests are on the lexicon: each distinct message counts once, in the group of its meaning.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from analysis.messages import Messages, encode_one_hot, factorize_values
from analysis.metrics.lexicon import NO_MEANING, parse_lexicon
from analysis.metrics.resampling import Undefined
from bitspeak_core.arrays import Floats, Ints

PERMUTATION_COUNT = 999
MAX_PERMUTED_SYMBOLS = 100_000  # a larger lexicon is tested on a random subset of this size
MIN_PERMUTED_MESSAGES = 100  # the minimum of that subset, however long the messages are
MAX_GROUPS = 1000
MIN_VARIANCE = 1e-18
NO_SYNONYMS_REASON = "no two messages have the same meaning"


class HammingTest(NamedTuple):
    """The mean distances within and between groups, Student's t, and its two-sided p-value."""

    intra_mean: float
    inter_mean: float
    t: float
    p: float


class PermutationTest(NamedTuple):
    """The Hamming effect, and its one-sided p-value."""

    effect: float
    p: float


class HammingGroups:
    """Hamming distances between groups of distinct messages, for any assignment of meanings.

    Each method takes `meanings`: the [distinct messages] action codes, or NO_MEANING for a
    message that is in no group.
    """

    def __init__(self, messages: Messages) -> None:
        if not messages.is_fixed_length:
            raise Undefined("Hamming distance needs messages of one length")
        self._table = messages.table
        self._length = messages.width
        self._one_hot, _ = encode_one_hot(messages.table)
        if self._one_hot.shape[1] <= 2 * messages.width:  # at least half of it is nonzero
            self._one_hot = self._one_hot.toarray()

    def sum_distances(self, meanings: Ints) -> tuple[Floats, Ints]:
        """Return the [groups, groups] summed distances, self-pairs included, and [groups] sizes.

        The distance of two messages is their length minus the dot product of their one-hot
        vectors, so the sums need only each group's symbol counts.
        """
        message_indices = np.flatnonzero(meanings != NO_MEANING)
        group_indices, group_count = factorize_values(meanings[message_indices])
        if not 2 <= group_count <= MAX_GROUPS:
            raise Undefined(f"it needs 2 to {MAX_GROUPS:,} meanings, and there are {group_count}")
        membership = sparse.csr_array(
            (np.ones(len(message_indices)), (group_indices, message_indices)),
            shape=(group_count, len(meanings)),
        )
        symbol_counts = membership @ self._one_hot
        sizes = np.bincount(group_indices)
        return np.outer(sizes, sizes) * self._length - symbol_counts @ symbol_counts.T, sizes

    def compute_mean_distances(self, meanings: Ints) -> tuple[Floats, Floats]:
        """Return the mean distance within each group, with self-pairs, and between every two."""
        sums, sizes = self.sum_distances(meanings)
        means = sums / np.outer(sizes, sizes)
        return means.diagonal(), means[np.triu_indices(len(sizes), k=1)]

    def compute_effect(self, meanings: Ints) -> float:
        """Return (between − within) / overall, of mean distances between different messages."""
        sums, sizes = self.sum_distances(meanings)
        message_count = int(sizes.sum())
        pair_count = message_count * (message_count - 1)
        within_pair_count = int(sizes @ (sizes - 1))
        if not within_pair_count:
            raise Undefined(NO_SYNONYMS_REASON)
        between_mean = (sums.sum() - sums.trace()) / (pair_count - within_pair_count)
        within_mean = sums.trace() / within_pair_count
        overall_mean = sums.sum() / pair_count
        return float((between_mean - within_mean) / overall_mean)

    def compute_permutation_p(self, meanings: Ints, seed: int) -> float:
        """Return the one-sided p-value of the summed distance within groups.

        It is the fraction of permutations of `meanings`, the identity included, for which that
        sum is at most the observed one.
        """
        self.compute_effect(meanings)  # raises Undefined where the test has no meaning
        rng = np.random.default_rng(seed)
        max_messages = max(MAX_PERMUTED_SYMBOLS // self._length, MIN_PERMUTED_MESSAGES)
        message_indices = rng.permutation(np.flatnonzero(meanings != NO_MEANING))[:max_messages]
        one_hot, _ = encode_one_hot(self._table[message_indices])
        labels, group_count = factorize_values(meanings[message_indices])
        # [messages, length]. Adding a label gives the index of a (position, symbol, group) cell.
        columns = one_hot.indices.reshape(len(message_indices), -1).astype(np.int64)
        cell_offsets = columns * group_count
        use_bincount = group_count * one_hot.shape[1] <= 4 * cell_offsets.size

        def count_matches(labels: Ints) -> int:
            """Return the number of equal symbols over all pairs within groups."""
            cells = (cell_offsets + labels[:, None]).ravel()
            counts = np.bincount(cells) if use_bincount else np.unique(cells, return_counts=True)[1]
            return int(counts @ counts)

        observed_matches = count_matches(labels)
        extreme_count = sum(
            count_matches(rng.permutation(labels)) >= observed_matches
            for _ in range(PERMUTATION_COUNT)
        )
        return (1 + extreme_count) / (1 + PERMUTATION_COUNT)


def compute_t_test(within: Floats, between: Floats) -> tuple[float, float]:
    """Return Student's t with equal variances, and its two-sided p-value.

    Args:
        within: [groups] mean distance within each group.
        between: [pairs of groups] mean distance between every two.
    """
    if not within.any():
        raise Undefined(NO_SYNONYMS_REASON)
    if max(within.var(), between.var()) < MIN_VARIANCE:
        raise Undefined("the group means do not vary")
    # scipy.stats takes longer to import than a run takes to analyze.
    degrees_of_freedom = len(within) + len(between) - 2
    sum_of_squares = len(within) * within.var() + len(between) * between.var()
    pooled_variance = sum_of_squares / degrees_of_freedom
    standard_error = np.sqrt(pooled_variance * (1 / len(within) + 1 / len(between)))
    t = (within.mean() - between.mean()) / standard_error
    return float(t), float(2 * special.stdtr(degrees_of_freedom, -abs(t)))


def mean_hamming(first: Any, second: Any) -> float:
    """Return the mean Hamming distance over all pairs from two sets, in linear time.

    Args:
        first: [n, symbols] messages.
        second: [m, symbols] messages of the same length.
    """
    messages = Messages.from_values([*first, *second], one_hot=False)
    # One table row for each message, so that duplicates count each time.
    expanded = replace(messages, table=messages.table[messages.codes])
    is_second = np.arange(len(messages.codes)) >= len(first)
    sums, _ = HammingGroups(expanded).sum_distances(is_second.astype(int))
    return float(sums[0, 1] / (len(first) * len(second)))


def hamming_test(messages: Any, actions: Any, weights: Any = None) -> HammingTest:
    """Return the t-test of the mean distances within groups against those between groups.

    It is the test in section 3.5 of the paper that docs/paper.md reproduces. Its means are not
    independent, so its p-value is not valid: use `permutation_test` for inference.

    Args:
        messages: [rows, symbols] messages of one length.
        actions: [rows] the action that followed each.
        weights: [rows] counts, or probabilities.
    """
    parsed_messages, meanings = parse_lexicon(messages, actions, weights)
    within, between = HammingGroups(parsed_messages).compute_mean_distances(meanings)
    t, p = compute_t_test(within, between)
    return HammingTest(float(within.mean()), float(between.mean()), t, p)


def permutation_test(
    messages: Any, actions: Any, weights: Any = None, seed: int = 0
) -> PermutationTest:
    """Return the Hamming effect, and its p-value under permutations of the messages' meanings.

    The effect is (between − within) / overall, of mean distances between different messages.

    Args:
        messages, actions, weights: as for `hamming_test`.
        seed: seeds the permutations.
    """
    parsed_messages, meanings = parse_lexicon(messages, actions, weights)
    groups = HammingGroups(parsed_messages)
    effect = groups.compute_effect(meanings)
    return PermutationTest(effect, groups.compute_permutation_p(meanings, seed))
