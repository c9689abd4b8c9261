"""Transmissions in a run's log. Each is one message from one sender to one receiver."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bitspeak_core.faults.schedule import FaultSpec, normalize_agent_name, parse_faults
from protos import MAX_BITS

Row = Mapping[str, Any]  # of a run's message log

FIXING_FAULT_PREFIXES = ("mask:", "stuck:")


def parse_fixing_faults(specs: Iterable[str]) -> list[FaultSpec]:
    """Return the faults among `specs` that hold message positions at a fixed value."""
    fixing_specs = [spec for spec in specs if spec.startswith(FIXING_FAULT_PREFIXES)]
    return parse_faults(fixing_specs, MAX_BITS)


def _get_fixed_positions(faults: Iterable[FaultSpec], sender: str, receiver: str) -> list[int]:
    # A fault with no sender or receiver applies to all of them.
    sender_names = ("", normalize_agent_name(sender))
    receiver_names = ("", normalize_agent_name(receiver))
    positions: set[int] = set()
    for fault in faults:
        if fault.sender in sender_names and fault.receiver in receiver_names:
            positions.update(map(int, fault.values))
    return sorted(positions)


def encode_transmissions(step_rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Return the transmissions in a team's rows of one step of one episode.

    Each has a `sender`, a `receiver`, the message as `sent` and as `received`, and the positions
    that a fault holds `fixed`. Unless teammates communicate, sender and receiver are one agent.
    """
    sent_by_agent = {row["agent"]: row["sent"] for row in step_rows}
    faults = parse_fixing_faults(step_rows[0]["faults"].split("+"))
    transmissions = []
    for row in step_rows:
        if row["action"] is None:  # the row only records the reward of an absent agent
            continue
        receiver = row["agent"]
        if row.get("speakers") is None:
            incoming = [(receiver, row["received"])]
        else:
            incoming = list(zip(row["speakers"], row["heard"], strict=True))
        transmissions += [
            {
                "sender": sender,
                "receiver": receiver,
                "sent": sent_by_agent[sender],
                "received": received,
                "fixed": _get_fixed_positions(faults, sender, receiver),
            }
            for sender, received in incoming
            if sender in sent_by_agent
        ]
    return transmissions
