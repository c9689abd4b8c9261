"""A custom multi-agent environment: ships that must reach a harbour.

    bitspeak train --env examples/harbour.py:Harbour --set env_args.ships=3

It is an ordinary PettingZoo parallel environment, and does not import bitspeak.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

DIRECTIONS = {1: (1, 0), 2: (0, 1), 3: (-1, 0), 4: (0, -1)}  # by action
STEP_SIZE = 0.15
TIDE_SPEED = 0.04


class Harbour(ParallelEnv):
    """Each step has a reward of -1. A ship's episode terminates when it docks.

    Args:
        ships: the number of agents.
        unit: multiplies every distance and reward, as a change from kilometres to metres would.
    """

    max_cycles = 30

    def __init__(self, ships=2, unit=1.0):
        self.possible_agents = [f"ship_{index}" for index in range(ships)]
        self.unit = unit

    def observation_space(self, agent):
        return spaces.Dict(harbour=spaces.Box(-np.inf, np.inf, (2,)), tide=spaces.Discrete(2))

    def action_space(self, agent):
        return spaces.Discrete(len(DIRECTIONS), start=1)

    def reset(self, seed=None, options=None):
        rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.step_count = 0
        self.tide = int(rng.integers(2))
        self.harbour_offsets = {ship: rng.uniform(-1, 1, 2) for ship in self.agents}
        observations = {ship: self._get_observation(ship) for ship in self.agents}
        infos = {ship: {} for ship in self.agents}
        return observations, infos

    def step(self, actions):
        self.step_count += 1
        drift = np.array([TIDE_SPEED if self.tide else -TIDE_SPEED, 0])
        terminations = {}
        truncations = {}
        for ship, action in actions.items():
            self.harbour_offsets[ship] -= STEP_SIZE * np.array(DIRECTIONS[action]) + drift
            has_docked = bool(np.hypot(*self.harbour_offsets[ship]) < STEP_SIZE)
            terminations[ship] = has_docked
            truncations[ship] = self.step_count >= self.max_cycles and not has_docked
        self.agents = [ship for ship in actions if not (terminations[ship] or truncations[ship])]
        observations = {ship: self._get_observation(ship) for ship in actions}
        rewards = dict.fromkeys(actions, -self.unit)
        infos = {ship: {} for ship in actions}
        return observations, rewards, terminations, truncations, infos

    def _get_observation(self, ship):
        return {"harbour": np.float32(self.harbour_offsets[ship] * self.unit), "tide": self.tide}
