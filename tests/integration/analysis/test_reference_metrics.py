"""The commands' results against reference_metrics.py, in a continuous and a discrete env."""

import json
from functools import cache
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import bitspeak
from analysis import metrics
from tests.conftest import ENVS_FILE
from tests.helpers import reference_metrics
from tests.helpers.commands import parse_bits, read_log, run_json_command


@pytest.fixture(scope="module", params=["continuous", "discrete"])
def noisy_run(request, train):
    """A run on a noisy channel, with few enough rows that every pair of them is used."""
    is_discrete = request.param == "discrete"
    settings = {
        "ticks": 400,
        "learning.batch": 128,
        "record.episodes": 500 if is_discrete else 28,
        "record.baseline_episodes": 1000,
        "env": f"{ENVS_FILE}:Objects" if is_discrete else "simple",
    }
    result = train(settings, fault="flip:0.03", seed=0)
    other_result = train(settings, fault="flip:0.03", seed=1)
    analysis = bitspeak.analyze(result["run"], report=False)["teams"]["agent"]
    return SimpleNamespace(
        **result, other_run=other_result["run"], is_discrete=is_discrete, analysis=analysis
    )


def stack_observations(rows):
    return np.stack(rows.observation).astype(float)


@pytest.mark.parametrize(("name", "key"), [("eval", "plug_in"), ("untrained", "untrained")])
def test_analyze_language_metrics_match_reference(noisy_run, name, key):
    rows = read_log(noisy_run.run, name)
    actual = {
        metric_name: estimate[key]
        for metric_name, estimate in noisy_run.analysis["estimates"].items()
    }
    expected = reference_metrics.compute_language_metrics(
        rows, stack_observations(rows), noisy_run.is_discrete
    )
    if key == "untrained":  # a baseline has no plug-in value, so check those with no correction
        expected = {
            metric_name: expected[metric_name]
            for metric_name in ("vocabulary", "topsim", "hamming_effect")
        }
    assert {metric_name: actual[metric_name] for metric_name in expected} == pytest.approx(
        expected, abs=1e-6
    )


def test_interval_width_real_run_is_near_the_bootstraps(noisy_run):
    rows = read_log(noisy_run.run, "eval")
    generator = np.random.default_rng(0)
    episodes = list(rows.groupby("episode").indices.values())
    resampled = []
    for _ in range(60):
        episode_indices = generator.integers(len(episodes), size=len(episodes))
        resample = rows.iloc[np.concatenate([episodes[index] for index in episode_indices])]
        resampled.append(
            reference_metrics.compute_language_metrics(
                resample, stack_observations(resample), noisy_run.is_discrete, include_hamming=False
            )
        )
    deviations = pd.DataFrame(resampled).std()
    for name in ("entropy_bits", "action_information_bits", "topsim", "posdis", "bosdis"):
        low, high = noisy_run.analysis["estimates"][name]["interval"]
        assert 0.5 < (high - low) / (2 * 1.96 * deviations[name]) < 2.5, name


def test_shuffled_baselines_real_run_are_near_zero(noisy_run):
    estimates = noisy_run.analysis["estimates"]
    for name in ("action_information_bits", "topsim", "posdis", "bosdis", "hamming_effect"):
        assert abs(estimates[name]["shuffled"]) < 0.2, name
    for name in ("vocabulary", "entropy_bits", "redundancy"):
        assert estimates[name]["shuffled"] == estimates[name]["value"]


def test_analyze_hamming_bit_and_channel_statistics_match_reference(noisy_run):
    rows = read_log(noisy_run.run, "eval")
    analysis = noisy_run.analysis
    expected = reference_metrics.compute_hamming_test(rows)
    assert {key: analysis["hamming"][key] for key in expected} == pytest.approx(expected)
    sent = parse_bits(rows.sent)
    received = parse_bits(rows.received)
    for bit in analysis["by_bit"]:
        sent_bit = sent[:, bit["bit"]]
        other_bits = np.delete(sent, bit["bit"], axis=1)
        redundancy = max(
            reference_metrics.compute_mutual_information(sent_bit, other_bit)
            for other_bit in other_bits.T
        ) / reference_metrics.compute_entropy(sent_bit)
        action_probabilities = pd.crosstab(
            rows.action, received[:, bit["bit"]], normalize="columns"
        )
        lift = (action_probabilities[1] - action_probabilities[0]).max()
        assert [bit["ones"], bit["redundancy"], bit["lift"]] == pytest.approx(
            [sent_bit.mean(), redundancy, lift]
        )
    expected = {
        "message_error_rate": (rows.sent != rows.received).mean(),
        "received_vocabulary": rows.received.nunique(),
        "sent_entropy_bits": metrics.entropy(rows.sent, episodes=rows.episode),
        "information_bits": metrics.mutual_information(
            rows.sent, rows.received, episodes=rows.episode
        ),
    }
    assert {key: analysis["channel"][key] for key in expected} == pytest.approx(expected)


def test_compare_two_seeds_matches_reference(noisy_run):
    comparison = bitspeak.compare(noisy_run.run, noisy_run.other_run)["teams"]["agent"]
    expected = reference_metrics.compute_stability(
        read_log(noisy_run.run, "eval"), read_log(noisy_run.other_run, "eval")
    )
    assert {key: comparison[key] for key in expected} == expected
    actions, other_actions = (
        read_log(run, "probe").query("tick == 400").action.to_numpy()
        for run in (noisy_run.run, noisy_run.other_run)
    )
    assert comparison["probe"]["act_alike"] == pytest.approx(np.mean(actions == other_actions))
    assert comparison["probe"]["by_chance"] == pytest.approx(
        np.mean(actions[:, None] == other_actions)
    )


@pytest.fixture
def evaluate_returns(noisy_run, evaluate, tmp_path_factory):
    def evaluate_returns(fault="none", **options):
        output_directory = tmp_path_factory.mktemp("eval")
        faults = None if options else ["flip:0.03", fault]
        evaluate(noisy_run.run, fault=faults, out=output_directory, trust_code=True, **options)
        return reference_metrics.compute_returns(read_log(output_directory, "eval"))

    return evaluate_returns


def assert_near_t_interval(interval, values, level=0.95):
    """An interval of returns differs from Student's only by an allowance for skew."""
    low, high = reference_metrics.compute_t_interval(values, level)
    assert interval[0] - 1e-9 <= values.mean() <= interval[1] + 1e-9
    if high > low:  # else the values are constant, and Student's interval is undefined
        assert interval == pytest.approx((low, high), abs=(high - low) / 2)


def test_train_return_and_gains_match_separate_evaluations(noisy_run, evaluate_returns):
    team = noisy_run.teams["agent"]
    trained_returns = evaluate_returns()
    assert_near_t_interval(team["return_interval"], trained_returns)
    baseline_returns = {"shuffle": evaluate_returns("shuffle")}
    baseline_returns |= {
        name: evaluate_returns(script={"agent": name}) for name in ("still", "random")
    }
    for name, returns in baseline_returns.items():
        gain = team["gains"][name]
        assert team["baselines"][name] == pytest.approx(returns.mean())
        assert_near_t_interval((gain["low"], gain["high"]), trained_returns - returns)


def test_stress_returns_and_intervals_match_separate_evaluations(
    noisy_run, evaluate_returns, services, tmp_path
):
    result = bitspeak.stress(
        noisy_run.run, out=tmp_path, services=services, trust_code=True, progress=False
    )
    rows = pd.read_csv(result["csv"]).groupby("kind").nth(1)
    clean_returns = evaluate_returns()
    assert len(rows) == 8
    for row in rows.itertuples():
        returns = evaluate_returns(row.fault)
        level = 1 - 0.05 / (8 if row.kind == "one bit" else 1)
        assert row.return_mean == pytest.approx(returns.mean())
        assert_near_t_interval((row.low, row.high), returns)
        assert_near_t_interval((row.lost_low, row.lost_high), clean_returns - returns, level)


def test_analyze_egg_compatible_options_match_reference(tmp_path):
    generator = np.random.default_rng(0)
    observations = generator.integers(4, size=(1100, 3))
    messages = np.column_stack(
        [
            observations + (generator.random(observations.shape) < 0.2),
            generator.integers(5, size=len(observations)),
        ]
    )
    one_hot = np.eye(4)[observations].reshape(len(observations), -1)
    lines = [
        {"message": message, "observation": observation}
        for message, observation in zip(np.eye(5)[messages].tolist(), one_hot.tolist(), strict=True)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    options = "--no-report --eos 0 --no-cut --all-pairs "
    options += "--message-distance normalised-edit --observation-distance"

    def analyze_log(*extra_arguments):
        return run_json_command(
            "analyze", tmp_path / "log.jsonl", *options.split(), *extra_arguments
        )["teams"]["all"]

    compute_cached_distance = cache(reference_metrics.compute_edit_distance)
    message_distances = [
        compute_cached_distance(first, second) / 4
        for first, second in combinations(map(tuple, messages.tolist()), 2)
    ]
    symbol_counts = np.column_stack([(messages == symbol).sum(axis=1) for symbol in range(1, 5)])
    for team, features in (
        (analyze_log("hamming"), observations),
        (analyze_log("cosine", "--no-one-hot"), one_hot),
    ):
        expected = [stats.spearmanr(pdist(observations, "hamming"), message_distances).statistic]
        expected += [
            reference_metrics.compute_information_gap(messages, features),
            reference_metrics.compute_information_gap(symbol_counts, features),
        ]
        actual = [team["estimates"][name]["plug_in"] for name in ("topsim", "posdis", "bosdis")]
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["hamming", "euclidean", "cosine"])
def test_topsim_variable_length_messages_matches_reference(kind):
    generator = np.random.default_rng(0)
    observations = generator.normal(size=(60, 3)).round(1 if kind == "hamming" else 9)
    messages = [generator.integers(3, size=generator.integers(1, 6)).tolist() for _ in observations]
    message_distances = [
        2 * reference_metrics.compute_edit_distance(first, second) / (len(first) + len(second))
        for first, second in combinations(messages, 2)
    ]
    actual = metrics.topsim(
        messages, observations, message_distance="normalised-edit", observation_distance=kind
    )
    assert actual == pytest.approx(
        stats.spearmanr(pdist(observations, kind), message_distances).statistic
    )
