"""The Explorer's losses. Their gradient with respect to the messages is the Observer's feedback.

Each loss maps [..., batch, action_count] network outputs to [..., batch]. The `exact` estimator
puts its variants of the messages on the leading axis.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bitspeak_core.config.schema import LearningSettings
from bitspeak_core.nn.losses import compute_td_loss

# The logit of a masked action. With −inf, its product with a target probability of 0 would be NaN.
MASKED_LOGIT = -1e9


class ExplorerOutput(NamedTuple):
    """The argument of a user's loss.

    Attributes:
        messages: the received bits as [batch, length], or one-hot symbols as
            [batch, length, vocab_size]. The values are 0 and 1, and they pass gradients.
        views: [batch, feature_count] encoded observations, or None if the Explorer has no view.
        scores: [batch, action_count] logits or Q-values.
        network: the module that computed them.
    """

    messages: Tensor
    views: Tensor | None
    scores: Tensor
    network: nn.Module


class PolicyTargets(NamedTuple):
    """The targets of distillation or supervised learning."""

    probabilities: Tensor  # [batch, action_count], which sum to 1 in each branch
    action_mask: Tensor | None  # [batch, action_count], False for an invalid action
    weights: Tensor | None = None  # [batch] factors on the losses


def compute_cross_entropy_loss(
    logits: Tensor, targets: PolicyTargets, branch_sizes: Sequence[int]
) -> Tensor:
    """Return [..., batch]: −weight × sum(probabilities × log_softmax(logits)), over all branches.

    The probabilities are the critic's policy (policy distillation, Rusu et al. 2016), or the
    environment's label as a one-hot vector.

    Args:
        logits: [..., batch, action_count].
        targets: the target distribution.
        branch_sizes: the number of choices in each component of an action. Each has its own
            softmax, and they sum to action_count.
    """
    if targets.action_mask is not None:
        logits = logits.where(targets.action_mask, MASKED_LOGIT)
    if len(set(branch_sizes)) == 1:  # one softmax call for all branches is several times faster
        log_probs = logits.unflatten(-1, (len(branch_sizes), -1)).log_softmax(-1).flatten(-2)
    else:
        branches = logits.split(branch_sizes, -1)
        log_probs = torch.cat([branch.log_softmax(-1) for branch in branches], -1)
    losses = -torch.sum(targets.probabilities * log_probs, -1)
    return losses if targets.weights is None else targets.weights * losses


class DqnTargets(NamedTuple):
    """The parts of replayed transitions that the TD target needs."""

    actions: Tensor  # [batch]
    rewards: Tensor  # [batch], which the critic may have shaped and scaled
    non_terminal: Tensor  # [batch], False if the episode terminated


def compute_dqn_loss(
    q_values: Tensor,
    next_q_values: Tensor,
    targets: DqnTargets,
    discount: float,
    settings: LearningSettings,
) -> tuple[Tensor, Tensor]:
    """Return the [..., batch] losses and TD errors of DQN (Mnih et al. 2015).

        td_error = reward + discount × non_terminal × max(next_q_values) − q_values[action]

    Args:
        q_values: [..., batch, action_count] from the online network.
        next_q_values: [batch, action_count] from the target network, for the next messages.
        targets: the transitions.
        discount: γ.
        settings: selects the squared or Huber loss.
    """
    td_targets = targets.rewards.addcmul(
        next_q_values.amax(1), targets.non_terminal, value=discount
    )
    actions = targets.actions.expand(q_values.shape[:-1]).unsqueeze(-1)
    action_values = q_values.gather(-1, actions).squeeze(-1)
    losses = compute_td_loss(
        action_values,
        td_targets.expand_as(action_values),
        settings,
        action_count=q_values.shape[-1],
    )
    return losses, td_targets - action_values.detach()
