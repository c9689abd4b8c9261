"""Policy distillation (Rusu et al. 2016), which is `learning.method=distillation`.

A critic with the full observation learns the task, and the pair learns the critic's policy. So the
messages need to encode only the action, and not its value.
"""

from functools import partial

import numpy as np
from torch import Tensor

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.config.schema import Settings
from bitspeak_core.seeding import derive_seed
from env_server.algorithms.base import TrainingBatch
from env_server.algorithms.off_policy import OffPolicyAlgorithm
from env_server.algorithms.q_critic import SCALE_COLUMN, QCritic
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.base import ObservationBatch, Team
from env_server.envs.episodes import PolicyOutput, Transition
from env_server.policies.normalizer import RunningNormalizer
from protos.agents_pb2 import PolicyLesson
from protos.packing import pack_flags, pack_floats

# The `tie_fraction` of `compute_action_gaps`, for the training targets and for rollouts.
TARGET_TIE_FRACTION = 0.1
ROLLOUT_TIE_FRACTION = 0.3


def _center_advantages(advantages: Floats, action_mask: Bools) -> tuple[Floats, Floats]:
    """Return the advantages minus their mean over valid choices, and their mean absolute value."""
    weights = action_mask / action_mask.sum(axis=1, keepdims=True)
    centered = advantages - (advantages * weights).sum(axis=1, keepdims=True)
    return centered, (np.abs(centered) * weights).sum(axis=1, keepdims=True)


def compute_mean_absolute_advantage(advantages: Floats, action_mask: Bools) -> Floats:
    """Return [rows, 1] mean absolute centered advantages: how much each state's choice matters.

    Args:
        advantages: [rows, choices] the critic's advantages in one action branch.
        action_mask: [rows, choices] true for valid choices.
    """
    _, mean_absolute_advantage = _center_advantages(advantages, action_mask)
    return mean_absolute_advantage


def compute_action_gaps(advantages: Floats, action_mask: Bools, tie_fraction: float) -> Floats:
    """Return [rows, choices] gaps max A(s, ·) − A(s, a), over the state's mean absolute advantage.

    The division gives states with small advantages the same weight as those with large ones. The
    gap of an invalid choice is infinite.

    Args:
        advantages: [rows, choices] the critic's advantages in one action branch.
        action_mask: [rows, choices] true for valid choices.
        tie_fraction: this fraction of the batch's mean divisor is added to each state's, so that
            near-ties are not amplified.
    """
    centered, magnitudes = _center_advantages(advantages, action_mask)
    divisors = magnitudes + tie_fraction * magnitudes.mean() + 1e-30
    normalized = np.where(action_mask, centered / divisors, -np.inf)
    return np.asarray(normalized.max(axis=1, keepdims=True) - normalized)


def compute_target_probabilities(
    advantages: Floats, action_mask: Bools, temperature: float
) -> Floats:
    """Return the [rows, choices] target policy, softmax(−action_gaps / temperature).

    Args:
        advantages: [rows, choices] the critic's advantages in one action branch.
        action_mask: [rows, choices] true for valid choices.
        temperature: the softmax temperature.
    """
    action_gaps = compute_action_gaps(advantages, action_mask, TARGET_TIE_FRACTION)
    exponentials = np.exp(-action_gaps / temperature)
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def _get_action_mask(observations: ObservationBatch, advantages: Floats) -> Bools:
    if observations.action_mask is None:
        return np.ones(advantages.shape, bool)
    return observations.action_mask


class DistillationAlgorithm(OffPolicyAlgorithm):
    """Trains a `QCritic` on n-step returns, and the pair by cross-entropy with its policy."""

    has_critic_policy = True
    critic: QCritic
    _critic_outputs: Tensor  # on the current batch, so that `update_critic` reuses the forward pass

    def __init__(
        self, settings: Settings, team: Team, normalizer: RunningNormalizer, episode_limit: int
    ) -> None:
        super().__init__(settings, team, normalizer, episode_limit)
        self.critic = QCritic(
            settings, team, self.discount, derive_seed(*self._seed_keys, "critic")
        )

    def store_transition(self, transition: Transition, policy_output: PolicyOutput) -> None:
        self._replay_buffer.add(transition, policy_output.off_policy, policy_output.hidden_states)
        self._update_normalizer(transition.time_step)

    def sample_transitions(self, batch_size: int, delay: int) -> ReplaySample | None:
        transitions = self._replay_buffer.sample(
            batch_size, delay, n_steps=self._settings.learning.steps, discount=self.discount
        )
        if transitions is None:
            return None
        next_observations = self._normalizer.normalize_observations(transitions.next_observations)
        transitions = self._normalize_agent_inputs(transitions, delay)
        return transitions._replace(next_observations=next_observations)

    def compute_targets(self, batch: TrainingBatch) -> PolicyLesson:
        """Return the critic's policy as [rows, logits] probabilities, by action branch."""
        learning = self._settings.learning
        action_spec = self._team.action_spec
        observations = batch.transitions.observations

        self._critic_outputs = self.critic.compute_outputs(observations)
        advantages = self._critic_outputs.detach().numpy()[:, :SCALE_COLUMN]
        action_mask = _get_action_mask(observations, advantages)
        softmax = partial(compute_target_probabilities, temperature=learning.temperature)
        probabilities = action_spec.map_branches(softmax, advantages, action_mask)

        loss_weights = b""
        if batch.transitions.window:
            # An Explorer that cannot distinguish two states should favor the one in which the
            # choice of action matters more.
            magnitudes = action_spec.map_branches(
                compute_mean_absolute_advantage, advantages, action_mask
            )
            importance = magnitudes.sum(axis=1) ** learning.weighting
            loss_weights = self._pack_loss_weights(batch.transitions, importance)
        return PolicyLesson(
            id=batch.id,
            chances=pack_floats(probabilities),
            legal=b"" if observations.action_mask is None else pack_flags(action_mask),
            weights=loss_weights,
        )

    def update_critic(self, batch: TrainingBatch) -> None:
        update = batch.update.to_proto(self._settings.critic.rate_scale)
        td_errors = self.critic.update(
            self._critic_outputs, batch.transitions, update, batch.update.curiosity
        )
        self._record_td_errors(td_errors)

    def select_critic_actions(self, observations: ObservationBatch) -> Ints:
        return self.critic.select_actions(self._normalizer.normalize_observations(observations))

    def compute_action_gaps(self, observations: ObservationBatch) -> Floats:
        normalized = self._normalizer.normalize_observations(observations)
        advantages = self.critic.compute_advantages(normalized)
        return self._team.action_spec.map_branches(
            partial(compute_action_gaps, tie_fraction=ROLLOUT_TIE_FRACTION),
            advantages,
            _get_action_mask(observations, advantages),
        )
