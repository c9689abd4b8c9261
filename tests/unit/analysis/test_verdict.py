"""The verdict on a run, from its gains over the baselines."""

import pytest

from analysis.statistics.verdict import compute_verdict


@pytest.mark.parametrize(
    ("random_gain", "shuffle_gain", "expected"),
    [
        ((2, 1, 3), (2, 1, 3), ("yes", "help")),
        ((1, -1, 3), (1, -1, 3), ("unclear", "unclear")),
        ((-2, -3, -1), (-2, -3, -1), ("no", "hurt")),
        ((2, None, None), (2, None, None), ("unclear", "unclear")),
    ],
)
def test_compute_verdict_gain_intervals_determine_outcome(random_gain, shuffle_gain, expected):
    gains = {"random": random_gain, "shuffle": shuffle_gain, "still": (2, 1, 3)}
    gains = {
        name: dict(zip(("mean", "low", "high"), gain, strict=True)) for name, gain in gains.items()
    }
    verdict = compute_verdict(
        {"gains": gains, "baselines": {}, "return_mean": 1, "vocabulary": 5}, "simple"
    )
    assert (verdict["learned"], verdict["messages"]) == expected
