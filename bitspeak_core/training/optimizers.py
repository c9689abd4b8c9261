"""Creating a `torch.optim` optimizer from the settings, and converting its state to arrays."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from bitspeak_core.config.schema import AgentSettings, LearningSettings, NetworkSettings
from bitspeak_core.training.module_state import get_layer_name, to_tensor_like
from bitspeak_core.training.serialization import StateDict

ADAM_BETA_2 = 0.999
NamedParameters = Mapping[str, nn.Parameter]


def create_optimizer(
    parameters: NamedParameters, settings: NetworkSettings, learning: LearningSettings
) -> torch.optim.Optimizer:
    """Return AdamW or SGD. Each parameter group has a `rate_scale` for its learning rate."""
    hidden_rate = settings.hidden_rate if isinstance(settings, AgentSettings) else 1.0
    groups = _create_parameter_groups(parameters, hidden_rate)
    if learning.optimiser == "sgd":
        return torch.optim.SGD(groups, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(
        groups,
        betas=(learning.momentum, ADAM_BETA_2),
        weight_decay=settings.weight_decay,
        fused=all(parameter.is_floating_point() for parameter in parameters.values()),
    )


def warm_up_optimizer() -> None:
    """Create and discard an optimizer. The first one in a process imports torch's compiler."""
    torch.optim.SGD([nn.Parameter(torch.zeros(1))])


def _create_parameter_groups(
    parameters: NamedParameters, hidden_rate: float
) -> list[dict[str, Any]]:
    """Return one group, or one for the last layer and one with `hidden_rate` for the others."""
    last_layer_name = get_layer_name(list(parameters)[-1])
    parameters_by_scale: dict[float, list[nn.Parameter]] = {}
    for name, parameter in parameters.items():
        rate_scale = 1.0 if get_layer_name(name) == last_layer_name else hidden_rate
        parameters_by_scale.setdefault(rate_scale, []).append(parameter)
    return [
        {"params": group_parameters, "rate_scale": rate_scale}
        for rate_scale, group_parameters in parameters_by_scale.items()
    ]


def get_arrays(optimizer: torch.optim.Optimizer, parameters: NamedParameters) -> StateDict:
    """Return the optimizer's state for each parameter that has any, by the parameter's name."""
    return {
        name: {key: tensor.cpu().numpy() for key, tensor in optimizer.state[parameter].items()}
        for name, parameter in parameters.items()
        if optimizer.state.get(parameter)
    }


def load_arrays(
    optimizer: torch.optim.Optimizer, parameters: NamedParameters, arrays: StateDict
) -> None:
    """Replace the optimizer's state by the result of `get_arrays`."""
    grouped_parameters = [
        parameter for group in optimizer.param_groups for parameter in group["params"]
    ]
    indices = {parameter: index for index, parameter in enumerate(grouped_parameters)}
    state = {}
    for name, parameter_arrays in arrays.items():
        parameter = parameters[name]
        state[indices[parameter]] = {
            key: torch.tensor(array, device="cpu")
            if key == "step"
            else to_tensor_like(array, parameter)
            for key, array in parameter_arrays.items()
        }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
