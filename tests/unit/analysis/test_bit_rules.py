"""Rules that predict a message bit from the observation."""

import numpy as np
import pytest

from analysis.language.bit_rules import (
    ThresholdRule,
    describe_bits,
    fit_rules,
    format_threshold_rule,
)
from analysis.language.language import Language
from analysis.messages import Messages
from analysis.record import TeamRecord


def test_bit_rules_threshold_bits_are_recovered_and_cross_validated():
    generator = np.random.default_rng(0)
    observations = generator.normal(size=(400, 2))
    bits = np.column_stack(
        [
            observations[:, 0] < 0,
            observations[:, 0] - observations[:, 1] > 1,
            generator.random(400) < 0.5,
            observations[:, 0] < 0,
        ]
    )
    feature_names = ["landmark x", "landmark y"]
    rule = fit_rules(observations, bits.astype(int))[1]
    assert (len(rule.terms), rule.terms[1][1]) == (2, pytest.approx(-1, abs=0.1))
    assert np.mean(rule.predict_bit(observations) == bits[:, 1]) > 0.98
    assert format_threshold_rule(
        ThresholdRule(((0, 1), (1, -1)), 0.0, -1), feature_names, observations
    ).startswith("the landmark lies up-left")
    record = TeamRecord(
        Messages.from_values(bits),
        observations=observations,
        feature_names=feature_names,
        actions=bits[:, 0] * 1,
        action_labels=["right", "left"],
    )
    left_bit, _, noise_bit, _ = describe_bits(Language(record, 0))
    assert left_bit["rule"].startswith("the landmark lies left")
    assert (left_bit["pushes"], left_bit["twin"], left_bit["redundancy"]) == (
        "left",
        3,
        pytest.approx(1),
    )
    assert left_bit["accuracy"] > 0.97 > 0.6 > noise_bit["accuracy"]


def test_describe_bits_categorical_attribute_names_its_values():
    colours = np.random.default_rng(0).integers(5, size=400)
    record = TeamRecord(
        Messages.from_values(np.column_stack([np.isin(colours, [0, 3]), colours != 2])),
        observations=colours[:, None] * 1.0,
        feature_names=["colour"],
        attributes={0: ["red", "green", "blue", "black", "white"]},
    )
    assert [(bit["rule"], bit["accuracy"]) for bit in describe_bits(Language(record, 0))] == [
        ("colour is red or black", 1),
        ("colour is not blue", 1),
    ]
