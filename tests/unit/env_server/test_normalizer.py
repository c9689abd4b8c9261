import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bitspeak_core.run_directory.migrations import migrate_normalizer_state
from env_server.envs.base import ObservationBatch
from env_server.policies.normalizer import RunningNormalizer


def make_normalizer(is_categorical):
    return RunningNormalizer(np.array(is_categorical, bool), enabled=True)


def normalize_vectors(normalizer, vectors):
    return normalizer.normalize_observations(ObservationBatch(np.asarray(vectors))).vectors


def test_normalize_observations_matches_hand_calculation():
    normalizer = make_normalizer([False, True])
    normalizer.update_moments(np.array([[-1.0, 0], [3, 40]]))
    actual = normalize_vectors(normalizer, [[5.0, 30], [-1000, 1]])
    np.testing.assert_allclose(actual, [[2, 30], [-20 - np.log(481.5), 1]], rtol=1e-6)


def test_normalize_rewards_matches_hand_calculation():
    normalizer = make_normalizer([False, True])
    actual = [normalizer.normalize_rewards(np.array([raw])).item() for raw in (0.0, -4.0, 8.0)]
    assert actual == [0, -1, 2]


def test_normalize_observations_large_offset_keeps_variation():
    normalizer = make_normalizer([False, False])
    vectors = np.array([[1e7, -500], [1e7 + 2, 500]], np.float32)
    normalizer.update_moments(vectors)
    assert normalize_vectors(normalizer, vectors).tolist() == [[-1, -1], [1, 1]]


def test_normalize_observations_dim_image_is_scaled_until_max_pixel_rises():
    normalizer = make_normalizer([])
    image = ObservationBatch(np.zeros((1, 0)), np.array([[0, 1, 2]], np.uint8))
    normalizer.update_max_pixel(image.pixels)
    assert normalizer.normalize_observations(image).pixels.tolist() == [[0, 64, 128]]
    normalizer.update_max_pixel(np.array([[200]], np.uint8))
    assert normalizer.normalize_observations(image).pixels.tolist() == [[0, 1, 2]]


def test_load_state_dict_from_earlier_release_still_clips():
    normalizer = make_normalizer([False])
    state = normalizer.state_dict()
    del state["is_clipping"]
    migrate_normalizer_state(state)
    normalizer.load_state_dict(state)
    assert normalize_vectors(normalizer, [[1000.0]]).tolist() == [[20]]


@given(st.lists(st.integers(1, 9), min_size=2, max_size=8), st.sampled_from([0, 1, 1e4]))
def test_update_moments_across_checkpoints_matches_all_batches(batch_sizes, offset):
    rng = np.random.default_rng(0)
    batches = [
        offset + rng.normal(index, [1, 100], (size, 2)) for index, size in enumerate(batch_sizes)
    ]
    normalizer = make_normalizer([False, False])
    for batch in batches:
        state = normalizer.state_dict()
        normalizer = make_normalizer([False, False])
        normalizer.load_state_dict(state)
        normalizer.update_moments(batch)
    np.testing.assert_allclose(normalizer.mean, np.vstack(batches).mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.std, np.vstack(batches).std(axis=0), rtol=1e-5)


def test_load_state_dict_transferred_moments_skip_categorical_features():
    source = make_normalizer([False, False])
    source.update_moments(np.array([[-1.0, 0], [3, 40]]))
    target = make_normalizer([False, True])
    target.load_state_dict(source.state_dict())
    assert normalize_vectors(target, [[5.0, 3]]).tolist() == [[2, 3]]
