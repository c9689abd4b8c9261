"""The declarations of the paper's experiments and the classics, and their selection."""

import pytest

from analysis.metrics.codes import best_accuracy, least_distance
from bitspeak_core.config.parsing import flatten_settings
from orchestrator.reproduction.classics import error_correction, switch
from orchestrator.reproduction.paper import EXPERIMENTS
from orchestrator.runs.configuration import build_settings
from tests.helpers.commands import get_error_output


@pytest.mark.parametrize(
    ("claim_name", "experiment_name"), [("claim-3", "transfer"), ("claim-4", "breakdown")]
)
def test_claim_experiment_has_subset_of_stages_and_same_parts(claim_name, experiment_name):
    claim_experiment = EXPERIMENTS[claim_name]()
    full_experiment = EXPERIMENTS[experiment_name]()
    assert set(claim_experiment.stages) < set(full_experiment.stages)
    expected_parts = [list(claim.parts) for claim in full_experiment.claims]
    assert [list(claim.parts) for claim in claim_experiment.claims] == expected_parts


def test_error_correction_reference_codes_have_known_distance_and_accuracy():
    # In order: no redundancy, repetition in 7 bits, Hamming(7, 4), and repetition in 12 bits.
    codes = error_correction.CODES.values()
    assert [least_distance(code) for code in codes] == [1, 1, 3, 3]
    majority_accuracy = 0.95**3 + 3 * 0.05 * 0.95**2  # of a bit that is sent three times
    expected_accuracies = [
        0.95**4,
        majority_accuracy * 0.95**3,
        0.95**7 + 7 * 0.05 * 0.95**6,
        majority_accuracy**4,
    ]
    assert [best_accuracy(code, 0.05) for code in codes] == pytest.approx(expected_accuracies)


def test_switch_riddle_control_differs_only_in_fault():
    treatment, _, control = (
        flatten_settings(build_settings(stage.settings)) for stage in switch.experiment().stages
    )
    assert [key for key in treatment if treatment[key] != control[key]] == ["fault"]


@pytest.mark.parametrize("paper_argument", ["bits", "--preset=paper"])
def test_reproduce_paper_with_classic_is_rejected(paper_argument):
    error_output = get_error_output("reproduce", paper_argument, "noise")
    assert "cannot be combined with other experiments" in error_output


def test_reproduce_missing_file_is_rejected(tmp_path):
    assert "there is no file" in get_error_output("reproduce", tmp_path / "custom.py")


def test_reproduce_file_without_experiment_function_is_rejected(tmp_path):
    experiment_file = tmp_path / "custom.py"
    experiment_file.write_text("x = 1")
    assert "needs a function experiment()" in get_error_output("reproduce", experiment_file)
