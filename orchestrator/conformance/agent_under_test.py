"""Clients of an agent under test, each with a toy task that any working agent learns."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any

import numpy as np

from bitspeak_core.arrays import Bits, Floats, Ints
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BitspeakError
from bitspeak_core.rpc.addresses import Address, TlsCredentials
from bitspeak_core.rpc.agent_connection import AgentConnection
from protos import PROTOCOL_VERSION, packing
from protos import agents_pb2 as pb
from protos.message_space import MessageSpace

BATCH_SIZE = 64
OBSERVATION_SIZE = 3
ACTION_COUNT = 3
DISCOUNT = 0.5
REPLY_TIMEOUT = 10  # seconds
DEFAULT_SPACE = MessageSpace(11)  # not a whole number of bytes, so it has padding
TRAINING_UPDATE = pb.Update(learning_rate=0.01, target_mix=0.2)
DQN_BATCH_ID = 7


def require_condition(condition: Any, failure_message: str) -> None:
    """Fail the current rule with `failure_message` unless `condition` is true."""
    if not condition:
        raise BitspeakError(failure_message)


class AgentUnderTest(ABC):
    """One stream to the service under test.

    Args:
        address: the service's address.
        tls: the credentials, if it uses TLS.
        exit_stack: closes the stream.
        space: the message space.
        handshake: whether to send the hello now. Otherwise a rule can change it first.
        seed: the agent's seed.
        hello_fields: further fields of the hello.
    """

    role: str
    request_class: Any

    def __init__(
        self,
        address: Address,
        tls: TlsCredentials | None,
        exit_stack: ExitStack,
        space: MessageSpace = DEFAULT_SPACE,
        handshake: bool = True,
        seed: int = 1,
        **hello_fields: Any,
    ) -> None:
        self.space = space
        self.connection: AgentConnection[Any, Any] = AgentConnection(
            self.role, address, tls, REPLY_TIMEOUT
        )
        exit_stack.callback(self.connection.close)

        settings = Settings().model_dump_json(include={self.role, "learning"})
        self.hello = pb.Hello(team="check", settings=settings, seed=seed, **hello_fields)
        terms = self.hello.terms
        terms.version = PROTOCOL_VERSION
        terms.bits = space.length
        if not space.is_bits:
            terms.symbols = space.vocab_size
            terms.variable_length = space.variable_length
        self._add_role_fields(self.hello)
        is_reinforce = self.hello.estimator == pb.ESTIMATOR_REINFORCE
        self.feedback_shape = () if is_reinforce else space.shape
        if handshake:
            self.connection.perform_handshake(self.hello)

    def send_request(self, **fields: Any) -> Any:
        """Send a request with these fields, and return the reply."""
        return self.connection.send_and_receive(self.request_class(**fields))

    @abstractmethod
    def _add_role_fields(self, hello: pb.Hello) -> None: ...

    @abstractmethod
    def predict_outputs(self, row_count: int = BATCH_SIZE) -> Any:
        """Return the agent's messages or actions for the first `row_count` rows of batch 0."""

    @abstractmethod
    def train_batches(self, first_batch: int, last_batch: int) -> Any:
        """Train on this inclusive range of batches, and return the last messages or feedback."""

    @abstractmethod
    def measure_accuracy(self) -> float:
        """Return the fraction of correct outputs on batch 0 of the toy task."""


class ObserverUnderTest(AgentUnderTest):
    """The toy task: bit i must say whether feature i % OBSERVATION_SIZE is positive."""

    role = "observer"
    request_class = pb.ObserverFrame

    def _add_role_fields(self, hello: pb.Hello) -> None:
        hello.terms.role = pb.ROLE_OBSERVER
        hello.terms.observation_size = OBSERVATION_SIZE

    def predict_outputs(self, row_count: int = BATCH_SIZE) -> Bits:
        reply = self.send_request(act=packing.pack_floats(_generate_observations(0)[:row_count]))
        return self.space.unpack_messages(reply.act, "act", row_count)

    def send_batch(self, batch_id: int, feedback: pb.Feedback | None = None) -> Bits:
        """Return a training batch's [BATCH_SIZE, length] messages. `feedback` is on the last."""
        observations = packing.pack_floats(_generate_observations(batch_id))
        batch = pb.Batch(id=batch_id, observations=observations, next_observations=observations)
        reply = self.send_request(learn=batch, feedback=feedback).learn
        require_condition(reply.id == batch_id, f"learn.id must be {batch_id}, got {reply.id}")
        # Unpacking validates the shape.
        self.space.unpack_messages(reply.next_messages, "next_messages", BATCH_SIZE)
        return self.space.unpack_messages(reply.messages, "messages", BATCH_SIZE)

    def train_batches(self, first_batch: int, last_batch: int) -> Bits:
        feedback = None
        for batch_id in range(first_batch, last_batch + 1):
            messages = self.send_batch(batch_id, feedback)
            # For bits this is the gradient of the squared error. Otherwise only its shape matters.
            errors = messages - self._get_target_bits(batch_id)
            gradient = np.resize(errors, (BATCH_SIZE, *self.feedback_shape)) / BATCH_SIZE
            feedback = packing.pack_feedback(batch_id, gradient, TRAINING_UPDATE)
        self.send_request(feedback=feedback)
        return messages

    def measure_accuracy(self) -> float:
        return float(np.mean(self.predict_outputs() == self._get_target_bits(0)))

    def _get_target_bits(self, batch_id: int) -> Floats:
        feature_indices = np.arange(self.space.length) % OBSERVATION_SIZE
        return (_generate_observations(batch_id)[:, feature_indices] > 0).astype(float)


class ExplorerUnderTest(AgentUnderTest):
    """The toy task: the action must equal bit 0 of the message."""

    role = "explorer"
    request_class = pb.ExplorerFrame

    def _add_role_fields(self, hello: pb.Hello) -> None:
        hello.terms.role = pb.ROLE_EXPLORER
        hello.terms.actions = ACTION_COUNT
        hello.discount = DISCOUNT

    def generate_messages(self, batch_id: int) -> Bits:
        """Return [BATCH_SIZE, length] random messages, which `batch_id` determines."""
        rng = np.random.default_rng(batch_id)
        shape = (BATCH_SIZE, self.space.length)
        symbols = rng.integers(self.space.vocab_size, size=shape, dtype=np.uint8)
        return self.space.zero_after_end(symbols)

    def predict_outputs(self, row_count: int = BATCH_SIZE) -> Ints:
        messages = self.generate_messages(0)[:row_count]
        reply = self.send_request(act=self.space.pack_messages(messages))
        return packing.unpack_actions(reply.act, ACTION_COUNT, "act", row_count)

    def request_scores(self) -> Floats:
        """Return the [BATCH_SIZE, ACTION_COUNT] logits or Q-values for batch 0."""
        messages = self.generate_messages(0)
        reply = self.send_request(act=self.space.pack_messages(messages), score=True)
        return packing.unpack_floats(reply.scores, ACTION_COUNT, "scores", BATCH_SIZE)

    def send_policy_batch(self, messages: Bits, target_actions: Ints) -> Floats:
        """Train on the cross-entropy to [BATCH_SIZE] target actions, and return the feedback."""
        batch = pb.PolicyLesson(
            messages=self.space.pack_messages(messages),
            chances=packing.pack_floats(np.eye(ACTION_COUNT)[target_actions]),
            update=TRAINING_UPDATE,
        )
        reply = self.send_request(follow=batch)
        return packing.unpack_feedback(reply.feedback, self.feedback_shape, BATCH_SIZE)

    def send_dqn_batch(
        self,
        messages: Bits,
        rewards: Floats,
        next_messages: Bits | None = None,
        actions: Ints | None = None,
        update: pb.Update | None = None,
        views: bytes = b"",
    ) -> tuple[Floats, Floats]:
        """Send a batch of transitions, and return the [BATCH_SIZE] TD errors and the feedback.

        Args:
            messages: [BATCH_SIZE, length] before each transition.
            rewards: [BATCH_SIZE].
            next_messages: after each transition. If None, every transition is terminal.
            actions: [BATCH_SIZE]. The default cycles through all actions.
            update: the default changes no weight.
            views: the packed views, both before and after each transition.
        """
        is_terminal = next_messages is None
        if next_messages is None:
            next_messages = messages
        if actions is None:
            actions = _cycle_actions()
        batch = pb.Lesson(
            id=DQN_BATCH_ID,
            messages=self.space.pack_messages(messages),
            next_messages=self.space.pack_messages(next_messages),
            actions=packing.pack_actions(actions),
            rewards=packing.pack_floats(rewards),
            terminated=packing.pack_flags(np.full(BATCH_SIZE, is_terminal)),
            update=update or pb.Update(),
            views=views,
            next_views=views,
        )
        reply = self.send_request(learn=batch)
        require_condition(
            reply.feedback.id == DQN_BATCH_ID,
            f"feedback.id must be {DQN_BATCH_ID}, got {reply.feedback.id}",
        )
        td_errors = packing.unpack_floats(reply.td_errors, 1, "td_errors", BATCH_SIZE)[:, 0]
        return td_errors, packing.unpack_feedback(reply.feedback, self.feedback_shape, BATCH_SIZE)

    def train_batches(self, first_batch: int, last_batch: int) -> Floats:
        for batch_id in range(first_batch, last_batch + 1):
            messages = self.generate_messages(batch_id)
            rewards = compute_rewards(correct_actions=messages[:, 0])
            _, feedback = self.send_dqn_batch(messages, rewards, update=TRAINING_UPDATE)
        return feedback

    def measure_accuracy(self) -> float:
        return float(np.mean(self.predict_outputs() == self.generate_messages(0)[:, 0]))


def compute_rewards(correct_actions: Any) -> Floats:
    """Return the centered [BATCH_SIZE] rewards of a DQN batch's default actions."""
    return np.asarray((_cycle_actions() == correct_actions) - 1 / ACTION_COUNT)


def _cycle_actions() -> Ints:
    return np.arange(BATCH_SIZE) % ACTION_COUNT


def _generate_observations(batch_id: int) -> Floats:
    return np.random.default_rng(batch_id).normal(size=(BATCH_SIZE, OBSERVATION_SIZE))
