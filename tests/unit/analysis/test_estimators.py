"""Each metric on languages whose true value is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.spatial.distance import pdist

import bitspeak
from analysis import metrics
from analysis.language import probes
from analysis.messages import Messages
from analysis.metrics import Undefined
from analysis.metrics.features import assign_bins
from analysis.record import TeamRecord
from bitspeak_core.errors import BadInput
from tests.helpers.commands import run_command
from tests.helpers.simulated_languages import SimulatedLanguage, estimate_metrics

GRID = np.array(list(np.ndindex(4, 4)))


def analyze_columns(directory, options=None, **columns):
    pd.DataFrame(columns).to_parquet(directory / "log.parquet")
    result = bitspeak.analyze(directory / "log.parquet", report=False, **(options or {}))
    return result["teams"]["all"]


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.parametrize("attribute_bits", [3, 4])
@pytest.mark.parametrize("kind", ["compositional", "holistic", "constant"])
def test_estimates_complete_enumeration_are_exact(kind, attribute_bits, repeats):
    language = SimulatedLanguage(kind, attribute_bits)
    indices = np.tile(np.arange(len(language.items)), repeats)
    estimates = estimate_metrics(language.create_record(indices, indices))
    for name, expected in language.true_values.items():
        is_sampled = name == "topsim" and len(indices) > 1000
        tolerance = 0.01 if is_sampled else 1e-9
        assert estimates[name]["value"] == pytest.approx(expected, abs=tolerance), name


def test_entropy_independent_rows_matches_chao_wang_jost():
    symbols = np.random.default_rng(0).zipf(1.3, 500) % 5000
    counts = np.unique(symbols, return_counts=True)[1]
    singletons, doubletons = np.bincount(counts)[1:3]
    decay = 2 * doubletons / (499 * singletons + 2 * doubletons)
    orders = np.arange(1, 10**6)
    tail = singletons / 500 * np.sum((1 - decay) ** orders / (499 + orders))
    expected = (counts / 500 @ (special.digamma(500) - special.digamma(counts)) + tail) / np.log(2)
    assert metrics.entropy(symbols) == pytest.approx(expected, abs=0.03)
    assert metrics.entropy(symbols, plug_in=True) == pytest.approx(stats.entropy(counts, base=2))


def test_estimates_undersampled_log_are_corrected_and_have_no_interval():
    estimates = estimate_metrics(SimulatedLanguage("random", 6).sample_record(0, 2000))
    for name, expected in (("entropy_bits", 12), ("redundancy", 0), ("action_information_bits", 0)):
        estimate = estimates[name]
        assert abs(estimate["value"] - expected) < abs(estimate["plug_in"] - expected) / 5, name
        assert "does not recur" in estimate["reasons"]["interval"]


def test_posdis_sparse_sample_of_compositional_language_is_near_one():
    items = np.random.default_rng(0).integers(100, size=(1000, 2))
    assert metrics.posdis(items, items, plug_in=True) < 0.55
    assert metrics.posdis(items, items) > 0.95


def test_information_no_message_repeats_is_undefined(tmp_path):
    generator = np.random.default_rng(0)
    team = analyze_columns(
        tmp_path,
        message=generator.integers(2, size=(500, 48)).tolist(),
        action=generator.integers(4, size=500),
        obs_x=generator.normal(size=500),
    )
    assert team["signalling"]["observation_bits"]["value"] is None
    for name in ("action_information_bits", "redundancy"):
        assert "almost no value occurs twice" in team["reasons"][name]


def test_topsim_holistic_repeated_items_is_undefined():
    messages = np.tile(np.arange(16), 10)[:, None]
    items = np.tile(GRID, (10, 1))
    for weights in (None, np.full(160, 50), np.linspace(0.1, 1, 160)):
        with pytest.raises(Undefined, match="equally far apart"):
            metrics.topsim(messages, items, weights)
    assert metrics.topsim(messages, items, all_pairs=True) == pytest.approx(0.458, abs=0.001)


def test_topsim_one_dominant_observation_samples_different_pairs():
    messages = np.random.default_rng(0).integers(3, size=(16, 5))
    counts = np.array([500_000, *range(10, 25)])
    pair_counts = np.outer(counts, counts)[np.triu_indices(16, 1)] // 1000
    distances = [pdist(array, "hamming").repeat(pair_counts) for array in (GRID, messages)]
    expected = stats.spearmanr(*distances).statistic
    for weights in (counts, counts / counts.sum()):
        topsim = metrics.topsim(messages, GRID, weights, message_distance="hamming")
        assert topsim == pytest.approx(expected, abs=0.01)


def test_topsim_features_on_different_scales_are_standardised():
    observations = np.random.default_rng(0).normal(size=(300, 2))
    messages = observations > 0
    expected = stats.spearmanr(pdist(observations, "seuclidean"), pdist(messages, "hamming"))
    scaled = observations * [1, 1000]
    assert metrics.topsim(messages, scaled) == pytest.approx(expected.statistic)
    assert metrics.topsim(messages, scaled, observation_distance="euclidean") < 0.4


@pytest.mark.parametrize("metric", [metrics.posdis, metrics.bosdis, metrics.topsim])
def test_structure_flags_of_any_two_values_are_equal(metric):
    flags = np.random.default_rng(0).random((1000, 2)) < 0.1
    assert metric(flags, flags * 0.5) == metric(flags, flags * 1.0)
    assert metrics.posdis(flags, flags * 0.5) > 0.99


@pytest.mark.parametrize("frequent_value", [0, 0.5, 1])
def test_assign_bins_inflated_value_gets_separate_bin(frequent_value):
    generator = np.random.default_rng(0)
    is_frequent = generator.random(4000) < 0.9
    codes, _ = assign_bins(np.where(is_frequent, frequent_value, generator.random(4000)))
    assert len(set(codes[is_frequent])) == 1
    assert codes[is_frequent][0] not in codes[~is_frequent]
    assert np.bincount(codes[~is_frequent]).max() <= np.ceil((~is_frequent).sum() / 8)


@pytest.mark.parametrize("options", [{}, {"categorical": ["obs_chip"]}])
def test_observation_bits_repeated_ids_are_not_binned(tmp_path, options):
    chips = np.tile(np.arange(300), 20)
    team = analyze_columns(tmp_path, options, message=chips % 7, obs_chip=chips)
    assert team["signalling"]["observation_bits"]["value"] == pytest.approx(2.807, abs=0.0005)
    assert team["binned_features"] == []


def test_observation_bits_many_features_finds_the_informative_one():
    observations = np.random.default_rng(0).integers(16, size=(500, 100))
    record = TeamRecord(
        Messages.from_values(observations[:, [37]] % 4), observations=observations * 1.0
    )
    estimate = estimate_metrics(record, ["observation_bits"])["observation_bits"]
    assert estimate["value"] == pytest.approx(2, abs=0.02)


def test_analyze_value_constant_in_each_episode_is_binned_and_named(tmp_path):
    goals = np.random.default_rng(0).random(200).repeat(25)
    episodes = np.arange(200).repeat(25)
    team = analyze_columns(tmp_path, message=goals > 0.5, obs_goal=goals, episode=episodes)
    assert team["binned_features"] == ["obs_goal"]
    output = run_command("analyze", tmp_path / "log.parquet", "--out", tmp_path / "out").stdout
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "signalling: obs_goal." in output and "signalling: obs_goal." in page


@pytest.mark.parametrize("episode_length", [1, 20])
def test_metric_functions_sampled_log_equal_analyze(tmp_path, episode_length):
    record = SimulatedLanguage("noisy", 4, zipf=True).sample_record(0, 600, episode_length)
    messages = record.sent.to_strings(record.sent.codes)
    actions = np.array(["west", "north", "east", "south"])[record.actions]
    episodes = {} if record.episodes is None else {"episode": record.episodes}
    observations = record.observations.tolist()
    team = analyze_columns(
        tmp_path, message=messages, action=actions, observation=observations, **episodes
    )
    options = {"episodes": record.episodes}
    expected = {
        "vocabulary": metrics.vocabulary(messages),
        "entropy_bits": metrics.entropy(messages, **options),
        "action_information_bits": metrics.mutual_information(messages, actions, **options),
        "topsim": metrics.topsim(messages, observations, **options),
        "posdis": metrics.posdis(messages, observations, **options),
        "bosdis": metrics.bosdis(messages, observations, **options),
        "hamming_effect": metrics.permutation_test(messages, actions).effect,
    }
    assert {name: team[name] for name in expected} == pytest.approx(expected)
    assert team["entropy_bits"] > team["estimates"]["entropy_bits"]["plug_in"] + 0.1


def test_metric_functions_printed_lists_and_batch_axis_are_parsed_as_analyze_does():
    observations = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert metrics.posdis(["[10, 2]", "[10, 31]", "[7, 2]", "[7, 31]"], observations) == 1
    with pytest.raises(BadInput, match=r"\(1, 1000, 3\)"):
        metrics.entropy(np.random.default_rng(0).integers(5, size=(1, 1000, 3)))
    with pytest.raises(BadInput, match="weights must be"):
        metrics.entropy(["00", "01"], weights=[2, -1])


def test_channel_received_words_lack_a_letter_is_measured(tmp_path):
    team = analyze_columns(
        tmp_path, sent=["ka", "mi", "zu", "ka"], received=["ka", "mi", "mu", "ka"]
    )
    assert team["channel"]["error_rates"] == [0.25, 0]


def test_drift_shared_padding_is_no_agreement():
    probe = TeamRecord(
        Messages.from_values([[2], [3, 3, 3], [4], [3, 3, 3]]),
        actions=np.zeros(4, int),
        action_labels=["stay"],
        ticks=np.array([0, 0, 10, 10]),
        observations=np.array([[0.0], [1.0], [0.0], [1.0]]),
    )
    assert probes.compute_drift(probe)[1]["sent symbols"].tolist() == [0.75, 1]
