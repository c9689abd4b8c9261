"""Reading a log whose observations have over 1,000 features."""

import numpy as np
import pandas as pd
import pytest

from analysis.io.sources import LogSource

MESSAGES = [[1, 2], [0, 2], [2, 1], [1, 2]]


@pytest.mark.parametrize("as_columns", [False, True])
def test_source_wide_observation_keeps_every_feature(tmp_path, as_columns):
    observations = np.random.default_rng(0).normal(size=(4, 1200))
    frame = pd.DataFrame({"observation": list(observations)})
    if as_columns:
        frame = pd.DataFrame(observations).add_prefix("obs_")
    frame.assign(message=MESSAGES).to_parquet(tmp_path / "log.parquet")
    record = LogSource(tmp_path / "log.parquet").read_teams()["all"]
    np.testing.assert_array_equal(record.observations, observations)
