"""A team's agents of one role, each on its own stream. Usually there is one.

One member acts in each episode, and one member learns from each batch.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from bitspeak_core.arrays import Bits, Ints
from bitspeak_core.errors import BadInput
from bitspeak_core.seeding import hash_counters
from env_server.algorithms.base import ExplorerTargets, TrainingBatch
from env_server.channel.transmission import TickMessages
from env_server.clients.agent import AgentClient
from env_server.clients.explorer import ExplorerClient, ExplorerResult
from env_server.clients.hidden_states import HiddenStateStore
from env_server.clients.observer import ObserverClient
from env_server.clients.scheduling import PendingReply
from env_server.envs.episodes import TimeStep


class ClientPopulation[Member: AgentClient]:
    """Divides each tick's work among the members, which share one store of hidden states.

    Args:
        members: the clients of one role.
        assignment_seed: determines which member acts in each episode.
        fixed_member_index: if given, this member acts in every episode.
    """

    def __init__(
        self, members: Sequence[Member], assignment_seed: int, fixed_member_index: int | None = None
    ) -> None:
        self.hidden_states = HiddenStateStore(members[0].hidden_states.hidden_size)
        self.members = [member.with_hidden_states(self.hidden_states) for member in members]
        self._role = members[0].role
        self._assignment_seed = assignment_seed
        self._fixed_member_index = 0 if len(members) == 1 else fixed_member_index

    def copy_for_rollout(self, member_index: int | None = None) -> Self:
        """Return the same members with new hidden states. A given member acts in every episode."""
        if member_index is None:
            member_index = self._fixed_member_index
        elif member_index >= len(self.members):
            raise BadInput(
                f"there is no {self._role.title()} {member_index}: "
                f"the index must be less than the population's size, {len(self.members)}"
            )
        return type(self)(self.members, self._assignment_seed, member_index)

    def get_member_indices(self, time_step: TimeStep) -> Ints:
        """Return [rows]: the index of the member that acts in each row."""
        if self._fixed_member_index is not None:
            return np.full(len(time_step.episode_ids), self._fixed_member_index)
        hashes = hash_counters(np.uint64(self._assignment_seed), time_step.episode_ids)
        return (hashes % len(self.members)).astype(int)

    def get_learning_member(self, batch: TrainingBatch) -> Member:
        """Return the member that learns from `batch`."""
        return self.members[batch.member_indices[self._role]]

    def _split_time_step(self, time_step: TimeStep) -> dict[int, TimeStep]:
        """Return, by member index, time steps in which only that member's rows are alive."""
        if self._fixed_member_index is not None:
            return {self._fixed_member_index: time_step}
        member_indices = self.get_member_indices(time_step)
        acting_indices = np.unique(member_indices[time_step.alive]).tolist()
        if not acting_indices:  # one reply is needed even if no agent is alive
            acting_indices = [0]
        time_steps = {}
        for index in acting_indices:
            alive = time_step.alive & (member_indices == index)
            time_steps[index] = time_step._replace(alive=alive, alive_rows=np.flatnonzero(alive))
        return time_steps

    def _assign_work(
        self, time_step: TimeStep | None, batch: TrainingBatch | None
    ) -> Iterator[tuple[Member, TimeStep | None, TrainingBatch | None]]:
        """Yield at least one member, with its time step and batch. The learning member is first."""
        time_steps = self._split_time_step(time_step) if time_step else {}
        if batch:
            learning_index = batch.member_indices[self._role]
            yield self.members[learning_index], time_steps.pop(learning_index, None), batch
        elif not time_step:
            yield self.members[self._fixed_member_index or 0], None, None
        for index, member_time_step in time_steps.items():
            yield self.members[index], member_time_step, None


class ObserverPopulation(ClientPopulation[ObserverClient]):
    """A team's Observers. Each method is `ObserverClient`'s, for all members."""

    def request_messages(
        self, time_step: TimeStep | None, batch: TrainingBatch | None
    ) -> PendingReply[TickMessages]:
        pending_replies = [
            member.request_messages(member_time_step, member_batch)
            for member, member_time_step, member_batch in self._assign_work(time_step, batch)
        ]
        if len(pending_replies) == 1:
            return pending_replies[0]

        def merge_replies() -> TickMessages:
            results = [reply.result() for reply in pending_replies]
            return results[0]._replace(rollout=_merge_rows([result.rollout for result in results]))

        return PendingReply(merge_replies)

    def store_received(self, received: Bits, time_step: TimeStep | None) -> None:
        for member in self.members:
            member.store_received(received, time_step)

    def apply_pending_updates(self) -> None:
        for member in self.members:
            member.apply_pending_updates()


class ExplorerPopulation(ClientPopulation[ExplorerClient]):
    """A team's Explorers. Its method is `ExplorerClient`'s, for all members."""

    def request_actions(
        self,
        received: TickMessages,
        time_step: TimeStep | None,
        batch: TrainingBatch | None,
        targets: ExplorerTargets | None,
    ) -> PendingReply[ExplorerResult]:
        pending_replies = [
            member.request_actions(received, member_time_step, member_batch, targets)
            for member, member_time_step, member_batch in self._assign_work(time_step, batch)
        ]
        if len(pending_replies) == 1:
            return pending_replies[0]

        def merge_replies() -> ExplorerResult:
            results = [reply.result() for reply in pending_replies]
            return results[0]._replace(actions=_merge_rows([result.actions for result in results]))

        return PendingReply(merge_replies)


def _merge_rows(arrays: list[Any]) -> Any:
    """Return the sum of the members' arrays. Each is empty, or has zeros in the others' rows."""
    non_empty = [array for array in arrays if len(array)]
    if not non_empty:
        return arrays[0]
    return sum(non_empty[1:], start=non_empty[0])
