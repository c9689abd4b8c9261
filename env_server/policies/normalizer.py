"""Normalization of one team's observations and rewards."""

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints, Pixels
from bitspeak_core.training.serialization import StateDict, copy_arrays_into
from env_server.envs.base import ObservationBatch

MAX_LINEAR_Z_SCORE = 20.0  # beyond this, a normalized feature grows logarithmically
UNIT_PIXEL = 128  # the pixel value that a network reads as 1
# A feature is constant if its standard deviation is at most this fraction of its mean.
CONSTANT_TOLERANCE = 1e-12
CLIPPING_CONSTANT_TOLERANCE = 1e-6


class RunningNormalizer:
    """Standardizes continuous features by their running mean and standard deviation.

    Args:
        is_categorical: [features] true for the categorical attributes, which are left unchanged.
        enabled: if false, observations and rewards are returned unchanged.
        source_columns: [features] the column whose statistics each feature uses. By default each
            uses its own.
    """

    def __init__(
        self, is_categorical: Bools, enabled: bool, source_columns: Ints | None = None
    ) -> None:
        self.enabled = enabled
        self._source_columns = slice(None) if source_columns is None else source_columns
        self._is_continuous = ~is_categorical
        self._has_continuous = bool(self._is_continuous.any())
        self._max_z_scores = np.where(is_categorical, np.inf, MAX_LINEAR_Z_SCORE).astype(np.float32)

        feature_count = len(is_categorical)
        self.mean = np.zeros(feature_count, np.float32)
        self.std = np.ones(feature_count, np.float32)
        self._moments = np.zeros((2, feature_count))  # the mean and variance, in float64
        self._sample_count = 0
        self.reward_scale = 0.0  # the root mean square, or 0 until there is a nonzero reward
        self._max_pixel = 0
        # True only for loaded weights that were trained on clipped outliers (see migrations.py).
        self._is_clipping = False

    def update_moments(self, vectors: Floats) -> None:
        """Merge [rows, features] observations into the statistics (Chan et al. 1979)."""
        if not (len(vectors) and self._has_continuous):
            return
        self._sample_count += len(vectors)
        batch_weight = len(vectors) / self._sample_count
        mean, variance = self._moments  # views, which are updated in place
        delta = vectors.mean(axis=0, dtype=float) - mean
        batch_variance = vectors.var(axis=0, dtype=float)
        mean += batch_weight * delta
        variance += batch_weight * (batch_variance - variance + (1 - batch_weight) * delta**2)

        continuous_mean = mean[self._is_continuous]
        continuous_std = np.sqrt(variance[self._is_continuous])
        self.mean[self._is_continuous] = continuous_mean
        self.std[self._is_continuous] = self._fill_constant_stds(continuous_mean, continuous_std)
        self.mean[:] = self.mean[self._source_columns]
        self.std[:] = self.std[self._source_columns]

    def _fill_constant_stds(self, mean: Floats, std: Floats) -> Floats:
        """Return `std`, with each constant feature assumed to have the scale of the others."""
        tolerance = CLIPPING_CONSTANT_TOLERANCE if self._is_clipping else CONSTANT_TOLERANCE
        is_varying = std > tolerance * np.abs(mean)
        if is_varying.any():
            std[~is_varying] = std[is_varying].mean()
        else:
            std[:] = np.abs(mean).max() or 1
        return std

    def update_max_pixel(self, pixels: Pixels | None) -> None:
        if pixels is not None and self._max_pixel < UNIT_PIXEL:
            self._max_pixel = max(self._max_pixel, int(pixels.max(initial=0)))

    def _rescale_pixels(self, pixels: Pixels) -> Pixels:
        """Map the maximum value seen to UNIT_PIXEL, since a grid of 0 and 1 would be too faint."""
        levels = np.interp(np.arange(256), [0, self._max_pixel, 255], [0, UNIT_PIXEL, 255])
        return np.asarray(levels.round().astype(np.uint8)[pixels])

    def normalize_observations(self, observations: ObservationBatch) -> ObservationBatch:
        """Return the observations with standardized vectors, and with dim images rescaled."""
        if not self.enabled:
            return observations
        if observations.pixels is not None and 0 < self._max_pixel < UNIT_PIXEL:
            observations = observations._replace(pixels=self._rescale_pixels(observations.pixels))
        if not self._has_continuous:
            return observations
        z_scores = (observations.vectors - self.mean) / self.std
        normalized = z_scores.clip(-self._max_z_scores, self._max_z_scores)
        excess = z_scores - normalized
        if not self._is_clipping and excess.any():
            normalized += np.sign(excess) * np.log1p(np.abs(excess))
        return observations._replace(vectors=normalized)

    def normalize_rewards(self, rewards: Floats) -> Floats:
        """Return `rewards / reward_scale`. If the scale is 0, the first nonzero reward sets it."""
        if not self.reward_scale:
            self.reward_scale = float(np.abs(rewards).max())
        if self.enabled and self.reward_scale:
            return rewards / self.reward_scale
        return rewards

    def state_dict(self) -> StateDict:
        return {
            "mean": self.mean,
            "deviation": self.std,
            "moments": self._moments,
            "enabled": self.enabled,
            "is_clipping": self._is_clipping,
            "count": self._sample_count,
            "reward": self.reward_scale,
            "max_pixel": self._max_pixel,
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Load all but the reward scale, which does not transfer to another task."""
        copy_arrays_into({"mean": self.mean, "deviation": self.std}, state)
        # A feature that was continuous in the parent run's environment may be categorical here.
        self.mean[~self._is_continuous] = 0
        self.std[~self._is_continuous] = 1
        self._moments[:] = state["moments"]
        self._sample_count = int(state["count"])
        self.enabled = bool(state["enabled"])
        self._is_clipping = bool(state["is_clipping"])
        self._max_pixel = int(state["max_pixel"])
