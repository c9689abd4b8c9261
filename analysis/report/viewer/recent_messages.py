"""The console's view of a team's recent training rows: its messages and their statistics."""

import json
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io.conversations import join_first_receiver
from analysis.metrics.information import compute_plug_in_entropy
from analysis.metrics.lexicon import NO_MEANING, compute_majority_actions
from analysis.metrics.resampling import Blocks, JointCounts
from analysis.report.viewer.episodes import StepEncoder
from analysis.report.viewer.transmissions import encode_transmissions
from protos.message_space import END_SYMBOL, MessageSpace

Json = dict[str, Any]

MAX_RECENT_TRANSMISSIONS = 8
MAX_LEXICON_ENTRIES = 10
MAX_COUNTED_ROWS = 1024


def encode_recent_transmissions(rows: pa.Table) -> list[Json]:
    """Return the last transmissions in the first environment, newest first, each with its `tick`.

    Args:
        rows: one team's rows, in order of tick and then of environment.
    """
    ticks, first_rows = np.unique(rows["tick"].to_numpy(), return_index=True)
    ticks = ticks[-MAX_RECENT_TRANSMISSIONS:]
    first_rows = first_rows[-MAX_RECENT_TRANSMISSIONS:]
    episodes = rows["episode"].take(first_rows)  # the first environment's, at each tick
    episode_by_tick = dict(zip(ticks.tolist(), episodes.to_pylist(), strict=True))
    rows = rows.slice(first_rows[0])
    rows = rows.filter(pc.is_in(rows["episode"], episodes))
    transmissions: list[Json] = []
    for tick, tick_rows in groupby(reversed(rows.to_pylist()), key=lambda row: row["tick"]):
        if len(transmissions) >= MAX_RECENT_TRANSMISSIONS:
            break
        step_rows = [row for row in tick_rows if row["episode"] == episode_by_tick[tick]]
        step_rows.reverse()  # restore the order of the agents
        transmissions += [entry | {"tick": tick} for entry in encode_transmissions(step_rows)]
    return transmissions[:MAX_RECENT_TRANSMISSIONS]


def summarize_recent_language(rows: pa.Table, encoder: StepEncoder, space: MessageSpace) -> Json:
    """Return the most frequent messages with their meanings, and statistics of each position.

    Only the last MAX_COUNTED_ROWS messages count, and in a population only Observer 0's.
    """
    rows = join_first_receiver(rows)
    row_filter = pc.field("received").is_valid()
    if "observer" in rows.column_names:
        row_filter &= pc.field("observer") == 0
    rows = rows.filter(row_filter)
    rows = rows.slice(max(len(rows) - MAX_COUNTED_ROWS, 0))
    if len(rows) == 0:
        return {"message_count": 0, "vocabulary_size": 0, "lexicon": [], "positions": []}
    return {
        "message_count": len(rows),
        "vocabulary_size": len(pc.unique(rows["sent"])),
        "lexicon": _build_lexicon(rows, encoder),
        "positions": _summarize_positions(rows, space),
        "selects_candidate": encoder.selects_candidate,
    }


def _build_lexicon(rows: pa.Table, encoder: StepEncoder) -> list[Json]:
    """Return the most frequent sent messages, each with its majority action on greedy rows."""
    messages, codes, counts = np.unique(
        rows["sent"].to_pylist(), return_inverse=True, return_counts=True
    )
    actions, action_codes = np.unique(rows["action"].to_numpy(), return_inverse=True)
    is_greedy = ~rows["explored"].to_numpy()
    meanings = np.full(len(messages), NO_MEANING)
    # The index of a candidate is arbitrary, so it is no meaning.
    if is_greedy.any() and not encoder.selects_candidate:
        blocks = Blocks.create_single(int(is_greedy.sum()), None)
        joint_counts = JointCounts.from_codes(codes[is_greedy], action_codes[is_greedy], blocks)
        meanings, _ = compute_majority_actions(joint_counts, np.ones(1), len(messages))
    lexicon = []
    for code in np.argsort(-counts, kind="stable")[:MAX_LEXICON_ENTRIES]:
        meaning = None
        if meanings[code] != NO_MEANING:
            meaning = encoder.format_action(int(actions[meanings[code]]))
        lexicon.append(
            {"message": messages[code], "frequency": counts[code] / len(rows), "meaning": meaning}
        )
    return lexicon


def _summarize_positions(rows: pa.Table, space: MessageSpace) -> list[Json]:
    """Return each position's entropy as a fraction of the maximum, and its error rate."""
    sent = _parse_messages(rows["sent"].to_pylist(), space)
    received = _parse_messages(rows["received"].to_pylist(), space)
    error_rates = (sent != received).mean(axis=0).tolist()
    max_entropy = np.log2(space.vocab_size)
    return [
        {"entropy": compute_plug_in_entropy(np.bincount(symbols)) / max_entropy, "error_rate": rate}
        for symbols, rate in zip(sent.T, error_rates, strict=True)
    ]


def _parse_messages(messages: list[str], space: MessageSpace) -> Any:
    """Return logged messages such as "0110" or "[3, 1]" as [messages, length] integers."""
    if space.is_bits:
        characters = np.frombuffer("".join(messages).encode(), np.uint8)
        return characters.reshape(-1, space.length) - ord("0")
    symbol_lists = json.loads(f"[{','.join(messages)}]")
    return np.array(
        [symbols + [END_SYMBOL] * (space.length - len(symbols)) for symbols in symbol_lists]
    )
