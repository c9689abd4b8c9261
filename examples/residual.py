"""A custom network, for either agent.

bitspeak train --set observer.network=examples/residual.py:Residual
"""

from torch import nn

HIDDEN_SIZE = 64


class Residual(nn.Module):
    """A linear layer, plus a residual branch with one hidden layer."""

    def __init__(self, input_size, output_size):
        super().__init__()
        self.direct = nn.Linear(input_size, output_size)
        self.hidden = nn.Sequential(
            nn.Linear(input_size, HIDDEN_SIZE), nn.SiLU(), nn.Linear(HIDDEN_SIZE, output_size)
        )

    def forward(self, inputs):
        """Map [rows, input_size] to [rows, output_size]."""
        return self.direct(inputs) + self.hidden(inputs)
