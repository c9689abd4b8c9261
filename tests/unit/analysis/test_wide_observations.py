"""Screening of observations with over 1,000 features, and the default distance for images."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from analysis.io.sources import LogSource
from analysis.language.bit_rules import describe_bits
from analysis.language.language import Language
from analysis.language.metric_registry import METRICS, SIGNALLING_METRICS
from analysis.messages import Messages
from analysis.metrics import screening
from analysis.metrics.distances import compute_observation_distances
from analysis.record import TeamRecord
from tests.conftest import STORED_RUNS

FEATURE_COUNT = 1500
SIGNAL_FEATURES = [7, 640, 1499]


def create_record(row_count=600, feature_count=FEATURE_COUNT):
    """Return noise in which bit i of the message says whether SIGNAL_FEATURES[i] is 2 or more."""
    observations = np.random.default_rng(0).integers(4, size=(row_count, FEATURE_COUNT))
    return TeamRecord(
        Messages.from_values((observations[:, SIGNAL_FEATURES] >= 2).astype(int)),
        observations=observations[:, :feature_count].astype(np.float32),
        feature_names=[f"pixel {index}" for index in range(feature_count)],
    )


def test_score_features_small_table_gives_mutual_information():
    observations = np.array([[0, 0, 5], [0, 1, 5], [1, 0, 5], [1, 1, 5]], float)
    targets = [np.array([0, 0, 1, 1]), np.array([0, 1, 2, 3])]
    scores = screening.score_features(observations, np.arange(4), targets)
    assert scores == pytest.approx(np.array([[1, 0, 0], [1, 1, 0]]), abs=1e-5)


def test_score_features_zero_weight_excludes_row():
    observations = np.array([[0.0], [1.0], [0.0], [1.0]])
    weights = np.array([3.0, 3.0, 0.0, 0.0])
    scores = screening.score_features(observations, np.arange(4), [np.array([0, 1, 1, 0])], weights)
    assert scores.item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("rare_value", [0, 255])
def test_select_informative_features_finds_rare_object_on_background(rare_value):
    observations = np.random.default_rng(0).normal(128, 1, size=(1000, FEATURE_COUNT))
    is_present = np.arange(1000) % 33 == 0
    observations[:, 900] = np.where(is_present, rare_value, 128)
    scores = screening.score_features(observations, np.arange(1000), [is_present.astype(int)])
    assert scores.argmax() == 900


def test_selected_features_narrow_observation_keeps_all():
    language = Language(create_record(feature_count=1000), seed=0)
    assert language.selected_features == list(range(1000))


def test_selected_features_wide_observation_keeps_signal_and_attributes():
    record = replace(create_record(), attributes={3: list("abcd")})
    selected_features = Language(record, seed=0).selected_features
    assert {3, *SIGNAL_FEATURES} <= set(selected_features)
    assert len(selected_features) <= screening.SELECTED_FEATURES + 1


@pytest.mark.parametrize("name", ["posdis", "bosdis", "observation_bits"])
def test_metric_wide_observation_matches_unscreened_value(name, monkeypatch):
    metric = (METRICS | SIGNALLING_METRICS)[name]
    screened_value = metric.compute_value(Language(create_record(), seed=0, resampled=False))
    monkeypatch.setattr(screening, "MAX_UNSCREENED_FEATURES", FEATURE_COUNT)
    expected = metric.compute_value(Language(create_record(), seed=0, resampled=False))
    assert screened_value == pytest.approx(expected, abs=0.01)


def test_compute_feature_information_wide_observation_ranks_signal_first():
    language = Language(create_record(), seed=0)
    bits = language.compute_feature_information(np.arange(600), language.sent.codes)
    assert bits.shape == (FEATURE_COUNT,)
    assert sorted(np.argsort(bits)[-3:]) == SIGNAL_FEATURES


def test_describe_bits_wide_observation_names_original_features():
    descriptions = describe_bits(Language(create_record(), seed=0))
    assert [bit["rule"] for bit in descriptions] == [f"pixel {i} > 1.5" for i in SIGNAL_FEATURES]
    assert [bit["accuracy"] for bit in descriptions] == [1, 1, 1]


def test_describe_bits_random_bits_have_chance_accuracy():
    bits = np.random.default_rng(1).integers(2, size=(200, 32))
    record = replace(create_record(row_count=200), sent=Messages.from_values(bits))
    accuracies = [bit["accuracy"] for bit in describe_bits(Language(record, seed=0))]
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.03)


def test_euclidean_distance_wide_observation_matches_scipy():
    observations = create_record(row_count=20).observations
    rows = np.arange(20)
    distances = compute_observation_distances("euclidean", observations, (), rows[:, None], rows)
    assert distances == pytest.approx(cdist(observations, observations, "sqeuclidean"))


def test_topsim_options_run_with_image_defaults_to_euclidean():
    (record,) = LogSource(STORED_RUNS / "format-2" / "images").read_teams().values()
    assert Language(record, seed=0).topsim_options.observations == "euclidean"


def test_topsim_options_integers_that_are_no_image_default_to_hamming():
    assert Language(create_record(), seed=0).topsim_options.observations == "hamming"
