import math

import pytest
import torch

from bitspeak_core.config.schema import ObserverSettings
from observer_service.losses import compute_message_entropy, compute_observer_loss
from observer_service.senders.output import ObserverOutput
from protos.agents_pb2 import Update
from protos.message_space import MessageSpace


def make_output(logits, symbols, variable_length=False, **overrides):
    logits = torch.tensor(logits, requires_grad=True)
    return ObserverOutput(
        observations=None,
        logits=logits,
        noisy_logits=logits,
        symbols=torch.tensor(symbols),
        network=None,
        space=MessageSpace(*logits.shape[1:], variable_length=variable_length),
        settings=ObserverSettings(**{"noise": 1} | overrides),
    )


def compute_logit_gradient(output, feedback, **update):
    loss = compute_observer_loss(output, torch.tensor(feedback), Update(**update))
    return torch.autograd.grad(loss, output.logits)[0].flatten().tolist()


def test_observer_loss_straight_through_scales_feedback_by_sigmoid_derivative():
    output = make_output([[0.0, 0, 100]], [[False, True, True]], sharpness=2)
    assert compute_logit_gradient(output, [[4.0, -8, 4]]) == [2, -4, 0]


def test_observer_loss_exact_differentiates_probability_under_noise():
    output = make_output([[0.0]], [[True]], estimator="exact", noise=2)
    assert compute_logit_gradient(output, [[8.0]]) == [1]


def test_observer_loss_reinforce_uses_leave_one_out_baseline():
    output = make_output([[0.0], [0.0]], [[True], [False]], estimator="reinforce")
    assert compute_logit_gradient(output, [5.0, 1.0]) == [(5 - 1) / 2 / 2, (1 - 5) / -2 / 2]


def test_observer_output_ignores_symbols_after_end():
    output = make_output([[[0.0] * 3] * 3], [[2, 0, 1]], variable_length=True)
    assert output.messages.argmax(2).tolist() == [[2, 0, 0]]
    assert output.lengths.tolist() == [1]
    assert compute_message_entropy(output).item() == pytest.approx(2 * math.log(3))


def test_observer_output_exact_estimator_uses_expected_length():
    output = make_output([[[0.0] * 3] * 3], [[2, 0, 1]], variable_length=True, estimator="exact")
    assert output.lengths.item() == pytest.approx(2 / 3 + 4 / 9 + 8 / 27)


def test_observer_loss_length_cost_favors_end_symbol():
    output = make_output([[[0.0] * 3]], [[1]], variable_length=True)
    assert compute_logit_gradient(output, [[[0.0] * 3]], length_cost=9) == pytest.approx([-2, 1, 1])


def test_observer_loss_entropy_bonus_moves_logit_toward_zero():
    probability = 1 / (1 + math.exp(-1))
    gradient = compute_logit_gradient(make_output([[1.0]], [[True]]), [[0.0]], entropy_bonus=1)
    assert gradient == pytest.approx([probability * (1 - probability)])
