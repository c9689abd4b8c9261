"""Encoding of observations as network inputs."""

import math

import numpy as np
import torch
from torch import Tensor

from bitspeak_core.arrays import Floats, Pixels
from bitspeak_core.errors import BadInput
from protos.agents_pb2 import View
from protos.packing import unpack_observations

MAX_FEATURES = 10**6
PIXEL_SCALE = np.float32(1 / 128)


class ObservationEncoder:
    """Converts observations to flat feature vectors. It has no weights.

    Continuous values are unchanged, each categorical value becomes a scaled one-hot vector, and
    the flattened images follow.

    Args:
        vector_size: the number of floats in an observation.
        view: the image shapes, and each float's number of categories (0 if it is continuous).
        device: the device of the returned tensors.
    """

    def __init__(self, vector_size: int, view: View, device: torch.device) -> None:
        self._device = device
        category_counts = np.array(view.values or [0] * vector_size, int)
        if len(category_counts) != vector_size:
            raise BadInput(
                f"view.values must have observation_size={vector_size} entries, "
                f"got {len(category_counts)}"
            )
        self.image_shapes = [(image.height, image.width, image.channels) for image in view.pictures]
        if any(0 in shape for shape in self.image_shapes):
            raise BadInput(f"view.pictures must have no empty image, got {self.image_shapes}")

        self.vector_size = vector_size
        self.pixel_count = sum(map(math.prod, self.image_shapes))
        self.candidate_count = view.candidates
        self.has_continuous_features = not category_counts.all()
        column_counts = np.maximum(category_counts, 1)
        self._pixel_offset = int(column_counts.sum())
        self.output_size = self._pixel_offset + self.pixel_count
        if self.output_size > MAX_FEATURES:
            raise BadInput(
                f"an observation must have at most {MAX_FEATURES:,} features, "
                f"got {self.output_size:,}"
            )

        column_offsets = np.cumsum(column_counts) - column_counts
        self._is_categorical = category_counts > 0
        self._category_counts = category_counts[self._is_categorical]
        self._one_hot_offsets = column_offsets[self._is_categorical]
        self._continuous_columns = column_offsets[~self._is_categorical]
        # Like a standardized value, a one-hot column then has a mean square of about 1.
        self._one_hot_scales = np.sqrt(self._category_counts, dtype=np.float32)

    def encode_bytes(self, data: bytes, field_name: str, row_count: int | None = None) -> Tensor:
        """Return the [batch, output_size] features of packed observations.

        Args:
            data: observations in the layout of agents.proto.
            field_name: names `data` in error messages.
            row_count: the expected batch size, or None for any.
        """
        vectors, pixels = unpack_observations(
            data, self.vector_size, self.pixel_count, field_name, row_count
        )
        return self(vectors, pixels)

    def __call__(self, vectors: Floats, pixels: Pixels | None) -> Tensor:
        """Return [batch, output_size] features.

        Args:
            vectors: [batch, vector_size] continuous values and category indices.
            pixels: [batch, pixel_count] uint8 images, flattened and concatenated.
        """
        if not (self.pixel_count or len(self._category_counts)):
            return torch.from_numpy(vectors).to(self._device)

        categories = vectors[:, self._is_categorical]
        is_out_of_range = (categories < 0) | (categories >= self._category_counts)
        if is_out_of_range.any():
            row, column = np.argwhere(is_out_of_range)[0]
            raise BadInput(
                f"a categorical attribute must be from 0 to {self._category_counts[column] - 1}, "
                f"as view.values declares, got {categories[row, column]:g}"
            )

        features = np.zeros((len(vectors), self.output_size), np.float32)
        features[:, self._continuous_columns] = vectors[:, ~self._is_categorical]
        one_hot_columns = self._one_hot_offsets + categories.astype(int)
        np.put_along_axis(features, one_hot_columns, self._one_hot_scales, axis=1)
        if pixels is not None and self.pixel_count:
            np.multiply(pixels, PIXEL_SCALE, out=features[:, self._pixel_offset :])
        return torch.from_numpy(features).to(self._device)
