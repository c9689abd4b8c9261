"""The analyze, compare and export commands, on trained runs and on the paper's logs."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bitspeak
from analysis.statistics.training_curve import read_training_episodes
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import RunDirectory
from tests.helpers import reference_metrics
from tests.helpers.commands import parse_bits, read_log, run_command, run_json_command


def read_corpus(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_analyze_paper_log_matches_published_hamming_test(reference_directory):
    result = run_json_command("analyze", reference_directory / "tag-16bit.csv", "--no-report")
    team = result["teams"]["all"]
    hamming = team["hamming"]
    assert team["vocabulary"] == 7255
    assert hamming["groups"] == {"0": 1111, "2": 974, "3": 849, "4": 4297}
    assert [round(hamming[key], 5) for key in ("intra_mean", "inter_mean", "t")] == [
        6.95838,
        7.69839,
        -3.05278,
    ]
    assert round(hamming["p"], 6) == 0.015754


@pytest.mark.parametrize(
    ("before", "after", "counts"),
    [
        ("simple-16bit", "tag-16bit", [230, 7255, 44, 7211, 186, 18]),
        ("drift-8bit-before", "drift-8bit-after", [31, 29, 22, 7, 9, 7]),
    ],
)
def test_compare_paper_logs_matches_published_stability_counts(
    reference_directory, before, after, counts
):
    team = run_json_command(
        "compare", reference_directory / f"{before}.csv", reference_directory / f"{after}.csv"
    )["teams"]["all"]
    assert [
        team[key] for key in ("before", "after", "common", "new", "missed", "changed")
    ] == counts


def test_analyze_run_gives_estimates_and_untrained_baseline(default_run):
    team = bitspeak.analyze(default_run["run"], report=False)["teams"]["agent"]
    rows = read_log(default_run["run"], "eval")
    estimates = team["estimates"]
    assert team["vocabulary"] == default_run["teams"]["agent"]["vocabulary"]
    assert team["entropy_bits"] == pytest.approx(stats.entropy(rows.sent.value_counts(), base=2))
    information = estimates["action_information_bits"]
    assert information["value"] == pytest.approx(stats.entropy(rows.action.value_counts(), base=2))
    assert (
        information["shuffled"] < 0.05
        and information["interval"][0] < information["value"] < information["interval"][1]
    )
    assert (
        estimates["vocabulary"]["untrained"]
        == read_log(default_run["run"], "untrained").sent.nunique()
    )
    assert estimates["topsim"]["untrained"] > 0.3


def test_analyze_tick_range_excludes_exploration_and_measures_channel(train):
    run = train(fault="flip:0.2+mask:0")["run"]
    team = bitspeak.analyze(run, ticks="20..50", report=False)["teams"]["agent"]
    rows = read_log(run).query("20 <= tick < 50")
    assert (team["rows"], team["greedy_rows"]) == (len(rows), (~rows.explored).sum())
    assert team["vocabulary"] == rows.sent[~rows.explored].nunique()
    complete_returns = reference_metrics.compute_returns(read_log(run).query("25 <= tick < 50"))
    assert (team["training"]["mean"], team["training"]["episodes"]) == pytest.approx(
        (complete_returns.mean(), 8)
    )
    assert "began in these ticks" in team["play"][0] and "verdict" not in team
    is_flipped = parse_bits(rows.sent) != parse_bits(rows.received)
    assert team["channel"]["error_rates"] == pytest.approx(is_flipped.mean(axis=0))
    with pytest.raises(BadInput, match="no rows in training ticks 900"):
        bitspeak.analyze(run, ticks="900..")


def test_compare_relabelled_bits_gives_high_action_agreement(default_run, train, tmp_path):
    self_comparison = bitspeak.compare(default_run["run"], default_run["run"])["teams"]["agent"]
    assert (
        self_comparison["common"],
        self_comparison["changed"],
        self_comparison["probe"]["act_alike"],
    ) == (self_comparison["before"], 0, 1)
    other_run = train(base={"ticks": 400, "record.episodes": 200}, seed=1)["run"]
    team = bitspeak.compare(default_run["run"], other_run, out=tmp_path)["teams"]["agent"]
    assert team["probe"]["act_alike"] > 0.8 > 0.4 > team["probe"]["by_chance"]
    assert team["common"] - team["changed"] < team["before"] / 2
    assert len(pd.read_csv(tmp_path / "changed.csv")) == team["changed"]


def test_compare_different_envs_has_no_probe(default_run, train):
    teams = bitspeak.compare(default_run["run"], train(env="simple_tag")["run"])["teams"]
    assert {name: team["probe"] for name, team in teams.items()} == {
        "adversary": None,
        "agent": None,
    }


def test_export_csv_and_elcc_read_back_with_same_metrics(train, tmp_path):
    run = train(env="simple_tag")["run"]
    run_command("export", run, "--format=csv", "--out", tmp_path / "log.csv")
    rows = read_log(run, "eval")
    assert pd.read_csv(tmp_path / "log.csv", dtype=str).sent.tolist() == rows.sent.tolist()
    run_teams, exported_teams = (
        bitspeak.analyze(path, report=False)["teams"] for path in (run, tmp_path / "log.csv")
    )
    for key in ("vocabulary", "action_information_bits", "topsim", "posdis"):
        assert exported_teams["adversary"][key] == pytest.approx(
            run_teams["adversary"][key], abs=1e-4
        )
    process = run_command("export", run, "--format=csv", "--out", tmp_path / "log.csv", status=2)
    assert "already exists" in process.stderr

    bitspeak.export(run, format="elcc", out=tmp_path / "corpus.jsonl")
    corpus = read_corpus(tmp_path / "corpus-agent.jsonl")
    prey_messages = rows[rows.team == "agent"].sort_values("step").groupby("episode").sent.sum()
    np.testing.assert_array_equal(corpus, parse_bits(prey_messages))
    metadata = json.loads((tmp_path / "metadata.json").read_text())
    assert metadata["corpora"]["adversary"]["messages"] == 20 * 25 * 3
    adversary_team = bitspeak.analyze(tmp_path / "corpus-adversary.jsonl", report=False)["teams"][
        "all"
    ]
    assert (adversary_team["rows"], adversary_team["bits"]) == (20, 25 * 3 * 8)


def test_export_elcc_population_has_every_episode(train, tmp_path):
    run = train({"population.observers": 3, "ticks": 2}, env="reconstruction")["run"]
    rows = read_log(run, "eval").sort_values("episode")
    bitspeak.export(run, out=tmp_path / "corpus.jsonl")
    np.testing.assert_array_equal(read_corpus(tmp_path / "corpus.jsonl"), parse_bits(rows.sent))
    (corpus,) = json.loads((tmp_path / "metadata.json").read_text())["corpora"].values()
    assert corpus["observers"] == rows.observer.tolist()
    assert rows.observer.nunique() == 3


def test_export_elcc_variable_length_keeps_the_end_symbol(train, tmp_path):
    run = train({"variable_length": True, "ticks": 2}, symbols=3, length=3)["run"]
    rows = read_log(run, "eval").sort_values(["episode", "step"])
    terminated_messages = rows.sent.map(lambda text: [*json.loads(text), 0])
    bitspeak.export(run, out=tmp_path / "corpus.jsonl")
    assert (
        read_corpus(tmp_path / "corpus.jsonl")
        == terminated_messages.groupby(rows.episode).sum().tolist()
    )


def test_export_elcc_ragged_log_ends_messages_with_an_unused_symbol(tmp_path):
    (tmp_path / "log.csv").write_text("episode,message\n1,0 2\n1,1\n2,2 2\n")
    bitspeak.export(tmp_path / "log.csv", out=tmp_path / "corpus.jsonl")
    assert read_corpus(tmp_path / "corpus.jsonl") == [[0, 2, 3, 1, 3], [2, 2, 3]]


def test_analyze_run_imports_neither_torch_nor_grpc(default_run, tmp_path):
    code = f"import sys, bitspeak; bitspeak.analyze({str(default_run['run'])!r}, out='out')"
    code += "; print(sorted({'torch', 'grpc'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"[]"


def test_read_training_episodes_variable_lengths_keeps_long_episodes(train):
    run = train({"ticks": 200}, env="CartPole-v1")["run"]
    rows = read_log(run)
    start_ticks, returns, policy_kinds, *_ = read_training_episodes(RunDirectory(run))["agent"]
    episodes = rows.groupby("episode").agg({"tick": "min", "reward": "sum", "terminated": "any"})
    episodes = episodes[episodes.tick < episodes.tick[~episodes.terminated].min()]
    assert sorted(zip(start_ticks, returns, strict=True)) == sorted(
        zip(episodes.tick, episodes.reward, strict=True)
    )
    assert np.count_nonzero(start_ticks == 0) == 8
    assert sorted(policy_kinds[start_ticks == 0]) == ["critic"] * 2 + ["exploring"] * 5 + ["greedy"]


def test_analyze_custom_options_leaves_default_report_unchanged(train):
    run = train(report=True)["run"]
    page = (run / "report.html").read_bytes()
    result = bitspeak.analyze(run, message_distance="edit")
    assert result["report"] == str(run / "analysis-with-options" / "report.html")
    assert (run / "report.html").read_bytes() == page
    for options, error_pattern in (({"bits": 16}, "has 8 bits"), ({"cut": False}, "Give both")):
        with pytest.raises(BadInput, match=error_pattern):
            bitspeak.analyze(run, **options)
