"""Early stopping, and the test of whether a team's greedy return is still increasing."""

import numpy as np

from bitspeak_core.arrays import Floats
from bitspeak_core.training.serialization import StateDict

MIN_EPISODES = 16  # greedy episodes near the best return, before training can stop
RECENT_EPISODES = 64
# A fraction of the best return's magnitude, or of the range of returns if that is smaller.
RELATIVE_TOLERANCE = 0.02

# Training lasts at least this many episode lengths, clipped to the range below.
MIN_EPISODE_LENGTHS = 30
MIN_TICKS_LOWER_BOUND = 300
MIN_TICKS_UPPER_BOUND = 2000


def compute_min_ticks(episode_limit: int) -> int:
    """Return the first tick at which training may stop early.

    In long episodes, a reward may stay undiscovered for a while after every penalty is avoided.
    """
    ticks = MIN_EPISODE_LENGTHS * episode_limit
    return min(max(ticks, MIN_TICKS_LOWER_BOUND), MIN_TICKS_UPPER_BOUND)


class ConvergenceTracker:
    """Tracks one team's greedy returns, relative to the best return of any episode."""

    def __init__(self, min_ticks: int) -> None:
        self._min_ticks = min_ticks
        self._worst_return = np.inf
        self._best_return = -np.inf
        self._near_best_since_tick = 0
        self._recent_returns: Floats = np.zeros(0)  # greedy, and from after that tick
        # Each row is a tick, and the count, sum and sum of squares of its greedy returns.
        self._history: list[list[float]] = []

    def add_returns(self, tick: int, returns: Floats, greedy_returns: Floats) -> None:
        """Add the returns of all episodes that ended since the last call, and the greedy ones."""
        self._worst_return = float(returns.min(initial=self._worst_return))
        self._best_return = float(returns.max(initial=self._best_return))

        window_size = max(RECENT_EPISODES, len(greedy_returns))
        self._recent_returns = np.append(self._recent_returns, greedy_returns)[-window_size:]
        if not self._is_near_best():
            self._near_best_since_tick = tick
            self._recent_returns = self._recent_returns[:0]

        if len(greedy_returns):
            total = float(greedy_returns.sum())
            sum_of_squares = float(np.square(greedy_returns).sum())
            self._history.append([tick, len(greedy_returns), total, sum_of_squares])

    def _is_near_best(self) -> bool:
        if not len(self._recent_returns):
            return False
        shortfalls = self._best_return - self._recent_returns
        return_range = self._best_return - self._worst_return
        # Some initial states allow a lower return than others, so there is a tolerance.
        tolerance = RELATIVE_TOLERANCE * min(abs(self._best_return), return_range)
        # But if most episodes equal the best return, all of them can.
        tolerance = min(tolerance, 2 * float(np.median(shortfalls)))
        return bool(shortfalls.mean() <= tolerance)

    def has_converged(self, tick: int) -> bool:
        """Return whether the greedy return has been near the best for the last half of training.

        A flat learning curve would not suffice, since many tasks have long plateaus.
        """
        return (
            tick >= max(2 * self._near_best_since_tick, self._min_ticks)
            and len(self._recent_returns) >= MIN_EPISODES
            and self._best_return > self._worst_return
        )

    def compute_late_improvement(self, tick: int) -> float | None:
        """Return the greedy return's increase from the third quarter of training to the last.

        Two standard errors are subtracted. It is None if a quarter has fewer than two episodes.
        """
        history = self._get_history_array()
        quarters = np.ceil(4 * history[:, 0] / max(tick, 1))
        quarter_sums = [history[quarters == quarter, 1:].sum(axis=0) for quarter in (3, 4)]
        counts, totals, sums_of_squares = np.transpose(quarter_sums)
        if counts.min() < 2:
            return None
        third_mean, last_mean = totals / counts
        variances = np.maximum(sums_of_squares - totals**2 / counts, 0) / (counts - 1)
        standard_error = np.sqrt(np.sum(variances / counts))
        return float(last_mean - third_mean - 2 * standard_error)

    def _get_history_array(self) -> Floats:
        return np.reshape(self._history, (-1, 4))

    def state_dict(self) -> StateDict:
        return {
            "recent": self._recent_returns,
            "rows": self._get_history_array(),
            "extremes": np.array([self._worst_return, self._best_return]),
            "since": self._near_best_since_tick,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._recent_returns = state["recent"]
        self._history = state["rows"].tolist()
        self._worst_return, self._best_return = state["extremes"].tolist()
        self._near_best_since_tick = state["since"]
