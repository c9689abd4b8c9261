"""The paper's experiments at 1% of their length, compared with a calculation from their logs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitspeak
from bitspeak_core.config.parsing import flatten_settings
from bitspeak_core.run_directory.layout import RunDirectory
from tests.helpers import reference_metrics
from tests.helpers.commands import read_log


class Reproduction:
    """The `result` of `bitspeak.reproduce`, with access to the runs of its stages."""

    def __init__(self, result):
        self.result = result
        self.directory = Path(result["folder"])

    def get_run(self, stage):
        return self.directory / "runs" / f"paper-{stage}-seed=0"

    def read_rows(self, stage, log_name="eval"):
        return read_log(self.get_run(stage), log_name).query("team == 'agent'")

    def compute_mean_return(self, stage, log_name="eval"):
        return reference_metrics.compute_returns(self.read_rows(stage, log_name)).mean()

    def compute_stability(self, parent_stage, stage):
        parent_rows = self.read_rows(parent_stage)
        return reference_metrics.compute_stability(parent_rows, self.read_rows(stage))

    def compute_retained_fraction(self, parent_stage, stage):
        """Return the fraction of the parent's messages that `stage` uses with the same meaning."""
        counts = self.compute_stability(parent_stage, stage)
        return (counts["common"] - counts["changed"]) / counts["before"]

    def compute_hamming_test(self, stage):
        return reference_metrics.compute_hamming_test(self.read_rows(stage))


@pytest.fixture(scope="module")
def reproduction(tmp_path_factory):
    result = bitspeak.reproduce(
        preset="paper",
        seeds=1,
        scale=0.01,
        settings={"record.episodes": 10, "record.probes": 1, "record.shuffle_pool": 100},
        out=tmp_path_factory.mktemp("paper"),
        workers=1,
        progress=False,
    )
    return Reproduction(result)


def test_reproduce_paper_completes_every_run_and_claim(reproduction):
    result = reproduction.result
    assert result["runs"] == 23
    assert result["failed"] == {}
    claim_numbers = [claim["claim"] for claim in result["claims"]]
    assert claim_numbers == ["1", "1+", "2", "3", "4", "4+", "5", "5+"]


def test_reproduce_results_have_measured_and_published_return(reproduction):
    rows = pd.read_csv(reproduction.result["results"]).set_index(["table", "row", "preset"])
    row = rows.loc["bits-return", "8 bits, after training", "paper"]
    episode_returns = read_log(reproduction.get_run("8bit"), "eval").groupby("episode").reward.sum()
    assert row["mean"] == pytest.approx(episode_returns.mean())
    assert row.paper == -48.14


def test_reproduce_masked_stage_receives_zeros(reproduction):
    rows = read_log(reproduction.get_run("mask12-300-0.01"), "eval")
    assert set(rows.received.str[4:]) == {"0" * 12}


def test_reproduce_run_has_untrained_log_and_empty_training_log(reproduction):
    run = reproduction.get_run("8bit")
    assert len(read_log(run, "untrained")) > 0
    assert len(read_log(run, "train")) == 0


def test_reproduce_saves_each_table_in_three_formats(reproduction):
    table_names = {*pd.read_csv(reproduction.result["results"])["table"], "claims"}
    for name in table_names:
        for extension in ("csv", "md", "tex"):
            assert (reproduction.directory / "tables" / f"{name}.{extension}").exists()


def test_reproduce_tables_equal_reference_calculation(reproduction):
    compute_mean_return = reproduction.compute_mean_return
    hamming_test = reproduction.compute_hamming_test("tag-from-simple")
    expected = {
        ("bits-vocabulary", "8 bits, of 256"): reproduction.read_rows("8bit").sent.nunique(),
        ("bits-return", "5 bits, before training"): compute_mean_return("5bit", "untrained"),
        ("stability-return", "rate 0.001"): compute_mean_return("16bit-more-0.001"),
        ("transfer-return", "frozen Explorer"): compute_mean_return("tag-frozen"),
        ("breakdown-mask8", "100 epochs at rate 0.01"): compute_mean_return("mask8-100-0.01"),
        ("hamming-tests", "t"): hamming_test["t"],
        ("hamming-tests", "mean distance within an action"): hamming_test["intra_mean"],
    }
    for name, count in reproduction.compute_stability("8bit", "8bit-more-0.01").items():
        if name != "before":
            expected["stability-8bit", f"rate 0.01, {name}"] = count

    means = pd.read_csv(reproduction.result["results"]).set_index(["table", "row"])["mean"]
    assert {key: means[key] for key in expected} == pytest.approx(expected)


def test_reproduce_claims_equal_reference_calculation(reproduction):
    compute_mean_return = reproduction.compute_mean_return
    part_means = {
        claim["claim"]: [part["paper"]["mean"] for part in claim["parts"].values()]
        for claim in reproduction.result["claims"]
    }

    return_gains = [
        compute_mean_return(stage) - compute_mean_return(stage, "untrained")
        for stage in ("5bit", "8bit", "10bit", "16bit")
    ]
    assert part_means["1"] == pytest.approx([np.mean(return_gains)])

    retention_gains = [
        reproduction.compute_retained_fraction(stage, f"{stage}-more-0.0001")
        - reproduction.compute_retained_fraction(stage, f"{stage}-more-0.01")
        for stage in ("8bit", "16bit")
    ]
    assert part_means["2"] == pytest.approx([np.mean(retention_gains)])

    return_ratio = compute_mean_return("mask8-300-0.01") / compute_mean_return("16bit")
    assert np.exp(part_means["4"][1]) == pytest.approx(return_ratio)

    hamming_test = reproduction.compute_hamming_test("tag-from-simple")
    assert part_means["5"] == pytest.approx([hamming_test["effect"]])


def test_reproduce_frozen_control_differs_only_in_reset(reproduction):
    treatment, control = (
        flatten_settings(RunDirectory(reproduction.get_run(stage)).read_settings())
        for stage in ("tag-frozen", "tag-frozen-random")
    )
    assert [key for key in treatment if treatment[key] != control[key]] == ["reset"]
