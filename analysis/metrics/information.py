"""Entropy, mutual information and redundancy, in bits.

A code is an integer from 0 that stands for one distinct value. Where `exact` is true, the rows are
the whole distribution and no sample of it, so no bias correction applies.
"""

import math

import numpy as np

from analysis.messages import Messages, factorize_values
from analysis.metrics.entropy_estimation import ENTROPY_TOLERANCE, Distributions
from analysis.metrics.features import is_function_of
from analysis.metrics.resampling import MAX_UNSEEN_MASS, Blocks, Estimator, JointCounts, Undefined
from bitspeak_core.arrays import Floats, Ints

FEW_REPEATS_REASON = "almost no value occurs twice, so the log is too short to estimate it"


def compute_entropy_terms(probabilities: Floats) -> Floats:
    """Return −p log₂ p elementwise, and 0 where p is 0."""
    return -probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))


def compute_plug_in_entropy(counts: Floats | Ints) -> float:
    """Return −Σ p log₂ p for the empirical distribution of [outcomes] counts."""
    total = counts.sum()
    if not total:
        raise Undefined("there are no messages")
    probabilities = counts[counts > 0] / total
    return abs(float(probabilities @ np.log2(probabilities)))


def compute_binary_entropy(probabilities: Floats) -> Floats:
    """Return −p log₂ p − (1 − p) log₂ (1 − p) elementwise."""
    return compute_entropy_terms(probabilities) + compute_entropy_terms(1 - probabilities)


def get_capacity_bits(messages: Messages) -> float:
    """Return the maximum entropy. For symbols it is infinite, since a log may lack some."""
    return float(messages.width) if messages.is_bits else math.inf


def is_enumerated(outputs: Ints, items: Ints | None) -> bool:
    """Return whether each item occurs equally often, and always with the same output.

    Args:
        outputs: [rows] codes.
        items: [rows] codes, or None if the rows have no discrete items.
    """
    if items is None:
        return False
    counts = np.bincount(items)
    return bool(np.ptp(counts[counts > 0]) == 0) and is_function_of(outputs, items)


def _tabulate_marginal(codes: Ints, blocks: Blocks) -> Distributions:
    return Distributions(blocks.count_codes(codes, int(codes.max(initial=0)) + 1), blocks)


def _tabulate_joint(first: Ints, second: Ints, blocks: Blocks) -> Distributions:
    return Distributions(JointCounts.from_codes(first, second, blocks).counts, blocks)


def create_entropy_estimator(messages: Messages, blocks: Blocks, exact: bool) -> Estimator:
    """Return the estimator of H(M) = −Σ p(m) log₂ p(m)."""
    distribution = _tabulate_marginal(messages.codes, blocks)
    coverage = distribution.measure_coverage()
    is_all_distinct = np.bincount(messages.codes).max() == 1
    return Estimator(
        distribution.compute_entropy,
        is_corrected=blocks.is_sample and not (exact or is_all_distinct),
        maximum=min(get_capacity_bits(messages), coverage.max_entropy),
        unseen_mass=coverage.unseen_mass,
    )


def _estimate_shuffled_information(first: Ints, second: Ints) -> float:
    """Return the estimate of I(X; Y) for shuffled pairs. It depends only on the sorted counts."""
    first = _sort_by_frequency(first)
    second = _sort_by_frequency(second)
    blocks = Blocks.create_single(len(first))
    joint = _tabulate_joint(first, np.random.default_rng(0).permutation(second), blocks)
    entropy_sum = sum(
        _tabulate_marginal(codes, blocks).compute_entropy(blocks.full_mask, corrected=True)
        for codes in (first, second)
    )
    return max(entropy_sum - joint.compute_entropy(blocks.full_mask, corrected=True), 0.0)


def _sort_by_frequency(codes: Ints) -> Ints:
    """Return sorted codes with the same counts, renumbered from the rarest to the commonest."""
    counts = np.sort(np.bincount(codes))
    counts = counts[counts > 0]
    return np.repeat(np.arange(len(counts)), counts)


def create_information_estimator(
    first: Ints, second: Ints, blocks: Blocks, exact: bool, maximum: float = math.inf
) -> Estimator:
    """Return the estimator of I(X; Y) = H(X) + H(Y) − H(X, Y).

    Where the pairs are undersampled, H(X, Y) stays too low. With I₀ the estimate for shuffled
    pairs and H = min(H(X), H(Y)), the estimate is then adjusted to H (I − I₀) / (H − I₀).

    Args:
        first: [rows] codes of X.
        second: [rows] codes of Y.
        blocks: the rows' blocks and weights.
        exact: whether the rows are the whole distribution.
        maximum: a known upper bound, in bits.
    """
    joint = _tabulate_joint(first, second, blocks)
    marginals = [_tabulate_marginal(first, blocks), _tabulate_marginal(second, blocks)]
    is_corrected = blocks.is_sample and not exact
    unseen_mass = joint.measure_coverage().unseen_mass
    shuffled_information = 0.0
    if is_corrected and unseen_mass > MAX_UNSEEN_MASS:
        shuffled_information = _estimate_shuffled_information(first, second)

    def compute_value(block_mask: Floats, corrected: bool) -> float:
        entropies = [marginal.compute_entropy(block_mask, corrected) for marginal in marginals]
        information = sum(entropies) - joint.compute_entropy(block_mask, corrected)
        if not (corrected and shuffled_information):
            return information
        max_information = min(entropies)
        max_excess = max(max_information - shuffled_information, ENTROPY_TOLERANCE)
        return max_information * (information - shuffled_information) / max_excess

    coverages = [marginal.measure_coverage() for marginal in marginals]
    for marginal, coverage in zip(marginals, coverages, strict=True):
        entropy = marginal.compute_entropy(blocks.full_mask, is_corrected)
        maximum = min(maximum, entropy, coverage.max_entropy)
    is_estimable = maximum == 0 or all(coverage.has_repeats for coverage in coverages)
    return Estimator(
        compute_value,
        is_corrected=is_corrected,
        maximum=maximum,
        unseen_mass=unseen_mass,
        value_error=None if is_estimable else FEW_REPEATS_REASON,
    )


def score_dependence(first: Ints, second: Ints, weights: Floats | None) -> float:
    """Return −H(X | Y) of [rows] codes. For one X it ranks each Y as I(X; Y) does, at less cost."""
    blocks = Blocks.create_single(len(first), weights)
    joint = _tabulate_joint(first, second, blocks)
    marginal = _tabulate_marginal(second, blocks)
    marginal_entropy = marginal.compute_entropy(blocks.full_mask, corrected=blocks.is_sample)
    return marginal_entropy - joint.compute_entropy(blocks.full_mask, corrected=blocks.is_sample)


def compute_information(first: Ints, second: Ints, weights: Floats | None = None) -> float:
    """Return I(X; Y) of two [rows] arrays of integers, corrected where enough of them repeat."""
    first = factorize_values(first)[0]
    second = factorize_values(second)[0]
    blocks = Blocks.create_single(len(first), weights)
    exact = is_enumerated(outputs=second, items=first)
    estimator = create_information_estimator(first, second, blocks, exact)
    return blocks.evaluate_statistic(estimator, corrected=estimator.value_error is None)


def compute_bit_redundancy(table: Ints, counts: Floats) -> tuple[Floats, Ints]:
    """Return max_j I(bit i; bit j) / H(bit i) for each bit i, and the j ≠ i of that maximum.

    Both results have shape [bits]. The redundancy is NaN for a constant bit, or the only one.

    Args:
        table: [distinct messages, bits].
        counts: [distinct messages] the weight of each.
    """
    bits = table.astype(float)
    # [bits, bits] probabilities of each value of the pair (bit i, bit j).
    p_11 = (bits.T * (counts / counts.sum())) @ bits
    p_1 = p_11.diagonal()
    p_10 = p_1[:, None] - p_11
    p_01 = p_1 - p_11
    p_00 = 1 - p_1[:, None] - p_1 + p_11
    entropies = compute_binary_entropy(p_1)
    joint_entropies = sum(map(compute_entropy_terms, (p_11, p_10, p_01, p_00)))
    information = entropies[:, None] + entropies - joint_entropies
    np.fill_diagonal(information, -1)
    is_defined = (entropies > ENTROPY_TOLERANCE) & (len(entropies) > 1)
    redundancies = information.max(axis=1) / np.where(is_defined, entropies, np.nan)
    return redundancies.clip(0, 1), information.argmax(axis=1)


def create_redundancy_estimator(messages: Messages, blocks: Blocks, exact: bool) -> Estimator:
    """Return the estimator of 1 − H(M) / Σ H(bit): 0 for independent bits, near 1 for copies."""
    if not messages.is_bits:
        raise Undefined("the messages are not bits")
    message_counts = blocks.count_codes(messages.codes, len(messages.table))
    # [bits, blocks]
    set_counts = (message_counts.T @ messages.table.astype(float)).T
    unset_counts = np.maximum(message_counts.sum(axis=0) - set_counts, 0)
    bit_distributions = Distributions(
        np.vstack([set_counts, unset_counts]), blocks, groups=np.tile(np.arange(messages.width), 2)
    )
    message_distribution = Distributions(message_counts, blocks)

    def compute_value(block_mask: Floats, corrected: bool) -> float:
        entropy_sum = bit_distributions.compute_entropies(block_mask, corrected).sum()
        if entropy_sum < ENTROPY_TOLERANCE:
            raise Undefined("no bit ever changes")
        return float(1 - message_distribution.compute_entropy(block_mask, corrected) / entropy_sum)

    coverage = message_distribution.measure_coverage()
    return Estimator(
        compute_value,
        is_corrected=blocks.is_sample and not exact,
        maximum=1 - 1 / messages.width,
        unseen_mass=coverage.unseen_mass,
        value_error=None if coverage.has_repeats else FEW_REPEATS_REASON,
    )
