"""The communication graph of a team. Faults apply to its edges.

Where teammates communicate, each receiver has an edge from each sender in its environment. The
first axis of an array has one of three layouts:

- rows: [env_count × group_size], one for each agent.
- edges: [rows × group_size], by receiver and then by sender.
- slots: [rows × slot_count], by receiver and then by slot.

`sender_indices` is [rows, slot_count]: the index within the group of each slot's sender, or
NO_SENDER. If each Explorer receives only from its own Observer, it is None, and the three layouts
are the same.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.faults.schedule import FaultSpec, normalize_agent_name
from env_server.envs.base import NO_SENDER


class CommunicationGraph:
    """Converts arrays between the layouts of rows, edges and slots.

    Args:
        agent_names: the teammates that communicate, or none if each Explorer has its own Observer.
    """

    def __init__(self, agent_names: Sequence[str]) -> None:
        self._agent_names = np.array([normalize_agent_name(name) for name in agent_names])
        self.group_size = len(agent_names) or 1

    def broadcast_to_edges(self, values: Any) -> Any:
        """Return [edges, ...]: each sender's entry of the [rows, ...] `values` on all its edges."""
        if self.group_size == 1:
            return values
        value_shape = values.shape[1:]
        by_env = values.reshape(-1, 1, self.group_size, *value_shape)
        return by_env.repeat(self.group_size, axis=1).reshape(-1, *value_shape)

    def sum_over_receivers(self, feedback: Floats) -> Floats:
        """Return [rows, ...] from [edges, ...]: the backward pass of `broadcast_to_edges`."""
        if self.group_size == 1:
            return feedback
        value_shape = feedback.shape[1:]
        by_env = feedback.reshape(-1, self.group_size, self.group_size, *value_shape)
        return np.asarray(by_env.sum(axis=1).reshape(-1, *value_shape))

    def get_active_edges(self, sender_indices: Ints) -> tuple[Bools, Ints]:
        """Return the [slots] mask of the slots that have a sender, and the edge index of each."""
        sender_mask = sender_indices != NO_SENDER
        first_edges = np.arange(len(sender_indices))[:, None] * self.group_size
        return sender_mask.ravel(), (first_edges + sender_indices)[sender_mask]

    def gather_slots(self, messages: Any, sender_indices: Ints | None) -> Any:
        """Return [slots, length] from [edges, length], with zeros in silent slots."""
        if sender_indices is None:
            return messages
        sender_mask, edge_indices = self.get_active_edges(sender_indices)
        slot_messages = np.zeros((sender_indices.size, *messages.shape[1:]), messages.dtype)
        slot_messages[sender_mask] = messages[edge_indices]
        return slot_messages

    def scatter_to_edges(self, feedback: Floats, sender_indices: Ints | None) -> Any:
        """Return [edges, ...] from [slots, ...]: the backward pass of `gather_slots`."""
        if sender_indices is None:
            return feedback
        sender_mask, edge_indices = self.get_active_edges(sender_indices)
        edge_count = len(sender_indices) * self.group_size
        edge_feedback = np.zeros((edge_count, *feedback.shape[1:]), feedback.dtype)
        edge_feedback[edge_indices] = feedback[sender_mask]
        return edge_feedback

    def get_fault_mask(self, spec: FaultSpec, edge_count: int) -> Bools | None:
        """Return the [edge_count, 1] mask of the edges that a fault applies to, or None for all."""
        if not (spec.sender or spec.receiver):
            return None
        if not len(self._agent_names):
            return np.zeros((edge_count, 1), bool)
        group_mask = np.outer(self._match_agents(spec.receiver), self._match_agents(spec.sender))
        return np.resize(group_mask, (edge_count, 1))  # repeated for each environment

    def _match_agents(self, name: str) -> Bools:
        """Return the [group_size] mask of the agent `name`, or of all agents if it is empty."""
        if not name:
            return np.ones(self.group_size, bool)
        return np.asarray(self._agent_names == name)
