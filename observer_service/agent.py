"""The Observer (sender): its network, and how feedback on its messages updates its weights.

A training batch goes through three calls:

1. `sample_training_messages` runs the forward pass, and keeps its autograd graph.
2. `receive_feedback` takes the gradient of the Explorer's loss with respect to the messages.
3. `apply_pending_updates` runs the backward pass and the optimizer step. With a lag, that step
   waits until the next batch's forward pass is complete.

A recurrent Observer gets call 1 for each time step, then call 2 for each in reverse order, which is
backpropagation through time.
"""

import math
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from bitspeak_core.arrays import Bits
from bitspeak_core.config.schema import ObserverSettings
from bitspeak_core.errors import BadInput, DivergenceError
from bitspeak_core.nn.losses import load_custom_loss
from bitspeak_core.nn.message_encoder import MessageEncoder
from bitspeak_core.nn.networks import build_network
from bitspeak_core.nn.observation_encoder import ObservationEncoder
from bitspeak_core.nn.recurrent import RecurrentState
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.run_directory.migrations import migrate_observer_state
from bitspeak_core.training.agent_stream import parse_agent_settings
from bitspeak_core.training.device import get_device
from bitspeak_core.training.learner import Learner
from bitspeak_core.training.serialization import StateDict
from observer_service.batches import FlippedOutputs, ForwardStep, ObserverInput, PendingBatch
from observer_service.losses import compute_observer_loss
from observer_service.senders.normalization import LogitNormalizer
from observer_service.senders.output import ObserverOutput
from observer_service.senders.sampling import add_sampling_noise, select_symbols
from protos import agents_pb2 as pb
from protos.agents_pb2 import Hello, Restored, Update
from protos.message_space import MessageSpace


class Observer:
    """The sender of one team.

    Args:
        hello: the handshake, with the shapes, the settings and the seed.
        allowlist: the user code that this service may run.
    """

    abilities: ClassVar = [
        pb.ABILITY_VIEWS,
        pb.ABILITY_POLICY_LESSONS,
        pb.ABILITY_SYMBOLS,
        pb.ABILITY_ESTIMATORS,
        pb.ABILITY_TEAMMATES,
        pb.ABILITY_MEMORY,
    ]

    def __init__(self, hello: Hello, allowlist: CodeAllowlist) -> None:
        terms = hello.terms
        settings, learning = parse_agent_settings(hello, "observer", ObserverSettings)
        estimator = pb.Estimator.Name(hello.estimator).removeprefix("ESTIMATOR_").lower()
        # The protocol's own fields take precedence over the JSON settings.
        settings = settings.model_copy(update={"estimator": estimator, "memory": terms.memory})
        if hello.lag > 1:
            raise BadInput(f"hello.lag must be 0 or 1, got {hello.lag}")
        self.settings = settings
        self.space = MessageSpace.from_terms(terms)
        self._frozen = hello.frozen
        self._lag = hello.lag

        device = get_device(settings.device)
        self.observation_encoder = ObservationEncoder(terms.observation_size, terms.view, device)
        self.message_encoder = MessageEncoder(terms, signed=True, device=device)
        input_size = self.observation_encoder.output_size
        if settings.memory:
            input_size += self.message_encoder.output_size
        build_module = partial(
            build_network,
            input_size,
            self.space.logit_count,
            settings,
            init=learning.init,
            observation_encoder=self.observation_encoder,
            hidden_size=settings.memory,
            custom_factory=allowlist.load(settings.network) if settings.network else None,
        )
        self.learner = Learner(
            build_module,
            hello.seed,
            settings,
            learning,
            has_target=not hello.without_target,
            frozen=hello.frozen,
        )
        self._uses_flip_feedback = (
            settings.relay == "flips" and estimator == "straight_through" and self.space.is_bits
        )
        self._custom_loss = load_custom_loss(settings.loss, allowlist)
        self._normalizer = LogitNormalizer(self.space.logit_count, device)
        self._rng = np.random.default_rng(hello.seed)
        self._pending_batches: deque[PendingBatch] = deque()

    def generate_messages(self, inputs: ObserverInput, use_target: bool = False) -> Bits:
        """Return [batch, length] greedy messages, from the online or the target network."""
        logits = self.learner.predict(*self._get_module_arguments(inputs), use_target=use_target)
        if not math.isfinite(logits.sum()):
            raise DivergenceError("the Observer's outputs are no longer finite")
        if self.settings.uses_batch_norm:
            logits = self._normalizer.normalize_logits(logits, use_target=use_target)
        return self.space.zero_after_end(select_symbols(logits.cpu().numpy(), self.space))

    def _get_module_arguments(self, inputs: ObserverInput) -> tuple[Any, ...]:
        """Return the network's [batch, input_size] input, and its recurrent state if it has one."""
        if inputs.received is None:
            return (inputs.observations,)
        received = self.message_encoder.concatenate_slots(inputs.received, inputs.sender_mask)
        return torch.cat([received, inputs.observations], dim=1), inputs.recurrent_state

    def get_hidden_state(self, batch_id: int, step: int) -> Tensor:
        """Return the detached [batch, hidden_size] state before `step` of the current batch."""
        batch = self._pending_batches[-1] if self._pending_batches else None
        if batch is None or batch.id != batch_id:
            raise BadInput(f"step {step} of batch {batch_id} is out of order: expected step 0")
        if not step == batch.step_count == len(batch.forward_steps):
            raise BadInput(
                f"step {step} of batch {batch_id} is out of order: {batch.step_count} steps have "
                f"been received, of which {len(batch.forward_steps)} await feedback"
            )
        hidden_state = batch.forward_steps[-1].next_hidden_state
        if hidden_state is None:
            raise BadInput(f"learn.step must be 0 for an Observer without memory, got {step}")
        return hidden_state.detach()

    def sample_training_messages(
        self, batch_id: int, inputs: ObserverInput, step: int = 0
    ) -> tuple[Bits, Tensor | None]:
        """Sample messages, and store the forward pass for its feedback.

        Args:
            batch_id: the ID that the feedback will name.
            inputs: one time step of the batch.
            step: its index. 0 begins a new batch.

        Returns:
            The [batch, length] messages, and the user's loss on them if there is one.
        """
        if step == 0:
            self._begin_batch(batch_id)
        batch = self._pending_batches[-1]
        recurrent_state = inputs.recurrent_state
        differentiable_inputs = []
        if recurrent_state and inputs.received is not None:
            differentiable_inputs = [
                inputs.received.requires_grad_(),
                recurrent_state.hidden_state.requires_grad_(),
            ]

        with self.learner.training_pass(lagged=bool(self._lag)):
            logits = self.learner.forward(*self._get_module_arguments(inputs))
            output, symbols = self._sample_output(inputs, logits)
            custom_loss = None
            if self._custom_loss and self.learner.is_trainable:
                custom_loss = self._custom_loss(output)

        next_hidden_state = recurrent_state.hidden_state if recurrent_state else None
        flipped_outputs = None
        if self._uses_flip_feedback and step:
            flipped_outputs = self._compute_flipped_outputs(inputs, output, *differentiable_inputs)
        batch.forward_steps.append(
            ForwardStep(
                output, custom_loss, differentiable_inputs, next_hidden_state, flipped_outputs
            )
        )
        batch.step_count += 1
        return self.space.zero_after_end(symbols), custom_loss

    def _sample_output(self, inputs: ObserverInput, logits: Tensor) -> tuple[ObserverOutput, Bits]:
        """Return the output for the network's `logits`, and its symbols as an array."""
        if self.settings.uses_batch_norm:
            logits = self._normalizer.normalize_logits(logits, training=not self._frozen)
        if not self.space.is_bits:
            logits = logits.unflatten(1, self.space.shape)
        noisy_logits = add_sampling_noise(logits, self.settings.noise, self.space, self._rng)
        symbols = select_symbols(noisy_logits.detach().cpu().numpy(), self.space)
        output = ObserverOutput(
            observations=inputs.observations,
            logits=logits,
            noisy_logits=noisy_logits,
            symbols=torch.from_numpy(symbols).to(logits.device),
            network=self.learner.module,
            space=self.space,
            settings=self.settings,
        )
        return output, symbols

    @torch.no_grad()
    def _compute_flipped_outputs(
        self, inputs: ObserverInput, output: ObserverOutput, received: Tensor, hidden_state: Tensor
    ) -> FlippedOutputs:
        """Return the changes of one step's outputs when each received bit is flipped in turn."""
        continuation_mask = cast(RecurrentState, inputs.recurrent_state).continuation_mask
        received = received.view(len(hidden_state), -1)  # [batch, slot_count × length] of ±1

        def compute_outputs(signs: Tensor) -> tuple[Tensor, Tensor]:
            state = RecurrentState(hidden_state, continuation_mask)
            signed_inputs = inputs._replace(
                received=(received * signs).view(-1, self.space.logit_count), recurrent_state=state
            )
            logits = self.learner.predict(*self._get_module_arguments(signed_inputs))
            return replace(output, logits=logits).chances, state.hidden_state

        single_flips = 1 - 2 * torch.eye(received.shape[1], device=received.device)
        flipped = [compute_outputs(signs) for signs in single_flips]
        if self.settings.network:  # its outputs may differ between train and eval mode
            probabilities, next_hidden_state = compute_outputs(single_flips[0].abs())
        else:
            probabilities = replace(output).chances  # a copy, which caches no detached tensor
            next_hidden_state = cast(RecurrentState, inputs.recurrent_state).hidden_state
        return FlippedOutputs(
            received=received,
            probability_changes=torch.stack([pair[0] for pair in flipped]) - probabilities,
            state_changes=torch.stack([pair[1] for pair in flipped]) - next_hidden_state,
        )

    def _begin_batch(self, batch_id: int) -> None:
        if self._pending_batches and not self._pending_batches[-1].first_step_feedback:
            raise BadInput(
                f"cannot begin batch {batch_id} while batch {self._pending_batches[-1].id} "
                "still awaits its feedback"
            )
        self._pending_batches.append(PendingBatch(batch_id))

    def receive_feedback(self, batch_id: int, feedback: Tensor, update: Update) -> Tensor | None:
        """Take the feedback on the last step that awaits it.

        Args:
            batch_id: must be the ID of the latest batch.
            feedback: [batch, *space.shape], or [batch] losses under REINFORCE.
            update: the learning rate and the coefficients of the regularizers.

        Returns:
            None for step 0. Otherwise the [batch × slot_count, *space.shape] feedback on the
            messages received before that step, for their senders.
        """
        if not self._pending_batches or self._pending_batches[-1].id != batch_id:
            raise BadInput(f"feedback.id names batch {batch_id}, which awaits none")
        batch = self._pending_batches[-1]
        row_count = len(batch.forward_steps[-1].output.symbols)
        if len(feedback) != row_count:
            raise BadInput(
                f"feedback must have the {row_count} rows of batch {batch_id}, got {len(feedback)}"
            )

        self._apply_pending_step()  # the previous batch's, if this one's forward pass delayed it
        if len(batch.forward_steps) == 1:
            batch.first_step_feedback = (feedback, update)
            if not self._lag:
                self.apply_pending_updates()
            return None

        flipped_outputs = batch.forward_steps[-1].flipped_outputs
        next_state_gradient = batch.hidden_state_gradient
        received_gradient, batch.hidden_state_gradient = self._backward_step(
            batch, feedback, update
        )
        if flipped_outputs is not None:
            flip_feedback = flipped_outputs.compute_feedback(feedback, next_state_gradient)
            return flip_feedback.view(-1, self.space.logit_count)
        return self.message_encoder.to_message_gradient(received_gradient)

    def _backward_step(self, batch: PendingBatch, feedback: Tensor, update: Update) -> list[Tensor]:
        """Backpropagate through the last awaiting step, which adds to the weights' gradients.

        Returns:
            The gradients with respect to the step's `differentiable_inputs`.
        """
        step = batch.forward_steps.pop()
        step_weight = 1 / batch.step_count
        loss = compute_observer_loss(step.output, feedback, update, step_weight)
        if step.custom_loss is not None:
            loss = loss + step_weight * step.custom_loss
        if step.next_hidden_state is not None and batch.hidden_state_gradient is not None:
            # This term passes on the gradient from the later steps.
            loss = loss + (step.next_hidden_state * batch.hidden_state_gradient).sum()
        return self.learner.backward(loss, *step.differentiable_inputs)

    def apply_pending_updates(self) -> None:
        """Finish the oldest batch's backward pass if it has all its feedback, then optimize."""
        oldest_batch = self._pending_batches[0] if self._pending_batches else None
        if oldest_batch and oldest_batch.first_step_feedback:
            self._pending_batches.popleft()
            if not self._frozen:
                feedback, update = oldest_batch.first_step_feedback
                self._backward_step(oldest_batch, feedback, update)
                self.learner.pending_update = update
        # A recurrent Observer's forward pass is known to be complete only when feedback arrives.
        has_next_forward_pass = self._pending_batches and not self.settings.memory
        if has_next_forward_pass or not self._lag:
            self._apply_pending_step()

    def _apply_pending_step(self) -> None:
        update = self.learner.apply_pending_update()
        if update is not None:
            self._normalizer.update_target(update.target_mix)

    def state_dict(self) -> StateDict:
        """Return the learner's state, the batch normalization statistics and the RNG's state."""
        if self._pending_batches:
            raise BadInput(
                f"cannot save while batch {self._pending_batches[0].id} awaits its feedback"
            )
        state = self.learner.state_dict() | self._normalizer.state_dict()
        return state | {"random": self._rng.bit_generator.state}

    def load_state_dict(self, state: StateDict, weights_only: bool) -> Restored:
        """Load `state`, as `Learner.load_state_dict` does, and discard any pending batch."""
        migrate_observer_state(state)
        restored = self.learner.load_state_dict(state, weights_only)
        self._pending_batches.clear()
        # The saved statistics describe only the complete saved network.
        if not restored.fresh:
            self._normalizer.load_state_dict(state, weights_only)
        if not weights_only:
            self._rng.bit_generator.state = state["random"]
        return restored
