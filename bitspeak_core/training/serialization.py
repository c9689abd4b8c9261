"""Serialization of a state dict, a tree of arrays and JSON values, as one safetensors file.

Arrays become tensors named by their path, such as `weights/layers.0.bias`. All other values form
one JSON object in the file's metadata.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy

from bitspeak_core.errors import BadInput

StateDict = dict[str, Any]

ESCAPED_SEPARATOR = "\N{FULLWIDTH SOLIDUS}"  # stands for a "/" within one key of a path
HEADER_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header


def serialize_state(state: StateDict) -> bytes:
    """Return `state` as the bytes of a safetensors file."""
    arrays: dict[str, Any] = {}

    def extract_arrays(tree: StateDict, prefix: str) -> StateDict:
        """Add the tree's arrays to `arrays`, and return a copy of the tree without them."""
        json_values = {}
        for key, value in tree.items():
            path = prefix + key.replace("/", ESCAPED_SEPARATOR)
            if isinstance(value, np.ndarray):
                arrays[path] = np.asarray(value, order="C")
            elif isinstance(value, dict):
                json_values[key] = extract_arrays(value, f"{path}/")
            else:
                json_values[key] = value
        return json_values

    json_text = json.dumps(extract_arrays(state, ""), sort_keys=True)
    return safetensors.numpy.save(arrays, {"values": json_text})


@contextmanager
def deserialize_state(data: bytes) -> Iterator[StateDict]:
    """Yield the state dict in a safetensors file.

    Raises:
        BadInput: if the file is malformed, or the `with` block meets a missing key or a value of
            the wrong type or shape.
    """
    try:
        arrays = safetensors.numpy.load(data)
        state: StateDict = json.loads(_read_metadata(data).get("values", "{}"))
        for path, array in arrays.items():
            *parent_keys, name = (key.replace(ESCAPED_SEPARATOR, "/") for key in path.split("/"))
            subtree = state
            for key in parent_keys:
                subtree = subtree.setdefault(key, {})
            subtree[name] = array
        yield state
    except BadInput:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise BadInput(
            f"the saved state is not one that this service wrote for these settings: {error!r}"
        ) from None


def _read_metadata(data: bytes) -> dict[str, str]:
    header_length = int.from_bytes(data[:HEADER_LENGTH_BYTES], "little")
    header = json.loads(data[HEADER_LENGTH_BYTES : HEADER_LENGTH_BYTES + header_length])
    metadata: dict[str, str] = header.get("__metadata__", {})
    return metadata


def copy_arrays_into(destination: StateDict, source: StateDict) -> None:
    """Overwrite, in place, each array of `destination` with its counterpart in `source`."""
    for name, array in destination.items():
        if isinstance(array, dict):
            copy_arrays_into(array, source[name])
        elif array.shape != source[name].shape:
            raise ValueError(f"{name} must have shape {array.shape}, got {source[name].shape}")
        else:
            array[...] = source[name]
