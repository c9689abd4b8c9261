"""Teams whose observations are images alone, so that their vector observations have 0 columns."""

import pytest

from tests.conftest import ROOT
from tests.helpers.commands import read_log

IMAGE_TEAM_ENV = f"{ROOT / 'tests' / 'fixtures' / 'image_team.py'}:ImageTeamEnv"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"explorer.sees": "all"},
        {"observer.memory": 4, "explorer.memory": 4},
        {"population.observers": 2, "population.explorers": 2},
    ],
    ids=["no view", "view", "memory", "population"],
)
def test_train_image_team_with_teammate_messages_learns(train, settings):
    common_settings = {"env": IMAGE_TEAM_ENV, "hears": "teammates", "ticks": 80}
    result = train(common_settings | settings)
    assert result["teams"]["agent"]["return_mean"] > 0.9
    assert {len(messages) for messages in read_log(result["run"], "eval").heard} == {1}
