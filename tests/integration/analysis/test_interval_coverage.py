"""Coverage of the metrics' intervals, on logs sampled from languages with known true values."""

import numpy as np
import pytest

from tests.helpers.simulated_languages import SimulatedLanguage, measure_coverage


@pytest.mark.parametrize(
    ("language", "row_count", "episode_length"),
    [
        (SimulatedLanguage("compositional", 4, zipf=True), 400, 1),
        (SimulatedLanguage("holistic", 3, zipf=True), 800, 20),
        (SimulatedLanguage("noisy", 2), 300, 1),
        (SimulatedLanguage("random", 2, zipf=True), 200, 1),
        (SimulatedLanguage("constant", 2), 100, 1),
    ],
    ids=lambda value: getattr(value, "kind", None),
)
def test_intervals_simulated_logs_cover_true_value(language, row_count, episode_length):
    coverage_flags, _ = measure_coverage(language, 30, row_count, episode_length)
    for name, is_covered in coverage_flags.items():
        if name not in ("vocabulary", "hamming_effect"):
            assert len(is_covered) >= 27, name
        assert is_covered.count(False) <= 5, name
    assert np.concatenate(list(coverage_flags.values())).mean() >= 0.92
