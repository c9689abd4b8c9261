"""The recurrent hidden states that the server stores for one role between time steps."""

import numpy as np

from bitspeak_core.arrays import Floats
from env_server.envs.episodes import TimeStep
from protos.packing import pack_floats, unpack_floats


class HiddenStateStore:
    """One hidden state for each row of a rollout.

    Attributes:
        hidden_size: the size of one state, or 0 if the agent is not recurrent.
        values: [rows, hidden_size], allocated by the first `get_masked`.
    """

    def __init__(self, hidden_size: int) -> None:
        self.hidden_size = hidden_size
        self.values: Floats = np.zeros((0, hidden_size), np.float32)

    def get_masked(self, time_step: TimeStep) -> Floats:
        """Return [rows, hidden_size], with zeros for agents that are new or not alive."""
        row_count = len(time_step.agent_steps)
        if len(self.values) != row_count:
            self.values = np.zeros((row_count, self.hidden_size), np.float32)
        has_history = (time_step.agent_steps > 0) & time_step.alive
        return np.where(has_history[:, None], self.values, 0)

    def pack_active(self, time_step: TimeStep) -> bytes:
        """Return the packed hidden states of the agents that are alive."""
        return pack_floats(self.get_masked(time_step)[time_step.alive_rows])

    def store_active(self, data: bytes, time_step: TimeStep) -> None:
        """Store the packed hidden states of the agents that are alive."""
        active_count = int(time_step.alive.sum())
        states = unpack_floats(data, self.hidden_size, "the agent's memory", active_count)
        self.values[time_step.alive_rows] = states
