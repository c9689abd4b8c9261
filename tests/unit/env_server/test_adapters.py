"""Info averaging, image downsampling and the worker process count of adapted environments."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from bitspeak_core.config.schema import EnvSettings, Settings
from env_server.envs.adapters.observation_spaces import ObservationReader
from env_server.envs.adapters.team_specs import extract_info_scalars
from env_server.envs.registry import choose_process_count
from env_server.policies.random_rollout import estimate_step_times
from env_server.recording.info_means import InfoAverager


def test_info_averager_missing_flag_counts_as_false():
    averager = InfoAverager()
    infos = [{"won": np.True_, "stats": {"hits": 3, "name": "x"}}, {"stats": {"hits": 1}}, {}, None]
    averager.add(map(extract_info_scalars, infos))
    assert averager.compute_means() == {"won": 1 / 4, "stats.hits": 2}


def test_info_averager_many_nested_keys_are_all_averaged():
    averager = InfoAverager()
    info = {"episode": {"scores": {str(index): index for index in range(40)}}}
    averager.add([extract_info_scalars(info)])
    assert averager.compute_means() == {f"episode.scores.{index}": index for index in range(40)}


@given(st.integers(16, 60), st.integers(16, 60), st.sampled_from(["hw", "hwc", "chw", "khwc"]))
def test_observation_reader_large_image_is_average_pooled(height, width, axes):
    axis_sizes = {"h": height, "w": width, "c": 3, "k": 2}
    shape = [axis_sizes[axis] for axis in axes]
    reader = ObservationReader(spaces.Box(0, 255, shape, np.uint8), EnvSettings(picture_side=20))
    image = np.random.default_rng(0).integers(256, size=shape)
    part = reader.leaves[0].part
    pixels = np.zeros(part.pixel_count, np.uint8)
    reader.read(image, None, pixels)

    stride = math.ceil(max(height, width) / 20)
    assert part.shape[:2] == [math.ceil(height / stride), math.ceil(width / stride)]
    channels_last = np.moveaxis(image, [axes.index("h"), axes.index("w")], [0, 1])
    expected = channels_last[stride : 2 * stride, :stride].mean(axis=(0, 1)).ravel()
    assert np.abs(pixels.reshape(part.shape)[1, 0] - expected).max() <= 0.5


@pytest.mark.parametrize(
    ("wall_ms", "cpu_ms", "expected"),
    [
        pytest.param([90, 0.2, 0.2], [90, 0.2, 0.2], 1, id="slow first step"),
        pytest.param([2.0, 0.2, 1.5], [0.2] * 3, 1, id="fast on a loaded machine"),
        pytest.param([6.0, 2.1, 5.0], [2.0] * 3, 2, id="CPU-bound"),
        pytest.param([2.3, 2.1, 2.2], [0.1] * 3, 8, id="I/O-bound"),
    ],
)
def test_choose_process_count_only_slow_env_gets_workers(wall_ms, cpu_ms, expected):
    step_times = estimate_step_times(np.column_stack([wall_ms, cpu_ms]) / 1000)
    assert choose_process_count(Settings(env="CartPole-v1"), *step_times, cores=2) == expected
