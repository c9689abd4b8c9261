"""The Explorer (receiver): its network, its updates, and the feedback on its messages."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bitspeak_core.arrays import Bits
from bitspeak_core.config.schema import ExplorerSettings, NetworkSettings
from bitspeak_core.errors import BadInput, DivergenceError
from bitspeak_core.nn.losses import load_custom_loss
from bitspeak_core.nn.message_encoder import MessageEncoder
from bitspeak_core.nn.networks import build_network
from bitspeak_core.nn.observation_encoder import ObservationEncoder
from bitspeak_core.nn.recurrent import RecurrentState
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.training.agent_stream import parse_agent_settings
from bitspeak_core.training.device import get_device
from bitspeak_core.training.learner import Learner
from bitspeak_core.training.serialization import StateDict
from explorer_service.losses import (
    DqnTargets,
    ExplorerOutput,
    PolicyTargets,
    compute_cross_entropy_loss,
    compute_dqn_loss,
)
from explorer_service.receivers.exact_feedback import compute_exact_feedback
from protos import agents_pb2 as pb
from protos.agents_pb2 import Hello, Restored, Update

# Maps [..., batch, action_count] logits or Q-values to [..., batch] losses.
LossFunction = Callable[[Tensor], Tensor]


class ExplorerInput(NamedTuple):
    """The input of one forward pass.

    Attributes:
        messages: [batch × slot_count, length] received bits or symbols.
        views: [batch, feature_count] encoded observations, or None if the Explorer has no view.
        sender_mask: [batch × slot_count, 1], False for a silent slot.
        recurrent_state: the hidden state, which the forward pass replaces by the last step's.
    """

    messages: Bits
    views: Tensor | None = None
    sender_mask: Tensor | None = None
    recurrent_state: RecurrentState | None = None


class TrainingResult(NamedTuple):
    """The result of one training batch.

    Attributes:
        feedback: [batch × slot_count, *space.shape] gradients or finite differences with respect
            to the messages, or under REINFORCE the [batch] losses.
        loss: the mean loss, without the user's.
        custom_loss: the user's loss, or None.
    """

    feedback: Tensor
    loss: float
    custom_loss: float | None


class OutputGain(nn.Module):
    """One learned positive factor, the only weight that a frozen Explorer trains.

    It fits the outputs to the scale of a new task's rewards, and changes no greedy action.
    """

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.log_gain = nn.Parameter(torch.tensor([math.log(gain)]))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.log_gain.exp()


class Explorer:
    """The receiver of one team.

    Args:
        hello: the handshake, with the shapes, the settings and the seed.
        allowlist: the user code that this service may run.
    """

    abilities: ClassVar = [
        pb.ABILITY_VIEWS,
        pb.ABILITY_SCORES,
        pb.ABILITY_POLICY_LESSONS,
        pb.ABILITY_SYMBOLS,
        pb.ABILITY_ESTIMATORS,
        pb.ABILITY_TEAMMATES,
        pb.ABILITY_MEMORY,
    ]

    def __init__(self, hello: Hello, allowlist: CodeAllowlist) -> None:
        terms = hello.terms
        settings, learning = parse_agent_settings(hello, "explorer", ExplorerSettings)
        if not 0 <= hello.discount <= 1:
            raise BadInput(f"hello.discount must be from 0 to 1, got {hello.discount}")
        if hello.estimator == pb.ESTIMATOR_EXACT and (terms.slots or terms.memory):
            raise BadInput(
                "the exact estimator requires terms.slots=0 and terms.memory=0, "
                f"got slots={terms.slots} and memory={terms.memory}"
            )
        self.terms = terms
        self.settings = settings
        self._learning = learning
        self._frozen = hello.frozen
        self._discount = hello.discount
        self._estimator = hello.estimator
        self._branch_sizes = list(terms.branches) or [terms.actions]

        device = get_device(settings.device)
        self.message_encoder = MessageEncoder(terms, signed=settings.signed, device=device)
        self.space = self.message_encoder.space
        self.observation_encoder = ObservationEncoder(terms.observation_size, terms.view, device)
        build_module = partial(
            build_network,
            self.message_encoder.output_size + self.observation_encoder.output_size,
            terms.actions,
            settings,
            init=learning.init,
            observation_encoder=self.observation_encoder,
            hidden_size=terms.memory,
            custom_factory=allowlist.load(settings.network) if settings.network else None,
        )
        has_target = not hello.without_target
        self.learner = Learner(
            build_module, hello.seed, settings, learning, has_target, frozen=hello.frozen
        )
        initial_gain = settings.frozen_gain if self._frozen and settings.frozen_gain else 1
        self._gain_learner = Learner(
            partial(OutputGain, initial_gain),
            seed=0,
            settings=NetworkSettings(device=settings.device),
            learning=learning,
            has_target=has_target,
        )
        self._active_learner = self._gain_learner if self._frozen else self.learner
        self._custom_loss = load_custom_loss(settings.loss, allowlist)

    def compute_logits(self, inputs: ExplorerInput) -> Tensor:
        """Return the [batch, action_count] logits or Q-values for acting, without the gain."""
        encoded_messages = self.message_encoder.encode_messages(inputs.messages)
        return self.learner.predict(*self._get_module_arguments(encoded_messages, inputs))

    def learn_from_transitions(
        self, inputs: ExplorerInput, next_inputs: ExplorerInput, targets: DqnTargets, update: Update
    ) -> tuple[TrainingResult, Tensor]:
        """Queue a DQN update, and return its result and the [batch] TD errors.

        Args:
            inputs: the messages and views before each transition.
            next_inputs: those after it.
            targets: the actions, rewards and terminations.
            update: the learning rate and the target network's Polyak coefficient.
        """
        next_q_values = self._center_q_values(self._predict_outputs(next_inputs, use_target=True))
        td_errors_by_call = []

        def compute_losses(outputs: Tensor) -> Tensor:
            q_values = self._center_q_values(outputs)
            losses, td_errors = compute_dqn_loss(
                q_values, next_q_values, targets, self._discount, self._learning
            )
            td_errors_by_call.append(td_errors)
            return losses

        result = self._backpropagate_loss(inputs, compute_losses, update)
        # Only the first call is for the received messages. The rest are the exact estimator's.
        return result, td_errors_by_call[0]

    def _center_q_values(self, q_values: Tensor) -> Tensor:
        if self.settings.centre:
            return q_values - q_values.mean(-1, keepdim=True)
        return q_values

    def learn_from_targets(
        self, inputs: ExplorerInput, targets: PolicyTargets, update: Update
    ) -> TrainingResult:
        """Queue an update on the cross-entropy to `targets`, and return its result."""
        compute_losses = partial(
            compute_cross_entropy_loss, targets=targets, branch_sizes=self._branch_sizes
        )
        return self._backpropagate_loss(inputs, compute_losses, update)

    def _backpropagate_loss(
        self, inputs: ExplorerInput, compute_losses: LossFunction, update: Update
    ) -> TrainingResult:
        """Compute the mean loss's gradients. `apply_pending_updates` takes the optimizer step."""
        encoded_messages = self.message_encoder.encode_messages(inputs.messages).requires_grad_()
        with self.learner.training_pass():
            outputs = self.learner.forward(*self._get_module_arguments(encoded_messages, inputs))
            if self._frozen:
                outputs = self._gain_learner.forward(outputs)
            losses = compute_losses(outputs)
            loss = losses.mean()
            total_loss = loss
            custom_loss = None
            if self._custom_loss:
                custom_loss = self._custom_loss(
                    self._build_output(encoded_messages, inputs, outputs)
                )
                total_loss = loss + custom_loss
        if not math.isfinite(total_loss.item()):
            raise DivergenceError("the Explorer's loss is no longer finite")

        (input_gradient,) = self._active_learner.backward(total_loss, encoded_messages)
        self._active_learner.pending_update = update

        if self._estimator == pb.ESTIMATOR_EXACT:
            feedback = self._compute_exact_feedback(inputs, compute_losses)
        elif self._estimator == pb.ESTIMATOR_REINFORCE:
            feedback = losses.detach()
        else:
            feedback = self.message_encoder.to_message_gradient(input_gradient)
        custom_value = None if custom_loss is None else custom_loss.item()
        return TrainingResult(feedback, loss.item(), custom_value)

    def _build_output(
        self, encoded_messages: Tensor, inputs: ExplorerInput, outputs: Tensor
    ) -> ExplorerOutput:
        """Return the argument of the user's loss, in which bits are 0 and 1 even if signed."""
        zero_bit_value = self.message_encoder.zero_bit_value
        messages = (encoded_messages - zero_bit_value) / (1 - zero_bit_value)
        return ExplorerOutput(
            messages=messages.view(-1, *self.space.shape),
            views=inputs.views,
            scores=outputs,
            network=self.learner.module,
        )

    def _compute_exact_feedback(
        self, inputs: ExplorerInput, compute_losses: LossFunction
    ) -> Tensor:
        """Return the finite differences in eval mode, so that they include no dropout noise."""

        def compute_variant_losses(variants: Bits) -> Tensor:
            variant_count = len(variants)
            views = None if inputs.views is None else inputs.views.repeat(variant_count, 1)
            outputs = self._predict_outputs(ExplorerInput(np.concatenate(variants), views))
            return compute_losses(outputs.unflatten(0, (variant_count, -1)))

        input_size = self.space.logit_count + self.observation_encoder.output_size
        row_size = max(input_size, self.terms.actions)
        (losses,) = compute_variant_losses(inputs.messages[None])
        return compute_exact_feedback(
            inputs.messages, losses, compute_variant_losses, self.space, row_size
        )

    def apply_pending_updates(self) -> None:
        """Take the optimizer step for the last batch, if it has not been taken."""
        self._active_learner.apply_pending_update()

    def _get_module_arguments(
        self, encoded_messages: Tensor, inputs: ExplorerInput
    ) -> tuple[Any, ...]:
        """Return the network's input, and its recurrent state if it has one.

        The input is [batch, input_size]: each slot's message, then the view.
        """
        features = self.message_encoder.concatenate_slots(encoded_messages, inputs.sender_mask)
        if inputs.views is not None:
            features = torch.cat([features, inputs.views], dim=1)
        elif self.settings.network:
            features = features.clone()  # a user's module may modify its input in place
        return (features, inputs.recurrent_state) if inputs.recurrent_state else (features,)

    def _predict_outputs(self, inputs: ExplorerInput, use_target: bool = False) -> Tensor:
        """Return [batch, action_count] logits or Q-values in eval mode, times a frozen gain."""
        encoded_messages = self.message_encoder.encode_messages(inputs.messages)
        arguments = self._get_module_arguments(encoded_messages, inputs)
        outputs = self.learner.predict(*arguments, use_target=use_target)
        if self._frozen:
            return self._gain_learner.predict(outputs, use_target=use_target)
        return outputs

    def state_dict(self) -> StateDict:
        """Return the network's learner state, with the gain's under the key `gain`."""
        return self.learner.state_dict() | {"gain": self._gain_learner.state_dict()}

    def load_state_dict(self, state: StateDict, weights_only: bool) -> Restored:
        """Load `state`, as `Learner.load_state_dict` does. The gain is loaded only if frozen."""
        keeps_initial_gain = weights_only and self.settings.frozen_gain
        if self._frozen and not keeps_initial_gain:
            self._gain_learner.load_state_dict(state["gain"], weights_only)
        return self.learner.load_state_dict(state, weights_only)
