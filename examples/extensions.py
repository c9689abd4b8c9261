"""A channel fault and a metric, neither of which needs a change to bitspeak.

bitspeak train --fault examples/extensions.py:Rotate:3
bitspeak train --set record.custom_metrics=examples/extensions.py:measure_usage
"""

import numpy as np

from bitspeak import metrics
from bitspeak.faults import Fault


class Rotate(Fault):
    """Each bit moves this many positions to the right, and its feedback moves back."""

    def apply(self, messages, traffic):
        shift = int(self.values[0]) if self.values else 1
        return np.roll(messages, shift, 1), lambda feedback: np.roll(feedback, -shift, 1)


def measure_usage(messages, observations):
    """Return metrics of [rows, length] messages for [rows, features] observations."""
    return {"nonzero_fraction": np.mean(messages > 0), "entropy": metrics.entropy(messages)}
