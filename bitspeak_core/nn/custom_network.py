"""Building a user's network, and checking that it can be an agent."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import add_error_context

CHECK_BATCH_SIZE = 5
# Rounding may differ between two batches, by far less than this fraction of the outputs' size.
BATCH_DEPENDENCE_TOLERANCE = 1e-4


def build_custom_network(
    spec: str, factory: Callable[..., Any], input_size: int, output_size: int
) -> nn.Module:
    """Return `factory(input_size, output_size)`, after checking it in eval mode.

    Args:
        spec: names `factory` in error messages.
        factory: the user's class or function.
        input_size: the size of an input row.
        output_size: the expected size of an output row.
    """
    with add_error_context(spec):
        network = factory(input_size, output_size)
        if not isinstance(network, nn.Module) or not list(network.parameters()):
            raise BadInput(
                f"{spec}(inputs, outputs) must return a torch.nn.Module with weights, "
                f"got a {type(network).__name__} without any"
            )
        network.to(device="cpu").float().eval()
        generator = torch.Generator("cpu").manual_seed(0)
        inputs = torch.rand(CHECK_BATCH_SIZE, input_size, generator=generator, device="cpu")
        outputs = _run_check(network, inputs)
        expected_shape = (CHECK_BATCH_SIZE, output_size)
        actual = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if actual != expected_shape:
            raise BadInput(
                f"{spec} must map shape {tuple(inputs.shape)} to {expected_shape}, got {actual}"
            )
        _check_rows_independent(spec, network, inputs, outputs)
    return network


def _run_check(network: nn.Module, inputs: Tensor) -> Tensor:
    """Return the network's outputs. Every call has the same random draws."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        outputs: Tensor = network(inputs.clone())
    return outputs


def _check_rows_independent(spec: str, network: nn.Module, inputs: Tensor, outputs: Tensor) -> None:
    """Raise BadInput if the middle row's output changes with the other rows."""
    row = CHECK_BATCH_SIZE // 2
    other_inputs = 1 - inputs.square()
    other_inputs[row] = inputs[row]
    change = (_run_check(network, other_inputs)[row] - outputs[row]).abs().max()
    if change > BATCH_DEPENDENCE_TOLERANCE * outputs.abs().max():
        raise BadInput(
            f"in eval mode, the output of {spec} for one row depends on the other rows of its "
            "batch or on earlier calls, which leaks information between episodes. Use LayerNorm "
            "or BatchNorm with track_running_stats=True, and batch_first=True in sequence layers"
        )
