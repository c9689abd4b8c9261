"""Users' networks, faults and metrics, and the records that a paper needs."""

import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest

import bitspeak
from bitspeak_core.run_directory.layout import RunDirectory
from tests.conftest import CUSTOM_CODE_FILE, CUSTOM_NETWORKS_FILE, EXTENSIONS_FILE
from tests.helpers.commands import (
    assert_same_run,
    list_checkpoints,
    parse_bits,
    read_log,
    run_command,
)

ROTATE_FAULT = f"{EXTENSIONS_FILE}:Rotate"
EXTENDED_SETTINGS = {
    "observer.network": f"{CUSTOM_NETWORKS_FILE}:make_batch_norm",
    "explorer.network": f"{CUSTOM_NETWORKS_FILE}:make_batch_norm",
    "observer.loss": f"{CUSTOM_CODE_FILE}:penalize_ones",
    "record.custom_metrics": f"{EXTENSIONS_FILE}:measure_usage",
    "record.metrics_every": 20,
    "fault": f"{ROTATE_FAULT}:3@20..",
    "checkpoint.ticks": 15,
    "checkpoint.keep": 10,
}


@pytest.fixture(scope="module")
def extended_result(train):
    """A run with every kind of user code. `rows` are those that its callback received."""
    rows = []
    return train(EXTENDED_SETTINGS, callback=rows.append) | {"rows": rows}


@pytest.fixture
def options(services):
    return {"services": services, "trust_code": True}


def test_resume_with_dropout_and_user_code_gives_same_run(extended_result, options, tmp_path):
    resumed_run = shutil.copytree(extended_result["run"], tmp_path / "run")
    shutil.rmtree(list_checkpoints(resumed_run)[-1])
    bitspeak.train(resume=resumed_run, report=False, progress=False, **options)
    assert_same_run(extended_result["run"], resumed_run)


def test_custom_fault_applies_from_its_start_tick(extended_result):
    rows = read_log(extended_result["run"])
    for shift, label, part in (
        (0, "", rows[rows.tick < 20]),
        (3, "extensions.py:Rotate:3", rows[rows.tick >= 20]),
    ):
        assert set(part.faults) == {label}
        assert (np.roll(parse_bits(part.sent), shift, 1) == parse_bits(part.received)).all()


def test_eval_of_run_with_custom_fault_needs_its_code_allowed(extended_result, services):
    networks = [EXTENDED_SETTINGS["observer.network"]]
    with pytest.raises(bitspeak.BadInput, match=r"--allow .*extensions\.py:Rotate"):
        bitspeak.eval(extended_result["run"], services=services, allow=networks)


def test_eval_with_custom_fault_changes_received_messages(train, evaluate, tmp_path):
    evaluate(train(ticks=5)["run"], fault=f"{ROTATE_FAULT}+mask:0", out=tmp_path)
    rows = read_log(tmp_path, "eval")
    expected = np.roll(parse_bits(rows.sent), 1, 1) * (np.arange(8) > 0)
    assert (parse_bits(rows.received) == expected).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fault": f"{ROTATE_FAULT}:x@30.."}, "bad fault 'extensions.py:Rotate:x'"),
        ({"fault": f"{EXTENSIONS_FILE}:measure_usage"}, "must be a subclass of bitspeak.faults"),
        ({"observer.device": "cuda:99"}, "'cuda:99' is not available"),
    ],
)
def test_train_with_invalid_extension_is_rejected_and_writes_nothing(
    train, settings, message, tmp_path
):
    with pytest.raises(bitspeak.BadInput, match=message):
        train(settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_metrics_have_losses_and_rates_in_effect(extended_result):
    metrics = pd.read_csv(extended_result["run"] / "metrics.csv")
    assert (metrics.explorer_loss > 0).all()
    assert (metrics.observer_custom_loss > 0).all()
    assert metrics.explorer_custom_loss.isna().all()
    # A custom network's rate is constant for half of this run.
    assert metrics.observer_learning_rate[0] == pytest.approx(0.003)
    assert metrics.explorer_learning_rate[2] == pytest.approx(0.003 * 2 / 60)
    assert list(extended_result["rows"][0]) == list(metrics.columns)


def test_custom_metrics_equal_those_of_probe_log(extended_result):
    run = extended_result["run"]
    probes = read_log(run, "probe")
    expected = [parse_bits(probes[probes.tick == tick].sent).mean() for tick in (20, 40, 60)]
    assert pd.read_csv(run / "metrics.csv").nonzero_fraction.tolist() == pytest.approx(expected)
    final_values = extended_result["teams"]["agent"]["custom_metrics"]
    assert final_values["nonzero_fraction"] == pytest.approx(expected[-1])


def test_report_plots_topsim_and_custom_metrics(extended_result):
    run = extended_result["run"]
    bitspeak.analyze(run)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "nonzero_fraction over training" in page
    curve = pd.read_csv(next(run.rglob("topsim.csv")))
    assert curve.tick.tolist()[-3:] == [20, 40, 60]
    rows = read_log(run, "probe").query("tick == 60")
    expected = bitspeak.metrics.topsim(rows.sent.tolist(), rows.observation.tolist())
    assert curve.topsim.iloc[-1] == pytest.approx(expected, abs=1e-6)


def test_methods_give_networks_rates_and_samples(extended_result):
    text = (extended_result["run"] / "methods.md").read_text(encoding="utf-8")
    observer_weight_count = (4 * 64 + 64) + 2 * 64 + (64 * 8 + 8)
    assert f"`custom_networks.py:make_batch_norm` | {observer_weight_count} | 0.003 |" in text
    assert "480 environment steps" in text
    assert "straight-through" in text


def test_eval_and_load_at_earlier_checkpoint_use_its_weights(extended_result, options):
    run = extended_result["run"]
    probes = read_log(run, "probe")
    first_rows = probes[probes.tick == 0]
    with bitspeak.load(run, checkpoint=0, **options) as pair:
        assert pair.say(first_rows.observation.tolist()) == first_rows.sent.tolist()
    assert first_rows.sent.tolist() != probes[probes.tick == 60].sent.tolist()

    result = bitspeak.eval(run, checkpoint=15, baselines=False, progress=False, **options)
    assert (result["tick"], result["faults"]) == (15, [])
    with pytest.raises(bitspeak.BadInput, match=r"\(0, 15, 30, 45, 60\), got 7"):
        bitspeak.eval(run, checkpoint=7, **options)


def test_print_config_is_config_file_of_same_settings(train, service_options, tmp_path):
    arguments = ["--env=CartPole-v1", "--ticks=1", "--set=record.episodes=2", *service_options]
    text = run_command("train", "--print-config", *arguments, cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == []
    layers = {line.split()[0]: line.split()[-1] for line in text.splitlines()}
    assert [layers[key] for key in ("ticks", "preset", "bits")] == ["user", "preset", "algorithm"]
    assert tomllib.loads(text)["learning"]["discount"] == 0.99

    config = tmp_path / "printed.toml"
    config.write_text(text, encoding="utf-8")
    runs = [
        train(base={}, config=config)["run"],
        train(base={"record.episodes": 2, "checkpoint.seconds": 8}, env="CartPole-v1", ticks=1)[
            "run"
        ],
    ]
    assert RunDirectory(runs[0]).read_settings() == RunDirectory(runs[1]).read_settings()
