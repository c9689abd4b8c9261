"""What the clients of both agents share: a connection, an observation view and hidden states."""

import copy
from typing import Any, Self

import numpy as np

from bitspeak_core.arrays import Bits
from bitspeak_core.config.schema import Settings
from bitspeak_core.rpc.agent_connection import AgentConnection
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms.base import TrainingBatch
from env_server.clients.hidden_states import HiddenStateStore
from env_server.envs.base import Team
from env_server.envs.episodes import TimeStep
from env_server.policies.normalizer import RunningNormalizer
from env_server.recording.update_statistics import UpdateStatistics
from protos.agents_pb2 import ExplorerReply, ObserverReply, Update

AnyAgentConnection = AgentConnection[Any, Any]


class AgentClient:
    """The base class of the clients, each of which has a stream to one agent.

    Args:
        connection: the stream, after its handshake.
        settings: the run's settings.
        team: the team that the agent controls.
        normalizer: the team's observation normalizer.
        update_statistics: receives the agent's losses and learning rates.
    """

    role: str

    def __init__(
        self,
        connection: AnyAgentConnection,
        settings: Settings,
        team: Team,
        normalizer: RunningNormalizer,
        update_statistics: UpdateStatistics,
    ) -> None:
        self._update_statistics = update_statistics
        self.connection = connection
        self._settings = settings
        self._agent_settings = getattr(settings, self.role)
        self._team = team
        self._normalizer = normalizer
        self._space = settings.message_space
        self._selector = team.make_selector(self.role)
        self._slot_count = team.slot_count or 1
        self.hidden_states = HiddenStateStore(self._agent_settings.memory)

    def with_hidden_states(self, hidden_states: HiddenStateStore) -> Self:
        """Return a client of the same agent for other episodes, which have `hidden_states`."""
        client = copy.copy(self)
        client.hidden_states = hidden_states
        return client

    def replace_connection(self, connection: AnyAgentConnection) -> Self:
        """Close this client's connection, and return a copy that uses `connection`."""
        self.connection.close()
        client = copy.copy(self)
        client.connection = connection
        return client

    def load_private_normalizer(self, state: StateDict) -> None:
        """Normalize this agent's view with other statistics than the rest of its pair."""
        self._normalizer = copy.deepcopy(self._normalizer)
        self._normalizer.load_state_dict(state)

    def _build_update(self, batch: TrainingBatch) -> Update:
        """Return the batch's update, with this agent's learning rate."""
        rate_scale = self._agent_settings.rate_scale
        last_reset = batch.update.last_reset
        if last_reset:
            member_index = batch.member_indices[self.role]
            is_incumbent = last_reset.role != self.role or last_reset.member_index != member_index
            # At the full rate, the incumbents would lose their language to the reset member.
            if is_incumbent:
                rate_scale *= self._settings.population.veteran_rate
        update = batch.update.to_proto(rate_scale)
        learning_rate = 0.0 if self._settings.freeze == self.role else update.learning_rate
        self._update_statistics.set_learning_rate(f"{self.role}_learning_rate", learning_rate)
        return update

    def _record_custom_loss(self, reply: ObserverReply | ExplorerReply) -> None:
        if reply.HasField("custom_loss"):
            self._update_statistics.add_loss(f"{self.role}_custom_loss", reply.custom_loss)

    def _pack_active_views(self, time_step: TimeStep) -> bytes:
        """Return this role's normalized view for each agent that is alive."""
        observations = time_step.observations.select_rows(time_step.alive_rows)
        return self._selector.pack_view(self._normalizer.normalize_observations(observations))

    def _pack_active_messages(self, messages: Bits, time_step: TimeStep) -> bytes:
        """Return those of the [rows × slot_count, length] messages whose receiver is alive."""
        length = self._space.length
        messages_by_row = messages.reshape(-1, self._slot_count * length)
        return self._space.pack_messages(messages_by_row[time_step.alive_rows].reshape(-1, length))


def count_active_agents(time_step: TimeStep | None) -> int:
    """Return the number of agents that are alive, or 0 if there is no time step."""
    return int(np.count_nonzero(time_step.alive)) if time_step else 0


def scatter_active_rows(values: Any, time_step: TimeStep | None) -> Any:
    """Return [rows, ...] from the [alive_count, ...] `values`, with zeros for the other agents."""
    if not time_step or isinstance(time_step.alive_rows, slice):  # a slice if all are alive
        return values
    all_rows = np.zeros((len(time_step.alive), *values.shape[1:]), values.dtype)
    all_rows[time_step.alive_rows] = values
    return all_rows
