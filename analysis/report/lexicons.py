"""The lexicon as a table: each message, its count and its meaning."""

from typing import Any

import numpy as np

from analysis.language.estimates import try_compute
from analysis.language.language import Language
from analysis.metrics.lexicon import NO_MEANING, decode_character

LEXICON_COLUMNS = ("message", "character", "count", "meaning", "share")


def tabulate_lexicon(language: Language) -> list[tuple[Any, ...]]:
    """Return a row of LEXICON_COLUMNS for each message, the most frequent first.

    `share` is the probability of the message's most frequent action, or None if it has no action.
    """
    counts = language.message_counts @ language.blocks.full_mask
    majority_actions, _ = try_compute(language.compute_meanings)
    if majority_actions is None:
        meanings = np.full(len(counts), NO_MEANING)
        probabilities = np.zeros(len(counts))
    else:
        meanings, probabilities = majority_actions
    order = np.argsort(-counts, kind="stable")
    columns = (
        language.sent.to_strings(order),
        counts[order].tolist(),
        meanings[order].tolist(),
        probabilities[order].tolist(),
    )
    is_bits = language.sent.is_bits
    action_names = language.record.action_names
    return [
        (
            message,
            decode_character(message) if is_bits else "",
            int(count) if count.is_integer() else count,
            "" if meaning == NO_MEANING else action_names[meaning],
            probability or None,
        )
        for message, count, meaning, probability in zip(*columns, strict=True)
    ]
