"""Parsing messages and observations from arrays, tensors and data frames."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import bitspeak
from analysis.io.observations import parse_observations
from analysis.messages import Messages
from bitspeak import metrics
from bitspeak_core.errors import BadInput


def test_posdis_printed_lists_measures_symbols():
    messages = ["[10, 2]", "[10, 31]", "[7, 2]", "[7, 31]"]
    assert metrics.posdis(messages, [[0, 0], [0, 1], [1, 0], [1, 1]]) == pytest.approx(1)


@pytest.mark.parametrize(
    "array",
    [np.arange(3000).reshape(1, 1000, 3) % 7, np.eye(3, dtype=int)[np.arange(1000) % 3][None]],
)
def test_entropy_leading_axis_of_one_names_the_shape(array):
    with pytest.raises(BadInput, match=r"\(1, 1000, 3\)"):
        metrics.entropy(array)


def test_entropy_logits_names_the_shape():
    with pytest.raises(BadInput, match=r"shape \(50, 4, 3\).*argmax"):
        metrics.entropy(np.random.default_rng(0).normal(size=(50, 4, 3)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array[:, None],
        lambda array: array[..., None],
        lambda array: array.astype(">i2"),
        lambda array: array.astype(np.float16),
        lambda array: pd.DataFrame(array),
        lambda array: pd.DataFrame({"sent": list(array), "action": 0}),
        lambda array: list(torch.tensor(array)),
        lambda array: torch.eye(4, dtype=torch.bfloat16, requires_grad=True)[array],
        lambda array: np.eye(4)[array] * (1 - 6e-8) - 1e-9,  # a straight-through estimator's
    ],
)
def test_from_values_any_array_gives_its_symbols(convert):
    array = np.array([[3, 1], [0, 2], [3, 3]])
    parsed = Messages.from_values(convert(array))
    assert parsed.to_lists(parsed.codes) == array.tolist()


def test_from_values_data_frame_padded_with_nan_keeps_the_lengths():
    parsed = Messages.from_values(pd.DataFrame([[3, 1], [2, np.nan], [0, 0]]))
    assert parsed.to_lists(parsed.codes) == [[3, 1], [2], [0, 0]]


@pytest.mark.parametrize("base", [2**53, 2**63, 2**70])
def test_parsers_integers_beyond_float64_stay_distinct(tmp_path, base):
    values = [base + offset for offset in range(4)]
    assert metrics.vocabulary([[value, 1] for value in values]) == 4
    assert len(np.unique(parse_observations(values).values)) == 4
    lines = [json.dumps({"message": value, "observation": value}) + "\n" for value in values]
    (tmp_path / "log.jsonl").write_text("".join(lines))
    team = bitspeak.analyze(tmp_path / "log.jsonl", report=False)["teams"]["all"]
    assert (team["vocabulary"], team["mean_length"]) == (4, 1)


def test_parse_observations_dummy_columns_become_attributes():
    frame = pd.DataFrame({"colour": ["red", "blue", "green", "red"], "shape": list("abab")})
    features = parse_observations(pd.get_dummies(frame))
    assert features.values.tolist() == parse_observations(frame).values.tolist()
    assert features.attributes.keys() == {0, 1}
