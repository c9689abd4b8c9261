"""Learning in `simple`, the default environment."""

import pytest

from tests.helpers.commands import read_log


@pytest.mark.parametrize("seed", range(2))
def test_train_default_settings_learns_language(default_run, train, seed):
    result = default_run if seed == 0 else train(base={}, seed=seed)
    team = result["teams"]["agent"]
    assert -7.3 < team["return_mean"] < -7.15
    assert team["verdict"]["learned"] == "yes"
    assert team["verdict"]["messages"] == "help"


@pytest.mark.parametrize("seed", range(2))
def test_train_two_bits_encodes_all_four_directions(train, seed):
    settings = {"ticks": 300, "record.episodes": 100, "record.probes": 1}
    rows = read_log(train(base=settings, bits=2, seed=seed)["run"], "eval")
    assert set(rows.action) == {1, 2, 3, 4}
