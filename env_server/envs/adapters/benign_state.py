"""Two kinds of state that outlive an episode and act only as further randomness."""

from typing import Any

import numpy as np

from env_server.envs.adapters.attributes import find_attributes
from env_server.envs.adapters.rollouts import Rollout, RolloutEnv, are_close

SHUFFLE_SEED_COUNT = 6
MAX_SHUFFLED_SIZE = 10**6  # elements of an array or list
MAX_TIMER_ATTEMPTS = 300
MAX_TIMER_SHIFT = 8  # steps


class ShuffleRestorer:
    """Undoes `generator.shuffle(self.items)` in `reset`, whose result depends on the last order."""

    def __init__(self, env: RolloutEnv) -> None:
        """Find the sequences of the new copy `env` whose order each reset draws from its seed."""
        self._originals: dict[int, tuple[Any, Any]] = {}
        originals = self._get_originals(env)
        orders: dict[str, list[bytes]] = {path: [] for path in originals}
        # Each seed is used twice, to see whether it determines the order.
        for seed in [*range(SHUFFLE_SEED_COUNT)] * 2:
            env.reset(np.zeros(1, int), np.array([seed]))
            sequences = find_attributes(env.env, _is_sequence)
            for path in list(orders):
                if path in sequences and _is_permutation(sequences[path], originals[path]):
                    orders[path].append(_get_elements(sequences[path]).tobytes())
                    sequences[path][:] = originals[path]
                else:
                    del orders[path]
        self._paths = [
            path
            for path, order_by_reset in orders.items()
            if len(set(order_by_reset)) > 1
            and order_by_reset[:SHUFFLE_SEED_COUNT] == order_by_reset[SHUFFLE_SEED_COUNT:]
        ]

    def attach_to(self, env: RolloutEnv) -> None:
        """Make the new copy `env` restore those sequences' original order before each reset."""
        if not self._paths:
            return
        originals = self._get_originals(env)

        def restore_order() -> None:
            sequences = find_attributes(env.env, _is_sequence)
            for path in sequences.keys() & originals.keys() & set(self._paths):
                if _is_permutation(sequences[path], originals[path]):
                    sequences[path][:] = originals[path]

        env.before_reset = restore_order

    def _get_originals(self, env: RolloutEnv) -> dict[str, Any]:
        originals = {}
        for path, sequence in find_attributes(env.env, _is_sequence).items():
            # Copies may share a sequence. It is kept here so that no other object gets its id.
            _, original = self._originals.setdefault(id(sequence), (sequence, sequence.copy()))
            originals[path] = original
        return originals


def _is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        is_plain = value.flags.writeable and value.dtype.kind in "biufSU"
        return is_plain and 1 < value.size <= MAX_SHUFFLED_SIZE
    return isinstance(value, list) and 1 < len(value) <= MAX_SHUFFLED_SIZE


def _get_elements(sequence: Any) -> Any:
    if isinstance(sequence, np.ndarray):
        return sequence.ravel()
    return np.array([id(element) for element in sequence])


def _is_permutation(sequence: Any, original: Any) -> bool:
    return np.array_equal(np.sort(_get_elements(sequence)), np.sort(_get_elements(original)))


def is_periodic_timer(env: RolloutEnv, expected: list[Rollout], actual: list[Rollout]) -> bool:
    """Return whether a mismatch is only the phase of a timer that `reset` leaves running.

    PettingZoo's knights_archers_zombies spawns zombies by one. Then each episode starts as in a
    new copy, an observation differs before any reward does, and at some phase nothing differs.

    Args:
        env: the used copy.
        expected: episodes as a new copy ran them.
        actual: the same episodes as `env` ran them.
    """
    mismatched = []
    for expected_rollout, actual_rollout in zip(expected, actual, strict=False):
        if expected_rollout.matches(actual_rollout):
            continue
        is_equal = list(
            map(are_close, expected_rollout.values, actual_rollout.values, strict=False)
        )
        step = is_equal.index(False) if False in is_equal else 0
        if step == 0:
            return False
        if not are_close(expected_rollout.rewards[step], actual_rollout.rewards[step]):
            return False
        mismatched.append(expected_rollout)
    if not mismatched:
        return False
    reference = min(mismatched, key=lambda rollout: rollout.step_count)
    # Regular shifts could settle into a cycle that misses the phase of a new copy.
    for shift in np.random.default_rng(0).integers(MAX_TIMER_SHIFT, size=MAX_TIMER_ATTEMPTS):
        env.run_episode(reference.seed, int(shift))
        rollout = Rollout(reference.seed)
        for _ in env.iterate_steps(rollout):
            step = rollout.step_count
            if step == reference.step_count:
                break
            if not are_close(rollout.values[step], reference.values[step]):
                break
        if reference.matches(rollout):
            return True
    return False
