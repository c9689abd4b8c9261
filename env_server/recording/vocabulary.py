"""Counting the distinct messages in a stream."""

import numpy as np

from bitspeak_core.arrays import Bits
from protos.message_space import MessageSpace

MAX_PENDING_BATCHES = 256
INTEGER_SIZES = (1, 2, 4, 8)  # in bytes


class VocabularyCounter:
    """A set of messages. New batches are queued, and deduplicated in bulk."""

    def __init__(self, space: MessageSpace) -> None:
        self._space = space
        self._distinct_messages: Bits = np.zeros((0, space.byte_count), np.uint8)
        self._pending_batches: list[Bits] = []

    def add(self, messages: Bits) -> None:
        """Add [rows, length] messages."""
        self._pending_batches.append(messages)
        if len(self._pending_batches) >= MAX_PENDING_BATCHES:
            self._merge_pending_batches()

    def get_distinct_messages(self) -> Bits:
        """Return the [messages, byte_count] distinct messages, packed as bytes."""
        if self._pending_batches:
            self._merge_pending_batches()
        return self._distinct_messages

    def _merge_pending_batches(self) -> None:
        pending_bytes = self._space.pack_messages(np.concatenate(self._pending_batches))
        # Sorting one scalar per message is much faster than sorting rows.
        byte_count = self._space.byte_count
        dtype = f"u{byte_count}" if byte_count in INTEGER_SIZES else f"V{byte_count}"
        scalars = np.frombuffer(self._distinct_messages.tobytes() + pending_bytes, dtype)
        self._distinct_messages = np.unique(scalars).view(np.uint8).reshape(-1, byte_count)
        self._pending_batches = []

    def reset(self, distinct_messages: Bits | None = None) -> None:
        """Empty the set, or replace it with a result of `get_distinct_messages`."""
        if distinct_messages is None:
            distinct_messages = self._distinct_messages[:0]
        self._distinct_messages = distinct_messages
        self._pending_batches = []
