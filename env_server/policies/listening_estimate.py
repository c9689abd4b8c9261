"""Estimates of positive listening from an Explorer's responses to replaced messages."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy

from bitspeak_core.arrays import Floats, Ints


class StateResponses(NamedTuple):
    """One distinct Explorer state, and its actions. A group is a set of complete episodes."""

    actions: Ints  # [actions] distinct, for the replaced messages
    counts: Ints  # [groups, actions] how many of each group's messages lead to each
    sample_groups: Ints  # [samples] the group of each sampled occurrence of the state
    sample_actions: Ints  # [samples] the action for the real message there


def estimate_entropy(counts: Ints) -> Floats:
    """Return [rows] entropies in bits of [rows, outcomes] counts (Chao, Wang and Jost 2013).

    The entropy is a series whose first n - 1 terms have unbiased estimates from n samples. The
    others are extrapolated from the outcomes seen once and twice, so the result may exceed log2(n).
    """
    totals = np.maximum(counts.sum(axis=1), 1)
    log_ratios = scipy.special.digamma(totals)[:, None] - scipy.special.digamma(counts.clip(1))
    entropies = (counts * log_ratios).sum(axis=1) / totals

    singletons = (counts == 1).sum(axis=1)
    doubletons = (counts == 2).sum(axis=1)
    rows = np.flatnonzero((singletons > 1) | ((singletons == 1) & (doubletons > 0) & (totals > 1)))
    total = totals[rows]
    singleton_count = singletons[rows]
    # The rate at which the series' terms decay, from the odds of drawing a singleton again.
    odds = np.where(
        doubletons[rows] > 0,
        2 * doubletons[rows] / singleton_count,
        2 / np.maximum(singleton_count - 1, 1),
    )
    decay = np.log1p(odds / (total - 1))
    # The sum over k >= 1 of exp(-decay * k) / (n - 1 + k), as an integral.
    tail = np.exp(-decay / 2) * scipy.special.hyperu(1, 1, decay * (total - 0.5))
    entropies[rows] += singleton_count / total * tail
    return np.asarray(entropies / np.log(2))


def compute_pseudovalues(states: Iterable[StateResponses], group_count: int) -> Floats:
    """Return [groups, 2] jackknife pseudovalues of `listening.bits` and `listening.changed`.

    Their mean is the estimate, and their t-interval is its interval. Leaving out a group removes
    both its states and its messages, so both sources of error count, as does the dependence
    between the steps of an episode.
    """
    # Row 0 leaves out nothing, and row g + 1 leaves out group g.
    sums = np.zeros((group_count + 1, 2))
    weights = np.zeros(group_count + 1)
    excluded_groups = np.arange(-1, group_count)
    for state in states:
        all_counts = state.counts.sum(axis=0)
        counts = np.vstack([all_counts, all_counts - state.counts])
        totals = counts.sum(axis=1)
        included = (state.sample_groups != excluded_groups[:, None]) & (totals[:, None] > 0)
        sample_counts = included.sum(axis=1)
        indices = np.searchsorted(state.actions, state.sample_actions) % len(state.actions)
        same_counts = counts[:, indices] * (state.actions[indices] == state.sample_actions)
        changed = 1 - same_counts / np.maximum(totals, 1)[:, None]
        sums[:, 0] += sample_counts * estimate_entropy(counts)
        sums[:, 1] += (changed * included).sum(axis=1)
        weights += sample_counts
    estimates = sums / np.maximum(weights, 1)[:, None]
    if not weights.all():  # one group holds every sample
        return estimates[:1]
    return np.asarray(estimates[0] + (group_count - 1) * (estimates[0] - estimates[1:]))
