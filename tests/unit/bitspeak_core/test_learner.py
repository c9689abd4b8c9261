"""The learner trains any module as a plain PyTorch loop does, and resumes it exactly."""

from functools import partial

import numpy as np
import pytest
import torch

from bitspeak_core.config.schema import AgentSettings, LearningSettings
from bitspeak_core.errors import BadInput
from bitspeak_core.nn.custom_network import build_custom_network
from bitspeak_core.training.learner import Learner
from bitspeak_core.training.serialization import deserialize_state, serialize_state
from protos.agents_pb2 import Update
from tests.fixtures import custom_networks

INPUT_SIZE = 3
OUTPUT_SIZE = 2
WEIGHT_DECAY = 0.1
UPDATE = Update(learning_rate=0.01, target_mix=0.5)
BATCHES = torch.randn(6, 8, INPUT_SIZE, generator=torch.Generator().manual_seed(0))
DETERMINISTIC_NETWORKS = [
    "ClosureNetwork",
    "NoGradBackbone",
    "RandomProjection",
    "SlashKey",
    "TransposedParameter",
    "ExtraState",
    "TiedWeights",
    "make_spectral_batch_norm",
    "make_weight_norm",
]


def make_learner(name, seed=0, **settings):
    factory = getattr(custom_networks, name)
    return Learner(
        partial(build_custom_network, name, factory, INPUT_SIZE, OUTPUT_SIZE),
        seed,
        AgentSettings(network=name, weight_decay=WEIGHT_DECAY, **settings),
        LearningSettings(),
        has_target=True,
    )


def compute_loss(outputs):
    return (outputs - 1).square().mean()


def run_updates(learner, batches):
    for batch in batches:
        with learner.training_pass():
            loss = compute_loss(learner.forward(batch))
        learner.backward(loss)
        learner.step(UPDATE)


def load_serialized_state(learner, source, weights_only):
    with deserialize_state(serialize_state(source.state_dict())) as state:
        return learner.load_state_dict(state, weights_only)


def assert_same_parameters(actual, expected):
    torch.testing.assert_close(dict(actual.named_parameters()), dict(expected.named_parameters()))
    torch.testing.assert_close(dict(actual.named_buffers()), dict(expected.named_buffers()))


@pytest.mark.parametrize("name", DETERMINISTIC_NETWORKS)
def test_updates_equal_plain_loop_with_adamw_and_clipping(name):
    learner = make_learner(name, max_grad_norm=0.5)
    initial_outputs = learner.predict(BATCHES[0])
    run_updates(learner, BATCHES)

    module = make_learner(name).module.train()
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.01, weight_decay=WEIGHT_DECAY)
    for batch in BATCHES:
        optimizer.zero_grad()
        compute_loss(module(batch)).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        optimizer.step()
    assert_same_parameters(learner.module, module)
    assert not learner.predict(BATCHES[0]).allclose(initial_outputs, atol=1e-3)


@pytest.mark.parametrize("name", [*DETERMINISTIC_NETWORKS, "make_batch_norm", "make_frozen"])
def test_load_state_dict_resumes_exactly(name):
    uninterrupted = make_learner(name)
    run_updates(uninterrupted, BATCHES[:3])
    resumed = make_learner(name, seed=1)
    load_serialized_state(resumed, uninterrupted, weights_only=False)
    for learner in (uninterrupted, resumed):
        run_updates(learner, BATCHES[3:])
    assert serialize_state(resumed.state_dict()) == serialize_state(uninterrupted.state_dict())


@pytest.mark.parametrize("name", [*DETERMINISTIC_NETWORKS, "make_batch_norm", "make_frozen"])
def test_load_weights_with_another_seed_gives_same_function(name):
    source = make_learner(name)
    run_updates(source, BATCHES)
    target = make_learner(name, seed=1)
    assert not load_serialized_state(target, source, weights_only=True).fresh
    expected = source.predict(BATCHES[0])
    assert target.predict(BATCHES[0]).equal(expected)
    assert target.predict(BATCHES[0], use_target=True).equal(expected)


def test_dropout_is_active_only_in_training():
    learner = make_learner("make_batch_norm")
    outputs = []
    for _ in range(2):
        with learner.training_pass():
            outputs.append(learner.forward(BATCHES[0]))
    assert not outputs[0].allclose(outputs[1])
    torch.testing.assert_close(learner.predict(BATCHES[0])[:2], learner.predict(BATCHES[0][:2]))


def test_lagged_pass_has_gradient_of_weights_before_step():
    lagged = make_learner("ClosureNetwork")
    expected = make_learner("ClosureNetwork")
    compute_loss(expected.forward(BATCHES[1])).backward()

    lagged.backward(compute_loss(lagged.forward(BATCHES[0])))
    with lagged.training_pass(lagged=True):
        loss = compute_loss(lagged.forward(BATCHES[1]))
    lagged.step(Update(learning_rate=1))
    lagged.backward(loss)
    torch.testing.assert_close(
        [parameter.grad for parameter in lagged.module.parameters()],
        [parameter.grad for parameter in expected.module.parameters()],
    )


def test_hidden_rate_scales_all_layers_but_last():
    learner = make_learner("ClosureNetwork", hidden_rate=0)
    before = {name: array.copy() for name, array in learner.state_dict()["weights"].items()}
    run_updates(learner, BATCHES)
    after = learner.state_dict()["weights"]
    changed_names = [name for name in before if not np.array_equal(before[name], after[name])]
    assert changed_names == ["body.2.weight", "body.2.bias"]


def test_bfloat16_precision_returns_float32_near_full_precision():
    expected = make_learner("ClosureNetwork").predict(BATCHES[0])
    outputs = make_learner("ClosureNetwork", precision="bfloat16").predict(BATCHES[0])
    assert not outputs.equal(expected)
    torch.testing.assert_close(outputs, expected, atol=0.02, rtol=0)


def test_network_with_batch_statistics_is_rejected():
    with pytest.raises(BadInput, match="leaks information between episodes"):
        make_learner("make_batch_statistics")


def test_unavailable_device_is_rejected():
    with pytest.raises(BadInput, match=r"'cuda:99' is not available.*Choose from cpu"):
        make_learner("SlashKey", device="cuda:99")
