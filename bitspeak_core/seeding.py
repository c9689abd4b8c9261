"""Independent random generators and seeds, each derived from labels that name its purpose."""

import zlib

import numpy as np

from bitspeak_core.arrays import Ints

# Evaluation episodes have seeds below this, and training episodes from this up to twice this.
MIN_TRAINING_SEED = 2**30


def create_rng(*labels: int | str) -> np.random.Generator:
    """Return a generator that depends only on `labels`, whichever other generators exist."""
    key = repr(labels).encode()
    return np.random.default_rng([zlib.crc32(key), *key])


def derive_seed(*labels: int | str) -> int:
    """Return a 63-bit seed that depends only on `labels`."""
    return int(create_rng(*labels).integers(2**63))


def hash_counters(key: np.uint64, *counters: Ints) -> Ints:
    """Return [rows] pseudorandom uint64 values, using SplitMix64's mixing function.

    Args:
        key: selects the hash function.
        counters: [rows] arrays. A row's result depends only on `key` and that row's counters.
    """
    hashes = np.full(len(counters[0]), key)
    for counter in counters:
        hashes += counter.astype(np.uint64) * 0x9E3779B97F4A7C15
        hashes = (hashes ^ (hashes >> 30)) * 0xBF58476D1CE4E5B9
        hashes = (hashes ^ (hashes >> 27)) * 0x94D049BB133111EB
        hashes ^= hashes >> 31
    return hashes
