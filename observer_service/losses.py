"""The Observer's losses. The feedback on its messages is all that it knows of the task.

Each gradient estimator is a surrogate loss, whose gradient with respect to the Observer's weights
estimates that of the Explorer's loss. `message_shape` is as in `ObserverOutput`.
"""

from torch import Tensor

from observer_service.senders.output import ObserverOutput
from protos.agents_pb2 import Update


def compute_straight_through_loss(output: ObserverOutput, feedback: Tensor) -> Tensor:
    """Return sum(messages × feedback), whose gradient with respect to `messages` is `feedback`.

    Args:
        output: the sampled messages.
        feedback: `message_shape`, the gradient of the Explorer's loss with respect to them.
    """
    return (output.messages * feedback).sum()


def compute_local_expectation_loss(output: ObserverOutput, feedback: Tensor) -> Tensor:
    """Return sum(probabilities × feedback), the surrogate loss of the `exact` estimator.

    Up to a constant, this is the expected loss over each position's symbol with the other positions
    fixed (local expectation gradients, Titsias and Lázaro-Gredilla 2015).

    Args:
        output: the sampled messages.
        feedback: `message_shape`, the change in the Explorer's loss for each bit or symbol.
    """
    return (output.chances * feedback).sum()


def compute_reinforce_loss(output: ObserverOutput, losses: Tensor) -> Tensor:
    """Return mean((loss − baseline) × log p(message)), as in REINFORCE (Williams 1992).

    Each row's baseline is the mean loss of the other rows.

    Args:
        output: the sampled messages.
        losses: [batch] the Explorer's loss for each message.
    """
    # With n rows, (loss − mean of the others) / n equals (loss − mean of all) / (n − 1).
    advantages = (losses - losses.mean()) / max(len(losses) - 1, 1)
    symbol_log_probs = output.log_probs.gather(2, output.symbols[..., None].long())[..., 0]
    message_log_probs = (symbol_log_probs * output.position_mask).sum(1)
    return (advantages * message_log_probs).sum()


ESTIMATOR_LOSSES = {
    "straight_through": compute_straight_through_loss,
    "exact": compute_local_expectation_loss,
    "reinforce": compute_reinforce_loss,
}


def compute_message_entropy(output: ObserverOutput) -> Tensor:
    """Return [batch]: the entropy in nats, summed over the positions up to the end symbol."""
    negative_entropies = (output.log_probs.exp() * output.log_probs).sum(2)
    return -(negative_entropies * output.position_mask).sum(1)


def compute_observer_loss(
    output: ObserverOutput, feedback: Tensor, update: Update, step_weight: float = 1
) -> Tensor:
    """Return the estimator's surrogate loss plus the Observer's regularizers.

        surrogate + step_weight × mean(
            logit_cost × sum(logits²) + length_cost × length − entropy_bonus × entropy
        )

    Args:
        output: the sampled messages of one step.
        feedback: `message_shape`, or [batch] losses under REINFORCE.
        update: the current `entropy_bonus` and `length_cost`.
        step_weight: 1 / the number of steps in the batch. `feedback` already includes this factor.
    """
    settings = output.settings
    loss = ESTIMATOR_LOSSES[settings.estimator](output, feedback)
    if update.entropy_bonus:
        mean_entropy = compute_message_entropy(output).mean()
        loss = loss - step_weight * update.entropy_bonus * mean_entropy
    if settings.logit_cost:
        mean_squared_norm = output.logits.square().flatten(1).sum(1).mean()
        loss = loss + step_weight * settings.logit_cost * mean_squared_norm
    if update.length_cost:
        loss = loss + step_weight * update.length_cost * output.lengths.mean()
    return loss
