"""The coverage of the confidence intervals of `analyze`, and its bias, on simulated logs.

The optional argument is the number of logs for each configuration.
"""

import sys
from collections import defaultdict
from itertools import product

import numpy as np

from tests.helpers.simulated_languages import SimulatedLanguage, measure_coverage

LANGUAGE_KINDS = ("compositional", "holistic", "noisy", "random", "constant")
# The bits of each of the 2 attributes, the row count and the episode length.
LOG_SIZES = ((2, 100, 1), (3, 2000, 1), (4, 400, 1), (5, 400, 1), (3, 1000, 25))
FIRST_SEED = 10_000  # the thresholds were chosen on lower seeds
MIN_INTERVAL_COUNT = 50  # that a configuration needs for its coverage to be reported separately


def print_metric_summary(name, coverage, biases, log_count):
    """Print a metric's pooled coverage, its lowest coverage and its largest bias.

    Args:
        name: the metric's name.
        coverage: by configuration, whether each interval contains the true value.
        biases: by configuration, the mean error.
        log_count: the number of logs for each configuration.
    """
    pooled = np.concatenate(list(coverage.values()))
    lowest_rate, lowest_configuration = min(
        (np.mean(is_covered), configuration)
        for configuration, is_covered in coverage.items()
        if len(is_covered) >= MIN_INTERVAL_COUNT
    )
    most_biased = max(biases, key=lambda configuration: abs(biases[configuration]))
    print(f"{name}: an interval in {len(pooled) / (len(coverage) * log_count):.0%} of logs")
    print(f"  coverage {pooled.mean():.1%}; lowest {lowest_rate:.1%} ({lowest_configuration})")
    print(f"  largest bias {biases[most_biased]:+.3f} ({most_biased})")


def main(log_count=200):
    coverage_by_metric = defaultdict(dict)
    biases_by_metric = defaultdict(dict)
    for kind, zipf, log_size in product(LANGUAGE_KINDS, (False, True), LOG_SIZES):
        bits, row_count, episode_length = log_size
        language = SimulatedLanguage(kind, bits, zipf)
        covered, errors = measure_coverage(
            language, log_count, row_count, episode_length, FIRST_SEED
        )
        configuration = (
            f"{kind}, {4**bits} items, {row_count} rows, zipf={zipf}, "
            f"episode length {episode_length}"
        )
        for name in covered:
            coverage_by_metric[name][configuration] = covered[name]
            if errors[name]:
                biases_by_metric[name][configuration] = np.mean(errors[name])
    for name, coverage in coverage_by_metric.items():
        print_metric_summary(name, coverage, biases_by_metric[name], log_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
