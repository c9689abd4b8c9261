"""What a pair learns in user-supplied environments, and what the summary reports about it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bitspeak
from analysis.io.sources import LogSource
from env_server.envs.adapters.sync_vector_env import ACTION_MASK_NOTE
from tests.conftest import CUSTOM_CODE_FILE, ENVS_FILE
from tests.helpers.commands import read_log

SWITCHES = f"{CUSTOM_CODE_FILE}:Switches"
CORRIDOR = f"{CUSTOM_CODE_FILE}:Corridor"
SHORT_SETTINGS = {"ticks": 80, "worlds.count": 16, "record.episodes": 100, "record.probes": 1}


@pytest.mark.parametrize(
    ("kind", "mask", "seed"),
    [("one", "observation", 0), ("multi", "", 1), ("multi", "info", 2), ("binary", "info", 3)],
)
def test_train_compound_and_masked_actions_are_learned_and_valid(train, kind, mask, seed):
    """The environment raises on a masked action, whichever policy selects it."""
    settings = SHORT_SETTINGS | {"env_args": {"kind": kind, "mask": mask}}
    result = train(settings, env=SWITCHES, seed=seed)
    team = result["teams"]["agent"]
    assert team["return_mean"] == 1
    assert team["baselines"]["shuffle"] + 0.2 < 1
    assert team["info"] == {"success": 1}

    expected_notes = [
        "The Observer cannot read 'hint' (Text) of the observation, so that is left out."
    ]
    if mask:
        expected_notes.append(ACTION_MASK_NOTE)
    assert result["notes"] == expected_notes

    if kind == "multi":
        team_log = LogSource(result["run"]).read_teams()["agent"]
        assert team_log.action_names[5] == "5 [0, 2]"
        assert team_log.attributes[0] == ["-1", "0", "1"]
        assert (team_log.actions == team_log.observations @ [3, 1]).all()


@pytest.mark.parametrize(
    ("options", "overrides", "bottleneck", "advice"),
    [
        ({"bits": 1}, {}, "channel", "with --bits 4"),
        ({"fault": "mask:0-7"}, {}, "channel", "under this fault"),
        (
            {},
            {"observer.rate_scale": 1e-9, "explorer.rate_scale": 1e-9},
            "training",
            "--ticks 5000",
        ),
        ({}, {"learning.rate": 0}, "training", "too early"),
    ],
)
def test_verdict_full_sight_baseline_identifies_bottleneck(
    train, evaluate, options, overrides, bottleneck, advice
):
    result = train(SHORT_SETTINGS | overrides, env=SWITCHES, **options)
    team = result["teams"]["agent"]
    assert (team["baselines"]["full_sight"] == 1) == (advice != "too early")
    assert team["verdict"]["limit"] == bottleneck
    assert advice in team["verdict"]["sentences"][-1]
    rows = read_log(result["run"], "eval")
    assert team["info"]["success"] == pytest.approx((rows.reward[rows.terminated] == 1).mean())
    assert evaluate(result["run"], trust_code=True, baselines=True)["teams"] == result["teams"]


def test_train_greedy_envs_provide_the_training_curve(objects_run):
    rows = read_log(objects_run["run"])
    fractions = rows.play.value_counts(normalize=True).to_dict()
    assert fractions == {"exploring": 5 / 8, "critic": 2 / 8, "greedy": 1 / 8}
    greedy_rows = rows[rows.play == "greedy"]
    assert not greedy_rows.explored.any()
    assert rows.explored[rows.play == "critic"].all()
    expected = greedy_rows.groupby(greedy_rows.tick // 25).reward.mean()
    metrics = pd.read_csv(objects_run["run"] / "metrics.csv")
    assert metrics.greedy_return_mean.tolist() == pytest.approx(expected.tolist())


def test_train_converged_run_stops_early_and_resume_keeps_result(objects_run, services):
    run = objects_run["run"]
    assert objects_run["tick"] == read_log(run).tick.max() + 1
    assert objects_run["tick"] < 3000
    assert "stopped" in objects_run["notes"][0]
    resumed = bitspeak.train(
        resume=run, trust_code=True, report=False, progress=False, services=services
    )
    assert resumed["teams"] == objects_run["teams"]


def test_train_late_large_cue_and_reward_are_learned(train):
    settings = {"ticks": 500, "worlds.count": 8, "learning.batch": 128, "learning.discount": 0}
    team = train(settings, env=f"{ENVS_FILE}:make_late_cue_env")["teams"]["agent"]
    assert team["baselines"]["full_sight"] > 38  # The optimal return is 40.
    assert team["verdict"]["learned"] == "yes"
    assert team["verdict"]["messages"] == "help"


@pytest.mark.parametrize("seed", range(2))
def test_train_agents_that_terminate_early_learn_shortest_path(train, seed):
    result = train({"ticks": 300, "record.episodes": 100}, env=CORRIDOR, seed=seed)
    rows = read_log(result["run"], "eval")
    assert set(rows.action) == {4}
    trajectories = rows.groupby(["episode", "agent"])
    start_cells = np.concatenate(trajectories.observation.first().tolist())
    assert trajectories.size().tolist() == (4 - start_cells).tolist()
    assert trajectories.terminated.last().all()
    assert rows.terminated.sum() == 200
    assert result["teams"]["walker"]["return_mean"] == pytest.approx(-trajectories.size().mean())
    assert read_log(result["run"]).truncated.any()


def test_listening_perfect_reconstruction_equals_item_entropy(train):
    team = train(base={}, env="reconstruction")["teams"]["agent"]
    held_out = team["held_out"]
    assert team["return_mean"] == 1
    assert team["listening"]["bits"] == pytest.approx(np.log2(64 - held_out["items"]), abs=0.01)
    correct_count = round(held_out["return_mean"] * held_out["items"])
    expected = stats.binomtest(correct_count, held_out["items"]).proportion_ci()
    assert held_out["return_interval"] == pytest.approx(expected, abs=0.02)
