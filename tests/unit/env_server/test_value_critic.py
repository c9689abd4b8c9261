import numpy as np
import pytest
import torch

from bitspeak_core.config.parsing import parse_settings
from bitspeak_core.nn.losses import compute_scale_loss
from env_server.algorithms.value_critic import ValueCritic
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.actions import ActionSpec
from env_server.envs.base import ObservationBatch, Team, make_vector_layout


def compute_shaped_rewards(rewards, terminated, normalize=False):
    """Return shaped rewards from states of value 1 to states of target value 6, at discount 0.5."""
    settings = parse_settings(
        {"critic.hidden": [], "critic.normalise": normalize, "critic.least_scale": 2}
    )
    team = Team("agent", ("agent_0",), make_vector_layout(1), ActionSpec((2,)))
    critic = ValueCritic(settings, team, 0.5, 0)
    for network, weight in (("weights", 1), ("target", 3)):
        arrays = critic.state_dict()[network]
        arrays["layers.0.weight"][:] = weight
        arrays["layers.0.bias"][:] = 0
        arrays["layers.0.bias"][1:] = -100  # The predicted scale is then its minimum.
    vectors = np.ones((len(rewards), 1), np.float32)
    sample = ReplaySample(
        observations=ObservationBatch(vectors),
        next_observations=ObservationBatch(2 * vectors),
        choices=None,
        rewards=np.float32(rewards),
        terminated=np.array(terminated),
        step_counts=1,
        agent_steps=None,
        sender_observations=None,
        next_sender_observations=None,
    )
    return critic.estimate_values(sample).shaped_rewards.tolist()


def test_shaped_reward_does_not_bootstrap_after_termination():
    assert compute_shaped_rewards([10, 10], [False, True]) == [10 + 6 / 2 - 1, 10 - 1]


def test_shaped_reward_normalization_divides_and_clips():
    assert compute_shaped_rewards([5, 100, -100], [True] * 3, normalize=True) == pytest.approx(
        [2, 6, -6]
    )


def test_scale_loss_is_minimal_at_mean_absolute_advantage():
    advantages = torch.tensor([1.0, 3.0])
    scale = torch.tensor(2.0, requires_grad=True)
    loss = compute_scale_loss(scale, advantages)
    assert loss.item() == pytest.approx(1 + np.log(2))
    assert torch.autograd.grad(loss, scale)[0] == 0
