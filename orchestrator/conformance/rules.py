"""The rules that `bitspeak check` tests.

A rule is a function that opens its own streams with `connect`, and raises BitspeakError if the
agent violates it. Its docstring is the description that users read.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors

from bitspeak_core.arrays import Bits, Floats
from bitspeak_core.errors import BadInput, BitspeakError
from orchestrator.conformance.agent_under_test import (
    ACTION_COUNT,
    BATCH_SIZE,
    DISCOUNT,
    OBSERVATION_SIZE,
    TRAINING_UPDATE,
    AgentUnderTest,
    ExplorerUnderTest,
    ObserverUnderTest,
    compute_rewards,
    require_condition,
)
from protos import agents_pb2 as pb
from protos.message_space import MessageSpace
from protos.packing import pack_bits, pack_floats, pack_observations, unpack_actions, unpack_bits

# Each takes the keyword arguments of `AgentUnderTest`.
ConnectAgent = Callable[..., AgentUnderTest]
ConnectObserver = Callable[..., ObserverUnderTest]
ConnectExplorer = Callable[..., ExplorerUnderTest]
Rule = Callable[..., None]

UPDATE_COUNT = 150  # enough to learn the toy tasks
MIN_ACCURACY = 0.85
MIN_SIGN_AGREEMENT = 0.75


def name_rule(name: str) -> Callable[[Rule], Rule]:
    """Return a decorator that sets a rule's `__name__`, which is its name in the results."""

    def set_name(rule: Rule) -> Rule:
        rule.__name__ = name
        return rule

    return set_name


def _require_rejection(agent: AgentUnderTest, description: str, **request_fields: Any) -> None:
    try:
        agent.send_request(**request_fields)
    except BadInput:
        return
    except BitspeakError as error:
        raise BitspeakError(f"{description} did not get INVALID_ARGUMENT: {error}") from None
    raise BitspeakError(f"it accepted {description}")


def _require_accuracy(accuracy: float) -> None:
    require_condition(
        accuracy > MIN_ACCURACY,
        f"the accuracy after {UPDATE_COUNT} updates must exceed {MIN_ACCURACY:.0%}, "
        f"got {accuracy:.0%}",
    )


def _require_sign_agreement(agreement: float) -> None:
    require_condition(
        agreement > MIN_SIGN_AGREEMENT,
        f"the feedback's sign must follow the loss in over {MIN_SIGN_AGREEMENT:.0%} of rows, "
        f"got {agreement:.0%}",
    )


def _have_same_outputs(first: AgentUnderTest, second: AgentUnderTest) -> bool:
    return np.array_equal(first.predict_outputs(), second.predict_outputs())


@name_rule("handshake")
def check_handshake(connect: ConnectAgent) -> None:
    """it echoes the terms of a hello, and rejects another version or role"""
    connect()
    for field, value in (("version", 99), ("role", pb.ROLE_UNSPECIFIED)):
        agent = connect(handshake=False)
        setattr(agent.hello.terms, field, value)
        _require_rejection(agent, f"a wrong {field}", hello=agent.hello)


@name_rule("shapes")
def check_shapes(connect: ConnectAgent) -> None:
    """it supports any number of rows and of bits, in the layout of agents.proto"""
    for bit_count in (1, 8, 11, 256):
        agent = connect(space=MessageSpace(bit_count))
        for row_count in (0, 1, BATCH_SIZE):
            agent.predict_outputs(row_count)
        agent.train_batches(1, 2)


@name_rule("bad_frames")
def check_malformed_requests(connect: ConnectAgent) -> None:
    """a malformed frame ends its own stream with INVALID_ARGUMENT, and no other stream"""
    other_stream = connect()
    _require_rejection(connect(handshake=False), "a frame before the hello", act=b"")
    _require_rejection(connect(), "an act of 3 bytes, which ends in a partial row", act=b"abc")
    other_stream.predict_outputs()


@name_rule("repeatable")
def check_determinism(connect: ConnectAgent) -> None:
    """the seed and the training batches determine it; acting and other streams change nothing"""
    first = connect()
    second = connect()
    for batch_id in range(1, 6):
        second.predict_outputs()
        first_result = first.train_batches(batch_id, batch_id)
        second_result = second.train_batches(batch_id, batch_id)
        require_condition(
            np.array_equal(first_result, second_result),
            f"two streams with the same seed differ at update {batch_id}",
        )
    require_condition(
        _have_same_outputs(first, second), "two streams with the same seed act differently"
    )


@name_rule("learns")
def check_learning(connect: ConnectAgent) -> None:
    """it learns a task in which one feature or bit determines the correct output"""
    agent = connect()
    agent.train_batches(1, UPDATE_COUNT)
    _require_accuracy(agent.measure_accuracy())


@name_rule("saves")
def check_save_and_restore(connect: ConnectAgent) -> None:
    """its saved state is a safetensors file, and a stream that restores it resumes exactly"""
    original = connect()
    restored = connect(seed=2)
    original.train_batches(1, 10)
    state = original.connection.download_state()
    try:
        safetensors.deserialize(state)
    except safetensors.SafetensorError as error:
        raise BitspeakError(f"the saved state is not a safetensors file: {error}") from None
    restored.connection.upload_state(state, weights_only=False)
    same_training = np.array_equal(original.train_batches(11, 20), restored.train_batches(11, 20))
    require_condition(
        same_training and _have_same_outputs(original, restored),
        "the restored stream differs from the original after 10 more updates",
    )


@name_rule("frozen")
def check_frozen_transfer(connect: ConnectAgent) -> None:
    """with transferred weights it acts like their source, and while frozen it never changes"""
    source = connect()
    target = connect(seed=2, frozen=True)
    source.train_batches(1, 3)
    restored = target.connection.upload_state(source.connection.download_state(), weights_only=True)
    require_condition(
        restored.carried and not restored.fresh,
        f"restore must report all weights as carried, got {len(restored.carried)} carried "
        f"and {len(restored.fresh)} fresh",
    )
    require_condition(
        _have_same_outputs(source, target), "it acts differently from the source of its weights"
    )
    target.train_batches(1, 40)
    require_condition(
        _have_same_outputs(source, target), "an update changed its outputs while it was frozen"
    )


@name_rule("named_feedback")
def check_feedback_id(connect: ConnectObserver) -> None:
    """it rejects feedback on a batch that awaits none"""
    observer = connect()
    observer.send_batch(1)
    zero_gradient = pack_floats(np.zeros((BATCH_SIZE, observer.space.length)))
    feedback = pb.Feedback(id=2, gradient=zero_gradient, update=TRAINING_UPDATE)
    _require_rejection(observer, "feedback on batch 2 after batch 1", feedback=feedback)


@name_rule("lag")
def check_lag(connect: ConnectObserver) -> None:
    """with lag 1, it applies an update only after it has generated the next batch's messages"""
    unchanged = connect(lag=1)
    updated = connect(lag=1)

    def send_two_batches(observer: ObserverUnderTest, learning_rate: float) -> Bits:
        gradient = np.random.default_rng(0).normal(size=(BATCH_SIZE, observer.space.length))
        update = pb.Update(learning_rate=learning_rate)
        observer.send_batch(0)
        return observer.send_batch(1, pb.Feedback(gradient=pack_floats(gradient), update=update))

    unchanged_messages = send_two_batches(unchanged, learning_rate=0.0)
    updated_messages = send_two_batches(updated, learning_rate=1.0)
    require_condition(
        np.array_equal(unchanged_messages, updated_messages),
        "it applied the update before it generated the next batch's messages",
    )
    require_condition(
        not _have_same_outputs(unchanged, updated),
        "it did not apply the update after the next batch",
    )


@name_rule("td_errors")
def check_td_errors(connect: ConnectExplorer) -> None:
    """its TD errors are reward + discount * max Q'(next) - Q, and it acts on the highest Q"""
    explorer = connect()
    explorer.train_batches(1, 5)
    messages = explorer.generate_messages(0)
    next_messages = explorer.generate_messages(1)
    zero_rewards = np.zeros(BATCH_SIZE)
    # Make the target network equal to the online network.
    explorer.send_dqn_batch(messages, zero_rewards, update=pb.Update(target_mix=1))

    def measure_q_values(batch_messages: Bits) -> Floats:
        """Return [BATCH_SIZE, ACTION_COUNT]. A terminal transition with reward 0 has error −Q."""
        columns = []
        for action in range(ACTION_COUNT):
            actions = np.full(BATCH_SIZE, action)
            td_errors, _ = explorer.send_dqn_batch(batch_messages, zero_rewards, actions=actions)
            columns.append(-td_errors)
        return np.column_stack(columns)

    require_condition(
        np.array_equal(measure_q_values(messages).argmax(1), explorer.predict_outputs()),
        "its actions are not those with the highest Q",
    )
    td_targets = 1 + DISCOUNT * measure_q_values(next_messages).max(1)
    expected_errors = td_targets - measure_q_values(messages)[:, 0]
    td_errors, _ = explorer.send_dqn_batch(
        messages,
        rewards=np.ones(BATCH_SIZE),
        next_messages=next_messages,
        actions=np.zeros(BATCH_SIZE, int),
    )
    max_difference = np.abs(td_errors - expected_errors).max()
    require_condition(
        np.allclose(td_errors, expected_errors, atol=1e-4),
        f"td_errors differ from the formula by up to {max_difference:.3g}",
    )


@name_rule("feedback")
def check_feedback_sign(connect: ConnectExplorer) -> None:
    """its feedback on a bit is positive where setting that bit would increase the loss"""
    explorer = connect()
    explorer.train_batches(1, UPDATE_COUNT)
    rewards = np.random.default_rng(0).choice([-3.0, 3.0], BATCH_SIZE)
    messages = explorer.generate_messages(0)
    messages[:, 0] = 0
    errors_if_clear, feedback_if_clear = explorer.send_dqn_batch(messages, rewards)
    messages[:, 0] = 1
    errors_if_set, feedback_if_set = explorer.send_dqn_batch(messages, rewards)

    error_increase = np.abs(errors_if_set) - np.abs(errors_if_clear)
    is_large = np.abs(error_increase) > np.median(np.abs(error_increase))
    signs_agree = np.sign(error_increase) == np.sign(feedback_if_clear + feedback_if_set)[:, 0]
    _require_sign_agreement(signs_agree[is_large].mean() if is_large.any() else 0)


@name_rule("scores")
def check_scores(connect: ConnectExplorer) -> None:
    """it returns a score for each action on request, and the highest is that of its action"""
    explorer = connect()
    explorer.train_batches(1, 5)
    require_condition(
        np.array_equal(explorer.request_scores().argmax(1), explorer.predict_outputs()),
        "its actions are not those with the highest score",
    )


@name_rule("follows")
def check_policy_targets(connect: ConnectExplorer) -> None:
    """it learns from target probabilities, and its feedback has the sign of the loss's gradient"""
    explorer = connect()
    for batch_id in range(1, UPDATE_COUNT + 1):
        messages = explorer.generate_messages(batch_id)
        explorer.send_policy_batch(messages, target_actions=messages[:, 0])
    _require_accuracy(explorer.measure_accuracy())
    # If the target is always action 0, setting bit 0 increases the loss.
    messages = explorer.generate_messages(0)
    feedback = explorer.send_policy_batch(messages, target_actions=np.zeros(BATCH_SIZE, int))
    _require_sign_agreement(float(np.mean(feedback[:, 0] > 0)))


@name_rule("views")
def check_observer_views(connect: ConnectObserver) -> None:
    """it accepts categorical attributes and images, and returns a message for each row"""
    observer = connect(handshake=False)
    category_count = 5
    image = pb.View.Picture(height=16, width=20, channels=2)
    observer.hello.terms.view.CopyFrom(pb.View(values=[0, category_count, 0], pictures=[image]))
    observer.connection.perform_handshake(observer.hello)

    rng = np.random.default_rng(0)
    vectors = rng.integers(category_count, size=(BATCH_SIZE, OBSERVATION_SIZE))
    pixels = rng.integers(256, size=(BATCH_SIZE, image.height * image.width * image.channels))
    reply = observer.send_request(act=pack_observations(vectors, pixels.astype(np.uint8)))
    unpack_bits(reply.act, observer.space.length, "act", BATCH_SIZE)  # validates the shape


@name_rule("own_view")
def check_explorer_views(connect: ConnectExplorer) -> None:
    """it accepts a view with each message, and learns an action that only the view determines"""
    explorer = connect(handshake=False)
    explorer.hello.terms.observation_size = 1
    explorer.hello.terms.view.values.append(ACTION_COUNT)
    explorer.connection.perform_handshake(explorer.hello)

    rng = np.random.default_rng(0)
    for batch_id in range(UPDATE_COUNT):
        correct_actions = rng.integers(ACTION_COUNT, size=BATCH_SIZE)
        views = pack_floats(correct_actions)
        messages = explorer.generate_messages(batch_id)
        rewards = compute_rewards(correct_actions)
        explorer.send_dqn_batch(messages, rewards, update=TRAINING_UPDATE, views=views)
    reply = explorer.send_request(act=pack_bits(messages), views=views)
    actions = unpack_actions(reply.act, ACTION_COUNT, "act", BATCH_SIZE)
    _require_accuracy(float(np.mean(actions == correct_actions)))


@name_rule("symbols")
def check_symbols(connect: ConnectAgent) -> None:
    """it packs symbols as one number, and feedback has a float for each symbol at each position"""
    spaces = (
        MessageSpace(length=3, vocab_size=5),
        MessageSpace(length=30, vocab_size=10),
        MessageSpace(length=4, vocab_size=3, variable_length=True),
    )
    for space in spaces:
        agent = connect(space=space)
        agent.predict_outputs()
        agent.train_batches(1, 2)


@name_rule("estimators")
def check_estimators(connect: ConnectAgent) -> None:
    """it returns or accepts feedback in the shape of each gradient estimator"""
    for estimator in (pb.ESTIMATOR_EXACT, pb.ESTIMATOR_REINFORCE):
        connect(estimator=estimator).train_batches(1, 2)


COMMON_RULES = [
    check_handshake,
    check_shapes,
    check_malformed_requests,
    check_determinism,
    check_learning,
    check_save_and_restore,
    check_frozen_transfer,
]
RULES_BY_ROLE = {
    "observer": [check_feedback_id, check_lag],
    "explorer": [check_td_errors, check_feedback_sign],
}
# These apply only to an agent that lists the ability in its reply to the hello.
RULES_BY_ABILITY: dict[tuple[str, int], Rule] = {
    ("observer", pb.ABILITY_VIEWS): check_observer_views,
    ("observer", pb.ABILITY_SYMBOLS): check_symbols,
    ("observer", pb.ABILITY_ESTIMATORS): check_estimators,
    ("explorer", pb.ABILITY_VIEWS): check_explorer_views,
    ("explorer", pb.ABILITY_SCORES): check_scores,
    ("explorer", pb.ABILITY_POLICY_LESSONS): check_policy_targets,
    ("explorer", pb.ABILITY_SYMBOLS): check_symbols,
    ("explorer", pb.ABILITY_ESTIMATORS): check_estimators,
}
