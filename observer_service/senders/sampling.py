"""Sampling of bits and symbols from logits, by the Gumbel-max trick."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitspeak_core.arrays import Floats
from protos.message_space import MessageSpace

# Keeps a uniform draw above 0. It is too small to round the largest float32 draw up to 1.
UNIFORM_OFFSET = 2.0**-26


def add_sampling_noise(
    logits: Tensor, noise_scale: float, space: MessageSpace, rng: np.random.Generator
) -> Tensor:
    """Return logits + noise_scale × noise, which is logistic for bits and Gumbel for symbols.

    `select_symbols` of the result is a sample from the sigmoid or softmax of logits / noise_scale.

    Args:
        logits: [batch, *space.shape].
        noise_scale: 0 adds no noise, and draws nothing from `rng`.
        space: the message space.
        rng: the source of the noise.
    """
    if not noise_scale:
        return logits
    uniform = torch.from_numpy(rng.random(logits.shape, np.float32) + UNIFORM_OFFSET)
    uniform = uniform.to(logits.device)
    # Logistic noise is log(u / (1 − u)), and Gumbel noise is −log(−log(u)).
    noise = uniform.logit() if space.is_bits else uniform.log_().neg_().log_().neg_()
    return logits.add(noise, alpha=noise_scale)


def select_symbols(logits: Floats, space: MessageSpace) -> Any:
    """Return [batch, length]: whether each bit's logit is positive, or each position's argmax.

    Args:
        logits: [batch, space.logit_count] or [batch, *space.shape].
        space: the message space.
    """
    logits = logits.reshape(-1, *space.shape)
    return logits > 0 if space.is_bits else logits.argmax(axis=2)
