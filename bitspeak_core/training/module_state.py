"""A module's state as NumPy arrays and JSON values, which a checkpoint stores without pickle."""

from contextlib import AbstractContextManager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bitspeak_core.errors import BadInput
from bitspeak_core.training.serialization import StateDict

EXTRA_STATE_NAME = "_extra_state"  # torch's name for the result of `get_extra_state`
COLLECTION_TYPES: dict[str, type] = {"list": list, "tuple": tuple, "set": set}


def get_layer_name(parameter_name: str) -> str:
    return parameter_name.rpartition(".")[0]


def _is_extra_state(name: str) -> bool:
    return name.rpartition(".")[2] == EXTRA_STATE_NAME


def get_arrays(module: nn.Module) -> StateDict:
    """Return the module's `state_dict` and its non-persistent buffers.

    On the CPU, the arrays share the module's memory.
    """
    entries = dict(module.named_buffers()) | module.state_dict()
    return {
        name: _encode_value(value) if _is_extra_state(name) else value.detach().cpu().numpy()
        for name, value in entries.items()
    }


def match_arrays(module: nn.Module, saved: StateDict) -> tuple[StateDict, list[str]]:
    """Return the entries of `saved` that fit `module`, and the names of the module's others.

    A layer fits completely or not at all, since a bias is useless without its matrix.
    """
    entries = module.state_dict()
    mismatched_layers = {
        get_layer_name(name)
        for name, value in entries.items()
        if name not in saved or not (_is_extra_state(name) or saved[name].shape == value.shape)
    }
    mismatched_names = [name for name in entries if get_layer_name(name) in mismatched_layers]
    names = [name for name in entries if name not in mismatched_names]
    for name, buffer in module.named_buffers():
        is_non_persistent = name not in entries and name in saved
        # If every weight fits, a buffer of another shape is a cache that has been resized.
        if is_non_persistent and (saved[name].shape == buffer.shape or not mismatched_names):
            names.append(name)
        elif is_non_persistent:
            mismatched_names.append(name)
    return {name: saved[name] for name in names}, mismatched_names


def load_arrays(module: nn.Module, arrays: StateDict) -> None:
    """Load some or all entries of `get_arrays` into `module`."""
    values = {
        name: _decode_value(array) if _is_extra_state(name) else torch.tensor(array, device="cpu")
        for name, array in arrays.items()
    }
    try:
        non_persistent_names = module.load_state_dict(values, strict=False).unexpected_keys
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    for name, buffer in list(module.named_buffers()):
        if name in non_persistent_names:
            _set_buffer(module, name, values[name].to(buffer.device))


def copy_buffers(source: nn.Module, target: nn.Module) -> None:
    """Set each buffer of `target`, such as BatchNorm's statistics, to a copy of `source`'s."""
    for name, buffer in source.named_buffers():
        _set_buffer(target, name, buffer.detach().clone())


def _set_buffer(module: nn.Module, name: str, value: Tensor) -> None:
    layer_name, _, attribute = name.rpartition(".")
    setattr(module.get_submodule(layer_name), attribute, value)


def to_tensor_like(array: Any, parameter: Tensor) -> Tensor:
    """Return a copy of `array` with the device and memory layout of `parameter`."""
    if array.shape != parameter.shape:
        raise ValueError(f"expected shape {tuple(parameter.shape)}, got {array.shape}")
    return torch.empty_like(parameter).copy_(torch.tensor(array, device="cpu"))


def copy_saved_weights(module: nn.Module) -> AbstractContextManager[None]:
    """Return a context in which autograd saves copies of the module's parameters and buffers.

    They may then change before the backward pass.
    """
    tensors = chain(module.parameters(), module.buffers())
    addresses = {tensor.untyped_storage().data_ptr() for tensor in tensors if not tensor.is_sparse}

    def pack_tensor(tensor: Tensor) -> Tensor:
        is_weight = not tensor.is_sparse and tensor.untyped_storage().data_ptr() in addresses
        return tensor.detach().clone() if is_weight else tensor.detach()

    return torch.autograd.graph.saved_tensors_hooks(pack_tensor, lambda tensor: tensor)


def _encode_value(value: object) -> StateDict:
    """Return a module's extra state as a tree of dicts that records each value's type."""
    if isinstance(value, Tensor):
        return {"type": "tensor", "value": value.detach().cpu().numpy()}
    if isinstance(value, np.ndarray | np.generic):
        return {"type": "array", "value": np.asarray(value)}
    if isinstance(value, bytes):
        return {"type": "bytes", "value": value.hex()}
    if value is None or isinstance(value, str | int | float):
        return {"type": "scalar", "value": value}
    if isinstance(value, dict):
        return {"type": "dict", "value": _encode_value(list(value.items()))}
    for type_name, collection_type in COLLECTION_TYPES.items():
        if isinstance(value, collection_type):
            collection: Any = value
            items = {str(index): _encode_value(item) for index, item in enumerate(collection)}
            return {"type": type_name, "value": items}
    raise BadInput(
        "get_extra_state must return tensors, arrays, numbers, strings, bytes or collections of "
        f"them, since checkpoints are not pickled, got a {type(value).__name__}"
    )


def _decode_value(encoded: StateDict) -> Any:
    value = encoded["value"]
    match encoded["type"]:
        case "tensor":
            return torch.tensor(value, device="cpu")
        case "array":
            return value.copy()[()]
        case "bytes":
            return bytes.fromhex(value)
        case "scalar":
            return value
        case "dict":
            return dict(_decode_value(value))
        case type_name:
            items = (_decode_value(value[str(index)]) for index in range(len(value)))
            return COLLECTION_TYPES[type_name](items)
