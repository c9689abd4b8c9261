"""The agents' losses and learning rates, over the updates since the last row of metrics.csv."""

from bitspeak_core.training.serialization import StateDict


class UpdateStatistics:
    """Each loss's mean and each learning rate's last value, by its column in metrics.csv."""

    def __init__(self) -> None:
        self._totals: dict[str, list[float]] = {}  # the sum and the count

    def add_loss(self, column: str, loss: float) -> None:
        total = self._totals.setdefault(column, [0.0, 0])
        total[0] += loss
        total[1] += 1

    def set_learning_rate(self, column: str, learning_rate: float) -> None:
        self._totals[column] = [learning_rate, 1]

    def pop_values(self) -> dict[str, float]:
        """Return the values by column, and start a new row."""
        values = {column: total / count for column, (total, count) in self._totals.items()}
        self._totals.clear()
        return values

    def state_dict(self) -> StateDict:
        return dict(self._totals)

    def load_state_dict(self, state: StateDict) -> None:
        self._totals = dict(state)
