"""Reading a run's observations as attributes, named features and images."""

import numpy as np
import pytest

import bitspeak
from analysis.io.sources import LogSource
from tests.conftest import ENVS_FILE
from tests.helpers import reference_metrics
from tests.helpers.commands import parse_bits, read_log, read_run_record


def test_analyze_discrete_observation_measures_attributes(objects_run, tmp_path):
    assert read_run_record(objects_run["run"])["observations"]["agent"][0]["values"] == [4, 4, 4]
    result = bitspeak.analyze(objects_run["run"], report=False)
    rows = read_log(objects_run["run"], "eval")
    attributes = np.stack(rows.observation)
    expected = reference_metrics.compute_information_gap(parse_bits(rows.sent), attributes)
    assert result["teams"]["agent"]["posdis"] == pytest.approx(expected) and result["notes"] == []
    bitspeak.export(objects_run["run"], out=tmp_path / "log.csv")
    exported = bitspeak.analyze(tmp_path / "log.csv", report=False)
    assert exported["teams"]["agent"]["posdis"] == pytest.approx(result["teams"]["agent"]["posdis"])


@pytest.mark.parametrize("flatten", [False, True])
def test_source_dict_observation_names_each_feature(train, tmp_path, flatten):
    run = train({"worlds.flatten": flatten}, env=f"{ENVS_FILE}:Mixed", report=not flatten)["run"]
    record = LogSource(run).read_teams()["agent"]
    observations = np.stack(read_log(run, "eval").observation)
    assert record.feature_names == ["colour", "place[0]", "place[1]", "switches[0]", "switches[1]"]
    assert record.attributes == {0: ["1", "2", "3"], 3: ["0", "1"], 4: ["0", "1"]}
    if flatten:
        assert len(LogSource(run, one_hot=False).read_teams()["agent"].feature_names) == 9
        bitspeak.export(run, out=tmp_path / "log.csv")
        assert "are one-hot" in bitspeak.analyze(tmp_path / "log.csv", report=False)["notes"][0]
        observations = np.column_stack(
            [1 + observations[:, :3].argmax(1), observations[:, [3, 4, 6, 8]]]
        )
    np.testing.assert_array_equal(record.observations, observations - [1, 0, 0, 0, 0])


def test_source_wide_observation_keeps_varying_features(train):
    run = train({"env_args.size": 1001}, env=f"{ENVS_FILE}:Cue", report=True)["run"]
    assert LogSource(run).read_teams()["agent"].feature_names == [
        "observation[0]",
        "observation[1]",
    ]


def test_source_image_keeps_every_pixel_unless_pooled(train):
    settings = {"ticks": 3, "worlds.count": 2, "learning.memory": 50, "record.probes": 1}
    run = train(settings, env=f"{ENVS_FILE}:ImageEnv", report=True)["run"]
    images = np.stack(read_log(run, "eval").pixels)
    is_varying = np.ptp(images, axis=0) > 0
    np.testing.assert_array_equal(
        LogSource(run).read_teams()["agent"].observations, images[:, is_varying]
    )
    record = LogSource(run, pool=256).read_teams()["agent"]
    assert (
        len(record.feature_names) <= 256 and record.feature_names[0] == "observation[0:14, 0:7, 0]"
    )
    corner = images.reshape(-1, 84, 84, 3)[:, :14, :7, 0].mean(axis=(1, 2))
    np.testing.assert_allclose(record.observations[:, 0], corner, rtol=1e-5)
