import numpy as np
import pytest

from env_server.recording.convergence import ConvergenceTracker


@pytest.mark.parametrize(
    ("get_greedy_returns", "get_exploring_return", "expected"),
    [
        (lambda tick: [5, 5], lambda tick: 0, 300),
        (lambda tick: [5, 5] if tick > 250 else [0, 0], lambda tick: 0, 550),
        (lambda tick: [5, 4] if tick == 200 else [5, 5], lambda tick: 0, 400),
        (lambda tick: [5, 5], lambda tick: 6 if tick == 100 else 0, None),
        (lambda tick: [-200, -200], lambda tick: -200, None),
        (lambda tick: [100, 97], lambda tick: 0, 300),
        (lambda tick: [100, 95], lambda tick: 0, None),
        (lambda tick: [100, 97], lambda tick: 90, None),
        (lambda tick: [-13, -15], lambda tick: -9000, None),
    ],
    ids=[
        "optimal from the start",
        "optimal later",
        "one suboptimal episode",
        "higher exploring return",
        "constant returns",
        "gap within tolerance",
        "gap beyond tolerance",
        "rewards with an offset",
        "negative outlier",
    ],
)
def test_has_converged_requires_sustained_best_greedy_return(
    get_greedy_returns, get_exploring_return, expected
):
    tracker = ConvergenceTracker(300)
    converged_ticks = []
    for tick in range(25, 1000, 25):
        greedy_returns = np.array(get_greedy_returns(tick), float)
        tracker.add_returns(
            tick, np.append(greedy_returns, get_exploring_return(tick)), greedy_returns
        )
        state = tracker.state_dict()
        tracker = ConvergenceTracker(300)
        tracker.load_state_dict(state)
        if tracker.has_converged(tick):
            converged_ticks.append(tick)
    assert min(converged_ticks, default=None) == expected


def test_compute_late_improvement_subtracts_two_standard_errors():
    tracker = ConvergenceTracker(300)
    for tick, returns in {10: [50, 60], 60: [0, 2], 70: [1, 5], 100: [10, 14]}.items():
        tracker.add_returns(tick, np.array(returns, float), np.array(returns, float))
    standard_error = np.sqrt(np.var([0, 2, 1, 5], ddof=1) / 4 + np.var([10, 14], ddof=1) / 2)
    assert tracker.compute_late_improvement(100) == pytest.approx(12 - 2 - 2 * standard_error)
    assert tracker.compute_late_improvement(1000) is None
