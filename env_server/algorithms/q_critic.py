"""Distillation's critic: a dueling double DQN that has the full observation and no channel."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.config.schema import Settings
from bitspeak_core.nn.losses import compute_scale_loss
from bitspeak_core.nn.networks import Mlp
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms.critic_network import compute_training_outputs, create_critic_learner
from env_server.buffers.replay_buffer import ABSENT, ReplaySample
from env_server.envs.base import ObservationBatch, Team
from protos.agents_pb2 import Restored, Update, View

MOMENT_UPDATE_RATE = 0.01  # the step size of the moving averages of the targets' moments
MIN_RELATIVE_STD = 0.05  # the targets' minimum standard deviation, as a fraction of their mean
MIN_ERROR_SCALE = 0.02  # the minimum predicted size of a state's TD errors
SCALE_LOSS_WEIGHT = 0.1  # of the loss on that prediction, relative to the TD loss
ADVANTAGE_LEARNING_ALPHA = 0.3  # the fraction of an action's gap that is subtracted from its target

# The network outputs an advantage for each choice, and then these two columns.
SCALE_COLUMN = -2
VALUE_COLUMN = -1


def compute_q_values(outputs: Tensor, columns: Tensor, branch_slices: list[slice]) -> Tensor:
    """Return [batch] Q(s, a) = V(s) + Σ (A(s, choice) − mean A(s, ·)) over the action's branches.

    This is the dueling architecture with action branching (Wang et al. 2016; Tavakoli et al. 2018).

    Args:
        outputs: [batch, logits + 2] the network's outputs.
        columns: [batch, branches] the output column of the action's choice in each branch.
        branch_slices: the output columns of each branch.
    """
    mean_advantages = sum(outputs[:, branch].mean(1) for branch in branch_slices)
    return outputs[:, VALUE_COLUMN] + outputs.gather(1, columns).sum(1) - mean_advantages


def compute_critic_loss(td_errors: Tensor, error_scales: Tensor) -> Tensor:
    """Return the mean of δ² / 2σ(s), plus the loss that fits σ(s) to |δ|.

    Without the division, the few states with high-variance returns would dominate the gradient.
    The Huber loss would prevent that too, but it estimates medians, and so ignores rare rewards.

    Args:
        td_errors: [batch] δ.
        error_scales: [batch] σ(s), the predicted size of each state's TD errors.
    """
    scale_loss = compute_scale_loss(error_scales, td_errors.detach().abs())
    return (td_errors.square() / error_scales.detach()).mean() / 2 + SCALE_LOSS_WEIGHT * scale_loss


def compute_novelty(features: Tensor) -> Tensor:
    """Return [batch] z-scores of each row's standardized distance from the batch mean.

    For a one-hot attribute it increases with the rarity of the value, like a count-based bonus.

    Args:
        features: [batch, features] encoded observations.
    """
    squared_deviations = (features - features.mean(0)).square()
    inverse_variances = (squared_deviations.mean(0) + 1e-6).reciprocal()
    distances = (squared_deviations @ inverse_variances).sqrt()
    return (distances - distances.mean()) / (distances.std(correction=0) + 1e-3)


def concatenate_teammates(values: Any, group_size: int) -> Any:
    """Return [rows, group_size × columns]: each row, followed by its teammates' in cyclic order.

    Args:
        values: [rows, columns] an array in which each group's rows are consecutive.
        group_size: the number of agents that communicate with each other.
    """
    if group_size == 1:
        return values
    rotations = (np.arange(group_size)[:, None] + np.arange(group_size)) % group_size
    # Every size is explicit, since an observation of images alone has 0 columns here.
    row_count, column_count = values.shape
    by_team = values.reshape(row_count // group_size, group_size, column_count)
    return by_team[:, rotations].reshape(row_count, group_size * column_count)


def average_team_errors(td_errors: Tensor, is_present: Tensor, group_size: int) -> Tensor:
    """Return [batch] TD errors, each replaced by the mean over its group's present agents.

    A team's value is the mean of its agents' values (Sunehag et al. 2018), so it has one error.

    Args:
        td_errors: [batch] with each group's rows consecutive.
        is_present: [batch] true for the agents that are in the episode.
        group_size: the number of agents that communicate with each other.
    """
    td_errors = td_errors.view(-1, group_size)
    is_present = is_present.view(-1, group_size)
    team_errors = (td_errors * is_present).sum(1) / is_present.sum(1).clamp(min=1)
    return team_errors.repeat_interleave(group_size)


class QCritic:
    """A Q-network with PopArt normalization (van Hasselt et al. 2016).

    Its outputs are standardized by the running mean and standard deviation of its targets. When
    those change, the last layer is rescaled so that the unnormalized values are preserved.
    Every method takes normalized observations.
    """

    def __init__(self, settings: Settings, team: Team, discount: float, seed: int) -> None:
        self._action_spec = team.action_spec
        self._group_size = team.group_size
        self._discount = discount

        agent_view = team.make_selector("critic").view
        team_view = View(
            values=[*agent_view.values] * team.group_size,
            pictures=[*agent_view.pictures] * team.group_size,
        )
        self._encoder, self.learner = create_critic_learner(
            settings,
            team.vector_size * team.group_size,
            team_view,
            output_size=team.action_spec.logit_count + 2,
            seed=seed,
        )

        self._uses_popart = settings.worlds.scale
        # Moving averages of 1 (for bias correction), of the targets and of their squares.
        self._moments = np.zeros(3)

    def _encode_observations(self, observations: ObservationBatch) -> Tensor:
        vectors = concatenate_teammates(observations.vectors, self._group_size)
        pixels = None
        if observations.pixels is not None:
            pixels = concatenate_teammates(observations.pixels, self._group_size)
        return self._encoder(vectors, pixels)

    def compute_outputs(self, observations: ObservationBatch) -> Tensor:
        """Return [batch, logits + 2]: the advantages, the raw error scale and the state value."""
        return compute_training_outputs(self.learner, self._encode_observations(observations))

    def compute_advantages(self, observations: ObservationBatch) -> Floats:
        """Return [batch, logits] uncentered advantages."""
        outputs = self.learner.predict(self._encode_observations(observations))
        return outputs.cpu().numpy()[:, :SCALE_COLUMN]

    def select_actions(self, observations: ObservationBatch) -> Ints:
        """Return [batch] greedy valid actions."""
        advantages = self.compute_advantages(observations)
        return self._action_spec.select_greedy(advantages, observations.action_mask)

    def _compute_greedy_q_values(
        self, outputs: Tensor, selection_outputs: Tensor, action_mask: Bools | None
    ) -> Tensor:
        """Return the Q-values by `outputs` of the greedy actions by `selection_outputs`."""
        advantages = selection_outputs.numpy()[:, :SCALE_COLUMN]
        actions = self._action_spec.select_greedy(advantages, action_mask)
        columns = torch.from_numpy(self._action_spec.get_action_columns(actions))
        return compute_q_values(outputs, columns, self._action_spec.branch_slices)

    def compute_td_targets(self, transitions: ReplaySample, curiosity: float = 0) -> Floats:
        """Return [batch] n-step double Q-learning targets, in the units of the rewards.

        Args:
            transitions: the batch.
            curiosity: the coefficient of the novelty bonus, as a fraction of the mean target. So
                the bonus dominates where all rewards are equal, and is minor where they differ.
        """
        mean, std = self._compute_target_statistics()
        next_features = self._encode_observations(transitions.next_observations)
        normalized_next_values = self._compute_greedy_q_values(
            outputs=self.learner.predict(next_features, use_target=True).cpu(),
            selection_outputs=self.learner.predict(next_features).cpu(),
            action_mask=transitions.next_observations.action_mask,
        )
        next_values = mean + std * normalized_next_values.numpy().astype(float)
        discounts = self._discount**transitions.step_counts

        bonus: Floats | float = 0.0
        if curiosity and (self._has_statistics or not transitions.rewards.any()):
            value_scale = abs(mean) if self._has_statistics else 1
            novelty = compute_novelty(next_features).cpu().numpy().astype(float)
            bonus = curiosity * value_scale * (1 - discounts) * novelty
        bootstrap = ~transitions.terminated * (discounts * next_values + bonus)
        return np.asarray(transitions.rewards + bootstrap)

    def update(
        self, outputs: Tensor, transitions: ReplaySample, update: Update, curiosity: float = 0
    ) -> Floats:
        """Take one gradient step, and return the [batch] TD errors in normalized units.

        Args:
            outputs: the result of `compute_outputs` for `transitions.observations`.
            transitions: the batch.
            update: the learning rate and the target network's Polyak coefficient.
            curiosity: as in `compute_td_targets`.
        """
        targets = self.compute_td_targets(transitions, curiosity)
        if self._uses_popart and not self._has_statistics and transitions.rewards.any():
            # Before the first nonzero reward there are no values to preserve.
            self._moments += _compute_moment_increments(targets)
        mean, std = self._compute_target_statistics()
        normalized_targets = torch.from_numpy((targets - mean) / std).float()

        columns = torch.from_numpy(self._action_spec.get_choice_columns(transitions.choices))
        q_values = compute_q_values(outputs, columns, self._action_spec.branch_slices)

        # Advantage learning (Bellemare et al. 2016) widens the action gaps that the pair learns.
        detached_outputs = outputs.detach()
        max_q_values = self._compute_greedy_q_values(
            detached_outputs, detached_outputs, transitions.observations.action_mask
        )
        action_gaps = max_q_values - q_values.detach()
        td_errors = normalized_targets - ADVANTAGE_LEARNING_ALPHA * action_gaps - q_values
        if transitions.window:
            is_present = torch.from_numpy(transitions.agent_steps != ABSENT)
            td_errors = average_team_errors(td_errors, is_present, self._group_size)

        error_scales = functional.softplus(outputs[:, SCALE_COLUMN]) + MIN_ERROR_SCALE
        loss = compute_critic_loss(td_errors, error_scales)
        self.learner.backward(loss)
        self.learner.step(update)

        if self._has_statistics:
            increments = _compute_moment_increments(targets)
            self._moments += increments - MOMENT_UPDATE_RATE * self._moments
            self._rescale_output_layers(old_mean=mean, old_std=std)
        return td_errors.detach().numpy()

    @property
    def _has_statistics(self) -> bool:
        return bool(self._moments[2])

    def _compute_target_statistics(self) -> tuple[float, float]:
        """Return the running mean and standard deviation of the targets."""
        if not self._has_statistics:
            return 0.0, 1.0
        mean, mean_square = (self._moments[1:] / self._moments[0]).tolist()
        variance = max(mean_square - mean**2, (MIN_RELATIVE_STD * mean) ** 2)
        return mean, variance**0.5

    def _rescale_output_layers(self, old_mean: float, old_std: float) -> None:
        """Preserve both networks' unnormalized values after the target statistics have changed."""
        mean, std = self._compute_target_statistics()
        advantage_rows = slice(SCALE_COLUMN)
        for network in (self.learner.module, cast(nn.Module, self.learner.target_module)):
            mlps = [module for module in network.modules() if isinstance(module, Mlp)]
            weight, bias = (parameter.detach() for parameter in mlps[-1].layers[-1].parameters())
            for rows in (advantage_rows, VALUE_COLUMN):
                weight[rows] *= old_std / std
                bias[rows] *= old_std / std
            bias[VALUE_COLUMN] += (old_mean - mean) / std

    def state_dict(self) -> StateDict:
        return self.learner.state_dict() | {"moments": self._moments}

    def load_state_dict(self, state: StateDict, weights_only: bool) -> Restored:
        self._moments[:] = state["moments"]
        return self.learner.load_state_dict(state, weights_only)


def _compute_moment_increments(targets: Floats) -> Floats:
    batch_moments = np.array([1, targets.mean(), np.square(targets).mean()])
    return np.asarray(MOMENT_UPDATE_RATE * batch_moments)
