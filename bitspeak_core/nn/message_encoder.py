"""Encoding of received messages as network inputs."""

import numpy as np
import torch
from torch import Tensor

from bitspeak_core.arrays import Bits
from protos.agents_pb2 import Context, Terms
from protos.message_space import MessageSpace
from protos.packing import unpack_flags


class MessageEncoder:
    """Converts messages to floats, and gradients on those floats back to gradients on messages.

    Each row of a batch has `slot_count` messages, one for each sender that it can receive from.

    Args:
        terms: the handshake's message space and number of slots.
        signed: encode bits as −1 and 1, rather than as 0 and 1.
        device: the device of the returned tensors.
    """

    def __init__(self, terms: Terms, signed: bool, device: torch.device) -> None:
        self._device = device
        self.space = MessageSpace.from_terms(terms)
        self.slot_count = terms.slots or 1
        self.output_size = self.slot_count * self.space.logit_count
        self.zero_bit_value = -1 if signed and self.space.is_bits else 0

    def encode_messages(self, messages: Bits) -> Tensor:
        """Return [message_count, logit_count]: a float for each bit, or one-hot symbols.

        Args:
            messages: [message_count, length] bits or symbols.
        """
        space = self.space
        if space.is_bits:
            bit_values = np.array([self.zero_bit_value, 1], np.float32)
            return torch.from_numpy(bit_values.take(messages)).to(self._device)
        position_offsets = np.arange(0, space.logit_count, space.vocab_size)
        columns = torch.from_numpy(messages + position_offsets).to(self._device)
        one_hot = torch.zeros(len(messages), space.logit_count, device=self._device)
        return one_hot.scatter_(1, columns, 1)

    def unpack_sender_mask(self, context: Context, message_count: int) -> Tensor | None:
        """Return [message_count, 1], False for a silent slot, or None if no slot can be silent."""
        if not context.spoke and self.slot_count == 1:
            return None
        sender_mask = unpack_flags(context.spoke, 1, "spoke", message_count)
        return torch.from_numpy(sender_mask).to(self._device)

    def concatenate_slots(self, encoded_messages: Tensor, sender_mask: Tensor | None) -> Tensor:
        """Return each row's messages as [batch, output_size], with zeros in silent slots.

        Args:
            encoded_messages: [batch × slot_count, logit_count] from `encode_messages`.
            sender_mask: from `unpack_sender_mask`.
        """
        if sender_mask is None:
            return encoded_messages
        return (encoded_messages * sender_mask).view(-1, self.output_size)

    def to_message_gradient(self, input_gradient: Tensor) -> Tensor:
        """Return the [message_count, *space.shape] gradient with respect to 0/1 messages.

        Args:
            input_gradient: [message_count, logit_count] with respect to the encoded messages.
        """
        input_change_per_bit = 1 - self.zero_bit_value
        return input_gradient.view(-1, *self.space.shape) * input_change_per_bit
