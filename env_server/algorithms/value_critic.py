"""DQN's critic. V(s) shapes the rewards, so that the messages need to encode only the action."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bitspeak_core.arrays import Floats
from bitspeak_core.config.schema import Settings
from bitspeak_core.nn.losses import compute_scale_loss, compute_td_loss
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms.critic_network import compute_training_outputs, create_critic_learner
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.base import Team
from protos.agents_pb2 import Restored, Update

SCALE_LOSS_WEIGHT = 0.25  # relative to the TD loss
# Without clipping, an outlier in a state with a small scale would dominate the update.
MAX_NORMALIZED_ADVANTAGE = 6.0


class ValueEstimates(NamedTuple):
    """The critic's outputs for a batch. Each has the shape [batch]."""

    values: Tensor  # V(s)
    scales: Tensor | None  # σ(s), the mean absolute advantage, if `critic.normalise` is set
    advantages: Floats  # r + γV′(s′) − V(s), where V′ is the target network
    shaped_rewards: Floats  # the advantages, divided by σ(s) if there is one


class ValueCritic:
    """A state-value network with the full observation. It also learns σ(s) if configured to."""

    def __init__(self, settings: Settings, team: Team, discount: float, seed: int) -> None:
        self._settings = settings
        self._action_count = team.action_spec.action_count
        self._discount = discount
        self._encoder, self.learner = create_critic_learner(
            settings,
            team.vector_size,
            team.make_selector("critic").view,
            output_size=2 if settings.critic.normalise else 1,
            seed=seed,
        )

    def estimate_values(self, transitions: ReplaySample) -> ValueEstimates:
        """Return the values, advantages and shaped rewards of normalized one-step transitions."""
        next_observations = transitions.next_observations
        next_features = self._encoder(next_observations.vectors, next_observations.pixels)
        next_values = self.learner.predict(next_features, use_target=True).cpu().numpy()[:, 0]

        features = self._encoder(transitions.observations.vectors, transitions.observations.pixels)
        values, *raw_scales = compute_training_outputs(self.learner, features).unbind(1)

        td_targets = transitions.rewards + self._discount * next_values * ~transitions.terminated
        advantages = td_targets - values.detach().numpy()
        if not raw_scales:
            return ValueEstimates(values, None, advantages, shaped_rewards=advantages)

        scales = functional.softplus(raw_scales[0]) + self._settings.critic.least_scale
        scale_array = scales.detach().numpy()
        normalized = advantages / scale_array
        clipped = normalized.clip(-MAX_NORMALIZED_ADVANTAGE, MAX_NORMALIZED_ADVANTAGE)
        return ValueEstimates(values, scales, clipped * scale_array, shaped_rewards=clipped)

    def update(self, estimates: ValueEstimates, td_errors: Floats, update: Update) -> None:
        """Take one gradient step.

        Args:
            estimates: the result of `estimate_values` for the batch.
            td_errors: [batch] the Explorer's TD errors. Q is V(s) plus the Explorer's output, so
                they are also the critic's.
            update: the learning rate and the target network's Polyak coefficient.
        """
        values = estimates.values
        targets = torch.from_numpy(values.detach().numpy() + td_errors)
        loss = compute_td_loss(values, targets, self._settings.learning, self._action_count).mean()
        if estimates.scales is not None:
            absolute_advantages = torch.from_numpy(abs(estimates.advantages))
            scale_loss = compute_scale_loss(estimates.scales, absolute_advantages)
            loss = loss.add(scale_loss, alpha=SCALE_LOSS_WEIGHT)
        self.learner.backward(loss)
        self.learner.step(update)

    def state_dict(self) -> StateDict:
        return self.learner.state_dict()

    def load_state_dict(self, state: StateDict, weights_only: bool) -> Restored:
        return self.learner.load_state_dict(state, weights_only)
