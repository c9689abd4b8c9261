"""Logs in which teammates message each other: joins each sent message to its receivers' rows."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io import cells
from bitspeak_core.arrays import Ints
from bitspeak_core.errors import BadInput

# In each agent's row: the teammates that it received from, and the message received from each.
CONVERSATION_COLUMNS = ("speakers", "heard")
REQUIRED_COLUMNS = (
    "team",
    "episode",
    "step",
    "agent",
    "sent",
    "received",
    "action",
    "reward",
    *CONVERSATION_COLUMNS,
)
LIST_SEPARATOR = ";"  # between the items of a conversation column, in a CSV
SENDER_ACTION_COLUMN = " own action"  # added by `join_first_receiver`


class Deliveries(NamedTuple):
    """One entry for each message and each agent that received it."""

    sender_rows: Ints  # row indices in the log
    receiver_rows: Ints
    received_messages: pa.Array


def build_delivery_table(table: pa.Table) -> pa.Table | None:
    """Return a string table with a row per delivery, with the receiver's action and reward.

    Returns None if `table` is not the log of a conversation.
    """
    deliveries = _find_deliveries(table)
    if deliveries is None:
        return None
    sender_rows, receiver_rows, received_messages = deliveries
    columns = {
        "team": table["team"].take(receiver_rows),
        "episode": table["episode"].take(receiver_rows),
        "step": table["step"].take(receiver_rows),
        "speaker": table["agent"].take(sender_rows),
        "listener": table["agent"].take(receiver_rows),
        "sent": table["sent"].take(sender_rows),
        "heard": received_messages,
        "action": table["action"].take(receiver_rows),
        "reward": table["reward"].take(receiver_rows),
    }
    return pa.table({name: column.cast(pa.string()) for name, column in columns.items()})


def join_first_receiver(table: pa.Table) -> pa.Table:
    """Give each sender's row the `received`, `action` and `explored` of its first receiver.

    The sender's action moves to SENDER_ACTION_COLUMN. A message that no agent received is dropped.
    A log without deliveries is returned unchanged.
    """
    deliveries = _find_deliveries(table)
    if deliveries is None or not len(deliveries.sender_rows):
        return table
    sender_rows, first_deliveries = np.unique(deliveries.sender_rows, return_index=True)
    was_delivered = np.zeros(len(table), bool)
    was_delivered[sender_rows] = True
    receiver_rows = np.arange(len(table))
    receiver_rows[sender_rows] = deliveries.receiver_rows[first_deliveries]
    delivery_indices = np.zeros(len(table), int)
    delivery_indices[sender_rows] = first_deliveries

    logged_received = table["received"].cast(pa.string())
    delivered_messages = deliveries.received_messages.take(delivery_indices)
    new_columns = {"received": pc.if_else(was_delivered, delivered_messages, logged_received)}
    for name in ("action", "explored"):
        if name in table.column_names:
            new_columns[name] = table[name].take(receiver_rows)

    table = table.append_column(SENDER_ACTION_COLUMN, table["action"])
    for name, column in new_columns.items():
        table = table.set_column(table.schema.get_field_index(name), name, column)
    has_logged_received = pc.binary_length(logged_received).fill_null(0).to_numpy() > 0
    return table.filter(was_delivered | has_logged_received)


def _find_deliveries(table: pa.Table) -> Deliveries | None:
    if not set(REQUIRED_COLUMNS) <= set(table.column_names):
        return None
    sender_lists = _parse_lists(table["speakers"])
    message_lists = _parse_lists(table["heard"])
    if not pc.list_value_length(sender_lists).equals(pc.list_value_length(message_lists)):
        raise BadInput("in some rows, speakers and heard are lists of different lengths")
    receiver_rows = pc.list_parent_indices(sender_lists).to_numpy()

    # Encode (episode, step, agent) as one integer key, for each row and for each listed sender.
    episode_codes, _ = cells.encode_distinct(table["episode"])
    step_codes, step_labels = cells.encode_distinct(table["step"])
    agent_codes, agent_labels = cells.encode_distinct(table["agent"])
    time_codes = episode_codes.astype(int) * (len(step_labels) + 1) + step_codes
    time_keys = time_codes * (len(agent_labels) + 1)
    row_keys = time_keys + agent_codes
    sender_codes = pc.index_in(pc.list_flatten(sender_lists), pa.array(agent_labels))
    sender_keys = time_keys[receiver_rows] + sender_codes.fill_null(len(agent_labels)).to_numpy()

    order = row_keys.argsort(kind="stable")
    sorted_indices = np.minimum(row_keys[order].searchsorted(sender_keys), len(row_keys) - 1)
    sender_rows = order[sorted_indices]
    has_sender_row = row_keys[sender_rows] == sender_keys  # a filtered log may lack it
    return Deliveries(
        sender_rows=sender_rows[has_sender_row],
        receiver_rows=receiver_rows[has_sender_row],
        received_messages=pc.list_flatten(message_lists).filter(has_sender_row),
    )


def _parse_lists(column: Any) -> Any:
    if cells.is_list(column):
        return column
    return pc.split_pattern(column.cast(pa.string()), LIST_SEPARATOR)
