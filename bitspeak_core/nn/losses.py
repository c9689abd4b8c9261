"""Losses that more than one network uses."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from bitspeak_core.config.schema import LearningSettings
from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import CodeAllowlist, add_error_context


def compute_td_loss(
    values: Tensor, targets: Tensor, settings: LearningSettings, action_count: int
) -> Tensor:
    """Return DQN's elementwise squared or Huber loss (Mnih et al. 2015).

    Args:
        values: [..., batch] predicted values of the actions that were taken.
        targets: [..., batch] TD targets.
        settings: `loss` selects the function, and `beta` is the Huber threshold.
        action_count: divides the loss if `settings.loss_per_action` is set.
    """
    if settings.loss == "mse":
        loss = functional.mse_loss(values, targets, reduction="none")
    else:
        loss = functional.smooth_l1_loss(values, targets, beta=settings.beta, reduction="none")
    return loss / action_count if settings.loss_per_action else loss


def compute_scale_loss(scales: Tensor, absolute_errors: Tensor) -> Tensor:
    """Return mean(log(scale) + absolute_error / scale).

    This is a Laplace distribution's negative log-likelihood, up to a constant. It is minimal where
    each scale is the mean absolute error.

    Args:
        scales: [batch] predicted positive scales.
        absolute_errors: [batch] observed magnitudes.
    """
    return scales.log().addcdiv(absolute_errors, scales).mean()


def load_custom_loss(spec: str, allowlist: CodeAllowlist) -> Callable[[object], Tensor] | None:
    """Return a wrapper that validates and averages a user's loss, or None if `spec` is empty.

    Args:
        spec: `file.py:name` or `module:name` of a function from an agent's output to a tensor.
        allowlist: the user code that this service may run.
    """
    if not spec:
        return None
    loss_function = allowlist.load(spec)

    def compute_custom_loss(batch: object) -> Tensor:
        with add_error_context(spec):
            loss = loss_function(batch)
        if not isinstance(loss, Tensor):
            raise BadInput(f"{spec} must return one tensor, got a {type(loss).__name__}")
        if not loss.requires_grad:
            raise BadInput(
                f"{spec} must return a tensor that has a gradient, got requires_grad=False. "
                "Compute the loss in torch from the batch argument"
            )
        if not loss.isfinite().all():
            raise BadInput(f"{spec} returned a loss that is NaN or infinite")
        return loss.mean()

    return compute_custom_loss
