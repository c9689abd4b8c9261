"""Properties of the metrics, checked on many randomly generated languages."""

from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from analysis import metrics
from analysis.language.estimates import compute_metric_values, try_compute
from analysis.language.language import Language
from analysis.language.metric_registry import METRICS
from analysis.messages import Messages
from analysis.record import TeamRecord


def compute_all_metrics(bits, actions, observations):
    record = TeamRecord(Messages.from_values(bits), actions=actions, observations=observations)
    values = compute_metric_values(Language(record, 0))
    hamming_result = try_compute(lambda: metrics.hamming_test(bits, actions))[0]
    if hamming_result is None:
        return values
    return values | hamming_result._asdict()


@st.composite
def draw_language(draw):
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    row_count = draw(st.integers(1, 60))
    bit_count = draw(st.sampled_from([1, 3, 5, 70]))
    observations = generator.integers(3, size=(row_count, 3)) * draw(st.sampled_from([1.0, 0.5]))
    return (
        generator,
        generator.integers(2, size=(row_count, bit_count)),
        generator.integers(3, size=row_count),
        observations,
    )


@given(draw_language())
def test_metrics_permuted_rows_bits_and_labels_are_invariant(language):
    generator, bits, actions, observations = language
    assume((bits.sum(axis=1) != 1).any() and ((1 - bits).sum(axis=1) != 1).any())
    row_order = generator.permutation(len(bits))
    bit_order = generator.permutation(bits.shape[1])
    permuted_values = compute_all_metrics(
        1 - bits[row_order][:, bit_order],
        generator.permutation(3)[actions[row_order]],
        observations[row_order, ::-1],
    )
    values = compute_all_metrics(bits, actions, observations)
    assert permuted_values == pytest.approx(values, abs=1e-6)
    record = TeamRecord(
        Messages.from_values(bits),
        actions=actions,
        observations=observations,
        action_labels=list("abc"),
    )
    for name, metric in METRICS.items():
        low, high = metric.get_limits(Language(record, 0))
        assert values[name] is None or low - 1e-9 <= values[name] <= high + 1e-9


@given(draw_language())
def test_metrics_integer_weights_equal_repeated_rows(language):
    generator, bits, actions, observations = language
    repeat_counts = generator.integers(1, 4, size=len(bits))
    observations = observations.round()
    assume((bits.sum(axis=1) != 1).any())
    for metric, extra_arrays in (
        (metrics.entropy, ()),
        (metrics.mutual_information, (actions,)),
        (metrics.topsim, (observations,)),
        (metrics.posdis, (observations,)),
        (metrics.bosdis, (observations,)),
        (metrics.hamming_test, (actions,)),
    ):
        repeated = (array.repeat(repeat_counts, axis=0) for array in (bits, *extra_arrays))
        expected = try_compute(partial(metric, *repeated))[0]
        assert try_compute(partial(metric, bits, *extra_arrays, repeat_counts))[0] == pytest.approx(
            expected
        )


@given(draw_language())
def test_metrics_any_message_format_give_same_values(language):
    _, bits, actions, observations = language
    assume(len(bits) > 1 and (bits.sum(axis=1) != 1).any())
    formatted_messages = [
        2 * bits - 1,
        (2.0 * bits - 1).tolist(),
        bits > 0,
        np.eye(2)[bits],
        np.eye(2)[bits].tolist(),
        ["".join(map(str, row)) for row in bits],
        np.column_stack([bits, np.full(len(bits), -100)]),
    ]
    for metric, targets in (
        (metrics.topsim, observations),
        (metrics.posdis, observations),
        (metrics.bosdis, observations),
        (metrics.lexicon, actions),
    ):
        results = [
            try_compute(partial(metric, formatted, targets))
            for formatted in (bits, *formatted_messages)
        ]
        assert results == results[:1] * len(results)


def test_permutation_test_random_labels_rejects_at_nominal_level():
    generator = np.random.default_rng(0)
    rejection_count = 0
    for seed in range(200):
        messages = np.unique(generator.integers(2, size=(40, 8)), axis=0)
        labels = generator.choice(4, len(messages), p=[0.5, 0.3, 0.1, 0.1])
        rejection_count += metrics.permutation_test(messages, labels, seed=seed).p <= 0.05
    assert 4 <= rejection_count <= 18
