import numpy as np
import pytest
from scipy.special import expit

from bitspeak_core.errors import BadInput
from observer_service.agent import Observer
from observer_service.service import handle_request
from protos import agents_pb2 as pb
from protos.packing import pack_bits, pack_flags, pack_floats, unpack_bits, unpack_feedback
from tests.helpers.agents import get_first_layer_weight, make_linear_agent

OBSERVATIONS = np.array([[-1.0], [1], [3], [5]])


def make_observer(frozen=False, lag=0, **settings):
    """Return an Observer of one bit, whose logit equals its scalar observation."""
    terms = pb.Terms(bits=1, observation_size=1)
    return make_linear_agent(Observer, terms, 1, {"noise": 0} | settings, frozen=frozen, lag=lag)


def decode_bits(data):
    return unpack_bits(data, 1, "test")[:, 0].tolist()


def generate_bits(agent, observations=OBSERVATIONS):
    return decode_bits(handle_request(agent, pb.ObserverFrame(act=pack_floats(observations))).act)


def run_update(agent, gradient=0.0, observations=OBSERVATIONS, **update):
    """Run one update with a constant feedback `gradient`, and return the reply to the batch."""
    batch = pb.Batch(
        observations=pack_floats(observations), next_observations=pack_floats(observations)
    )
    reply = handle_request(agent, pb.ObserverFrame(learn=batch)).learn
    agent.apply_pending_updates()
    feedback = pb.Feedback(
        gradient=pack_floats(np.full_like(observations, gradient)), update=update
    )
    handle_request(agent, pb.ObserverFrame(feedback=feedback))
    agent.apply_pending_updates()
    return reply


def test_update_scales_feedback_by_sigmoid_derivative():
    agent = make_observer(normalise=False, sharpness=2)
    run_update(agent, 3.0, learning_rate=0.1, target_mix=0.25)
    step = 0.1 * np.sum(3 * 2 * expit(2 * OBSERVATIONS) * expit(-2 * OBSERVATIONS) * OBSERVATIONS)
    assert get_first_layer_weight(agent) == pytest.approx(1 - step)
    assert get_first_layer_weight(agent, "target") == pytest.approx(1 - step / 4)


def test_normalization_uses_batch_mean_in_training_and_running_mean_in_rollout():
    agent = make_observer()
    assert decode_bits(run_update(agent, observations=OBSERVATIONS + 0.5).messages) == [0, 0, 1, 1]
    assert generate_bits(agent, np.array([[0.24], [0.26]])) == [0, 1]


@pytest.mark.parametrize(("target_mix", "expected"), [(0, [0, 1, 1, 1]), (1, [0, 0, 1, 1])])
def test_target_network_has_separate_statistics(target_mix, expected):
    agent = make_observer()
    for _ in range(20):
        reply = run_update(agent, target_mix=target_mix)
    assert generate_bits(agent) == [0, 0, 1, 1]
    assert decode_bits(reply.next_messages) == expected
    restored = make_observer()
    restored.load_state_dict(agent.state_dict(), weights_only=False)
    assert decode_bits(run_update(restored).next_messages) == expected


def test_noise_is_logistic_and_applies_only_in_training():
    agent = make_observer(normalise=False, noise=2)
    observations = np.ones((20_000, 1))
    reply = run_update(agent, observations=observations)
    assert np.mean(decode_bits(reply.messages)) == pytest.approx(expit(1 / 2), abs=0.012)
    assert all(generate_bits(agent, observations))
    assert all(decode_bits(reply.next_messages))


def test_frozen_observer_keeps_weights_and_statistics():
    agent = make_observer(frozen=True)
    for _ in range(20):
        run_update(agent, 1.0, learning_rate=1, target_mix=1)
    assert get_first_layer_weight(agent) == 1
    assert generate_bits(agent) == [0, 1, 1, 1]


def test_update_with_lag_is_deferred_until_next_batch():
    lagging = make_observer(lag=1, normalise=False)
    immediate = make_observer(normalise=False)
    for agent in (lagging, immediate):
        run_update(agent, 1.0, learning_rate=0.1)
    assert get_first_layer_weight(lagging) == 1
    run_update(lagging)
    assert get_first_layer_weight(lagging) == get_first_layer_weight(immediate) != 1


def test_feedback_without_pending_batch_is_rejected():
    with pytest.raises(BadInput, match="awaits none"):
        handle_request(
            make_observer(), pb.ObserverFrame(feedback=pb.Feedback(id=1, gradient=bytes(4)))
        )


@pytest.mark.parametrize("received_bit", [0, 1])
def test_relay_feedback_on_received_bit_equals_effect_of_flip(received_bit):
    terms = pb.Terms(bits=1, observation_size=1, memory=2)
    agent = make_linear_agent(Observer, terms, 0, {"noise": 2, "relay": "flips"})
    # The Observer relays the received bit, with a logit of 6 or −6.
    agent.state_dict()["weights"]["rest.layers.0.weight"][0, 2] = 6
    context = pb.Context(memory=bytes(16), heard=pack_bits(np.full((2, 1), received_bit, np.uint8)))
    context.spoke = pack_flags(np.array([[True], [False]]))
    for step in (0, 1):
        batch = pb.Batch(observations=bytes(8), step=step, context=context)
        handle_request(agent, pb.ObserverFrame(learn=batch))
    feedback = pb.Feedback(gradient=pack_floats(np.full((2, 1), 5.0)))
    relayed_feedback = handle_request(agent, pb.ObserverFrame(feedback=feedback)).on_heard
    expected = [5 * (expit(3) - expit(-3)), 0]  # The second row has no sender.
    assert unpack_feedback(relayed_feedback, (1,))[:, 0] == pytest.approx(expected)


def test_logit_cost_shrinks_saturated_logits():
    agent = make_observer(normalise=False, logit_cost=0.001)
    run_update(agent, observations=np.array([[20.0], [-20.0]]), learning_rate=1)
    assert get_first_layer_weight(agent).item() == pytest.approx(1 - 0.001 * 2 * 400)
