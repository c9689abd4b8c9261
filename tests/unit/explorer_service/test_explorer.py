import numpy as np
import pytest
from scipy.special import log_softmax

from bitspeak_core.plugins.loading import CodeAllowlist
from explorer_service.agent import Explorer
from explorer_service.service import handle_request
from protos import agents_pb2 as pb
from protos.message_space import MessageSpace
from protos.packing import pack_actions, pack_bits, pack_flags, pack_floats
from tests.helpers.agents import get_first_layer_weight, make_linear_agent

ZERO = np.array([[0]], np.uint8)
ONE = np.array([[1]], np.uint8)


def make_explorer(frozen=False, **settings):
    """Return an Explorer of one bit and two actions, whose outputs for message 1 are 1 and 3."""
    terms = pb.Terms(bits=1, actions=2)
    return make_linear_agent(Explorer, terms, [[1], [3]], settings, frozen=frozen, discount=0.5)


def run_update(agent, next_message=ONE, terminated=False, **update):
    """Return the TD error and the feedback for message 1, action 0 and reward 10."""
    batch = pb.Lesson(
        messages=pack_bits(ONE),
        next_messages=pack_bits(next_message),
        actions=pack_actions(np.array([0])),
        rewards=pack_floats(np.array([10])),
        terminated=pack_flags(np.array([terminated])),
        update=update,
    )
    reply = handle_request(agent, pb.ExplorerFrame(learn=batch))
    agent.apply_pending_updates()
    return [
        np.frombuffer(data, "<f4").item() for data in (reply.td_errors, reply.feedback.gradient)
    ]


def test_act_selects_action_with_highest_q_value():
    reply = handle_request(make_explorer(), pb.ExplorerFrame(act=pack_bits(np.vstack([ONE, ZERO]))))
    assert np.frombuffer(reply.act, "<i4").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("settings", "transition", "error", "slope"),
    [
        ({"centre": False, "signed": False}, {}, 10 + 3 / 2 - 1, 1),
        ({"centre": False, "signed": False}, {"terminated": True}, 10 - 1, 1),
        ({"centre": False, "signed": False}, {"next_message": ZERO}, 10 - 1, 1),
        ({"centre": False}, {"next_message": ZERO}, 10 - 1 / 2 - 1, 2),
        ({}, {}, 10 + 1 / 2 + 1, -2),
    ],
)
def test_update_td_error_and_feedback_match_hand_calculation(settings, transition, error, slope):
    """`slope` is the derivative of the selected action's Q-value with respect to the bit."""
    assert run_update(make_explorer(**settings), **transition) == [error, -2 * error * slope]


def test_update_changes_only_selected_action_and_bootstraps_from_target_network():
    agent = make_explorer(centre=False)
    run_update(agent, learning_rate=0.5, target_mix=0.0)
    assert get_first_layer_weight(agent).tolist() == [[1 + 10.5], [3]]
    assert run_update(agent, target_mix=0.5)[0] == 10 + 3 / 2 - (11.5 + 10.5)
    assert get_first_layer_weight(agent, "target").tolist() == [[(1 + 11.5) / 2], [3]]


def test_frozen_explorer_learns_only_output_gain():
    agent = make_explorer(frozen=True, centre=False, frozen_gain=2)
    assert run_update(agent, learning_rate=0.01)[0] == pytest.approx(10 + 2 * 3 / 2 - 2)
    assert get_first_layer_weight(agent).tolist() == [[1], [3]]
    assert run_update(agent)[0] == pytest.approx(10 + 2 * 3 / 2 - 2 * np.exp(0.01 * 2 * 11 * 2))


def test_load_weights_only_initializes_target_network():
    source = make_explorer()
    run_update(source, learning_rate=0.5)
    trained_weight = get_first_layer_weight(source).tolist()
    assert trained_weight != [[1], [3]]
    restored = make_explorer()
    restored.load_state_dict(source.state_dict(), weights_only=True)
    assert get_first_layer_weight(restored, "target").tolist() == trained_weight


@pytest.mark.parametrize(
    "space",
    [MessageSpace(3), MessageSpace(2, 3), MessageSpace(3, 3, variable_length=True)],
    ids=str,
)
def test_exact_feedback_equals_difference_of_reinforce_losses(space):
    rng = np.random.default_rng(0)
    row_count = 6
    terms = pb.Terms(bits=space.length, actions=2)
    if not space.is_bits:
        terms.symbols = space.vocab_size
        terms.variable_length = space.variable_length
    weight = rng.normal(size=(2, space.logit_count))
    probabilities = rng.dirichlet([1, 1], row_count)
    symbols = rng.integers(space.vocab_size, size=(row_count, space.length), dtype="u1")
    messages = space.zero_after_end(symbols)

    def compute_feedback(estimator, messages):
        agent = make_linear_agent(Explorer, terms, weight, {}, estimator=estimator)
        targets = pb.PolicyLesson(
            messages=space.pack_messages(messages), chances=pack_floats(probabilities)
        )
        feedback = handle_request(agent, pb.ExplorerFrame(follow=targets)).feedback
        return np.frombuffer(feedback.gradient + feedback.losses, "<f4")

    def compute_counterfactual_losses(position, symbol):
        changed = messages.copy()
        changed[:, position] = symbol
        return compute_feedback(pb.ESTIMATOR_REINFORCE, space.zero_after_end(changed))

    losses = compute_feedback(pb.ESTIMATOR_REINFORCE, messages)
    counterfactual_losses = np.array(
        [
            [compute_counterfactual_losses(position, symbol) for symbol in range(space.vocab_size)]
            for position in range(space.length)
        ]
    )
    if space.is_bits:
        differences = counterfactual_losses[:, 1] - counterfactual_losses[:, 0]
        inputs = 2.0 * messages - 1
    else:
        differences = counterfactual_losses - losses
        inputs = np.eye(3)[messages].reshape(row_count, -1)
    expected = np.moveaxis(differences, -1, 0).ravel() / row_count
    np.testing.assert_allclose(compute_feedback(pb.ESTIMATOR_EXACT, messages), expected, atol=1e-6)
    expected_losses = -(probabilities * log_softmax(inputs @ weight.T, axis=1)).sum(axis=1)
    np.testing.assert_allclose(losses, expected_losses, atol=1e-5)


@pytest.mark.parametrize("values", [[], [4, 4] * 3], ids=["features", "attributes"])
def test_logits_are_equivariant_to_candidate_order(values):
    view = pb.View(values=values, candidates=3)
    hello = pb.Hello(terms=pb.Terms(bits=1, actions=3, observation_size=6, view=view))
    agent = Explorer(hello, CodeAllowlist())
    items = np.array([[0, 1], [2, 3], [1, 1]])

    def compute_logits(order):
        request = pb.ExplorerFrame(act=pack_bits(ONE), views=pack_floats(items[order]), score=True)
        return np.frombuffer(handle_request(agent, request).scores, "<f4")

    assert len(set(compute_logits([0, 1, 2]))) == 3
    np.testing.assert_allclose(
        compute_logits([2, 0, 1]), compute_logits([0, 1, 2])[[2, 0, 1]], rtol=1e-6
    )
