"""Feedback for the `exact` estimator: the loss under every change of one bit or symbol."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bitspeak_core.arrays import Bits, Ints
from protos.message_space import MessageSpace

MAX_CHUNK_ELEMENTS = 2**20  # bounds the memory of one forward pass


@torch.no_grad()
def compute_exact_feedback(
    messages: Bits,
    losses: Tensor,
    compute_variant_losses: Callable[[Bits], Tensor],
    space: MessageSpace,
    row_size: int,
) -> Tensor:
    """Return [batch, *space.shape] finite differences of the batch's mean loss.

    For a bit it is (loss with the bit set − loss with it clear) / batch. For a symbol it is
    (loss with that symbol at that position − loss as received) / batch.

    Args:
        messages: [batch, length] as received.
        losses: [batch] the loss of each of `messages`.
        compute_variant_losses: maps [variant_count, batch, length] to [variant_count, batch].
        space: the message space.
        row_size: about how many floats `compute_variant_losses` allocates for each message.
    """
    batch_size = len(messages)
    logit_indices = np.arange(space.logit_count)
    chunk_size = max(MAX_CHUNK_ELEMENTS // (row_size * batch_size), 1)
    chunks = np.split(logit_indices, logit_indices[chunk_size::chunk_size])
    variant_losses = torch.cat(
        [compute_variant_losses(_build_variants(messages, chunk, space)) for chunk in chunks]
    )
    loss_changes = (variant_losses - losses).T.reshape(-1, *space.shape) / batch_size
    if not space.is_bits:
        return loss_changes
    # A flip sets a bit that was 0, and clears a bit that was 1.
    return loss_changes.where(torch.from_numpy(messages == 0).to(losses.device), -loss_changes)


def _build_variants(messages: Bits, logit_indices: Ints, space: MessageSpace) -> Bits:
    """Return [len(logit_indices), batch, length] copies of `messages`, each with one change.

    A logit index names a bit to flip, or a position and the symbol to put there.
    """
    variants = np.tile(messages, (len(logit_indices), 1, 1))
    variant_indices = np.arange(len(logit_indices))
    if space.is_bits:
        variants[variant_indices, :, logit_indices] ^= 1
    else:
        positions, symbols = np.divmod(logit_indices, space.vocab_size)
        variants[variant_indices, :, positions] = symbols[:, None]
    return space.zero_after_end(variants)
