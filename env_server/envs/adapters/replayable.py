"""Checkpointing an environment that cannot be serialized, by replaying its seed and actions."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from bitspeak_core.arrays import Bools
from bitspeak_core.training.serialization import StateDict
from env_server.envs.base import ObservationBatch


class EpisodeHistory(NamedTuple):
    """One environment's episode so far."""

    seed: int
    actions: list[list[int]]  # [steps, agents]


class ReplayableEnv(ABC):
    """Implements the checkpoint methods of `VectorEnv` from episode histories."""

    env_count: int

    @abstractmethod
    def get_histories(self) -> list[EpisodeHistory]:
        """Return the history of each environment's current episode."""

    @abstractmethod
    def replay_histories(self, histories: list[EpisodeHistory]) -> None:
        """Reset each environment with its history's seed, and repeat its actions."""

    @abstractmethod
    def get_observations(self) -> list[ObservationBatch]: ...

    @abstractmethod
    def get_alive_masks(self) -> list[Bools]: ...

    def state_dict(self) -> StateDict:
        histories = self.get_histories()
        # `load_state_dict` compares these with the result of the replay.
        observation_arrays = [
            array
            for batch in self.get_observations()
            for array in (batch.vectors, batch.pixels, batch.action_mask)
            if array is not None
        ]
        return {
            "seeds": np.array([history.seed for history in histories]),
            "histories": {
                str(env_index): np.array(history.actions, int)
                for env_index, history in enumerate(histories)
            },
            "observations": np.concatenate(observation_arrays, axis=None),
            "alive": np.concatenate(self.get_alive_masks()),
        }

    def load_state_dict(self, state: StateDict) -> bool:
        histories = [
            EpisodeHistory(seed, state["histories"][str(env_index)].tolist())
            for env_index, seed in enumerate(state["seeds"].tolist())
        ]
        self.replay_histories(histories)
        replayed = self.state_dict()
        return all(np.array_equal(replayed[key], state[key]) for key in ("observations", "alive"))
