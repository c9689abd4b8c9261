"""Connecting to the agent services, to create each team's pair."""

from contextlib import ExitStack
from typing import Any

from bitspeak_core.config.reset_schedule import ResetEvent
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.rpc.addresses import Address
from bitspeak_core.rpc.agent_connection import AgentConnection
from bitspeak_core.rpc.server import ServerOptions
from bitspeak_core.seeding import derive_seed
from env_server.algorithms.base import Algorithm
from env_server.channel.fault_loader import FaultLoader
from env_server.clients.agent import AgentClient
from env_server.clients.explorer import ExplorerClient
from env_server.clients.handshake import build_handshake
from env_server.clients.observer import ObserverClient
from env_server.clients.pair import AgentPair
from env_server.clients.population import ExplorerPopulation, ObserverPopulation
from env_server.envs.base import Team
from env_server.policies.normalizer import RunningNormalizer
from env_server.recording.update_statistics import UpdateStatistics


class PairFactory:
    """Opens one stream for each agent.

    Args:
        settings: the run's settings.
        addresses: by role, the addresses of the agent services.
        options: this server's address and TLS configuration.
        connections: closes the streams. Another thread may close it.
    """

    def __init__(
        self,
        settings: Settings,
        addresses: dict[str, str],
        options: ServerOptions,
        connections: ExitStack,
    ) -> None:
        self._settings = settings
        self._addresses = addresses
        self.fault_loader = FaultLoader(options.allowlist)
        self._options = options
        self._connections = connections

    def create_pair(
        self, team: Team, algorithm: Algorithm, normalizer: RunningNormalizer
    ) -> AgentPair:
        """Return the team's initial Observers and Explorers."""
        update_statistics = UpdateStatistics()

        def create_members[Member: AgentClient](client_class: type[Member]) -> list[Member]:
            role = client_class.role
            members = []
            for member_index in range(self._settings.population.member_counts[role]):
                connection = self.connect_member(team, algorithm, ResetEvent(0, role, member_index))
                members.append(
                    client_class(connection, self._settings, team, normalizer, update_statistics)
                )
            return members

        return AgentPair(
            team,
            self._settings.message_space,
            normalizer,
            observer=ObserverPopulation(
                create_members(ObserverClient), self._derive_pairing_seed(team, "observer")
            ),
            explorer=ExplorerPopulation(
                create_members(ExplorerClient), self._derive_pairing_seed(team, "explorer")
            ),
            fault_loader=self.fault_loader,
            update_statistics=update_statistics,
        )

    def _derive_pairing_seed(self, team: Team, role: str) -> int:
        settings = self._settings
        return derive_seed(settings.seed, settings.generation, team.name, role, "pairing")

    def connect_member(
        self, team: Team, algorithm: Algorithm, reset_event: ResetEvent
    ) -> AgentConnection[Any, Any]:
        """Return the connection to a newly initialized agent, after the handshake."""
        role = reset_event.role
        address = Address.parse(self._addresses[role])
        if address.is_socket and not self._options.address.is_socket:
            raise BadInput(
                "an environment server that listens on a port does not open a socket file named "
                f"by a peer. Give --{role} as HOST:PORT"
            )
        timeout = self._settings.supervision.reply_seconds
        connection: AgentConnection[Any, Any] = AgentConnection(
            role, address, self._options.get_agent_tls(role), timeout
        )
        self._connections.callback(connection.close)
        handshake = build_handshake(self._settings, team, reset_event, algorithm)
        connection.perform_handshake(*handshake)
        return connection
