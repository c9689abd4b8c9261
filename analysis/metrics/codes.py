"""Error-correcting properties of a binary code, which is an [items, bits] array of codewords."""

from itertools import product

import numpy as np

from bitspeak_core.arrays import Ints


def compute_hamming_distances(first: Ints, second: Ints) -> Ints:
    """Return the [n, m] Hamming distances between [n, length] and [m, length] messages."""
    return np.array([(second != message).sum(axis=1) for message in first])


def least_distance(code: Ints) -> int:
    """Return the code's minimum distance. At 3 or more it corrects any one flip (Hamming 1950)."""
    distances = compute_hamming_distances(code, code)
    return int(distances[np.triu_indices(len(code), k=1)].min())


def best_accuracy(code: Ints, flip: float) -> float:
    """Return the maximum-likelihood decoder's accuracy on a binary symmetric channel.

    For equally likely items it is Σ_y max_x P(y | x) / items, over all 2^bits received words y.

    Args:
        code: [items, bits] codewords x.
        flip: the probability that each bit is flipped.
    """
    bit_count = code.shape[1]
    received_words = np.array(list(product((0, 1), repeat=bit_count)))
    flip_counts = compute_hamming_distances(code, received_words)
    likelihoods = flip**flip_counts * (1 - flip) ** (bit_count - flip_counts)
    return float(likelihoods.max(axis=0).sum() / len(code))
