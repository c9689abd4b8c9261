"""Converting an environment's observations to a flat vector and flat pixels."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from bitspeak_core.arrays import Floats, Pixels
from bitspeak_core.config.schema import EnvSettings
from bitspeak_core.errors import BadInput
from bitspeak_core.images import downscale_image, find_height_axis, to_uint8_image
from bitspeak_core.run_directory.observations import ObservationPart

MIN_IMAGE_SIDE = 16  # a smaller grid is read as a vector
LARGE_IMAGE_SIDE = 100  # a larger image gets LARGE_IMAGE_NOTE
LARGE_GRID_SIZE = 1000  # a larger 3D array that is not an image gets FLATTENED_GRID_NOTE
MAX_EXACT_INTEGER = 16_000_000  # with any value of its space added, it is below 2**24
SUPPORTED_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
DEFAULT_PART_NAME = "observation"
UNREADABLE_PART_NOTE = (
    "The Observer cannot read '{name}' ({space_type}) of the observation, so that is left out."
)
LARGE_IMAGE_NOTE = (
    "'{name}' is read at its full size of {height} x {width} pixels. If the task needs less "
    "detail, worlds.picture_side=84 downscales it and trains faster."
)
FLATTENED_GRID_NOTE = (
    "'{name}' is read as a flat vector of {size:,} values. If it is an image, provide it as uint8 "
    "from 0 to 255, and the Observer gets a convolutional encoder."
)


class LeafSpace(NamedTuple):
    """A subspace that is not a `Dict` or a `Tuple`."""

    keys: tuple[Any, ...]  # its path through the enclosing spaces
    space: Any
    part: ObservationPart
    columns: slice  # of the pixels for an image, and else of the vector


class ObservationReader:
    """Flattens the observations of one space.

    Attributes:
        leaves: the subspaces that a network can read.
        notes: messages for the user about how the space is interpreted.
    """

    def __init__(self, space: spaces.Space[Any], settings: EnvSettings) -> None:
        self.space = space
        self.leaves: list[LeafSpace] = []
        self.notes: list[str] = []
        self._settings = settings
        self._unreadable_keys: dict[str, tuple[Any, ...]] = {}
        vector_size = 0
        pixel_count = 0
        for keys, name, subspace in _iterate_leaves(space, keys=(), name=""):
            if not self._is_readable(subspace):
                self._skip_leaf(keys, name or DEFAULT_PART_NAME, subspace)
                continue
            part = self._describe_leaf(subspace, name)
            _check_exact_integers(part)
            self._add_size_notes(part)
            if part.picture:
                columns = slice(pixel_count, pixel_count + part.pixel_count)
            else:
                columns = slice(vector_size, vector_size + part.size)
            self.leaves.append(LeafSpace(keys, subspace, part, columns))
            vector_size += part.size
            pixel_count += part.pixel_count

    def read(self, observation: Any, vector: Floats, pixels: Pixels) -> None:
        """Write `observation` into [vector_size] `vector` and [pixel_count] `pixels`."""
        for keys, space, part, columns in self.leaves:
            value = observation
            for key in keys:
                value = value[key]
            if part.picture:
                image = to_uint8_image(value).reshape(space.shape)
                pixels[columns] = downscale_image(image, self._settings.picture_side).ravel()
            elif part.values:
                vector[columns] = _encode_attributes(value, space, part)
            elif space.shape is None:
                vector[columns] = np.asarray(spaces.flatten(space, value))
            else:
                vector[columns] = np.asarray(value, vector.dtype).reshape(part.size)

    def get_unreadable_values(self, observation: Any) -> Iterator[tuple[str, Any]]:
        """Yield the name and value of each part that `read` leaves out."""
        for name, keys in self._unreadable_keys.items():
            with suppress(LookupError):  # `read` does not require it
                yield name, reduce(getitem, keys, observation)

    def _is_readable(self, space: Any) -> bool:
        if isinstance(space, spaces.Text | spaces.OneOf):
            return self._settings.flatten
        return isinstance(space, SUPPORTED_SPACES)

    def _skip_leaf(self, keys: tuple[Any, ...], name: str, space: Any) -> None:
        self.notes.append(UNREADABLE_PART_NOTE.format(name=name, space_type=type(space).__name__))
        self._unreadable_keys[name] = keys

    def _describe_leaf(self, space: Any, name: str) -> ObservationPart:
        flatten = self._settings.flatten
        if isinstance(space, spaces.MultiDiscrete):
            return ObservationPart(
                name or "attribute",
                shape=list(space.shape),
                values=space.nvec.ravel().tolist(),
                first=space.start.ravel().tolist(),
                one_hot=flatten,
            )
        name = name or DEFAULT_PART_NAME
        if isinstance(space, spaces.Discrete):
            return ObservationPart(
                name, shape=[], values=[int(space.n)], first=[int(space.start)], one_hot=flatten
            )
        if not flatten and _is_image_space(space):
            image = downscale_image(np.zeros(space.shape, np.uint8), self._settings.picture_side)
            return ObservationPart(name, list(image.shape), picture=True)
        shape = [spaces.flatdim(space)] if space.shape is None else list(map(int, space.shape))
        return ObservationPart(name, shape)

    def _add_size_notes(self, part: ObservationPart) -> None:
        if part.picture:
            height, width = part.shape[:2]
            if not self._settings.picture_side and min(height, width) > LARGE_IMAGE_SIDE:
                note = LARGE_IMAGE_NOTE.format(name=part.name, height=height, width=width)
                self.notes.append(note)
        elif len(part.shape) > 2 and part.size > LARGE_GRID_SIZE and not self._settings.flatten:
            self.notes.append(FLATTENED_GRID_NOTE.format(name=part.name, size=part.size))


def _iterate_leaves(space: Any, keys: tuple[Any, ...], name: str) -> Iterator[tuple[Any, str, Any]]:
    """Yield the keys, name and space of each leaf, in the order in which Gymnasium flattens."""
    if isinstance(space, spaces.Dict):
        for key, subspace in space.items():
            subspace_name = f"{name}.{key}" if name else str(key)
            yield from _iterate_leaves(subspace, (*keys, key), subspace_name)
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space):
            subspace_name = f"{name or DEFAULT_PART_NAME}[{index}]"
            yield from _iterate_leaves(subspace, (*keys, index), subspace_name)
    else:
        yield keys, name, space


def _is_image_space(space: Any) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2):
        return False
    height_axis = find_height_axis(space.shape)
    sides = space.shape[height_axis:][:2]
    return min(sides) >= MIN_IMAGE_SIDE and bool(space.high.max() == 255)


def _check_exact_integers(part: ObservationPart) -> None:
    if any(abs(start) > MAX_EXACT_INTEGER for start in part.first):
        raise BadInput(
            f"the space of '{part.name}' starts at {max(part.first, key=abs):,}, and the "
            f"log holds integers up to {MAX_EXACT_INTEGER:,} exactly. Subtract the start"
        )


def _encode_attributes(value: Any, space: Any, part: ObservationPart) -> Any:
    """Return a `Discrete` or `MultiDiscrete` value as indices counted from 0, or one-hot."""
    attributes = np.asarray(value).reshape(len(part.values)).tolist()
    indices = [attribute - start for attribute, start in zip(attributes, part.first, strict=True)]
    for index, value_count in zip(indices, part.values, strict=True):
        if not (0 <= index < value_count and index % 1 == 0):
            raise ValueError("a value is out of range")
    if part.one_hot:
        return spaces.flatten(space, np.array(attributes, int).reshape(space.shape))
    return indices
