"""The Observer's inputs, and what it stores of a training batch until the feedback arrives."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from bitspeak_core.nn.recurrent import RecurrentState
from observer_service.senders.output import ObserverOutput
from protos.agents_pb2 import Update


class ObserverInput(NamedTuple):
    """The input of one forward pass. Only a recurrent Observer has more than `observations`.

    Attributes:
        observations: [batch, feature_count] encoded observations.
        received: [batch × slot_count, logit_count] encoded messages that each row's Explorer
            received one step earlier.
        sender_mask: [batch × slot_count, 1], False for a silent slot.
        recurrent_state: the hidden state, which the forward pass replaces by the next.
    """

    observations: Tensor
    received: Tensor | None = None
    sender_mask: Tensor | None = None
    recurrent_state: RecurrentState | None = None


class FlippedOutputs(NamedTuple):
    """How one step of a recurrent Observer changes if each received bit is flipped.

    Attributes:
        received: [batch, bit_count] the bits of all slots, as ±1.
        probability_changes: [bit_count, batch, length] of sending a 1.
        state_changes: [bit_count, batch, hidden_size] of the next hidden state.
    """

    received: Tensor
    probability_changes: Tensor
    state_changes: Tensor

    def compute_feedback(self, feedback: Tensor, hidden_state_gradient: Tensor | None) -> Tensor:
        """Return [batch, bit_count]: loss(bit = 1) − loss(bit = 0) for each received bit.

        The loss is linearized in the step's outputs. Unlike the gradient, this finite difference
        does not vanish at each sender that relays a bit with certainty.

        Args:
            feedback: [batch, length] on the step's messages.
            hidden_state_gradient: [batch, hidden_size] on its next hidden state, if it has one.
        """
        loss_changes = (self.probability_changes * feedback).sum(2)
        if hidden_state_gradient is not None:
            loss_changes = loss_changes + (self.state_changes * hidden_state_gradient).sum(2)
        # A flip sets a bit that was −1, and clears a bit that was 1.
        return -self.received.detach() * loss_changes.T


class ForwardStep(NamedTuple):
    """The forward pass of one time step, which holds its autograd graph.

    Attributes:
        output: the sampled messages.
        custom_loss: the user's loss on them, or None.
        differentiable_inputs: the received messages and the previous hidden state, whose gradients
            go to the step before. It is empty unless the Observer is recurrent.
        next_hidden_state: [batch, hidden_size] after this step.
        flipped_outputs: for `observer.relay=flips`, or else None.
    """

    output: ObserverOutput
    custom_loss: Tensor | None
    differentiable_inputs: list[Tensor]
    next_hidden_state: Tensor | None
    flipped_outputs: FlippedOutputs | None


@dataclass
class PendingBatch:
    """A training batch, from its first forward pass until its weight gradient is complete.

    Attributes:
        id: the environment server's ID of the batch.
        forward_steps: the steps that await their backward pass, which takes the last first.
        step_count: the number of forward passes so far.
        hidden_state_gradient: [batch, hidden_size] with respect to the last awaiting step's
            `next_hidden_state`.
        first_step_feedback: the feedback on step 0, which arrives last, and its update.
    """

    id: int
    forward_steps: list[ForwardStep] = field(default_factory=list)
    step_count: int = 0
    hidden_state_gradient: Tensor | None = None
    first_step_feedback: tuple[Tensor, Update] | None = None
