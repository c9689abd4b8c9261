"""`bitspeak sweep`, with real Dask clusters."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats

import bitspeak
from tests.helpers.browser import fits_viewport
from tests.helpers.commands import (
    QUICK_SETTINGS,
    assert_same_run,
    format_set_options,
    has_exited,
    list_checkpoints,
    read_run_record,
    run_command,
    run_json_command,
    start_process,
    wait_until,
)

GRID_OPTIONS = [
    "--vary=fault=none,burst:0.2,4",
    "--seeds=2",
    "--eval-fault=flip:0.5",
    *format_set_options(QUICK_SETTINGS),
]
DASK_PROGRAM = [str(Path(sys.executable).with_name("dask"))]
DASK_OPTIONS = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


def read_results(directory):
    """Return a sweep's results.csv, without the column that depends on the clock."""
    return pd.read_csv(Path(directory, "results.csv")).drop(columns="train_seconds")


def start_dask_scheduler(stack):
    """Start a scheduler that ends with `stack`, and return its address."""
    scheduler = stack.enter_context(
        start_process("scheduler", "--port=0", *DASK_OPTIONS, program=DASK_PROGRAM)
    )
    return next(line.split()[-1] for line in scheduler.stderr if "Scheduler at:" in line)


def start_dask_worker(stack, scheduler_address, directory):
    """Start and return a worker that ends with `stack`, and has its files in `directory`."""
    directory.mkdir()
    options = [scheduler_address, "--nthreads=1", "--no-nanny", *DASK_OPTIONS]
    environment = os.environ | {"TMPDIR": str(directory)}
    return stack.enter_context(
        start_process("worker", *options, program=DASK_PROGRAM, cwd=directory, env=environment)
    )


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    """A sweep of GRID_OPTIONS: its JSON `result`, its `directory`, and the command's `cwd`."""
    cwd = tmp_path_factory.mktemp("sweep")
    result = run_json_command("sweep", *GRID_OPTIONS, "--workers=1", cwd=cwd)
    return SimpleNamespace(result=result, directory=cwd / result["folder"], cwd=cwd)


def test_sweep_lists_only_varied_setting_as_different(finished_sweep):
    expected = {"fault=none": [], "fault=burst:0.2,4": ["burst:0.2,4"]}
    assert finished_sweep.result["differences"] == {"fault": expected}
    page = (finished_sweep.directory / "report.html").read_text(encoding="utf-8")
    assert "Settings that differ between cells" in page


def test_sweep_run_equals_standalone_run(finished_sweep, train, evaluate):
    rows = read_results(finished_sweep.directory)
    assert rows[["fault", "seed", "eval_fault"]].to_numpy().tolist() == [
        [fault, seed, channel]
        for fault in ("none", "burst:0.2,4")
        for seed in (0, 1)
        for channel in ("as trained", "flip:0.5")
    ]
    standalone = train(fault="burst:0.2,4", seed=1)
    assert_same_run(finished_sweep.directory / rows.run.iloc[-1], standalone["run"])
    noisy_evaluation = evaluate(standalone["run"], fault="flip:0.5")
    expected_returns = [
        result["teams"]["agent"]["return_mean"] for result in (standalone, noisy_evaluation)
    ]
    assert rows.return_mean.tolist()[-2:] == pytest.approx(expected_returns)
    language = bitspeak.analyze(standalone["run"], report=False)["teams"]["agent"]
    assert rows.entropy_bits.iloc[-2] == pytest.approx(language["entropy_bits"])


def test_sweep_finished_run_has_no_replay_buffer_and_can_be_rebuilt(
    finished_sweep, service_options, tmp_path
):
    run = next((finished_sweep.directory / "runs").iterdir())
    assert not list(run.glob("checkpoints/*/env.safetensors"))
    copy = shutil.copytree(run, tmp_path / "copy")
    resume_arguments = ["train", "--resume", copy, "--no-report"]
    assert "already finished" in run_command(*resume_arguments).stderr
    shutil.rmtree(copy / "messages" / "eval")
    assert "damaged" not in run_command(*resume_arguments, *service_options).stderr
    assert_same_run(run, copy)


def test_sweep_report_links_resolve(finished_sweep, open_page):
    page = open_page(finished_sweep.directory / "report.html")
    links = page.eval_on_selector_all("a", "links => links.map((a) => a.getAttribute('href'))")
    for link in links:
        assert link.startswith("#") or (finished_sweep.directory / unquote(link)).exists()
    assert page.locator("a[href^='runs/']").count() == 8


def test_sweep_report_selected_metric_and_setting_show_paired_statistics(finished_sweep, open_page):
    page = open_page(finished_sweep.directory / "report.html")
    page.locator("[name=measure]").select_option("Entropy (bits)")
    page.locator("[name=setting]").select_option("fault")
    section = page.locator("section:visible")
    table_path = finished_sweep.directory / section.get_by_text("CSV").get_attribute("href")
    table = pd.read_csv(table_path).set_index(["with", "fault"])
    row = table.loc["tested under flip:0.5", "burst:0.2,4"]

    noisy_results = read_results(finished_sweep.directory).query("eval_fault == 'flip:0.5'")
    entropies = noisy_results.groupby("fault").entropy_bits
    paired_test = stats.ttest_rel(entropies.get_group("burst:0.2,4"), entropies.get_group("none"))
    expected_interval = np.clip(paired_test.confidence_interval(), -8, 8)
    assert row["mean"] == pytest.approx(entropies.mean()["burst:0.2,4"])
    assert [row.difference_low, row.difference_high] == pytest.approx(expected_interval)
    assert 0 <= row.low < row.high <= 8

    expected_text = f"{row['mean']:.2f} ({row.low:.2f} to {row.high:.2f})"
    assert expected_text in section.text_content()
    assert expected_text in table_path.with_suffix(".tex").read_text()
    assert fits_viewport(page)


def test_sweep_learning_curve_equals_logged_returns(finished_sweep):
    directory = finished_sweep.directory
    curves = pd.read_csv(directory / "figures" / "learning.csv")
    plotted_returns = curves.query("cell == 'fault=none' and seed == 0")["return"]
    metrics = pd.read_csv(directory / read_results(directory).run[0] / "metrics.csv")
    assert len(plotted_returns) > 0
    assert plotted_returns.tolist() == pytest.approx(metrics.greedy_return_mean.dropna().tolist())


def test_sweep_repeated_command_skips_finished_runs(finished_sweep):
    result = run_json_command("sweep", *GRID_OPTIONS, cwd=finished_sweep.cwd)
    assert result == finished_sweep.result | {"skipped": 4}


def test_sweep_other_settings_in_same_directory_are_rejected(finished_sweep):
    options = [*GRID_OPTIONS, "--bits=4", "--out", finished_sweep.result["folder"]]
    output = run_command("sweep", *options, status=2, cwd=finished_sweep.cwd)
    assert "other settings" in output.stderr


def test_sweep_after_kill_resumes_to_same_results(finished_sweep, tmp_path):
    arguments = ["sweep", *GRID_OPTIONS, "--out", tmp_path]
    with start_process(*arguments, "--workers=2") as process:
        wait_until(lambda: any(tmp_path.glob("runs/*/checkpoints/*")))
        descendants = psutil.Process(process.pid).children(recursive=True)
    wait_until(lambda: all(has_exited(descendant.pid) for descendant in descendants))
    assert not (tmp_path / "results.csv").exists()
    run_command(*arguments, "--workers=1")
    pd.testing.assert_frame_equal(read_results(tmp_path), read_results(finished_sweep.directory))


def test_sweep_remote_cluster_without_shared_disk_survives_lost_worker(
    finished_sweep, train, tmp_path
):
    parent_sweep = finished_sweep.directory
    output_directory = tmp_path / "out"
    with ExitStack() as stack:
        address = start_dask_scheduler(stack)
        first_worker = start_dask_worker(stack, address, tmp_path / "a")
        start_dask_worker(stack, address, tmp_path / "b")
        options = ["--from", parent_sweep, "--ticks=30", "--scheduler", address]
        sweep = stack.enter_context(start_process("sweep", *options, "--out", output_directory))
        wait_until(lambda: any(tmp_path.glob("a/bitspeak-*/run/run.json")))
        first_worker.send_signal(signal.SIGKILL)
        assert sweep.wait(200) == 0, sweep.stderr.read()
    rows = read_results(output_directory)
    assert rows[["parent.fault", "seed"]].to_numpy().tolist() == [
        [fault, seed] for fault in ("none", "burst:0.2,4") for seed in (0, 1)
    ]
    parent_run = parent_sweep / read_results(parent_sweep).run.iloc[-1]
    standalone = train(base={}, from_run=parent_run, ticks=30, seed=1)
    assert_same_run(output_directory / rows.run.iloc[-1], standalone["run"])


def test_sweep_in_unguarded_script_counts_failed_run_and_continues(tmp_path):
    vary = {"learning.rate": [1e4, 0.01]}
    (tmp_path / "script.py").write_text(
        "from bitspeak import sweep\n"
        f"result = sweep({vary}, seeds=1, settings={QUICK_SETTINGS}, workers=1, out='out')\n"
        "print(len(result['failed']))"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path).strip() == b"1"
    rows = read_results(tmp_path / "out")
    assert "diverged" in rows.error[0]
    assert rows.return_mean.notna().tolist() == [False, True]
    assert "1 of 2 runs failed" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_sweep_report_flag_on_finished_sweep_writes_only_missing_reports(finished_sweep, tmp_path):
    directory = shutil.copytree(finished_sweep.directory, tmp_path / "moved")
    missing_report, *existing_reports = (
        run / "report.html" for run in (directory / "runs").iterdir()
    )
    for report in existing_reports:
        report.write_text("existing")
    assert run_json_command("sweep", *GRID_OPTIONS, "--report", "--out", directory)["skipped"] == 4
    assert "Action given message" in missing_report.read_text("utf-8")
    assert [report.read_text() for report in existing_reports] == ["existing"] * 3


def test_sweep_killed_worker_restarts_without_rerunning_unguarded_script(tmp_path):
    settings = QUICK_SETTINGS | {"ticks": 300}
    (tmp_path / "script.py").write_text(
        "open('executions', 'a').write('x')\n"
        "from bitspeak import sweep\n"
        f"print(sweep(seeds=1, settings={settings}, workers=1, out='out')['failed'])"
    )
    # Dask permanently closes a worker whose restart exceeds this timeout. At 0 s every restart
    # does, on any host, so the sweep hangs unless it overrides the timeout.
    environment = os.environ | {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "0s"}
    run = tmp_path / "out/runs/0-seed=0"
    with start_process(
        "script.py", program=[sys.executable], cwd=tmp_path, env=environment
    ) as process:
        worker_pid = wait_until(lambda: read_run_record(run).get("pid"))
        os.kill(worker_pid, signal.SIGKILL)
        stdout, _ = process.communicate(timeout=200)
    assert stdout.strip() == "{}"
    assert (tmp_path / "executions").read_text() == "x"


def test_sweep_sigint_checkpoints_active_runs(tmp_path):
    options = format_set_options(QUICK_SETTINGS | {"ticks": 10**6, "checkpoint.seconds": 1000})
    run = tmp_path / "runs/0-seed=0"
    with start_process(
        "sweep", "--seeds=1", *options, "--out", tmp_path, process_group=0
    ) as process:
        tick = wait_until(lambda: read_run_record(run).get("tick"))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()
    assert int(list_checkpoints(run)[-1].name.removeprefix("tick-")) >= tick
