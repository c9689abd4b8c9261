"""The client of an Observer, which converts between arrays and protobuf messages."""

from typing import Self, cast

import numpy as np

from bitspeak_core.arrays import Bits, Bools, Floats, Ints
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms.base import TrainingBatch
from env_server.buffers.window_buffer import SequenceWindow
from env_server.channel.transmission import TickMessages
from env_server.clients.agent import (
    AgentClient,
    AnyAgentConnection,
    count_active_agents,
    scatter_active_rows,
)
from env_server.clients.scheduling import PendingReply
from env_server.envs.base import NO_SENDER
from env_server.envs.episodes import TimeStep
from protos import agents_pb2 as pb
from protos.packing import pack_feedback, pack_flags, pack_floats, unpack_feedback


class ObserverClient(AgentClient):
    role = "observer"
    _queued_feedback: pb.Feedback | None = None
    # A recurrent Observer's input includes what its Explorer received at the previous step.
    _last_received: Bits = np.zeros(0, np.uint8)  # [rows × slot_count, length]
    _last_sender_mask: Bools = np.zeros(0, bool)  # [rows, slot_count]

    def request_messages(
        self, time_step: TimeStep | None, batch: TrainingBatch | None
    ) -> PendingReply[TickMessages]:
        """Send one request for messages, with any queued feedback.

        Args:
            time_step: the rollout's time step, or None not to act.
            batch: the training batch, or None not to learn. A recurrent Observer is sent only its
                first step, and `request_next_step` sends each of the others.
        """
        request = pb.ObserverFrame(feedback=self._queued_feedback)
        self._queued_feedback = None
        is_recurrent = self.hidden_states.hidden_size > 0
        if time_step:
            request.act = self._pack_active_views(time_step)
            if is_recurrent:
                self._add_rollout_context(request.context, time_step)

        replay_row_count = 0
        has_next = False
        if batch:
            has_next = bool(batch.transitions.next_sender_observations)
            if is_recurrent:
                replay_row_count = self._add_batch_step(request.learn, batch, received_steps=[])
            else:
                self._add_batch(request.learn, batch)
                replay_row_count = batch.row_count
        self.connection.send_request(request)
        return PendingReply(lambda: self._receive_messages(time_step, replay_row_count, has_next))

    def _add_batch(self, request: pb.Batch, batch: TrainingBatch) -> None:
        transitions = batch.transitions
        request.id = batch.id
        request.observations = self._selector.pack_view(transitions.sender_observations)
        next_observations = transitions.next_sender_observations
        if next_observations:
            request.next_observations = self._selector.pack_view(next_observations)
        elif pb.ABILITY_POLICY_LESSONS not in self.connection.abilities:
            # Such an Observer requires next observations. Its messages for them are ignored.
            request.next_observations = request.observations

    def _receive_messages(
        self, time_step: TimeStep | None, replay_row_count: int, has_next: bool
    ) -> TickMessages:
        reply = self.connection.receive_reply()
        self._record_custom_loss(reply)
        replay = self._unpack_messages(reply.learn.messages, replay_row_count)
        if has_next:
            replay_next = self._unpack_messages(reply.learn.next_messages, replay_row_count)
        else:
            replay_next = replay[:0]
        if time_step and self.hidden_states.hidden_size:
            self.hidden_states.store_active(reply.memory, time_step)
        rollout = self._unpack_messages(reply.act, count_active_agents(time_step))
        return TickMessages(scatter_active_rows(rollout, time_step), replay, replay_next)

    def _unpack_messages(self, data: bytes, row_count: int) -> Bits:
        return self._space.unpack_messages(data, "the Observer's messages", row_count)

    def store_received(self, received: Bits, time_step: TimeStep | None) -> None:
        """Store the rollout's [rows × slot_count, length] received messages for the next step."""
        if time_step and self.hidden_states.hidden_size:
            sender_indices = time_step.observations.sender_indices
            self._last_received = received
            self._last_sender_mask = _get_sender_mask(sender_indices, len(time_step.agent_steps))

    def _add_rollout_context(self, context: pb.Context, time_step: TimeStep) -> None:
        agent_steps = time_step.agent_steps
        context.memory = self.hidden_states.pack_active(time_step)
        if not agent_steps.any():
            self._last_received, self._last_sender_mask = self._create_silence(len(agent_steps))
        received, sender_mask = _mask_episode_starts(
            self._last_received, self._last_sender_mask, agent_steps
        )
        context.heard = self._pack_active_messages(received, time_step)
        context.spoke = pack_flags(sender_mask[time_step.alive_rows])

    def _create_silence(self, row_count: int) -> tuple[Bits, Bools]:
        """Return the messages and the sender mask of rows that received nothing."""
        sender_mask = np.zeros((row_count, self._slot_count), bool)
        messages = np.zeros((sender_mask.size, self._space.length), self._space.dtype)
        return messages, sender_mask

    def _add_batch_step(
        self, request: pb.Batch, batch: TrainingBatch, received_steps: list[Bits]
    ) -> int:
        """Put the time step after `received_steps` into `request`, and return its row count."""
        transitions = batch.transitions
        window = cast(SequenceWindow, transitions.window)
        step = len(received_steps)
        row_count = batch.row_count // window.length
        step_rows = slice(step * row_count, (step + 1) * row_count)
        agent_steps = transitions.agent_steps[step_rows]

        if step == 0:
            received, sender_mask = self._create_silence(row_count)
            # The Observer's hidden state precedes the Explorer's.
            hidden_size = self.hidden_states.hidden_size
            request.context.memory = pack_floats(window.hidden_states[:, :hidden_size])
        else:
            sender_indices = None
            if window.sender_indices is not None:
                sender_indices = window.sender_indices[step - 1]
            received, sender_mask = _mask_episode_starts(
                received_steps[-1], _get_sender_mask(sender_indices, row_count), agent_steps
            )

        request.id = batch.id
        request.step = step
        observations = transitions.sender_observations.select_rows(step_rows)
        request.observations = self._selector.pack_view(observations)
        request.context.heard = self._space.pack_messages(received)
        request.context.spoke = pack_flags(sender_mask)
        request.context.fresh = pack_flags(agent_steps <= 0)
        return row_count

    def request_next_step(
        self, batch: TrainingBatch, received_steps: list[Bits]
    ) -> PendingReply[Bits]:
        """Request a recurrent Observer's [rows, length] messages for the batch's next time step.

        Args:
            batch: the training batch.
            received_steps: the messages received at each earlier step.
        """
        request = pb.ObserverFrame()
        row_count = self._add_batch_step(request.learn, batch, received_steps)
        self.connection.send_request(request)
        return PendingReply(lambda: self._receive_messages(None, row_count, has_next=False).replay)

    def backward_step(self, feedback: Floats, batch: TrainingBatch) -> PendingReply[Floats | None]:
        """Send a recurrent Observer the feedback on its messages at a time step after the first.

        Args:
            feedback: [rows, *space.shape], or [rows] losses under REINFORCE.
            batch: the training batch.

        Returns:
            The [rows × slot_count, *space.shape] feedback on the messages received before that
            step, or None under REINFORCE, where no gradient crosses the channel.
        """
        request = pb.ObserverFrame(feedback=self._pack_feedback(feedback, batch))
        self.connection.send_request(request)

        def receive_feedback() -> Floats | None:
            reply = self.connection.receive_reply()
            if feedback.ndim == 1:
                return None
            message_count = len(feedback) * self._slot_count
            return unpack_feedback(reply.on_heard, self._space.shape, message_count)

        return PendingReply(receive_feedback)

    def queue_gradient(self, feedback: Floats, batch: TrainingBatch) -> None:
        """Attach the batch's final feedback to the next request, which saves a round trip."""
        self._queued_feedback = self._pack_feedback(feedback, batch)

    def _pack_feedback(self, feedback: Floats, batch: TrainingBatch) -> pb.Feedback:
        update = self._build_update(batch)
        update.entropy_bonus = batch.update.entropy_bonus
        update.length_cost = batch.update.length_cost
        return pack_feedback(batch.id, feedback, update)

    def apply_pending_updates(self) -> None:
        """Send any queued feedback now, and wait for the reply."""
        if self._queued_feedback:
            self.request_messages(time_step=None, batch=None).result()

    def replace_connection(self, connection: AnyAgentConnection) -> Self:
        self._queued_feedback = None  # it is for the previous agent's batch
        return super().replace_connection(connection)

    def state_dict(self) -> StateDict:
        """Return the rollout's hidden states and last received messages."""
        return {
            "carries": self.hidden_states.values,
            "heard": self._last_received,
            "spoke": self._last_sender_mask,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.hidden_states.values = state["carries"].copy()
        self._last_received = state["heard"]
        self._last_sender_mask = state["spoke"]


def _get_sender_mask(sender_indices: Ints | None, row_count: int) -> Bools:
    """Return [row_count, slot_count], False for a silent slot."""
    if sender_indices is None:
        return np.ones((row_count, 1), bool)
    return np.asarray(sender_indices != NO_SENDER)


def _mask_episode_starts(
    received: Bits, sender_mask: Bools, agent_steps: Ints
) -> tuple[Bits, Bools]:
    """Return `received` and `sender_mask`, silenced for the agents that are at their first step."""
    sender_mask = sender_mask & (agent_steps > 0)[:, None]
    return received * sender_mask.reshape(-1, 1), sender_mask
