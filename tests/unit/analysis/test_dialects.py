"""Agreement between the messages of a population's Observers."""

import numpy as np

from analysis.population.dialects import compute_message_agreement


def test_compute_message_agreement_two_observers_matches_hand_calculation():
    message_ids = np.array([[0, 0, 1, 2], [0, 1, 1, 1]])
    agreement, baseline_agreement = compute_message_agreement(message_ids)
    assert agreement.tolist() == [[1, 0.5], [0.5, 1]]
    assert baseline_agreement[0, 1] == (2 * 1 + 1 * 3) / 16
