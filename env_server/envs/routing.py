"""Message routing within a team, from the setting `hears` and an environment's `info["hears"]`."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bitspeak_core.arrays import Bools, Ints
from bitspeak_core.errors import BadInput
from env_server.envs.base import NO_SENDER, ObservationBatch, Team

SENDERS_KEY = "hears"


def assign_message_slots(team: Team, routing_mode: str) -> Team:
    """Return `team` with a message slot for each teammate, unless `routing_mode` is "own".

    An environment that names the senders takes precedence. A team of one gets no slots, so its
    Explorer receives its own Observer's message.
    """
    if team.slot_count or routing_mode == "own":
        return team
    return replace(team, slot_count=len(team.agents) - 1)


def resolve_senders(observations: ObservationBatch, alive: Bools, team: Team) -> ObservationBatch:
    """Return `observations` with the final `sender_indices`.

    The senders are those that the environment names, or by default all teammates in order. A slot
    whose sender or receiver is not alive gets NO_SENDER.
    """
    if not team.slot_count:
        return observations
    group_size = team.group_size
    sender_indices = observations.sender_indices
    if sender_indices is None:
        # Row i of `teammates` is 0 to group_size - 1, without i.
        slots = np.arange(group_size - 1)
        teammates = slots + (slots >= np.arange(group_size)[:, None])
        sender_indices = np.tile(teammates, (len(alive) // group_size, 1))
    group_starts = np.arange(len(alive))[:, None] // group_size * group_size
    is_sender_alive = alive[group_starts + sender_indices]
    is_delivered = (sender_indices != NO_SENDER) & is_sender_alive & alive[:, None]
    sender_indices = np.where(is_delivered, sender_indices, NO_SENDER).astype(np.int16)
    return observations._replace(sender_indices=sender_indices)


def get_named_senders(info: Any) -> list[Any] | None:
    """Return the senders that an agent's `info` names, or None if it has no such entry."""
    if not isinstance(info, Mapping):
        return None
    senders: Any = info.get(SENDERS_KEY)
    if isinstance(senders, set | frozenset):
        return sorted(senders)
    if isinstance(senders, str):
        return [senders]
    return list(senders) if np.iterable(senders) else None


def get_sender_indices(senders: Sequence[Any], agents: Sequence[Any]) -> Ints:
    """Return [len(agents)]: the index in `agents` of each sender, padded with NO_SENDER."""
    index_by_agent = {agent: index for index, agent in enumerate(agents)}
    indices = [
        index_by_agent.get(sender, NO_SENDER) if np.isscalar(sender) else NO_SENDER
        for sender in senders
    ]
    if NO_SENDER in indices or len(set(indices)) < len(indices):
        raise BadInput(
            f"info['{SENDERS_KEY}'] must name agents of the receiver's own team, each once, from "
            f"{reprlib.repr(agents)}, got {reprlib.repr(senders)}. Names that differ only in a "
            "trailing number are one team"
        )
    return np.array(indices + [NO_SENDER] * (len(agents) - len(indices)))
