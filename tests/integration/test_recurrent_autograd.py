"""Recurrent teammates: hidden states on the wire, and backpropagation through time."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from bitspeak_core.run_directory.layout import AGENT_ROLES
from tests.helpers.commands import load_tensors
from tests.helpers.recording_proxy import decode_floats

HIDDEN_SIZES = {"observer": 6, "explorer": 5}
BIT_COUNT = 3
EPISODE_LENGTH = 4
SEQUENCE_LENGTH = 5  # Steps in each training batch.
TRAINING_ROW_COUNT = 16  # 8 environments with 2 agents each.
LOGIT_PENALTY = 0.0001


def decode_tensor(data, width):
    return torch.tensor(decode_floats(data, width))


@pytest.fixture(scope="module", params=[0, 1], ids=["no lag", "lag"])
def recording(request, train_with_proxies):
    settings = {
        "env": "simple_reference",
        "env_args.max_cycles": EPISODE_LENGTH,
        "ticks": 24,
        "fault": "mask:0+delay:1/from=agent_0",
        "record.probes": 1,
        "record.episodes": 5,
        "learning.optimiser": "sgd",
        "learning.rate": 0.3,
        "learning.lag": request.param,
        "observer.memory": HIDDEN_SIZES["observer"],
        "observer.hidden": [],
        "observer.entropy": 0,
        "explorer.memory": HIDDEN_SIZES["explorer"],
        "explorer.hidden": [],
    }
    return train_with_proxies(settings, bits=BIT_COUNT)


def test_hidden_state_starts_at_zero_and_never_reaches_other_role(recording):
    for role, other_role in (AGENT_ROLES, AGENT_ROLES[::-1]):
        proxy = getattr(recording, role)
        hidden_size = HIDDEN_SIZES[role]
        input_states = []
        output_states = []
        for request, reply in zip(proxy.frames, proxy.replies, strict=True):
            if len(reply.memory) == 4 * hidden_size * TRAINING_ROW_COUNT:
                input_states.append(decode_tensor(request.context.memory, hidden_size))
                output_states.append(decode_tensor(reply.memory, hidden_size))
        assert len(input_states) == 24

        for tick, input_state in enumerate(input_states):
            if tick % EPISODE_LENGTH == 0:
                assert input_state.equal(torch.zeros(TRAINING_ROW_COUNT, hidden_size))
            else:
                assert input_state.equal(output_states[tick - 1])

        other_role_bytes = b"".join(getattr(recording, other_role).raw_frames)
        for output_state in output_states:
            assert output_state[0, :2].numpy().tobytes() not in other_role_bytes


def load_initial_weights(run, role):
    return {
        name.removeprefix("weights/"): torch.tensor(array, requires_grad=True)
        for name, array in load_tensors(run, f"{role}.0", 0).items()
        if name.startswith("weights/")
    }


def compute_recurrent_step(weights, inputs, hidden_state):
    """Return the outputs and the next hidden state of an embedding, a GRU cell and a head."""

    def apply_linear(name, values, suffix=""):
        return values @ weights[f"{name}.weight{suffix}"].T + weights[f"{name}.bias{suffix}"]

    embedding = apply_linear("embedding", inputs).relu()
    input_reset, input_update, input_new = apply_linear("cell", embedding, "_ih").chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = apply_linear("cell", hidden_state, "_hh").chunk(3, 1)
    reset_gate = (input_reset + hidden_reset).sigmoid()
    update_gate = (input_update + hidden_update).sigmoid()
    candidate = (input_new + reset_gate * hidden_new).tanh()
    next_state = (1 - update_gate) * candidate + update_gate * hidden_state
    return apply_linear("rest.layers.0", torch.cat([next_state, inputs], 1)), next_state


def compute_sequence_loss(weights, observer_batches, targets, rng):
    """Return one training sequence's loss, with a single graph through both roles.

    Each agent receives its teammate's message. Bit 0 is masked, and agent_0's message is delayed
    by one step.

    Args:
        weights: each role's weights by name.
        observer_batches: iterator over the Observer's `learn` requests, one for each step.
        targets: the Explorer's `follow` request for the sequence.
        rng: the generator of the Observer's logistic noise.
    """
    views = decode_tensor(targets.views, 8).chunk(SEQUENCE_LENGTH)
    row_count = len(views[0])
    observer_state = torch.zeros(row_count, HIDDEN_SIZES["observer"])
    explorer_state = torch.zeros(row_count, HIDDEN_SIZES["explorer"])
    signed_received = torch.zeros(row_count, BIT_COUNT)
    previous_messages = torch.zeros(row_count, BIT_COUNT)
    is_unmasked = torch.arange(BIT_COUNT) > 0
    penalty = 0
    action_logits = []
    for step in range(SEQUENCE_LENGTH):
        continuation_mask = float(step % EPISODE_LENGTH > 0)
        observations = decode_tensor(next(observer_batches).observations, 3)
        logits, observer_state = compute_recurrent_step(
            weights["observer"],
            torch.cat([signed_received * continuation_mask, observations], 1),
            observer_state * continuation_mask,
        )
        penalty += LOGIT_PENALTY * logits.square().sum(1).mean() / SEQUENCE_LENGTH

        noisy_logits = logits + torch.tensor(rng.random(logits.shape, np.float32)).logit()
        soft_bits = noisy_logits.sigmoid()
        messages = ((noisy_logits > 0) + soft_bits - soft_bits.detach()) * is_unmasked
        delayed_messages = previous_messages[0::2] * continuation_mask
        received = torch.stack([messages[1::2], delayed_messages], 1).flatten(0, 1)
        signed_received = 2 * received - 1
        previous_messages = messages

        outputs, explorer_state = compute_recurrent_step(
            weights["explorer"],
            torch.cat([signed_received, views[step]], 1),
            explorer_state * continuation_mask,
        )
        action_logits.append(outputs)
    losses = functional.cross_entropy(
        torch.cat(action_logits), decode_tensor(targets.chances, 5), reduction="none"
    )
    return penalty + (losses * decode_tensor(targets.weights, 1)[:, 0]).mean()


def pop_sgd_deltas(weights, learning_rate):
    """Return each weight with its SGD step, and clear its gradient."""
    deltas = [(weight, -learning_rate * weight.grad) for weight in weights.values()]
    for weight in weights.values():
        weight.grad = None
    return deltas


def test_recurrent_teammates_over_grpc_match_single_process_autograd(recording):
    weights = {role: load_initial_weights(recording.run, role) for role in AGENT_ROLES}
    requests = recording.observer.frames
    handshake = requests[0].hello
    observer_batches = (request.learn for request in requests if request.HasField("learn"))
    feedbacks = [request.feedback for request in requests if request.HasField("feedback")]
    target_batches = [
        request.follow for request in recording.explorer.frames if request.HasField("follow")
    ]
    assert len(target_batches) == 19

    rng = np.random.default_rng(handshake.seed)
    pending_observer_deltas = []
    for feedback, targets in zip(feedbacks[::SEQUENCE_LENGTH], target_batches, strict=True):
        compute_sequence_loss(weights, observer_batches, targets, rng).backward()
        deltas = pop_sgd_deltas(weights["explorer"], targets.update.learning_rate)
        pending_observer_deltas.append(
            pop_sgd_deltas(weights["observer"], feedback.update.learning_rate)
        )
        if len(pending_observer_deltas) > handshake.lag:
            deltas += pending_observer_deltas.pop(0)
        for weight, delta in deltas:
            weight.data += delta

    for role in AGENT_ROLES:
        initial_tensors = load_tensors(recording.run, f"{role}.0", 0)
        final_tensors = load_tensors(recording.run, f"{role}.0", -1)
        for name, expected in weights[role].items():
            key = f"weights/{name}"
            assert np.abs(final_tensors[key] - initial_tensors[key]).max() > 1e-5
            np.testing.assert_allclose(final_tensors[key], expected.data, rtol=0, atol=1e-6)
