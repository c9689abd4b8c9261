"""The forward pass of one tick's messages through the channel, and the backward pass of feedback.

The layouts rows, edges and slots are defined in graph.py.
"""

from typing import Any, NamedTuple

import numpy as np

from bitspeak_core.arrays import Bits, Floats, Ints
from env_server.buffers.window_buffer import SequenceWindow
from env_server.channel.channel import BackwardStage, Channel
from env_server.envs.episodes import TimeStep


class TickMessages(NamedTuple):
    """All messages of one tick, each [message_count, length]. Any of the three may be empty."""

    rollout: Bits  # for the current observations of every agent, alive or not
    replay: Bits  # for the training batch's observations
    replay_next: Bits  # for its next observations, under DQN


class Transmission:
    """Transmits one tick's messages, and keeps what the training batch's backward pass needs.

    A batch of sequences crosses the channel one time step after another, as in a rollout. The
    Observer sends it in segments: one with all steps, or one for each step if it is recurrent.

    Args:
        channel: the team's channel.
        sent: the Observer's messages. `sent.replay` is the batch's first segment.
        time_step: the rollout's time step, or None if no agent acts.
        agent_steps: [time × rows] steps since each replayed agent entered its episode, at
            reception, or None if there is no batch.
        window: the batch's sequence structure, or None if its transitions are independent.

    Attributes:
        received_steps: the [slots, length] messages received at each of the batch's steps so far.
        pending_segments: the time steps of each segment that awaits its feedback.
    """

    def __init__(
        self,
        channel: Channel,
        sent: TickMessages,
        time_step: TimeStep | None,
        agent_steps: Ints | None = None,
        window: SequenceWindow | None = None,
    ) -> None:
        self.received_steps: list[Bits] = []
        self.pending_segments: list[range] = []
        self._channel = channel.copy_for_replay() if window else channel
        self._window = window
        self._step_count = window.length if window else 1
        self._agent_steps: Any = None  # [time, rows]
        self._backward_stages: list[list[BackwardStage]] = []  # by time step
        self._delayed_feedback: dict[tuple[int, int], Floats] = {}  # by time step and stage index

        # The faults draw their random numbers in this order: batch, next observations, rollout.
        self._received_next = sent.replay_next
        if agent_steps is not None:
            self._agent_steps = agent_steps.reshape(self._step_count, -1)
            self.transmit_segment(sent.replay)
            if len(sent.replay_next):
                self._received_next, _ = channel.transmit_messages(
                    sent.replay_next, agent_steps + 1, sequential=False
                )
        self._received_rollout = sent.rollout
        if time_step:
            self._received_rollout = channel.transmit_rollout(sent.rollout, time_step)

    @property
    def is_complete(self) -> bool:
        """Whether every time step of the batch has been transmitted."""
        return self._agent_steps is None or len(self.received_steps) == self._step_count

    @property
    def received(self) -> TickMessages:
        """The messages after the faults, in the layout of slots."""
        if self.received_steps:
            replay = np.concatenate(self.received_steps)
        else:
            replay = self._received_rollout[:0]
        return TickMessages(self._received_rollout, replay, self._received_next)

    def transmit_segment(self, sent: Bits) -> None:
        """Transmit the batch's next segment of [segment_steps × rows, length] messages."""
        row_count = self._agent_steps.shape[1]
        sent_by_step = sent.reshape(-1, row_count, sent.shape[1])
        first_step = len(self.received_steps)
        self.pending_segments.append(range(first_step, first_step + len(sent_by_step)))
        for step, messages in enumerate(sent_by_step, first_step):
            received, backward_stages = self._channel.transmit_messages(
                messages,
                self._agent_steps[step],
                self._get_sender_indices(step),
                sequential=self._window is not None,
            )
            self.received_steps.append(received)
            self._backward_stages.append(backward_stages)

    def _get_sender_indices(self, step: int) -> Any:
        if self._window is None or self._window.sender_indices is None:
            return None
        return self._window.sender_indices[step]

    def backpropagate_segment(
        self, feedback: Floats, observer_feedback: Floats | None = None
    ) -> Floats:
        """Return the feedback on the messages sent in the last pending segment, and remove it.

        Args:
            feedback: the Explorer's, on the whole batch: [time × slots, *space.shape], or under
                REINFORCE [time × rows] losses.
            observer_feedback: [slots, *space.shape] from a recurrent Observer, on the messages of
                this segment, which were its input at the next step.

        Returns:
            [segment_steps × rows, *space.shape], or under REINFORCE [segment_steps × rows].
        """
        steps = self.pending_segments.pop()
        feedback_by_step = feedback.reshape(self._step_count, -1, *feedback.shape[1:])
        if feedback.ndim == 1:  # REINFORCE's losses, which no fault changes
            losses_to_go = self._compute_losses_to_go(feedback_by_step)
            return losses_to_go[steps].ravel() * len(steps) / self._step_count

        sender_feedback = []
        for step in reversed(steps):
            step_feedback = feedback_by_step[step]
            if observer_feedback is not None:
                step_feedback = step_feedback + observer_feedback
            sender_feedback.append(self._backpropagate_step(step, step_feedback))
        return np.concatenate(sender_feedback[::-1])

    def _backpropagate_step(self, step: int, slot_feedback: Floats) -> Floats:
        """Return [rows, *space.shape] from [slots, *space.shape]. Later steps must come first."""
        graph = self._channel.graph
        feedback = graph.scatter_to_edges(slot_feedback, self._get_sender_indices(step))
        stages = self._backward_stages[step]
        for stage_index in reversed(range(len(stages))):
            backward, edge_mask, delay = stages[stage_index]
            if edge_mask is not None and feedback.ndim > 2:  # symbols have a vocabulary axis
                edge_mask = edge_mask[..., None]
            input_feedback = backward(feedback if edge_mask is None else feedback * edge_mask)
            if delay:
                # This feedback belongs to an earlier step. This step's own came from a later one.
                self._delayed_feedback[step - delay, stage_index] = input_feedback
                no_feedback = np.zeros_like(input_feedback)
                input_feedback = self._delayed_feedback.pop((step, stage_index), no_feedback)
            if edge_mask is None:
                feedback = input_feedback
            else:
                feedback = input_feedback + feedback * ~edge_mask
        return graph.sum_over_receivers(feedback)

    def _compute_losses_to_go(self, losses: Floats) -> Floats:
        """Return [time, rows]: the group's summed losses from each step to its episode's end.

        A message can affect any later loss of any teammate in its episode.

        Args:
            losses: [time, rows] the Explorer's losses.
        """
        if not self._window:
            return losses
        group_size = self._channel.graph.group_size
        totals = losses.reshape(self._step_count, -1, group_size).sum(axis=2)
        for step in range(self._step_count - 1, 0, -1):
            continues_episode = self._window.episode_steps[step, ::group_size] > 0
            totals[step - 1] += totals[step] * continues_episode
        return np.asarray(totals.repeat(group_size, axis=1))
