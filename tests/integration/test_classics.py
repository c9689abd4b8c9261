"""Short runs of the classics and of a user's experiment. Their verdicts would take minutes."""

import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from orchestrator.reproduction.classics import error_correction
from tests.helpers.commands import (
    ROOT,
    get_error_output,
    read_log,
    read_run_record,
    run_json_command,
)


@pytest.fixture(scope="module")
def classics_result(tmp_path_factory):
    """The result of every classic at 1% of its length, with error correction as a user's file."""
    directory = tmp_path_factory.mktemp("classics")
    experiment_file = shutil.copy(error_correction.__file__, directory / "custom.py")
    names = ["Entropy", "noise", "abbreviation", "switch", experiment_file]
    options = ["--seeds=1", "--workers=1", "--scale=0.01", "--set=record.probes=1"]
    options += ["--set=record.baseline_episodes=100", "--set=record.shuffle_pool=100"]
    return run_json_command("reproduce", *names, *options, "--out", directory / "out")


def read_messages_by_item(result, stage):
    """Return the first message that was sent for each item in the stage's evaluation."""
    rows = read_log(Path(result["folder"], "runs", f"default-{stage}-seed=0"), "eval")
    return rows.groupby(rows.observation.str[0]).sent.first()


def read_table_mean(result, table, row):
    return pd.read_csv(result["results"]).set_index(["table", "row"])["mean"][table, row]


def test_reproduce_classics_completes_every_run_and_cites_sources(classics_result):
    assert classics_result["runs"] == 16
    assert classics_result["failed"] == {}
    assert "Kuciński" in Path(classics_result["page"]).read_text(encoding="utf-8")


def test_reproduce_scaled_classics_are_not_tested(classics_result):
    assert {claim["verdicts"]["default"] for claim in classics_result["claims"]} == {"not tested"}
    for name in ("report.html", "tables/claims.csv", "tables/claims.tex", "tables/claims.md"):
        text = Path(classics_result["folder"], name).read_text(encoding="utf-8")
        assert "not tested" in text
        assert "does not hold" not in text
        assert "undecided" not in text


def test_reproduce_classics_has_a_value_in_every_row(classics_result):
    results = pd.read_csv(classics_result["results"])
    assert results[results["mean"].isna()].row.tolist() == []


def test_abbreviation_mean_length_equals_logged_lengths(classics_result):
    lengths = read_messages_by_item(classics_result, "priced").str.count(r"\d+")
    assert len(lengths) == 100
    mean_length = read_table_mean(classics_result, "abbreviation-length", "cost 0.1, the next 40")
    assert mean_length == pytest.approx(lengths.iloc[10:50].mean())


def test_error_correction_distance_equals_minimum_of_logged_code(classics_result):
    messages = read_messages_by_item(classics_result, "flips")
    codewords = np.array([list(message) for message in messages])
    distances = [(first != second).sum() for first, second in combinations(codewords, 2)]
    distance = read_table_mean(classics_result, "custom.py-distance", "trained under flips")
    assert distance == min(distances)


def test_reproduce_example_reports_unknown_metric_and_accepts_only_added_seeds(tmp_path):
    experiment_file = tmp_path / "width.py"
    output_directory = tmp_path / "out"
    source = (ROOT / "examples" / "width.py").read_text("utf-8").replace(": 10}", ": 4}")
    options = ["--workers=1", "--scale=0.05", "--set=record.episodes=50", "--out", output_directory]
    arguments = ["reproduce", experiment_file, *options]

    experiment_file.write_text(source.replace("held_out.return", "heldout.return"), "utf-8")
    assert "Did you mean 'held_out.return_mean'" in get_error_output(*arguments, "--seeds=1")

    experiment_file.write_text(source, "utf-8")
    result = run_json_command(*arguments, "--seeds=2")
    assert result["runs"] == 4
    assert result["skipped"] == 2
    held_out_returns = [
        read_run_record(run)["summary"]["teams"]["agent"]["held_out"]["return_mean"]
        for run in output_directory.glob("runs/default-24-bits-*")
    ]
    assert pd.read_csv(result["results"])["mean"][1] == pytest.approx(np.mean(held_out_returns))
    html = Path(result["page"]).read_text("utf-8")
    assert "as few as 6 items" in html
    assert "a linear Observer;" in html

    assert "seeds that this command lacks" in get_error_output(*arguments, "--seeds=1")
