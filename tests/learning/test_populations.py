"""Populations of Observers and Explorers, and periodic resets of their members."""

import shutil

import numpy as np
import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from tests.helpers.commands import (
    assert_same_run,
    list_checkpoints,
    load_tensors,
    read_log,
    read_run_record,
)

POPULATION_SETTINGS = {"population.observers": 2, "population.explorers": 3}
GAME_SETTINGS = {
    "env_args.values": 4,
    "env_args.held_out": 0,
    "record.episodes": 300,
    "record.probes": 2,
}


@pytest.fixture(scope="module")
def unconverged_run(train):
    """Return a run that stops while its pairings still have different returns."""
    return train(base=GAME_SETTINGS | POPULATION_SETTINGS | {"ticks": 4}, env="reconstruction")


@pytest.fixture(scope="module")
def reset_run(train):
    """Return a run that resets one member every 60 ticks."""
    # At the default learning rates, a reset member learns this game before it is first logged.
    settings = {
        "population.replace_every": 60,
        "observer.rate_scale": 0.2,
        "explorer.rate_scale": 0.2,
    }
    return train(base=GAME_SETTINGS | POPULATION_SETTINGS | settings, env="reconstruction")


def test_train_population_uses_one_pair_per_episode_and_every_pair(train):
    rows = read_log(train(POPULATION_SETTINGS | {"ticks": 100}, env="simple_spread")["run"])
    assert (rows.groupby("episode")[["observer", "explorer"]].nunique() == 1).all(axis=None)
    assert len(rows.groupby(["observer", "explorer"])) == 6


@pytest.mark.parametrize(("observer", "explorer"), [(0, 0), (1, 0), (1, 2)])
def test_cross_play_return_matches_loaded_pair(unconverged_run, services, observer, explorer):
    run = unconverged_run["run"]
    cross_play = unconverged_run["teams"]["agent"]["cross_play"]
    rows = read_log(run, "eval")
    items = np.stack(rows.sort_values("episode").observation)[: cross_play["episodes"]]
    pair_rows = rows[(rows.observer == observer) & (rows.explorer == explorer)]
    with bitspeak.load(run, places=(observer, explorer), services=services) as pair:
        is_correct = (pair.choices(pair.act(pair.say(items))) == items).all(axis=1)
        assert pair.say(pair_rows.observation) == pair_rows.sent.tolist()
    assert cross_play["returns"][observer][explorer] == is_correct.mean()


def test_cross_play_worst_pair_is_retested_on_other_episodes(unconverged_run):
    cross_play = unconverged_run["teams"]["agent"]["cross_play"]
    returns = cross_play["returns"]
    assert cross_play["worst"] == np.min(returns) < np.max(returns)
    retest = cross_play["worst_retest"]
    assert returns[retest["observer"]][retest["explorer"]] == cross_play["worst"]
    assert retest["return_mean"] != cross_play["worst"]
    assert retest["return_mean"] == pytest.approx(cross_play["worst"], abs=0.15)


def test_load_member_index_out_of_range_raises(unconverged_run):
    with pytest.raises(BadInput, match="from 0 to 1"):
        bitspeak.load(unconverged_run["run"], places=(2, 0))


def test_analyze_population_selects_one_observer_and_compares_all(unconverged_run):
    run = unconverged_run["run"]
    rows = read_log(run, "eval")
    probe_rows = read_log(run, "probe").query("tick == 4")
    probe_messages = probe_rows.pivot(index="episode", columns="observer", values="sent")
    for observer in (0, 1):
        analysis = bitspeak.analyze(run, observer=observer, report=False)["teams"]["agent"]
        assert analysis["vocabulary"] == rows[rows.observer == observer].sent.nunique()
        assert analysis["rows"] == (rows.observer == observer).sum()
    assert analysis["dialects"]["agreement"] == (probe_messages[0] == probe_messages[1]).mean()


def test_analyze_unknown_observer_raises(unconverged_run):
    with pytest.raises(BadInput, match="Observer 2 sent no message"):
        bitspeak.analyze(unconverged_run["run"], observer=2, report=False)


def test_train_with_resets_converges_and_preserves_language(reset_run):
    assert reset_run["tick"] == 360
    assert reset_run["teams"]["agent"]["cross_play"]["worst"] > 0.9
    probe_rows = read_log(reset_run["run"], "probe").query("tick > 0")
    earlier_messages, final_messages = (
        tick_rows.sent.to_numpy() for _, tick_rows in probe_rows.groupby("tick")
    )
    assert (earlier_messages == final_messages).mean() > 0.5


def test_analyze_resets_shows_each_member_learning_from_scratch(reset_run):
    events = bitspeak.analyze(reset_run["run"])["teams"]["agent"]["newcomers"]["each"]
    assert [(event["role"], event["place"]) for event in events] == [
        ("explorer", 0),
        ("observer", 0),
        ("explorer", 1),
        ("observer", 1),
        ("explorer", 2),
    ]
    rows = read_log(reset_run["run"])
    for event in events:
        member_rows = rows[rows[event["role"]] == event["place"]]
        ticks_since_reset = member_rows.tick - event["tick"]
        rewards = member_rows.reward
        assert rewards[ticks_since_reset == -1].mean() > 0.6
        assert rewards[ticks_since_reset == 0].mean() < 0.6 < event["returns"][-1]
        assert event["returns"][0] == pytest.approx(rewards[ticks_since_reset.between(0, 2)].mean())

    report = (reset_run["run"] / "report.html").read_text(encoding="utf-8")
    for title in ("Cross-play", "Dialects", "Newcomers"):
        assert f"<b>{title}</b>" in report


@pytest.mark.parametrize(
    "overrides",
    [{}, {"observer.memory": 4, "explorer.memory": 3}],
    ids=["feedforward", "recurrent"],
)
def test_resume_population_gives_same_run(train, services, overrides):
    settings = {
        "ticks": 16,
        "population.replace_every": 4,
        "checkpoint.ticks": 9,
        "env_args.max_cycles": 5,
    }
    run = train(POPULATION_SETTINGS | settings | overrides, fault="flip:0.1")["run"]
    resumed_run = shutil.copytree(run, run.with_name(f"{run.name}-resumed"))
    shutil.rmtree(list_checkpoints(resumed_run)[-1])
    bitspeak.train(resume=resumed_run, services=services, report=False, progress=False)
    assert_same_run(run, resumed_run)


def test_eval_population_repeats_final_evaluation(evaluate, unconverged_run):
    result = evaluate(unconverged_run["run"], baselines=True)
    assert result["teams"]["agent"] == unconverged_run["teams"]["agent"]


def test_train_population_from_pair_copies_weights_and_child_inherits_size(train):
    pair_run = train()["run"]
    population_run = train(POPULATION_SETTINGS | {"ticks": 0}, from_run=pair_run)["run"]
    source_tensors = load_tensors(pair_run, "explorer.0")
    member_tensors = load_tensors(population_run, "explorer-2.0")
    for name, tensor in source_tensors.items():
        if name.startswith("weights"):
            assert np.array_equal(tensor, member_tensors[name])

    child_run = train({"ticks": 0}, from_run=population_run)["run"]
    assert read_run_record(child_run)["settings"]["population.explorers"] == 3


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"population.replace_every": 30, "ticks": 59}, "Give --ticks 60"),
        ({"population.replace": "observer"}, "would have no effect"),
        ({"population.replace_every": 5, "freeze": "explorer"}, "would be frozen"),
        ({"population.observers": 33}, "32"),
    ],
)
def test_train_invalid_population_settings_raises(train, settings, expected_error):
    with pytest.raises(BadInput, match=expected_error):
        train(settings)
