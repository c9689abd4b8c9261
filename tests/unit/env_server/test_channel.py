"""Faults on replayed messages, and the feedback that is backpropagated through them."""

import numpy as np
import pytest
import torch

from bitspeak_core.faults.schedule import parse_faults
from env_server.channel.channel import Channel
from env_server.channel.transmission import TickMessages, Transmission
from protos.message_space import MessageSpace
from tests.helpers.rates import assert_rate


def transmit_replay(spec, space, sent, agent_steps):
    """Return the transmission of `sent` through a new channel, whose random draws are fixed."""
    channel = Channel(space, parse_faults(spec, space.length), "same draws")
    channel.set_tick(0)
    messages = TickMessages(rollout=sent[:0], replay=sent, replay_next=sent)
    return Transmission(channel, messages, time_step=None, agent_steps=agent_steps)


def transmit_symbols(spec, sent, variable_length=False):
    space = MessageSpace(sent.shape[1], vocab_size=6, variable_length=variable_length)
    return transmit_replay(spec, space, sent.astype(np.uint8), np.zeros(len(sent), int))


@pytest.mark.parametrize(
    "spec",
    [
        "mask:1,2",
        "stuck:0",
        "flip:0.3",
        "erase:0.3",
        "drop:0.3",
        "burst:0.3,4",
        "delay:2",
        "flip:0.2+erase:0.2+stuck:3+flip:0.4",
        "delay:1+stuck:0+delay:2",
    ],
)
def test_backpropagate_bits_matches_autograd(spec):
    rng = np.random.default_rng(0)
    sent = rng.integers(2, size=(500, 4), dtype=np.uint8)
    agent_steps = rng.integers(5, size=500)

    def transmit_bits(messages):
        return transmit_replay(spec, MessageSpace(4), messages, agent_steps)

    # With fixed draws the channel is affine, so its outputs for all 0s and all 1s determine it.
    zeros_output = torch.tensor(transmit_bits(np.zeros_like(sent)).received.replay).double()
    ones_output = torch.tensor(transmit_bits(np.ones_like(sent)).received.replay).double()
    bits = torch.tensor(sent).double().requires_grad_()
    received = zeros_output + (ones_output - zeros_output) * bits
    received.retain_grad()
    torch.sin(received @ torch.tensor(rng.normal(size=(4, 3)))).sum().backward()

    transmission = transmit_bits(sent)
    assert (transmission.received.replay != sent).any()
    np.testing.assert_array_equal(transmission.received.replay, received.detach())
    gradient = transmission.backpropagate_segment(received.grad.numpy())
    np.testing.assert_array_equal(gradient, bits.grad)


def test_shuffle_replay_permutes_rows_and_blocks_feedback():
    sent = np.eye(5, dtype=np.uint8)
    transmission = transmit_replay("shuffle", MessageSpace(5), sent, np.zeros(5, int))
    assert transmission.received.replay.trace() == 0
    assert transmission.received.replay.sum(axis=0).tolist() == [1] * 5
    assert not transmission.backpropagate_segment(np.ones((5, 5))).any()


def test_stacked_delays_replay_matches_rollout():
    sent = np.tile(np.uint8([0, 1]), (5, 1))
    transmission = transmit_replay("delay:1+stuck:0+delay:2", MessageSpace(2), sent, np.arange(5))
    assert transmission.received.replay.tolist() == [[0, 0], [0, 0], [1, 0], [1, 1], [1, 1]]


def test_swap_replaces_symbol_uniformly():
    received = transmit_symbols("swap:0.3", np.full((5000, 2), 5)).received.replay
    for symbol in range(5):
        assert_rate(received == symbol, 0.3 / 5)


def test_flip_inverts_binary_digits_of_symbol():
    sent = np.full((5000, 2), 0b101)
    assert_rate(transmit_symbols("flip:0.1", sent).received.replay == 0b100, 0.1 * 0.9**2)
    assert (transmit_symbols("flip:1", sent).received.replay == 0b010).all()


@pytest.mark.parametrize(
    "spec",
    ["mask:0", "stuck:1", "flip:0.3", "swap:0.5", "erase:0.5", "drop:0.5", "swap:0.5+flip:0.2"],
)
def test_backpropagate_symbols_selects_feedback_of_counterfactual_output(spec):
    feedback = np.random.default_rng(0).normal(size=(50, 2, 6))
    outputs = [transmit_symbols(spec, np.full((50, 2), sent)).received.replay for sent in range(6)]
    expected = np.take_along_axis(feedback, np.stack(outputs, axis=2).astype(int), axis=2)
    actual = transmit_symbols(spec, np.ones((50, 2))).backpropagate_segment(feedback)
    # Only differences between the symbols of one position reach the Observer's logits.
    np.testing.assert_allclose(np.diff(actual), np.diff(expected))


def test_mask_variable_length_message_truncates_symbols_and_feedback():
    transmission = transmit_symbols("mask:1", np.array([[3, 4, 5]]), variable_length=True)
    assert transmission.received.replay.tolist() == [[3, 0, 0]]
    assert transmission.backpropagate_segment(np.ones((1, 3, 6)))[0, :, 0].tolist() == [1, 0, 0]
