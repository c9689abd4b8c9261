import pytest
import torch

from bitspeak_core.config.schema import LearningSettings
from explorer_service.losses import (
    DqnTargets,
    PolicyTargets,
    compute_cross_entropy_loss,
    compute_dqn_loss,
)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (3**2 + 1**2) / 2),
        ({"loss_per_action": True}, (3**2 + 1**2) / 2 / 2),
        ({"loss": "smooth_l1", "beta": 2}, ((3 - 1) + 1**2 / 4) / 2),
    ],
)
def test_dqn_loss_matches_hand_calculation(settings, expected):
    q_values = torch.tensor([[1.0, 9], [9, 2]])
    next_q_values = torch.tensor([[4.0, 6], [8, 8]])
    targets = DqnTargets(torch.tensor([0, 1]), torch.ones(2), torch.tensor([True, False]))
    loss, td_errors = compute_dqn_loss(
        q_values, next_q_values, targets, 0.5, LearningSettings(**settings)
    )
    assert loss.mean().item() == expected
    assert td_errors.tolist() == [1 + 6 / 2 - 1, 1 - 2]


def test_cross_entropy_loss_sums_branches_over_unmasked_choices():
    logits = torch.tensor([[1.0, 3, 1, 1, 50]]).log()
    action_mask = torch.tensor([[True, True, True, True, False]])
    targets = PolicyTargets(torch.tensor([[0.5, 0.5, 1, 0, 0]]), action_mask)
    expected = -torch.tensor([1 / 4, 3 / 4]).log().mean() - torch.tensor(1 / 2).log()
    torch.testing.assert_close(compute_cross_entropy_loss(logits, targets, [2, 3]), expected[None])


def test_cross_entropy_loss_equal_sized_branches_have_separate_softmax():
    logits = torch.tensor([[1.0, 3, 4, 1]]).log()
    probabilities = torch.tensor([[1.0, 0, 1, 0]])
    loss = compute_cross_entropy_loss(logits, PolicyTargets(probabilities, None), [2, 2])
    torch.testing.assert_close(loss, -torch.tensor([1 / 4 * 4 / 5]).log())
