"""The meaning of each message: the action that follows it more than half of the time."""

import sys
from typing import Any

import numpy as np

from analysis.io.message_cells import parse_codes
from analysis.messages import Messages, find_representative_rows
from analysis.metrics.resampling import Blocks, JointCounts
from bitspeak_core.arrays import Floats, Ints

NO_MEANING = -1
MAJORITY_THRESHOLD = 0.5 + 1e-9  # a tie stays a tie when fractional weights are rounded


def compute_majority_actions(
    joint_counts: JointCounts, block_mask: Floats, message_count: int
) -> tuple[Ints, Floats]:
    """Return each distinct message's meaning, and max_a P(a | message).

    Both results have shape [message_count]. A meaning is an action code, or NO_MEANING.

    Args:
        joint_counts: the counts of (message, action) pairs.
        block_mask: [blocks] 1 for each block to count, and 0 for the others.
        message_count: the number of distinct messages.
    """
    pair_messages = joint_counts.first
    pair_actions = joint_counts.second
    pair_weights = joint_counts.counts @ block_mask
    message_weights = np.bincount(pair_messages, pair_weights, minlength=message_count)
    totals = message_weights[pair_messages]
    probabilities = pair_weights / np.where(totals > 0, totals, 1)

    is_majority = probabilities > MAJORITY_THRESHOLD
    meanings = np.full(message_count, NO_MEANING)
    meanings[pair_messages[is_majority]] = pair_actions[is_majority]
    max_probabilities = np.zeros(message_count)
    np.maximum.at(max_probabilities, pair_messages, probabilities)
    return meanings, max_probabilities


def parse_lexicon(messages: Any, actions: Any, weights: Any = None) -> tuple[Messages, Ints]:
    """Return the parsed messages, and the [distinct messages] meanings as action codes."""
    parsed_messages = Messages.from_values(messages)
    action_codes = parse_codes(actions)
    blocks = Blocks.create_single(len(parsed_messages.codes), weights)
    joint_counts = JointCounts.from_codes(parsed_messages.codes, action_codes, blocks)
    message_count = len(parsed_messages.table)
    meanings, _ = compute_majority_actions(joint_counts, blocks.full_mask, message_count)
    return parsed_messages, meanings


def lexicon(messages: Any, actions: Any, weights: Any = None) -> dict[str, Any]:
    """Return each distinct message's action a with P(a | message) > 1/2, or None if none has.

    Args:
        messages: [rows, symbols], in any form that `analyze` reads.
        actions: [rows] the action that followed each.
        weights: [rows] counts, or probabilities.
    """
    parsed_messages, meanings = parse_lexicon(messages, actions, weights)
    action_codes = parse_codes(actions)
    rows = find_representative_rows(action_codes, int(action_codes.max()) + 1)
    distinct_actions = np.asarray(actions)[rows].tolist()
    return {
        text: None if meaning == NO_MEANING else distinct_actions[meaning]
        for text, meaning in zip(parsed_messages.to_strings(), meanings, strict=True)
    }


def decode_character(bits: str) -> str:
    """Return the character whose Unicode code point is `bits`, or "" if none is printable."""
    code_point = int(bits, 2)
    if code_point <= sys.maxunicode and chr(code_point).isprintable():
        return chr(code_point)
    return ""
