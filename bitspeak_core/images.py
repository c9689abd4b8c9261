"""Preprocessing of image observations."""

import math

import numpy as np

from bitspeak_core.arrays import Pixels


def find_height_axis(shape: tuple[int, ...]) -> int:
    """Return the index of an image's height axis, which the width axis follows.

    Height and width are the two adjacent axes with the largest area. The rest are channels.
    """
    return max(range(len(shape) - 1), key=lambda axis: shape[axis] * shape[axis + 1])


def to_uint8_image(value: object) -> Pixels:
    """Return `value` as a uint8 array. Raise ValueError if that would change a pixel."""
    image = np.asarray(value)
    if image.dtype != np.uint8 and not np.array_equal(image, image.astype(np.uint8)):
        raise ValueError("every pixel must be an integer from 0 to 255")
    return image.astype(np.uint8, copy=False)


def downscale_image(image: Pixels, max_side: int) -> Pixels:
    """Return `image` as [height, width, channels], average-pooled by an integer factor.

    Args:
        image: an array with two adjacent spatial axes, and any channel axes around them.
        max_side: the maximum height and width of the result, or 0 for no limit.
    """
    height_axis = find_height_axis(image.shape)
    image = np.moveaxis(image, (height_axis, height_axis + 1), (0, 1))
    height, width = image.shape[:2]
    image = image.reshape(height, width, -1)
    factor = math.ceil(max(height, width) / max_side) if max_side else 1
    if factor == 1:
        return image
    height_padding = -height % factor
    width_padding = -width % factor
    if height_padding or width_padding:
        image = np.pad(image, [(0, height_padding), (0, width_padding), (0, 0)], mode="edge")
    row_sums = image.reshape(-1, factor, *image.shape[1:]).sum(axis=1, dtype=np.uint32)
    block_sums = sum(row_sums[:, offset::factor] for offset in range(factor))
    block_area = factor**2
    rounded_means = (block_sums + block_area // 2) // block_area
    return np.asarray(rounded_means, np.uint8)
