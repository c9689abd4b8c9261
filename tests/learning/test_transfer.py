"""Training from a saved run: transferred, frozen and reset agents."""

import numpy as np
import pytest

from bitspeak_core.errors import BadInput
from tests.helpers.commands import load_tensors, read_log


def load_first_layer_weight(run, checkpoint):
    return load_tensors(run, "explorer.0", checkpoint)["weights/layers.0.weight"]


def assert_same_network(source_run, target_run, component):
    source_tensors = load_tensors(source_run, component)
    target_tensors = load_tensors(target_run, component)
    for name, tensor in source_tensors.items():
        if name.startswith(("weights/", "statistics/")):
            assert np.array_equal(tensor, target_tensors[name]), name


def test_transfer_frozen_explorer_to_other_env_keeps_action_of_each_message(default_run, train):
    parent_run = default_run["run"]
    child = train(env="simple_tag", from_run=parent_run, freeze="explorer")
    assert set(child["teams"]) == {"adversary", "agent"}
    assert set(child["teams"]["agent"]["against"]) == {"still", "random", "chase"}
    for team in child["teams"].values():
        assert team["carried"]["explorer"] == "all"
        assert team["carried"]["observer"].startswith("all but layers.0.")
    assert_same_network(parent_run, child["run"], "explorer.0")

    parent_actions = read_log(parent_run, "eval").groupby("received").action.first()
    rows = read_log(child["run"], "eval")
    shared_rows = rows[rows.received.isin(parent_actions.index)]
    assert len(shared_rows) > 20
    assert shared_rows.action.tolist() == parent_actions[shared_rows.received].tolist()


@pytest.mark.parametrize("seed", range(2))
def test_transfer_reset_explorer_learns_frozen_observers_language(
    default_run, train, evaluate, seed
):
    parent_run = default_run["run"]
    child = train(base={}, seed=seed, from_run=parent_run, freeze="observer", reset="explorer")
    team = child["teams"]["agent"]
    assert team["baselines"]["start"] < -25
    assert team["return_mean"] > 1.1 * default_run["teams"]["agent"]["return_mean"]
    assert_same_network(parent_run, child["run"], "observer.0")
    assert not np.array_equal(
        load_first_layer_weight(train()["run"], checkpoint=0),
        load_first_layer_weight(child["run"], checkpoint=0),
    )
    cross_play = evaluate(parent_run, explorer_from=child["run"])
    assert cross_play["teams"]["agent"]["return_mean"] == team["return_mean"]


@pytest.mark.parametrize("seed", range(2))
def test_finetune_with_mask_recovers_and_fault_is_not_inherited(default_run, train, seed):
    child = train(base={}, from_run=default_run["run"], fault="mask:3-7", seed=seed)
    team = child["teams"]["agent"]
    assert team["baselines"]["start"] < -8 < team["return_mean"]
    assert train(base={}, from_run=child["run"], ticks=0)["faults"] == []


def test_eval_explorer_from_independent_run_has_low_return(default_run, train, evaluate):
    independent_run = train({"ticks": 200, "explorer.hidden": [8]}, seed=1)["run"]
    cross_play = evaluate(default_run["run"], explorer_from=independent_run)
    assert cross_play["teams"]["agent"]["return_mean"] < -12


def test_eval_explorer_from_other_message_space_raises(default_run, train, evaluate):
    three_bit_run = train(bits=3)["run"]
    with pytest.raises(BadInput, match="expects 3 bits"):
        evaluate(default_run["run"], explorer_from=three_bit_run)


def test_eval_explorer_from_other_run_keeps_its_view_normalization(train, evaluate):
    settings = {"explorer.sees": "0-3", "worlds.scale": True}
    observer_run = train(settings | {"env_args.max_cycles": 3})["run"]
    explorer_run = train(settings, seed=1)["run"]
    # With every bit masked, the actions depend on the Explorer and its view alone.
    options = {"fault": "mask:0-7", "settings": {"env_args.max_cycles": 25}}
    actual = evaluate(observer_run, explorer_from=explorer_run, **options)["teams"]["agent"]
    expected = evaluate(explorer_run, **options)["teams"]["agent"]
    assert actual["return_mean"] == expected["return_mean"]


@pytest.mark.parametrize("seed", range(2))
def test_train_frozen_untrained_explorer_observer_learns_its_code(train, seed):
    settings = {"ticks": 300, "worlds.count": 64, "explorer.rate_scale": 1}
    result = train(settings, freeze="explorer", seed=seed)
    np.testing.assert_array_equal(
        load_first_layer_weight(result["run"], checkpoint=0),
        load_first_layer_weight(result["run"], checkpoint=-1),
    )
    assert result["teams"]["agent"]["return_mean"] > -20


def test_train_scripted_team_sends_no_messages(train):
    result = train(env="simple_tag", script={"adversary": "chase"})
    rows = read_log(result["run"])
    assert rows.sent.isna().equals(rows.team == "adversary")
    assert result["teams"]["adversary"]["vocabulary"] is None


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"env": "simple_tag", "freeze": "observer"}, "Observer does not fit"),
        ({"env": "CartPole-v1", "freeze": "explorer"}, "Explorer does not fit"),
        ({"bits": 4}, "has 8 bits"),
        ({"preset": "paper"}, "networks of the simple preset"),
        ({"bit": 4}, "no option 'bit'"),
    ],
)
def test_transfer_incompatible_options_raises(default_run, train, options, expected_error):
    with pytest.raises(BadInput, match=expected_error):
        train(from_run=default_run["run"], **options)
