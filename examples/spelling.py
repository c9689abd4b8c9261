"""Identify one of 16 items after 4 steps. With 1 bit per step, the Explorer needs memory.

bitspeak train --env examples/spelling.py:Spelling --bits 1 --set explorer.memory=32
"""

import gymnasium
from gymnasium import spaces


class Spelling(gymnasium.Env):
    """The observation is the item and the step count. Only the last action is rewarded.

    Args:
        items: the number of items.
        steps: the episode length.
    """

    def __init__(self, items=16, steps=4):
        self.observation_space = spaces.MultiDiscrete([items, steps + 1])
        self.action_space = spaces.Discrete(items)
        self.item_count = items
        self.episode_length = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.item = int(self.np_random.integers(self.item_count))
        self.step_count = 0
        return [self.item, self.step_count], self._get_info()

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == self.episode_length
        truncated = False
        reward = float(terminated and action == self.item)
        return [self.item, self.step_count], reward, terminated, truncated, self._get_info()

    def _get_info(self):
        """Return the label for supervised learning, which only the last action has."""
        is_last_action = self.step_count == self.episode_length - 1
        return {"answer": self.item if is_last_action else None}
