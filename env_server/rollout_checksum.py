"""A checksum of an environment's behavior, which changes with the data files that it reads."""

import hashlib
from collections.abc import Sequence

import numpy as np

from env_server.envs.episodes import Transition


def compute_rollout_checksum(ticks: Sequence[Sequence[Transition]]) -> str:
    """Return the SHA-256 of the observations, rewards and episode ends of each tick and team."""
    checksum = hashlib.sha256()
    for transitions in ticks:
        for time_step, _, result, _ in transitions:
            # Rewards in float32, like observations, so that machines' rounding errors are lost.
            rewards = result.rewards.astype(np.float32)
            for array in (*time_step.observations, rewards, result.terminated, result.truncated):
                if array is not None:
                    checksum.update(array[time_step.alive_rows].tobytes())
    return checksum.hexdigest()
