"""The client of an Explorer, which converts between arrays and protobuf messages."""

from typing import NamedTuple

from bitspeak_core.arrays import Bits, Floats, Ints
from env_server.algorithms.base import ExplorerTargets, TrainingBatch
from env_server.channel.transmission import TickMessages
from env_server.clients.agent import AgentClient, count_active_agents, scatter_active_rows
from env_server.clients.scheduling import PendingReply
from env_server.envs.base import NO_SENDER
from env_server.envs.episodes import TimeStep
from protos import agents_pb2 as pb
from protos.packing import pack_flags, pack_floats, unpack_actions, unpack_feedback, unpack_floats


class ExplorerResult(NamedTuple):
    """An Explorer's decoded reply."""

    actions: Ints  # a greedy action for every row, 0 where the agent is not alive
    feedback: Floats  # [batch × slot_count, *space.shape], or [batch] losses under REINFORCE
    reply: pb.ExplorerReply  # has the TD errors under DQN


class ExplorerClient(AgentClient):
    role = "explorer"

    def request_actions(
        self,
        received: TickMessages,
        time_step: TimeStep | None,
        batch: TrainingBatch | None,
        targets: ExplorerTargets | None,
    ) -> PendingReply[ExplorerResult]:
        """Send one request to act, to learn, or both.

        Args:
            received: the messages after the channel.
            time_step: the rollout's time step, or None not to act.
            batch: the training batch, or None not to learn.
            targets: the algorithm's targets for `batch`. Its remaining fields are set in place.
        """
        request = pb.ExplorerFrame(score=self._team.needs_logits)
        if time_step:
            self._add_rollout(request, received.rollout, time_step)
        if batch and targets:
            self._add_batch(request, received, batch, targets)
        self.connection.send_request(request)
        batch_size = batch.row_count if batch else 0
        return PendingReply(lambda: self._receive_result(time_step, batch_size))

    @property
    def _has_view(self) -> bool:
        return bool(self._selector.vector_size or self._selector.view.pictures)

    def _add_rollout(self, request: pb.ExplorerFrame, messages: Bits, time_step: TimeStep) -> None:
        request.act = self._pack_active_messages(messages, time_step)
        if self._has_view:
            request.views = self._pack_active_views(time_step)
        sender_indices = time_step.observations.sender_indices
        if sender_indices is not None:
            request.context.spoke = pack_flags(sender_indices[time_step.alive_rows] != NO_SENDER)
        if self.hidden_states.hidden_size:
            request.context.memory = self.hidden_states.pack_active(time_step)

    def _add_batch(
        self,
        request: pb.ExplorerFrame,
        received: TickMessages,
        batch: TrainingBatch,
        targets: ExplorerTargets,
    ) -> None:
        transitions = batch.transitions
        has_view = self._has_view
        targets.messages = self._space.pack_messages(received.replay)
        targets.views = self._selector.pack_view(transitions.observations) if has_view else b""
        targets.update.CopyFrom(self._build_update(batch))
        if isinstance(targets, pb.Lesson):  # DQN
            targets.next_messages = self._space.pack_messages(received.replay_next)
            if has_view:
                targets.next_views = self._selector.pack_view(transitions.next_observations)
            request.learn.CopyFrom(targets)
        else:
            request.follow.CopyFrom(targets)
            self._add_sequence_context(request.follow.context, batch)

    def _add_sequence_context(self, context: pb.Context, batch: TrainingBatch) -> None:
        window = batch.transitions.window
        if not window:
            return
        if window.sender_indices is not None:
            context.spoke = pack_flags(window.sender_indices != NO_SENDER)
        hidden_size = self.hidden_states.hidden_size
        if hidden_size:
            # The Explorer's hidden state follows the Observer's.
            context.memory = pack_floats(window.hidden_states[:, -hidden_size:])
            context.fresh = pack_flags(batch.transitions.agent_steps <= 0)

    def _receive_result(self, time_step: TimeStep | None, batch_size: int) -> ExplorerResult:
        reply = self.connection.receive_reply()
        if reply.HasField("loss"):
            self._update_statistics.add_loss("explorer_loss", reply.loss)
        self._record_custom_loss(reply)
        if time_step and self.hidden_states.hidden_size:
            self.hidden_states.store_active(reply.memory, time_step)
        actions = scatter_active_rows(self._unpack_actions(reply, time_step), time_step)
        if self._settings.observer.estimator == "reinforce":
            feedback = unpack_feedback(reply.feedback, (), batch_size)
        else:
            message_count = batch_size * self._slot_count
            feedback = unpack_feedback(reply.feedback, self._space.shape, message_count)
        return ExplorerResult(actions, feedback, reply)

    def _unpack_actions(self, reply: pb.ExplorerReply, time_step: TimeStep | None) -> Ints:
        """Return the greedy action of each agent that is alive."""
        action_spec = self._team.action_spec
        logit_count = action_spec.logit_count
        active_count = count_active_agents(time_step)
        if not (self._team.needs_logits and time_step):
            return unpack_actions(reply.act, logit_count, "the Explorer's actions", active_count)
        # The server takes the argmax, so that a rollout's action mask never reaches the Explorer.
        logits = unpack_floats(reply.scores, logit_count, "the Explorer's scores", active_count)
        action_mask = time_step.observations.select_rows(time_step.alive_rows).action_mask
        return action_spec.select_greedy(logits, action_mask)
