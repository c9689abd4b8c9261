"""One team's Observer and Explorer, or its populations of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.faults.schedule import FaultSpec
from env_server.channel.channel import Channel
from env_server.channel.fault_loader import FaultLoader
from env_server.clients.population import ExplorerPopulation, ObserverPopulation
from env_server.envs.base import Team
from env_server.envs.episodes import TimeStep
from env_server.policies.normalizer import RunningNormalizer
from env_server.recording.update_statistics import UpdateStatistics
from protos.message_space import MessageSpace


class AgentPair(NamedTuple):
    """The clients that control one team. Each role's population usually has one member."""

    team: Team
    space: MessageSpace
    normalizer: RunningNormalizer
    observer: ObserverPopulation
    explorer: ExplorerPopulation
    fault_loader: FaultLoader
    update_statistics: UpdateStatistics

    def copy_for_rollout(
        self, observer_index: int | None = None, explorer_index: int | None = None
    ) -> AgentPair:
        """Return the same agents with new hidden states, for other episodes.

        Args:
            observer_index: if given, this member of the Observers acts in every episode.
            explorer_index: likewise, of the Explorers.
        """
        return self._replace(
            observer=self.observer.copy_for_rollout(observer_index),
            explorer=self.explorer.copy_for_rollout(explorer_index),
        )

    def get_population(self, role: str) -> ObserverPopulation | ExplorerPopulation:
        return self.observer if role == "observer" else self.explorer

    @property
    def is_recurrent(self) -> bool:
        """Whether either role has a hidden state."""
        return bool(
            self.observer.hidden_states.hidden_size or self.explorer.hidden_states.hidden_size
        )

    @property
    def is_population(self) -> bool:
        """Whether either role has several members."""
        return len(self.observer.members) > 1 or len(self.explorer.members) > 1

    def get_member_indices(self, time_step: TimeStep | None) -> tuple[Ints, Ints] | None:
        """Return the [rows] indices of the acting Observers and Explorers, if in a population."""
        if not (time_step and self.is_population):
            return None
        observer_indices = self.observer.get_member_indices(time_step)
        explorer_indices = self.explorer.get_member_indices(time_step)
        return observer_indices, explorer_indices

    def get_hidden_states(self, time_step: TimeStep | None) -> Floats | None:
        """Return [rows, observer_size + explorer_size] hidden states for the replay buffer.

        It is None if there is no time step, or neither role is recurrent. A role with several
        members has zeros, because one member's hidden state is meaningless to another.
        """
        if not (time_step and self.is_recurrent):
            return None
        states_by_role = []
        for population in (self.observer, self.explorer):
            states = population.hidden_states.get_masked(time_step)
            if len(population.members) > 1:
                states = np.zeros_like(states)
            states_by_role.append(states)
        return np.hstack(states_by_role)

    def create_channel(self, faults: Sequence[FaultSpec], *seed: int | str) -> Channel:
        """Return a new channel for this team, with the fault schedule `faults`."""
        return Channel(
            self.space,
            faults,
            *seed,
            agent_names=self.team.sender_names,
            fault_loader=self.fault_loader,
        )
