"""`eval`, `stress` and `--from` restore a saved pair exactly, and reject options with no effect."""

from pathlib import Path

import pandas as pd
import pytest
from safetensors import safe_open

import bitspeak
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import RunDirectory
from tests.conftest import ENVS_FILE
from tests.helpers.commands import get_error_output, list_checkpoints, read_log, run_json_command


def read_messages_by_observation(run):
    rows = read_log(run, "eval")
    return dict(zip(map(tuple, rows.observation), rows.sent, strict=True))


def get_mean_return(result):
    return result["teams"]["agent"]["return_mean"]


def test_eval_env_override_uses_that_env(objects_run, service_options, tmp_path):
    command = ["eval", objects_run["run"], *service_options, "--no-baselines"]
    eval_directory = tmp_path / "eval"
    result = run_json_command(
        *command, "--env", f"{ENVS_FILE}:make_unseen_objects_env", "--out", eval_directory
    )
    assert get_mean_return(result) < 0.9 < get_mean_return(objects_run)
    observations = read_messages_by_observation(eval_directory).keys()
    assert len(observations - read_messages_by_observation(objects_run["run"]).keys()) == 16

    report_path = Path(bitspeak.analyze(eval_directory, out=tmp_path / "report")["report"])
    assert f"in {ENVS_FILE.name}:make_unseen_objects_env" in report_path.read_text("utf-8")

    env_args_result = run_json_command(*command, "--set", "env_args.split=test")
    assert get_mean_return(env_args_result) == get_mean_return(result)


def test_stress_env_args_override_matches_eval(objects_run, services, tmp_path):
    options = {
        "episodes": 20,
        "settings": {"env_args.split": "test"},
        "trust_code": True,
        "services": services,
        "progress": False,
    }
    stress_result = bitspeak.stress(objects_run["run"], out=tmp_path / "stress", **options)
    eval_result = bitspeak.eval(objects_run["run"], **options)
    assert get_mean_return(stress_result) == get_mean_return(eval_result) < 0.9


def test_eval_keeps_replaces_or_clears_final_faults(train, evaluate):
    result = train(fault=["mask:0@..10", "flip:0.3@50.."])
    run = result["run"]
    assert result["faults"] == ["flip:0.3"]
    assert get_mean_return(evaluate(run)) == get_mean_return(result)
    assert get_mean_return(evaluate(run, fault="none")) != get_mean_return(result)
    assert evaluate(run, fault="drop:1")["faults"] == ["drop:1"]
    with pytest.raises(BadInput, match="only training"):
        evaluate(run, fault="drop:1@5..")


def test_train_fault_starting_after_last_tick_raises(train):
    with pytest.raises(BadInput, match="would never be active"):
        train(fault="shuffle@60..")


def test_stress_partly_masked_run_identifies_used_bits(train, services, tmp_path):
    settings = {"ticks": 300, "worlds.count": 64, "explorer.rate_scale": 0.2}
    run = train(settings, bits=4, fault="mask:2-3")["run"]
    result = bitspeak.stress(run, episodes=100, out=tmp_path, services=services, progress=False)
    team = result["teams"]["agent"]
    assert {entry["bit"] for entry in team["bits_that_matter"]} == {0, 1}
    rows = pd.read_csv(result["csv"]).set_index("fault")
    assert rows.lost["mask:3"] == 0 < rows.lost["flip:0.1"] < rows.lost["flip:0.5"]
    # Bits 2 and 3 are already masked, so the first mask that lowers the return includes bit 1.
    assert team["breaking"][0]["fault"] == "mask:1-3"
    assert (rows.low < rows.return_mean).all()
    assert {path.suffix for path in tmp_path.glob("stress.*")} == {".csv", ".pdf", ".png", ".svg"}


def test_train_from_run_keeps_observation_normalization(objects_run, train):
    settings = {"ticks": 0, "env_args.split": "some_of_train"}
    child_run = train(base=settings, from_run=objects_run["run"], trust_code=True)["run"]
    child_messages = read_messages_by_observation(child_run)
    assert len(child_messages) > 10
    assert child_messages.items() <= read_messages_by_observation(objects_run["run"]).items()


def test_train_from_run_changed_normalization_raises(default_run, train):
    with pytest.raises(BadInput, match=r"trained with worlds\.scale=false"):
        train({"worlds.scale": True}, from_run=default_run["run"])


def test_train_from_run_changed_normalization_applies_to_reset_observer(default_run, train):
    child_run = train({"worlds.scale": True}, from_run=default_run["run"], reset="observer")["run"]
    assert RunDirectory(child_run).read_settings().worlds.scale
    with safe_open(list_checkpoints(child_run)[-1] / "scale.0.safetensors", "np") as file:
        assert '"enabled": true' in file.metadata()["values"]


@pytest.mark.parametrize(
    ("command", "expected_error"),
    [
        ("eval RUN --set learning.rate=1", "no effect on a pair that is already trained"),
        ("stress RUN --set bits=4", "no effect on a pair that is already trained"),
        ("stress RUN --episodes 20 --set record.episodes=30", "given twice"),
        ("eval RUN --env CartPole-v1", "does not fit"),
        ("eval RUN --env simple_spread", "learned on observations of 4 numbers"),
        ("eval RUN --script agent=still --fault flip:0.1", "changes nothing"),
        ("train --set learning.beta=1", "no effect, since learning.loss"),
        ("train --config RUN/config.toml --preset paper", "would change nothing"),
        ("train --resume RUN --seed 3", "use --from"),
        ("train --accept-changes", "is for --resume"),
    ],
)
def test_command_ineffective_or_incompatible_option_fails(
    default_run, service_options, tmp_path, command, expected_error
):
    arguments = [argument.replace("RUN", str(default_run["run"])) for argument in command.split()]
    arguments += service_options
    if "--resume" not in arguments:
        arguments += ["--out", tmp_path]
    assert expected_error in get_error_output(*arguments)
