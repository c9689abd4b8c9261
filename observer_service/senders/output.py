"""The Observer's output for one training step, as the built-in and users' losses receive it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from bitspeak_core.config.schema import ObserverSettings
from protos.message_space import END_SYMBOL, MessageSpace


@dataclass
class ObserverOutput:
    """Sampled messages, and the distribution that they were sampled from.

    `message_shape` is [batch, length] for bits, and [batch, length, vocab_size] for symbols.

    Attributes:
        observations: [batch, feature_count] encoded observations.
        logits: `message_shape`, after batch normalization.
        noisy_logits: `message_shape`, the logits plus the noise that selected `symbols`.
        symbols: [batch, length] sampled bits or symbols, including any after the end symbol.
        network: the module that computed the logits.
        space: the message space.
        settings: the Observer's settings.
    """

    observations: Tensor
    logits: Tensor
    noisy_logits: Tensor
    symbols: Tensor
    network: nn.Module
    space: MessageSpace
    settings: ObserverSettings

    @cached_property
    def messages(self) -> Tensor:
        """`message_shape`: the sent bits or one-hot symbols, with straight-through gradients.

        The value is the hard sample, and the gradient is that of the sigmoid or softmax of
        sharpness × noisy_logits (Bengio et al. 2013; Jang et al. 2017).
        """
        sharpened_logits = self.settings.sharpness * self.noisy_logits
        if self.space.is_bits:
            soft = sharpened_logits.sigmoid()
            hard = self.symbols
        else:
            soft = sharpened_logits.softmax(2)
            hard = torch.zeros_like(soft).scatter_(2, self.symbols[..., None], 1)
        messages = hard + (soft - soft.detach())
        if not self.space.variable_length:
            return messages
        # Every position after the end holds the end symbol.
        not_ended = _compute_not_ended(messages)[:, :-1, None]
        end_one_hot = torch.arange(self.space.vocab_size, device=soft.device) == END_SYMBOL
        return not_ended * messages + (1 - not_ended) * end_one_hot

    @cached_property
    def log_probs(self) -> Tensor:
        """[batch, length, vocab_size]: each symbol's log-probability. A bit has two symbols.

        Sampling with noise of scale `settings.noise` is a softmax at that temperature.
        """
        scaled_logits = self.logits / (self.settings.noise or 1)
        if self.space.is_bits:
            return functional.logsigmoid(torch.stack([-scaled_logits, scaled_logits], 2))
        return scaled_logits.log_softmax(2)

    @cached_property
    def chances(self) -> Tensor:
        """`message_shape`: the probability of each symbol, or that each bit is 1."""
        log_probs = self.log_probs[..., 1] if self.space.is_bits else self.log_probs
        return log_probs.exp()

    @cached_property
    def position_mask(self) -> Tensor:
        """[batch, length]: 1 up to and including the end symbol, and 0 after it."""
        if not self.space.variable_length:
            return torch.ones(self.symbols.shape, device=self.symbols.device)
        return _compute_not_ended(self.messages.detach())[:, :-1]

    @cached_property
    def lengths(self) -> Tensor:
        """[batch]: the number of symbols before the end symbol.

        With the straight-through estimator it is the sampled length, and otherwise the expected.
        """
        if not self.space.variable_length:
            return self.position_mask.sum(1)
        is_straight_through = self.settings.estimator == "straight_through"
        symbol_probabilities = self.messages if is_straight_through else self.chances
        return _compute_not_ended(symbol_probabilities)[:, 1:].sum(1)


def _compute_not_ended(symbol_probabilities: Tensor) -> Tensor:
    """Return [batch, length + 1]: the probability of no end symbol before each position.

    Args:
        symbol_probabilities: [batch, length, vocab_size] probabilities or one-hot symbols.
    """
    not_ended = (1 - symbol_probabilities[..., END_SYMBOL]).cumprod(1)
    return functional.pad(not_ended, (1, 0), value=1)
