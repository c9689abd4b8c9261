"""Language metrics as plain functions on arrays. docs/metrics.md has the formulas.

Messages are a [rows, symbols] array, or a list of strings or of lists of symbols. A metric that
has no value for the data raises `Undefined`, with the reason.

To add a metric to `analyze`, the report and sweeps, see `analysis.language.metric_registry`.
"""

from analysis.metrics.arrays import bosdis, entropy, mutual_information, posdis, topsim, vocabulary
from analysis.metrics.hamming import hamming_test, mean_hamming, permutation_test
from analysis.metrics.lexicon import lexicon
from analysis.metrics.resampling import Undefined

__all__ = [
    "Undefined",
    "bosdis",
    "entropy",
    "hamming_test",
    "lexicon",
    "mean_hamming",
    "mutual_information",
    "permutation_test",
    "posdis",
    "topsim",
    "vocabulary",
]
