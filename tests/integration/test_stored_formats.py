"""Run directories as each release wrote them. Every later release must open them completely."""

import json
import shutil

import pytest

import bitspeak
from bitspeak_core.run_directory.migrations import FORMAT_VERSION
from tests.conftest import STORED_CODE, STORED_RUNS
from tests.helpers.commands import (
    list_checkpoints,
    load_tensors,
    read_log,
    read_run_record,
    send_http_request,
)

FINISHED_RUNS = [
    "format-1/simple",
    "format-2/custom-network",
    "format-2/images",
    "format-2/population",
    "format-2/referential-items",
    "format-2/teammates-memory",
]
INTERRUPTED_RUN = "format-2/interrupted"
# The stored runs name this code at its original path, so `allow` must give the current one.
ALLOWED_CODE = [f"{STORED_CODE}:QuadrantEnv", f"{STORED_CODE}:make_network"]

parametrize_finished_runs = pytest.mark.parametrize("stored_run", FINISHED_RUNS, indirect=True)
parametrize_all_runs = pytest.mark.parametrize(
    "stored_run", [*FINISHED_RUNS, INTERRUPTED_RUN], indirect=True
)


@pytest.fixture
def stored_run(request, tmp_path):
    return shutil.copytree(STORED_RUNS / request.param, tmp_path / "run")


@pytest.fixture
def options(services):
    return {"services": services, "allow": ALLOWED_CODE, "progress": False}


def get_stored_summary(run):
    return read_run_record(run)["summary"]["teams"]["agent"]


def assert_same_messages_and_actions(actual, expected):
    for column in ("tick", "agent", "sent", "action", "faults"):
        assert actual[column].tolist() == expected[column].tolist()
    assert actual.reward.tolist() == pytest.approx(expected.reward.tolist())


@parametrize_finished_runs
def test_eval_stored_run_repeats_its_evaluation(stored_run, options, tmp_path):
    result = bitspeak.eval(stored_run, out=tmp_path / "eval", **options)
    expected_return = get_stored_summary(stored_run)["return_mean"]
    assert result["teams"]["agent"]["return_mean"] == pytest.approx(expected_return)
    assert_same_messages_and_actions(
        read_log(tmp_path / "eval", "eval"), read_log(stored_run, "eval")
    )


@parametrize_finished_runs
def test_stress_stored_run_starts_from_its_return(stored_run, options):
    result = bitspeak.stress(stored_run, **options)
    expected_return = get_stored_summary(stored_run)["return_mean"]
    assert result["teams"]["agent"]["return_mean"] == pytest.approx(expected_return)


@parametrize_finished_runs
def test_analyze_stored_run_counts_its_messages_and_writes_report(stored_run):
    rows = read_log(stored_run, "eval")
    if "observer" in rows:
        rows = rows[rows.observer == 0]
    result = bitspeak.analyze(stored_run)
    assert result["teams"]["agent"]["vocabulary"] == rows.sent.nunique()
    assert "Lexicon" in (stored_run / "report.html").read_text(encoding="utf-8")


@parametrize_all_runs
def test_analyze_ticks_stored_run_reads_every_training_row(stored_run):
    rows = read_log(stored_run)
    if "observer" in rows:
        rows = rows[rows.observer == 0]
    result = bitspeak.analyze(stored_run, ticks="0..", report=False)
    assert result["teams"]["agent"]["rows"] == len(rows)


@parametrize_finished_runs
def test_export_stored_run_writes_every_row_and_episode(stored_run, tmp_path):
    rows = read_log(stored_run, "eval")
    bitspeak.export(stored_run, out=tmp_path / "log.csv")
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 1 + len(rows)
    assert all(bitspeak.export(stored_run, out=tmp_path / "corpus.jsonl")["files"].values())


@parametrize_all_runs
def test_status_and_watch_stored_run_show_its_state(stored_run):
    expected = read_run_record(stored_run)
    status = bitspeak.status(stored_run)
    assert status["state"] == expected["state"]
    assert status["tick"] == expected["tick"]
    url = bitspeak.watch(stored_run)["url"]
    assert json.loads(send_http_request(url)[1])["tick"] == expected["tick"]


@parametrize_finished_runs
def test_train_config_stored_run_gives_comparable_run(stored_run, options, tmp_path):
    repeated_run = bitspeak.train(
        config=stored_run / "config.toml",
        out=tmp_path / "repeated",
        accept_changes=True,
        report=False,
        **options,
    )["run"]
    comparison = bitspeak.compare(stored_run, repeated_run)["teams"]["agent"]
    assert comparison["probe"]["observations"] > 0


@parametrize_all_runs
@pytest.mark.parametrize("role", ["observer", "explorer"])
def test_train_from_stored_run_transfers_every_weight(stored_run, role, options, tmp_path):
    child_run = tmp_path / "child"
    is_population = "observer" in read_log(stored_run)
    result = bitspeak.train(
        from_run=stored_run,
        freeze=role,
        ticks=5,
        settings={"population.replace_every": 0} if is_population else {},
        out=child_run,
        report=False,
        **options,
    )
    assert result["teams"]["agent"]["carried"][role] == "all"
    # Compared by value, since a later format may name the tensors differently.
    child_weights = [tensor.tobytes() for tensor in load_tensors(child_run, f"{role}.0").values()]
    parent_weights = {
        name: tensor
        for name, tensor in load_tensors(stored_run, f"{role}.0").items()
        if name.startswith("weights/")
    }
    assert parent_weights
    for name, tensor in parent_weights.items():
        assert tensor.tobytes() in child_weights, name


@pytest.mark.parametrize(
    "stored_run",
    ["format-2/custom-network", "format-2/population", "format-2/referential-items"],
    indirect=True,
)
def test_load_stored_run_repeats_logged_messages_and_actions(stored_run, services):
    rows = read_log(stored_run, "eval")
    if "observer" in rows:
        rows = rows[(rows.observer == 0) & (rows.explorer == 0)]
    observations = rows.observation.tolist()
    assert observations
    with bitspeak.load(stored_run, allow=ALLOWED_CODE, services=services) as pair:
        assert pair.say(observations) == rows.sent.tolist()
        assert pair.act(rows.received.tolist(), observations).tolist() == rows.action.tolist()


@parametrize_all_runs
def test_resume_stored_run_from_earlier_checkpoint_repeats_its_log(stored_run, options):
    expected_rows = read_log(stored_run)
    shutil.rmtree(list_checkpoints(stored_run)[-1])
    tick = int(list_checkpoints(stored_run)[-1].name.removeprefix("tick-"))
    result = bitspeak.train(resume=stored_run, accept_changes=True, report=False, **options)
    assert f"Restored the checkpoint of tick {tick}." in result["notes"]
    assert_same_messages_and_actions(read_log(stored_run)[: len(expected_rows)], expected_rows)


@pytest.mark.parametrize("stored_run", [INTERRUPTED_RUN], indirect=True)
def test_resume_interrupted_run_finishes(stored_run, options):
    result = bitspeak.train(resume=stored_run, accept_changes=True, report=False, **options)
    assert "Restored the checkpoint of tick 45." in result["notes"]
    assert read_run_record(stored_run)["state"] == "finished"
    assert read_log(stored_run).tick.unique().tolist() == list(range(90))


@pytest.mark.parametrize("stored_run", ["format-1/simple"], indirect=True)
def test_resume_format_1_run_needs_no_flag_and_names_its_version(stored_run, options):
    shutil.rmtree(list_checkpoints(stored_run)[-1])
    result = bitspeak.train(resume=stored_run, report=False, **options)
    assert "bitspeak was 0.1.0" in result["notes"][1]


@pytest.mark.parametrize("stored_run", [INTERRUPTED_RUN], indirect=True)
def test_status_newer_format_raises(stored_run):
    newer_record = read_run_record(stored_run) | {"format_version": FORMAT_VERSION + 1}
    (stored_run / "run.json").write_text(json.dumps(newer_record))
    with pytest.raises(bitspeak.BadInput, match="newer bitspeak"):
        bitspeak.status(stored_run)
