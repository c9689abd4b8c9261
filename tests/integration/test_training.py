"""`train` and `eval` from end to end: summaries, logs, the run directory and invalid input."""

import json
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from mpe2 import simple_tag_v4, simple_v3

from bitspeak_core.config.parsing import flatten_config, iter_setting_fields
from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.run_directory.log_schema import MESSAGE_LOG_SCHEMA
from bitspeak_core.training.serialization import serialize_state
from orchestrator.evaluation.baselines import BaselineEvaluator
from orchestrator.processes.session import open_session
from orchestrator.runs.configuration import build_settings
from tests.helpers.commands import (
    QUICK_SETTINGS,
    assert_same_run,
    format_set_options,
    get_error_output,
    read_log,
    read_run_record,
    run_json_command,
    run_subprocess,
)


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_summary_default_run_matches_evaluation_log(default_run):
    team = default_run["teams"]["agent"]
    assert team["baselines"]["still"] == pytest.approx(-32.9, abs=0.05)
    assert team["baselines"]["shuffle"] < team["baselines"]["still"]
    rows = read_log(default_run["run"], "eval")
    returns = rows.groupby("episode").reward.sum()
    assert team["return_mean"] == pytest.approx(returns.mean())
    assert team["return_std"] == pytest.approx(returns.std(ddof=0))
    assert team["vocabulary"] == rows.sent.nunique()
    assert sorted(set(rows.episode_seed)) == list(range(1000))
    assert not rows.explored.any()


def test_run_directory_finished_run_records_state_and_every_setting(default_run):
    run = default_run["run"]
    assert read_run_record(run)["state"] == "finished"
    config = flatten_config(tomllib.loads((run / "config.toml").read_text()))
    assert set(config) == {name for name, _ in iter_setting_fields()} - {"env_args", "script"}


@pytest.mark.parametrize("log_name", ["train", "eval", "untrained", "probe"])
def test_message_log_follows_schema_and_opens_in_polars_and_duckdb(default_run, log_name):
    directory = default_run["run"] / "messages" / log_name
    rows = read_log(default_run["run"], log_name)
    assert list(rows.columns) == MESSAGE_LOG_SCHEMA.names
    assert len(pl.read_parquet(directory)) == len(rows) > 0
    assert len(duckdb.sql(f"select tick from '{directory}/*.parquet'").df()) == len(rows)
    assert not rows.duplicated(["episode", "step", "agent"]).any()


def test_training_log_has_every_step_and_matches_metrics(default_run):
    rows = read_log(default_run["run"])
    assert len(rows) == default_run["env_steps"]
    assert rows.episode_seed.between(2**30, 2**31 - 1).all()

    metrics = pd.read_csv(default_run["run"] / "metrics.csv")
    final_metrics = metrics.iloc[-1]
    final_rows = rows[rows.tick >= metrics.tick.iloc[-2]]
    final_returns = final_rows.groupby("episode").reward.sum()
    assert final_metrics.return_mean == pytest.approx(final_returns.mean())
    assert final_metrics.vocabulary == final_rows.sent.nunique()
    assert final_rows.explored.mean() == pytest.approx(final_metrics.epsilon * 7 / 8, abs=0.03)


def test_probe_observations_are_identical_across_ticks_and_runs(default_run, train):
    runs = [default_run["run"], train(seed=5, bits=3)["run"]]
    probes = [
        np.stack(tick_rows.observation)
        for run in runs
        for _, tick_rows in read_log(run, "probe").groupby("tick")
    ]
    assert len(probes) == 21 + 4
    assert all(np.array_equal(probes[0], probe) for probe in probes)


def assert_episode_replays(env, episode_rows):
    observations, _ = env.reset(seed=int(episode_rows.episode_seed.iloc[0]))
    for _, step_rows in episode_rows.groupby("step"):
        rows = list(step_rows.itertuples())
        for row in rows:
            np.testing.assert_allclose(row.observation, observations[row.agent], atol=1e-6)
        actions = {row.agent: int(row.action) for row in rows}
        observations, rewards, _, truncations, _ = env.step(actions)
        assert {row.agent: row.reward for row in rows} == pytest.approx(rewards, abs=1e-9)
        assert {row.agent: row.truncated for row in rows} == truncations


@pytest.mark.parametrize(
    ("env_name", "env_module"), [("simple", simple_v3), ("simple_tag", simple_tag_v4)]
)
def test_logged_episodes_replay_in_mpe2(train, env_name, env_module):
    run = train({"record.episodes": 3, "worlds.count": 2}, env=env_name)["run"]
    env = env_module.parallel_env()
    for log_name in ("train", "eval", "untrained"):
        for _, episode_rows in read_log(run, log_name).groupby("episode"):
            assert_episode_replays(env, episode_rows)


def test_train_numpy_backend_matches_mpe2(train):
    actual, expected = (
        read_log(train({"worlds.backend": backend})["run"]).drop(columns="observation")
        for backend in ("numpy", "pettingzoo")
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("bits", [1, 9, 256])
def test_train_any_bit_count_logs_messages_of_that_length(train, bits):
    rows = read_log(train(bits=bits)["run"])
    assert rows.sent.str.fullmatch(f"[01]{{{bits}}}").all()
    assert rows.sent.nunique() > 1


@pytest.mark.parametrize(
    ("bits", "expected_return", "expected_vocabulary"), [(8, -51.17, 33), (16, -52.09, 238)]
)
def test_evaluation_published_weights_matches_reference_results(
    reference_directory, services, bits, expected_return, expected_vocabulary
):
    published = json.loads((reference_directory / f"weights-{bits}bit.json").read_text())
    statistics = {"mean": np.zeros(bits, np.float32), "variance": np.ones(bits, np.float32)}
    states = {}
    for role in ("observer", "explorer"):
        weights = {
            f"layers.{index}.{name}": np.array(layer[name], np.float32).T
            for index, layer in enumerate(published[role])
            for name in ("weight", "bias")
        }
        states[f"{role}.0"] = serialize_state({"weights": weights, "statistics": statistics})
    with open_session(services, build_settings({"preset": "paper", "bits": bits})) as session:
        assert not any(part.fresh for part in session.load_state(states, True).parts.values())
        evaluation = BaselineEvaluator(session, episodes=1000).run_episodes()["agent"]
    assert evaluation.mean_return == pytest.approx(expected_return, abs=0.05)
    assert abs(evaluation.vocabulary - expected_vocabulary) <= 2


def test_eval_repeats_final_evaluation_and_modifies_no_file(default_run, service_options):
    run = default_run["run"]
    modification_times = get_modification_times(run)
    assert run_json_command("eval", run, *service_options)["teams"] == default_run["teams"]
    assert get_modification_times(run) == modification_times


def test_eval_with_seed_and_script_logs_requested_episodes(default_run, evaluate, tmp_path):
    result = evaluate(
        default_run["run"], seed=2000, episodes=1003, script={"agent": "chase"}, out=tmp_path
    )
    rows = read_log(tmp_path, "eval")
    assert (rows.episode_seed == (2000 * 10**6 + rows.episode) % 2**30).all()
    assert len(rows) == 1003 * 25
    assert rows.sent.isna().all()
    assert result["teams"]["agent"]["vocabulary"] is None
    assert -15 < result["teams"]["agent"]["return_mean"] < -7


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("--set learning.rat=1", "Did you mean 'learning.rate'"),
        ("--set rate=1", "Did you mean 'learning.rate'"),
        (
            "--set learning.rate=fast",
            "learning.rate must be a number from 0 to 1,000,000, got 'fast'",
        ),
        ("--set learning.lr=1", "Did you mean 'learning.rate'"),
        ("--freeze observer --freeze explorer", "takes one agent"),
        ("--set bits", "KEY=VALUE"),
        ("--env simpel", "Did you mean 'simple'"),
        ("--env missing.py:make", "there is no file"),
        ("--bits 0", "bits must be an integer from 1 to 256, got 0"),
        ("--bits 4 --set bits=5", "given twice"),
        ("--preset best", "there is no preset 'best'"),
        ("--fault mask:8", "from 0 to 7 in a message of length 8, got 8"),
        ("--config missing.toml", "cannot read"),
        ("--from nowhere", "not a run directory"),
        ("--observer example.org:1", "mutual TLS"),
        ("--out .", "already holds files"),
    ],
)
def test_train_invalid_arguments_fails_before_writing_files(
    tmp_path, monkeypatch, arguments, expected_error
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("existing file")
    error_output = get_error_output("train", *arguments.split())
    assert expected_error in error_output
    assert len(error_output.splitlines()) <= 2
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_train_rejected_by_server_leaves_no_directory(train, tmp_path):
    with pytest.raises(BadInput, match="no team 'prey'"):
        train(env="simple_tag", script={"prey": "still"}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_train_divergence_fails_run(train, tmp_path, optimizer):
    with pytest.raises(BitspeakError, match="training diverged"):
        train({"learning.rate": 1e4, "learning.optimiser": optimizer}, out=tmp_path)
    assert read_run_record(tmp_path)["state"] == "failed"


def test_train_concurrent_commands_write_separate_identical_runs(tmp_path, service_options):
    arguments = ["train", *format_set_options(QUICK_SETTINGS), *service_options]
    with ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(run_json_command, *arguments, by=run_subprocess, cwd=tmp_path)
            for _ in range(2)
        ]
    first_result, second_result = (future.result() for future in futures)
    assert first_result["run"] != second_result["run"]
    assert {"env_steps", "updates", "train_seconds"} < set(first_result)
    assert_same_run(tmp_path / first_result["run"], tmp_path / second_result["run"])


def test_train_orchestrator_never_imports_torch(tmp_path, addresses):
    options = {
        "settings": QUICK_SETTINGS,
        "env_server": addresses["env"],
        "observer": addresses["observer"],
        "explorer": addresses["explorer"],
    }
    script = f"import sys, bitspeak; bitspeak.train(**{options}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"False"


def test_record_logs_empty_omits_logs_and_is_not_inherited(train):
    expected = train()
    result = train({"record.logs": []}, report=True)
    run = result["run"]
    assert result["teams"] == expected["teams"]
    assert len(read_log(run, "train")) == 0
    assert len(read_log(run, "untrained")) == 0
    assert "record.logs" in get_error_output("analyze", run, "--ticks=0..")
    assert len(read_log(train(from_run=run)["run"])) > 0
