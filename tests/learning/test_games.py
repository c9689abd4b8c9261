"""The reconstruction and referential games, and custom environments with views and labels."""

import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

import bitspeak
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import RunDirectory
from tests.conftest import CUSTOM_CODE_FILE, ENVS_FILE
from tests.helpers.commands import (
    assert_same_run,
    list_checkpoints,
    parse_bits,
    read_log,
    read_run_record,
    run_command,
)

SMALL_GAME_SETTINGS = {
    "env_args.attributes": 3,
    "env_args.values": 5,
    "record.episodes": 1000,
    "ticks": 300,
}
SHORT_SETTINGS = SMALL_GAME_SETTINGS | {"ticks": 20, "learning.batch": 32, "record.episodes": 50}
VARIABLE_LENGTH_SETTINGS = {"symbols": 8, "length": 4, "variable_length": True, "length_cost": 0.1}
SUMS_ENV = f"{CUSTOM_CODE_FILE}:Sums"


@pytest.fixture(scope="module")
def reconstruction_run(train):
    return train(base=SMALL_GAME_SETTINGS, env="reconstruction", bits=12)


@pytest.fixture(scope="module")
def zipf_run(train):
    """Return a run with variable-length messages and Zipf-distributed items."""
    settings = {
        "env_args.attributes": 1,
        "env_args.values": 20,
        "env_args.frequencies": "zipf",
        "ticks": 400,
    }
    return train(
        settings | VARIABLE_LENGTH_SETTINGS, base=SMALL_GAME_SETTINGS, env="reconstruction"
    )


@pytest.fixture(scope="module")
def referential_run(train, tmp_path_factory):
    """Return a run on items from a CSV file, which is deleted after training."""
    items = itertools.product(
        ["red", "green", "blue", "grey"], ["box", "ball", "cone"], range(1, 6)
    )
    path = tmp_path_factory.mktemp("items") / "items.csv"
    pd.DataFrame(items, columns=["colour", "shape", "size"]).to_csv(path, index=False)
    result = train(
        base={"env_args.items": str(path), "record.episodes": 500, "ticks": 300}, env="referential"
    )
    path.unlink()
    return result


def read_observations(run, log_name):
    return np.stack(read_log(run, log_name).observation)


def test_reconstruction_generalizes_to_held_out_items(reconstruction_run):
    team = reconstruction_run["teams"]["agent"]
    held_out = team["held_out"]
    assert team["return_mean"] > 0.99
    assert team["return_interval"][0] < 0.999
    assert team["baselines"]["shuffle"] < 0.03
    assert held_out["return_mean"] > 0.9
    assert held_out["items"] == 12
    assert held_out["gap"] == team["return_mean"] - held_out["return_mean"]


def test_eval_held_out_split_uses_items_absent_from_training(
    reconstruction_run, evaluate, tmp_path
):
    run = reconstruction_run["run"]
    team = evaluate(run, settings={"env_args.split": "held_out"}, out=tmp_path)["teams"]["agent"]
    assert team["return_mean"] == reconstruction_run["teams"]["agent"]["held_out"]["return_mean"]
    assert team["return_mean"] > 0.9
    assert "held_out" not in team
    held_out_items = set(map(tuple, read_observations(tmp_path, "eval")))
    training_items = set(map(tuple, read_observations(run, "train")))
    assert len(held_out_items) == 12
    assert held_out_items.isdisjoint(training_items)


def test_reconstruction_attribute_accuracy_matches_log(train):
    result = train(base=SHORT_SETTINGS, env="reconstruction")
    rows = read_log(result["run"], "eval")
    predictions = np.column_stack(np.unravel_index(rows.action, [5] * 3))
    is_correct = predictions == np.stack(rows.observation)
    accuracies = list(result["teams"]["agent"]["info"].values())
    assert accuracies == pytest.approx(is_correct.mean(axis=0))
    assert (is_correct.all(axis=1) == rows.reward).all()
    assert 0.2 < is_correct.mean() < 1


def test_eval_other_split_seed_omits_held_out_score(reconstruction_run, evaluate):
    result = evaluate(reconstruction_run["run"], settings={"env_args.split_seed": 1})
    assert "held_out" not in result["teams"]["agent"]
    assert "other items" in result["notes"][0]


def test_eval_held_out_items_of_other_split_raises(reconstruction_run, evaluate):
    settings = {"env_args.split": "held_out", "env_args.split_seed": 1}
    with pytest.raises(BadInput, match="trained on another split"):
        evaluate(reconstruction_run["run"], settings=settings)


def test_train_from_run_with_other_split_warns_of_overlap(reconstruction_run, train):
    child = train({"env_args.held_out": 0.3}, base={"ticks": 0}, from_run=reconstruction_run["run"])
    assert any("may have seen" in note for note in child["notes"])


def test_referential_too_few_items_for_split_adds_note(train):
    result = train({"env_args.candidates": 10, "ticks": 1}, env="referential")
    assert "held_out" not in result["teams"]["agent"]
    assert "No item is held" in result["notes"][0]


def test_length_cost_several_attributes_keeps_accuracy(train):
    settings = {"variable_length": True, "length_cost": 0.1, "record.episodes": 500}
    team = train(base=settings, env="reconstruction", symbols=8, length=4)["teams"]["agent"]
    assert team["return_mean"] > 0.95
    assert team["mean_length"] < 3.8


def test_pair_choices_csv_items_returns_attribute_values(train, services, tmp_path):
    items = [[colour, shape] for colour in ("red", "Green") for shape in ("box", "ball")]
    path = tmp_path / "items.csv"
    path.write_text("\n".join(",".join(row) for row in [["colour", "shape"], *items]))
    run = train(base={"env_args.items": str(path), "ticks": 60}, env="reconstruction")["run"]
    with bitspeak.load(run, services=services) as pair:
        assert pair.choices(pair.act(pair.say(items))).tolist() == items
        with pytest.raises(BadInput, match=r"its length is 3.* dicts with colour, shape"):
            pair.say([["first", "red", "box"]])


def test_reconstruction_narrow_channel_reaches_capacity_bound(train):
    settings = {"env_args.attributes": 8, "env_args.values": 2, "env_args.shown": 4}
    team = train(base=settings, env="reconstruction", bits=2)["teams"]["agent"]
    assert team["return_mean"] == pytest.approx(0.25, abs=0.015)
    assert "held_out" not in team


def test_referential_csv_items_learns(referential_run):
    team = referential_run["teams"]["agent"]
    assert team["return_mean"] > 0.95
    assert "accuracy.colour" in team["info"]
    assert team["baselines"]["shuffle"] == pytest.approx(0.2, abs=0.07)


def test_eval_and_train_deleted_items_file_use_stored_copy(referential_run, evaluate, train):
    run = referential_run["run"]
    expected = referential_run["teams"]["agent"]
    same_candidates = evaluate(run, settings={"env_args.candidates": 5})["teams"]["agent"]
    assert same_candidates["held_out"] == expected["held_out"]
    more_candidates = evaluate(run, settings={"env_args.candidates": 20})["teams"]["agent"]
    assert more_candidates["return_mean"] > 0.8
    child = train(base={"ticks": 0}, from_run=run)["teams"]["agent"]
    assert child["return_mean"] == expected["return_mean"]


def test_analyze_referential_names_target_attributes_only(referential_run):
    analysis = bitspeak.analyze(referential_run["run"])["teams"]["agent"]
    assert all("candidates" not in (bit["rule"] or "") for bit in analysis["by_bit"])
    assert "colour is" in RunDirectory(referential_run["run"]).report.read_text()


def test_length_cost_zipf_items_gives_frequent_items_shorter_messages(zipf_run):
    rows = read_log(zipf_run["run"], "eval")
    lengths = rows.sent.map(json.loads).map(len)
    team = zipf_run["teams"]["agent"]
    assert team["return_mean"] > 0.95
    assert team["mean_length"] == lengths.mean() < 1.6
    assert lengths[rows.action < 3].mean() < lengths[rows.action > 10].mean()

    analysis = bitspeak.analyze(zipf_run["run"])["teams"]["agent"]
    assert analysis["mean_length"] == lengths.mean()
    assert analysis["vocabulary"] == rows.sent.nunique()
    assert "Length by frequency" in RunDirectory(zipf_run["run"]).report.read_text()


def test_stress_symbol_messages_applies_symbol_faults(zipf_run, service_options, tmp_path):
    output = run_command(
        "stress", zipf_run["run"], *service_options, "--episodes=300", "--out", tmp_path
    ).stdout
    returns = pd.read_csv(tmp_path / "stress.csv").set_index("fault").return_mean
    assert returns["none"] > returns["swap:0.1"] > returns["swap:0.5"]
    assert "symbol masked alone" in output


def test_analyze_swapped_symbols_reports_message_error_rate(zipf_run, evaluate, tmp_path):
    evaluate(zipf_run["run"], fault="swap:0.2", out=tmp_path)
    rows = read_log(tmp_path, "eval")
    analysis = bitspeak.analyze(tmp_path, report=False)["teams"]["agent"]
    error_rate = analysis["channel"]["message_error_rate"]
    assert error_rate == pytest.approx((rows.sent != rows.received).mean())
    assert error_rate > 0.2


@pytest.mark.parametrize("estimator", ["exact", "reinforce"])
@pytest.mark.parametrize("message_space", [{"bits": 4}, {"symbols": 4, "length": 2}], ids=str)
def test_train_each_estimator_learns(train, estimator, message_space):
    settings = {
        "observer.estimator": estimator,
        "env_args.attributes": 1,
        "env_args.values": 6,
        "ticks": 120,
    }
    result = train(message_space | settings, base=SMALL_GAME_SETTINGS, env="reconstruction")
    assert result["teams"]["agent"]["return_mean"] > 0.8


def test_resume_symbols_with_faults_gives_same_run(train, services):
    settings = VARIABLE_LENGTH_SETTINGS | {
        "fault": "swap:0.1+burst:0.2,3+shuffle@15..",
        "checkpoint.ticks": 9,
    }
    run = train(settings, base=SHORT_SETTINGS, env="referential")["run"]
    resumed_run = train(settings, base=SHORT_SETTINGS, env="referential")["run"]
    shutil.rmtree(list_checkpoints(resumed_run)[-1])
    bitspeak.train(resume=resumed_run, services=services, report=False, progress=False)
    assert_same_run(run, resumed_run)


@pytest.mark.parametrize(
    ("answer", "expected_method"), [("right", "answers"), ("none", "distillation")]
)
def test_train_custom_env_with_views_selects_method_and_learns(train, answer, expected_method):
    result = train(base={"env_args.answer": answer, "ticks": 250}, env=SUMS_ENV, bits=3)
    settings = read_run_record(result["run"])["settings"]
    assert settings["learning.method"] == expected_method
    assert settings["explorer.hidden"]
    assert settings["ticks"] == 250
    team = result["teams"]["agent"]
    assert team["return_mean"] > 0.9
    assert team["baselines"]["shuffle"] < 0.5


def test_train_first_label_not_an_action_adds_note(train):
    assert "is not a valid action" in train({"env_args.answer": "words"}, env=SUMS_ENV)["notes"][0]


def test_train_later_label_outside_action_space_raises(train):
    with pytest.raises(BadInput, match="the answer 99, which is not in its action space"):
        train({"env_args.answer": "wrong"}, env=SUMS_ENV)


def test_speaker_listener_numpy_backend_matches_mpe2(train):
    runs = [
        train({"worlds.backend": backend, "ticks": 30}, env="simple_speaker_listener")["run"]
        for backend in ("numpy", "pettingzoo")
    ]
    actual, expected = (read_log(run, "probe").query("tick == 0") for run in runs)
    assert set(actual.team) == {"listener"}
    assert actual.sent.nunique() <= 3
    np.testing.assert_allclose(
        np.stack(actual.observation), np.stack(expected.observation), atol=1e-6
    )
    actual_rewards, expected_rewards = (read_log(run, "untrained").reward for run in runs)
    np.testing.assert_allclose(actual_rewards, expected_rewards, atol=1e-6)


def test_observer_loss_penalizing_ones_gives_zero_bits(train, evaluate):
    settings = {"observer.loss": f"{CUSTOM_CODE_FILE}:penalize_ones", "observer.normalise": False}
    run = train(settings, base=SHORT_SETTINGS, env="reconstruction")["run"]
    assert parse_bits(read_log(run, "eval").sent).mean() < 0.05
    assert evaluate(run)["teams"]["agent"]["episodes"] == 50


def test_explorer_loss_penalizing_logits_lowers_return(train):
    baseline, penalized = (
        train(
            {"explorer.loss": loss, "ticks": 60}, base=SHORT_SETTINGS, env="reconstruction", bits=12
        )["teams"]["agent"]
        for loss in ("", f"{CUSTOM_CODE_FILE}:penalize_logits")
    )
    assert penalized["return_mean"] < baseline["return_mean"] / 2


@pytest.mark.parametrize(
    ("function_name", "expected_error"),
    [
        ("return_constant", "must return one tensor, got a float"),
        ("return_detached", "must return a tensor that has a gradient"),
    ],
)
def test_explorer_loss_invalid_return_value_raises(train, function_name, expected_error):
    with pytest.raises(BadInput, match=expected_error):
        train({"explorer.loss": f"{CUSTOM_CODE_FILE}:{function_name}"})


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"symbols": 8}, "--symbols 8 needs --length"),
        ({"symbols": 8, "length": 2, "bits": 4}, "bits would have no effect"),
        ({"length_cost": 0.1}, "variable_length is false"),
        ({"variable_length": True}, "needs --symbols"),
        ({"env": "referential", "env_args.shown": 1}, "has no env_args.shown"),
        ({"env": "referential", "env_args.items": "no.csv"}, "cannot read .*no.csv"),
        (
            {"env": "reconstruction", "env_args.held_out": 10},
            "env_args.held_out must be .*, got 10",
        ),
        ({"explorer.sees": "2-4"}, "must select from the observation's 4 columns"),
        ({"env": SUMS_ENV, "observer.sees": "stat"}, "Did you mean 'state'"),
        ({"learning.method": "answers"}, "requires the correct action as info"),
    ],
)
def test_train_invalid_game_settings_raises(train, settings, expected_error):
    with pytest.raises(BadInput, match=expected_error):
        train(settings)


@pytest.mark.parametrize(
    "fixture_name",
    ["reconstruction_run", "zipf_run", "referential_run", "default_run", "objects_run"],
)
def test_pair_logged_observations_repeats_messages_and_actions(request, fixture_name, services):
    run = request.getfixturevalue(fixture_name)["run"]
    rows = read_log(run, "eval")
    with bitspeak.load(run, services=services, trust_code=True) as pair:
        assert pair.say(rows.observation) == pair.say(rows) == rows.sent.tolist()
        assert pair.act(rows.received, rows.observation).tolist() == rows.action.tolist()
        assert pair.say([]) == []


def test_pair_items_as_values_dicts_or_indices_are_parsed_and_validated(referential_run, services):
    target = ["red", "box", 5]
    distractors = [["blue", "ball", size] for size in (1, 2, 3)]
    with bitspeak.load(referential_run["run"], services=services) as pair:
        messages = pair.say([target])
        assert pair.say([{"colour": "Red", "shape": "box", "size": 5}]) == messages
        assert pair.say([[3, 1, 5]]) == messages
        assert pair.act(messages, [[*distractors, target, ["grey", "cone", 1]]]).tolist() == [3]

        with pytest.raises(BadInput, match=r"'size' must be one of .*, got 6"):
            pair.say([["red", "box", 6]])
        with pytest.raises(BadInput, match="cannot read"):
            pair.say([[1, 2]])
        with pytest.raises(BadInput, match="has a view"):
            pair.act(messages)
        with pytest.raises(BadInput, match="not a valid message of 8 bits"):
            pair.act(["012"], [distractors])


def test_pair_array_input_works_until_closed(reconstruction_run, services):
    with bitspeak.load(reconstruction_run["run"], services=services) as pair:
        assert pair.choices(pair.act(pair.say(np.array([[4, 0, 2]])))).tolist() == [[4, 0, 2]]
    with pytest.raises(BadInput, match="inside its block"):
        pair.say([[0, 0, 0]])


def test_pair_logged_images_repeats_messages(train, services):
    run = train({"ticks": 5, "record.episodes": 3}, env=f"{ENVS_FILE}:ImageEnv")["run"]
    rows = read_log(run, "eval")
    with bitspeak.load(run, services=services, trust_code=True) as pair:
        assert pair.say(rows.pixels) == pair.say(rows) == rows.sent.tolist()


def test_analyze_referential_uses_selected_item_as_action(train):
    run = train(base={"ticks": 100, "record.episodes": 300}, env="referential")["run"]
    rows = read_log(run, "eval")
    # Each observation holds the target and 5 candidates, with 2 attributes of 8 values each.
    items = np.stack(rows.observation).reshape(300, 6, 2)
    selected_item_ids = items[np.arange(300), 1 + rows.action] @ [8, 1]
    expected_bits = mutual_info_score(rows.sent, selected_item_ids) / np.log(2)
    estimates = bitspeak.analyze(run, report=False)["teams"]["agent"]["estimates"]
    assert estimates["action_information_bits"]["plug_in"] == pytest.approx(expected_bits)
    assert expected_bits > 4


def test_reconstruction_single_symbol_large_vocabulary_learns(train):
    result = train({"env_args.held_out": 0}, base={}, env="reconstruction", symbols=100, length=1)
    assert result["teams"]["agent"]["return_mean"] > 0.9
