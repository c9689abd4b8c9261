"""Batch normalization of the Observer's logits, which keeps every bit and symbol in use."""

import torch
from torch import Tensor
from torch.nn import functional

from bitspeak_core.training.module_state import to_tensor_like
from bitspeak_core.training.serialization import StateDict


class LogitNormalizer:
    """Batch normalization with no weights. The target network has its own running statistics."""

    def __init__(self, logit_count: int, device: torch.device) -> None:
        # [2, logit_count]: the running mean and variance.
        self._moments = torch.zeros(2, logit_count, device=device)
        self._moments[1] = 1
        self._target_moments = self._moments.clone()

    def normalize_logits(
        self, logits: Tensor, training: bool = False, use_target: bool = False
    ) -> Tensor:
        """Return the normalized [batch, logit_count] logits.

        Args:
            logits: the network's outputs.
            training: use the batch's own statistics, and update the running ones.
            use_target: use the target network's running statistics.
        """
        mean, variance = self._target_moments if use_target else self._moments
        return functional.batch_norm(logits, mean, variance, training=training and len(logits) > 1)

    def update_target(self, target_mix: float) -> None:
        self._target_moments.lerp_(self._moments, target_mix)

    def state_dict(self) -> StateDict:
        return {
            "statistics": _get_moment_arrays(self._moments),
            "target_statistics": _get_moment_arrays(self._target_moments),
        }

    def load_state_dict(self, state: StateDict, weights_only: bool) -> None:
        target_key = "statistics" if weights_only else "target_statistics"
        for moments, key in ((self._moments, "statistics"), (self._target_moments, target_key)):
            for row, name in zip(moments, ("mean", "variance"), strict=True):
                row.copy_(to_tensor_like(state[key][name], row))


def _get_moment_arrays(moments: Tensor) -> StateDict:
    mean, variance = moments.cpu().numpy()
    return {"mean": mean, "variance": variance}
