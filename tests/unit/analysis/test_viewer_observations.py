"""Encoding observations for the episode viewer."""

import base64
import io

import numpy as np
from PIL import Image

from analysis.report.viewer.observations import encode_observation
from bitspeak_core.run_directory.observations import ObservationPart


def test_episode_viewer_sparse_image_with_many_channels_is_visible():
    pixels = np.zeros((2, 2, 4), np.uint8)
    pixels[0, 1, 2] = 1
    row = {"observation": [], "pixels": pixels.ravel().tolist()}
    part = ObservationPart("grid", [2, 2, 4], picture=True)
    (image,) = encode_observation(row, [part], "observer", None)["images"]
    decoded_image = Image.open(io.BytesIO(base64.b64decode(image["src"].partition(",")[2])))
    assert np.asarray(decoded_image).tolist() == [[0, 255], [0, 0]]
    assert image["note"].startswith("mean of 4 channels")
