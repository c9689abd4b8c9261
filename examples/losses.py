"""Custom auxiliary losses. The mean of the returned tensor is added to the agent's loss.

bitspeak train --set observer.normalise=false --set observer.loss=examples/losses.py:few_ones
"""


def few_ones(batch):
    """Return an L1 penalty on the Observer's [rows, bits] messages, which favors few 1 bits."""
    return 0.05 * batch.messages.sum(dim=1)


def modest(batch):
    """Return an L2 penalty on the Explorer's [rows, actions] logits or Q-values."""
    return 0.001 * batch.scores.square()
