"""Screening of a wide observation, such as an image, for the features that messages depend on.

Several metrics use only the most informative features. Estimating every feature's information
with bias correction takes minutes for an image. So one vectorized pass scores all features on
coarse bins and a subset of the rows, and the metrics then use only the best (marginal screening).
"""

import contextlib
from collections.abc import Collection, Sequence

import numpy as np

from analysis.messages import Messages, factorize_values
from analysis.metrics.features import DiscretizedFeatures
from analysis.metrics.information import compute_entropy_terms
from analysis.metrics.resampling import Undefined
from analysis.metrics.structure import count_symbols
from bitspeak_core.arrays import Floats, Ints

MAX_UNSCREENED_FEATURES = 1000
MAX_SCORED_ROWS = 2000
SELECTED_FEATURES = 256  # in all, divided equally among the targets
MIN_FEATURES_PER_TARGET = 4
MAX_TARGET_VALUES = 32  # the rarer values of a target count as one
CHUNK_FEATURES = 64  # a chunk fits the CPU cache
QUANTILE_STRIDE = 7  # quantiles are estimated from every seventh row
# Quantile edges suit heavy tails, and evenly spaced ones suit a rare object on a background.
EDGE_QUANTILES = (0.25, 0.5, 0.75)
EDGE_RANGE_FRACTIONS = (0.2, 0.4, 0.6, 0.8)


def is_wide(observations: Floats) -> bool:
    """Return whether [rows, features] observations have so many features that they are screened."""
    return bool(observations.shape[1] > MAX_UNSCREENED_FEATURES)


def select_message_features(
    messages: Messages, features: DiscretizedFeatures, seed: int
) -> list[int]:
    """Return the indices of the features to relate to `messages`: all, unless they are wide.

    Otherwise they are the best for the whole message, for the symbol at each position, and for
    the count of each symbol.
    """
    if not is_wide(features.values):
        return list(range(features.count))
    record = features.record
    rows = np.sort(np.random.default_rng([seed, 7]).permutation(len(record))[:MAX_SCORED_ROWS])
    codes = messages.codes[rows]
    targets = [codes, *messages.table[codes].T]
    with contextlib.suppress(Undefined):
        symbol_counts = count_symbols(messages)
        targets.extend(symbol_counts.table[symbol_counts.codes[rows]].T)
    weights = None if record.weights is None else record.weights[rows]
    return select_informative_features(features.values, rows, targets, record.attributes, weights)


def select_informative_features(
    observations: Floats,
    rows: Ints,
    targets: Sequence[Ints],
    attributes: Collection[int] = (),
    weights: Floats | None = None,
) -> list[int]:
    """Return the sorted indices of the highest-scoring features for each target.

    Args:
        observations: [all rows, features].
        rows: [scored rows] the indices of the rows to score on.
        targets: [scored rows] integers, one array for each variable to be explained.
        attributes: the indices of the features that have no scale. Bins cannot score them, so
            they are always selected.
        weights: [scored rows] weights, or None if each row counts once.
    """
    scores = score_features(observations, rows, targets, weights)
    count = max(SELECTED_FEATURES // len(targets), MIN_FEATURES_PER_TARGET)
    best_features = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return sorted({*best_features.ravel().tolist(), *attributes})


def score_features(
    observations: Floats, rows: Ints, targets: Sequence[Ints], weights: Floats | None = None
) -> Floats:
    """Return the [targets, features] plug-in I(target; binned feature), in bits.

    The arguments are those of `select_informative_features`.
    """
    probabilities = (
        np.full(len(rows), 1 / len(rows)) if weights is None else weights / weights.sum()
    )
    encodings = [_encode_target(target) for target in targets]
    target_starts = np.cumsum([0, *(encoding.shape[1] for encoding in encodings[:-1])])
    # [rows, values of all targets]. A sum over rows is a joint probability.
    row_masses = (np.hstack(encodings) * probabilities[:, None]).astype(np.float32)
    value_masses = row_masses.sum(axis=0)
    target_entropies = np.add.reduceat(compute_entropy_terms(value_masses), target_starts)

    scores = []
    for start in range(0, observations.shape[1], CHUNK_FEATURES):
        values = np.ascontiguousarray(observations[rows, start : start + CHUNK_FEATURES].T)
        joint = _tabulate_bins(values, row_masses, value_masses)
        # The values of any one target sum to the distribution of the bins.
        bin_masses = joint[:, :, : encodings[0].shape[1]].sum(axis=2)
        bin_entropies = compute_entropy_terms(bin_masses).sum(axis=0)
        joint_terms = compute_entropy_terms(joint).sum(axis=0)
        joint_entropies = np.add.reduceat(joint_terms, target_starts, axis=1)
        scores.append(bin_entropies[:, None] + target_entropies - joint_entropies)
    return np.vstack(scores).T


def _encode_target(target: Ints) -> Floats:
    """Return the [rows, at most MAX_TARGET_VALUES] one-hot encoding of a target."""
    codes, value_count = factorize_values(target)
    frequency_ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    column_count = min(value_count, MAX_TARGET_VALUES)
    return np.eye(column_count, dtype=np.float32)[frequency_ranks[codes].clip(max=column_count - 1)]


def _tabulate_bins(values: Floats, row_masses: Floats, value_masses: Floats) -> Floats:
    """Return the [bins, features, target values] joint probabilities, for [features, rows]."""
    sample = np.sort(values[:, ::QUANTILE_STRIDE], axis=1)
    edges = [sample[:, int(quantile * sample.shape[1])] for quantile in EDGE_QUANTILES]
    minimums = values.min(axis=1)
    ranges = values.max(axis=1) - minimums
    edges += [minimums + fraction * ranges for fraction in EDGE_RANGE_FRACTIONS]
    masses_above = [
        (values > edge[:, None]).astype(np.float32) @ row_masses for edge in np.sort(edges, axis=0)
    ]
    all_masses = np.broadcast_to(value_masses, masses_above[0].shape)
    survival = np.stack([all_masses, *masses_above, np.zeros_like(all_masses)])
    return np.asarray(survival[:-1] - survival[1:])
