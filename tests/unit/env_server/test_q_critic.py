"""The Q critic and the targets distilled from it, compared with hand calculations."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import zscore

from bitspeak_core.config.parsing import parse_settings
from env_server.algorithms.distillation import compute_target_probabilities
from env_server.algorithms.q_critic import (
    QCritic,
    compute_critic_loss,
    compute_novelty,
    compute_q_values,
)
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.actions import ActionSpec
from env_server.envs.base import ObservationBatch, Team, make_vector_layout
from protos.agents_pb2 import Update

ONES = ObservationBatch(np.ones((2, 1), np.float32))


def make_critic(online=(0, 0, 0), target=(0, 0, 0)):
    """Return a linear critic, given each network's weights for two advantages and the value."""
    team = Team("agent", ("agent_0",), make_vector_layout(1), ActionSpec((2,)))
    critic = QCritic(parse_settings({"critic.hidden": []}), team, 0.5, 0)
    for network, weights in (("weights", online), ("target", target)):
        arrays = critic.state_dict()[network]
        arrays["layers.0.weight"][[0, 1, 3], 0] = weights
        arrays["layers.0.bias"][:] = 0
    return critic


def make_sample(rewards, terminated=(False, False), step_counts=1, next_observations=ONES):
    return ReplaySample(
        observations=ONES,
        next_observations=next_observations,
        choices=np.array([[0], [1]]),
        rewards=np.array(rewards, float),
        terminated=np.array(terminated),
        step_counts=np.array(step_counts),
        agent_steps=None,
        sender_observations=None,
        next_sender_observations=None,
    )


def update_critic(critic, sample, **update):
    """Run one update, and return its TD errors."""
    return critic.update(critic.compute_outputs(ONES), sample, Update(**update))


def test_compute_q_values_adds_centered_advantage_of_each_branch():
    outputs = torch.tensor([[1.0, 3, 0, 0, 6, 10]])
    branch_slices = ActionSpec((2, 3), (0, 0)).branch_slices
    assert compute_q_values(outputs, torch.tensor([[0, 4]]), branch_slices).item() == 10 - 1 + 4


def test_critic_loss_is_minimal_at_mean_return():
    value = torch.tensor(2.0, requires_grad=True)
    returns = torch.tensor([0.0, 0, 0, 0, 10])
    loss = compute_critic_loss(returns - value, torch.ones(5))
    assert torch.autograd.grad(loss, value)[0].abs() < 1e-6


def test_critic_loss_weights_small_scale_states_more():
    td_errors = torch.ones(2, requires_grad=True)
    loss = compute_critic_loss(td_errors, torch.tensor([0.5, 2]))
    assert torch.autograd.grad(loss, td_errors)[0].tolist() == [1, 1 / 4]


def test_td_targets_use_double_q_learning_over_unmasked_actions():
    critic = make_critic(online=(1, 0, 0), target=(2, 6, 10))  # Target Q-values are 8 and 12.
    multi_step = make_sample([1, 1], step_counts=[1, 3])
    assert critic.compute_td_targets(multi_step).tolist() == [1 + 8 / 2, 1 + 8 / 8]
    terminal = make_sample([1, 1], terminated=[True, False])
    assert critic.compute_td_targets(terminal).tolist() == [1, 1 + 8 / 2]
    masked_observations = ONES._replace(action_mask=np.array([[False, True], [True, True]]))
    masked = make_sample([0, 0], next_observations=masked_observations)
    assert critic.compute_td_targets(masked).tolist() == [12 / 2, 8 / 2]


def test_compute_novelty_rare_category_scores_higher():
    novelty = compute_novelty(torch.eye(3)[[0, 0, 0, 0, 0, 0, 1, 1, 2]])
    assert novelty[0] == novelty[5] < 0 < novelty[6] < novelty[8]


def test_compute_novelty_continuous_feature_is_standardized_distance():
    vectors = torch.tensor([[0.0, 7], [1, 7], [2, 7], [3, 7], [4, 7]])
    distances = np.array([2, 1, 0, 1, 2])
    assert compute_novelty(vectors).tolist() == pytest.approx(zscore(distances), abs=0.01)
    assert compute_novelty(vectors[:, 1:]).tolist() == [0] * 5


def test_td_targets_curiosity_adds_novelty_except_at_termination():
    sample = make_sample(
        rewards=[0] * 5,
        terminated=[True] + [False] * 4,
        step_counts=[1, 1, 1, 2, 1],
        next_observations=ObservationBatch(np.array([[0], [0], [0], [0], [5]], np.float32)),
    )
    expected = [0, -0.5 / 2, -0.5 / 2, -0.5 * 3 / 4, 2 / 2]  # z-score × (1 − discount ** steps)
    assert make_critic().compute_td_targets(sample, curiosity=1) == pytest.approx(
        expected, abs=0.01
    )


def test_update_lowers_suboptimal_target_by_fraction_of_action_gap():
    critic = make_critic(online=(2, 0, 0))  # Q-values are 1 and -1.
    td_errors = update_critic(critic, make_sample([0, 0], terminated=[True, True]))
    assert td_errors.tolist() == pytest.approx([-1, 1 - 0.3 * 2])


def test_update_output_rescaling_preserves_q_values():
    critic = make_critic()
    for rewards in ([0, 0], [1, 3], [1, 3]):
        update_critic(critic, make_sample(rewards), learning_rate=0.1, target_mix=1)
    expected = critic.compute_td_targets(make_sample([0, 0]))
    assert expected.min() > 0.5
    td_errors = update_critic(critic, make_sample([500, 9000]))
    assert td_errors.min() > 100
    assert critic.compute_td_targets(make_sample([0, 0])) == pytest.approx(expected, rel=1e-3)
    assert update_critic(critic, make_sample([500, 9000])).max() < td_errors.max() / 100


def test_target_probabilities_are_masked_softmax_of_scaled_advantages():
    advantages = np.array([[0, 2, 99], [0, 0, 6.0]])
    action_mask = np.array([[1, 1, 0], [1, 1, 1]], bool)
    scales = np.array([1, 8 / 3]) + 0.1 * (1 + 8 / 3) / 2
    expected = [[*softmax([0, 4 / scales[0]]), 0], softmax([0, 0, 12 / scales[1]])]
    np.testing.assert_allclose(compute_target_probabilities(advantages, action_mask, 0.5), expected)
    uniform = compute_target_probabilities(np.zeros_like(advantages), action_mask, 0.5)
    assert uniform[0].tolist() == [0.5, 0.5, 0]
