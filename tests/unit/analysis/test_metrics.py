"""The language metrics: hand calculations, invariances and bit rules."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from analysis import metrics
from analysis.language.estimates import estimate_metric
from analysis.language.language import Language
from analysis.messages import Messages
from analysis.metrics import Undefined
from analysis.metrics.lexicon import decode_character
from analysis.record import TeamRecord

SQUARE = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def test_entropy_and_information_small_input_match_hand_calculation():
    assert metrics.entropy(["00", "00", "01", "10"]) == 1.5
    assert metrics.entropy([[1, 2], [1], [1, 2, 0]], weights=[2, 1, 1]) == 1.5
    assert metrics.vocabulary(SQUARE[[0, 0, 3]]) == 2
    assert metrics.mutual_information(SQUARE, [0, 0, 1, 1]) == 1
    assert metrics.mutual_information(SQUARE[:, 1], [0, 0, 1, 1]) == 0


def test_lexicon_meaning_requires_strict_majority():
    messages = ["00", "00", "00", "01", "01"]
    actions = ["up", "up", "down", "up", "down"]
    assert metrics.lexicon(messages, actions) == {"00": "up", "01": None}
    assert metrics.lexicon(messages, actions, [1, 1, 3, 2, 1]) == {"00": "down", "01": "up"}


def test_decode_character_unprintable_code_gives_empty_string():
    assert [decode_character(bits) for bits in ("01000001", "00000111", "1" * 32)] == ["A", "", ""]


def test_hamming_test_small_input_matches_hand_calculation():
    # Within: (0 + 1 + 1 + 0) / 4 and 0. Between: (3 + 2) / 2.
    messages = ["000", "001", "111", "111"]
    actions = [0, 0, 1, 1]
    actual = metrics.hamming_test(messages, actions)
    expected = stats.ttest_ind([0.5, 0], [2.5])
    assert actual == pytest.approx((0.25, 2.5, expected.statistic, expected.pvalue))
    # Different messages alone: 1 within, 2.5 between, 2 overall. One labelling in 3 is as tight.
    assert metrics.permutation_test(messages, actions) == pytest.approx((0.75, 1 / 3), abs=0.05)
    assert metrics.mean_hamming(SQUARE[:2], SQUARE[3:]) == 1.5


def test_structure_metrics_small_input_match_hand_calculation():
    assert metrics.topsim(SQUARE, SQUARE) == metrics.posdis(SQUARE, SQUARE) == 1
    # The second bit is the XOR of the features, and is independent of each.
    assert metrics.posdis([[0, 0], [0, 1], [1, 1], [1, 0]], SQUARE) == 0.5
    assert metrics.bosdis(SQUARE, SQUARE) == 0
    assert metrics.bosdis([[], [8], [7], [8, 7]], SQUARE) == 1
    # Edit distances 1, 3 and 2, against differences 0.5, 3 and 2.5.
    assert metrics.topsim([[5], [5, 6], [4, 5, 6, 7]], [0.5, 1.0, 3.5]) == 1


def test_topsim_all_or_sampled_pairs_matches_spearman():
    generator = np.random.default_rng(0)
    observations = generator.normal(size=(1500, 3))
    bits = observations @ generator.normal(size=(3, 9)) > 0
    for row_count, tolerance in ((200, 1e-9), (1500, 0.01)):
        expected = stats.spearmanr(
            pdist(observations[:row_count]), pdist(bits[:row_count], "hamming")
        ).statistic
        assert metrics.topsim(bits[:row_count], observations[:row_count]) == pytest.approx(
            expected, abs=tolerance
        )


def test_metrics_degenerate_input_raise_undefined_with_reason():
    with pytest.raises(Undefined, match="equally far apart"):
        metrics.topsim(["0"] * 4, SQUARE)
    with pytest.raises(Undefined, match="one length"):
        metrics.hamming_test([[1], [1, 2]], [0, 1])
    with pytest.raises(Undefined, match="no two messages have the same meaning"):
        metrics.hamming_test(SQUARE, [0, 1, 2, 3])
    with pytest.raises(Undefined, match="no symbol ever changes"):
        metrics.posdis(["01"] * 4, SQUARE)


def test_estimate_metric_correlated_rows_resamples_episodes():
    """Repeating each message 40 times within its episode must not narrow the interval."""
    covered_count = 0
    widths = []
    for seed in range(40):
        bits = np.random.default_rng(seed).random((300, 1)) < 0.2
        record = TeamRecord(
            Messages.from_values(bits.repeat(40, axis=0)), episodes=np.arange(300).repeat(40)
        )
        language = Language(record, seed)
        low, high = estimate_metric(
            "entropy_bits", language, None, language.create_shuffled_baseline()
        )["interval"]
        covered_count += low < 0.7219 < high
        widths.append(high - low)
    assert covered_count >= 34
    assert np.mean(widths) == pytest.approx(2 * 1.96 * 2 * np.sqrt(0.16 / 300), rel=0.15)


def test_metrics_fractional_or_negative_symbols_stay_distinct():
    floats = [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6], [0.7, 0.8]]
    assert metrics.mutual_information(floats, [0, 1, 2, 3]) == 2
    assert metrics.mutual_information([[0.1], [0.3, 0.4], [0.5], [0.7]], floats) == 2
    assert metrics.topsim(SQUARE - 0.5, SQUARE) == metrics.topsim(SQUARE * 3 - 5, SQUARE) == 1
    assert metrics.lexicon([[-1, 0], [0, 1]], ["a", "b"]) == {"[-1, 0]": "a", "[0, 1]": "b"}
    assert metrics.mean_hamming(2 * SQUARE[:2] - 1, 2 * SQUARE[3:] - 1) == 1.5
    assert metrics.posdis(["ka", "ki", "ma", "mi"], np.where(SQUARE, "red", "blue")) == 1


def test_structure_metrics_eos_truncates_messages():
    messages = [[7, 0, 3], [7, 8, 0], [0, 7, 7], [8, 0, 0]]
    truncated_messages = [[7], [7, 8], [], [8]]
    observations = [[1, 0], [1, 1], [0, 0], [0, 1]]
    for metric in (metrics.topsim, metrics.posdis, metrics.bosdis):
        assert (
            metric(messages, observations, eos=0)
            == metric(truncated_messages, observations)
            != metric(messages, observations)
        )
