"""Run the docs' commands, Python examples and diffs as written, with shortened training."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

from tests.helpers.commands import (
    QUICK_SETTINGS,
    ROOT,
    format_set_options,
    parse_bits,
    read_log,
    run_command,
    run_json_command,
    run_subprocess,
    start_service,
)

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks" / "README.md"]
PAGES_WITH_COMMANDS = [
    "README",
    "docs/tutorial",
    "docs/games",
    "docs/conversations",
    "docs/worlds",
    "docs/transfer",
    "docs/agents",
    "docs/faults",
    "docs/analysis",
]
DOCUMENTED_PORT = 50052
SKIPPED_COMMANDS = [["python3", "dev.py", "test"], ["kill", "$!"]]
ADDED_LINE_LIMIT = 15  # for each diff of docs/code.md, exclusive
ROTATE_BACKWARD_SCRIPT = """
import numpy as np
from bitspeak_core.faults.kinds import FAULT_CLASSES

fault = FAULT_CLASSES["rotate"]((1,), 3, None)
_, backward = fault.apply(np.eye(3), None)
print(backward(np.array([[1, 2, 3]])))
"""


def read_code_blocks(page, language):
    """Return the concatenated code blocks of `language` in `page`, a path with no suffix."""
    text = (ROOT / f"{page}.md").read_text(encoding="utf-8")
    return "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def run_python_blocks(page, working_directory):
    """Run the Python blocks of `page` as one script, and return its standard output."""
    script = read_code_blocks(page, "python")
    return subprocess.check_output([sys.executable, "-c", script], cwd=working_directory)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def list_non_source_names(directory, names):
    """Return the names that `shutil.copytree` skips. `orchestrator/runs` is source, and is kept."""
    if Path(directory) != ROOT:
        return []
    return [name for name in names if name.startswith(".") or name in ("runs", "tests")]


def apply_diffs(diffs, source_directory):
    """Apply unified diffs that have no line numbers. Each hunk must match exactly once."""
    for diff in re.split(r"(?m)^--- .*\n\+\+\+ b/", diffs)[1:]:
        relative_path, _, hunks = diff.partition("\n")
        assert hunks.count("\n+") < ADDED_LINE_LIMIT
        path = source_directory / relative_path
        for hunk in hunks.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            old_text = "".join(line[1:] for line in lines if not line.startswith("+"))
            new_text = "".join(line[1:] for line in lines if not line.startswith("-"))
            source = path.read_text("utf-8")
            assert source.count(old_text) == 1, f"docs/code.md does not match {relative_path}"
            path.write_text(source.replace(old_text, new_text), "utf-8")


@pytest.mark.parametrize("page", PAGES_WITH_COMMANDS)
def test_shell_examples_with_short_runs_succeed(page, service_options, tmp_path):
    script = read_code_blocks(page, "sh").replace(f":{DOCUMENTED_PORT}", f":{find_free_port()}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    quick_options = format_set_options(QUICK_SETTINGS)
    single_seed_options = ["--seeds=1", "--workers=1"]
    # A page's options override the defaults, and the forced options override the page's.
    default_options = {
        "train": service_options + quick_options,
        "eval": service_options,
        "stress": service_options,
    }
    forced_options = {
        "sweep": quick_options + single_seed_options,
        "reproduce": [
            "--scale=0.01",
            "--set=record.episodes=10",
            "--set=record.probes=1",
            "--set=record.shuffle_pool=100",
            *single_seed_options,
        ],
    }
    outputs = []
    with ExitStack() as background_services:
        for line in script.splitlines():
            match shlex.split(line, comments=True):
                case ["bitspeak", command, *page_options]:
                    options = [
                        *default_options.get(command, []),
                        *page_options,
                        *forced_options.get(command, []),
                    ]
                    outputs.append(run_command(command, *options, cwd=tmp_path).stdout)
                case ["python3", "dev.py", "train"]:
                    command = [sys.executable, ROOT / "dev.py", "train", *default_options["train"]]
                    assert b"trained pair" in subprocess.check_output(command, cwd=tmp_path)
                case ["python", *arguments, "&"]:
                    service = start_service(*arguments, program=[sys.executable], cwd=tmp_path)
                    background_services.enter_context(service)
                case other_command:
                    assert other_command in SKIPPED_COMMANDS
    assert len(outputs) >= 2
    assert "trained pair" in outputs[0] + outputs[-1]


@pytest.mark.parametrize(
    ("page", "minimum", "maximum"),
    [
        ("README", 0, 6),  # the entropy of 6 bits
        ("docs/tutorial", -10, 0),  # a return
    ],
)
def test_python_example_as_written_prints_value_in_range(tmp_path, page, minimum, maximum):
    output = run_python_blocks(page, tmp_path)
    assert minimum < float(output.split()[-1]) <= maximum


def test_games_python_example_as_written_reconstructs_items(tmp_path):
    output = run_python_blocks("docs/games", tmp_path)
    assert output.endswith(b" [[0, 1], [0, 2], [5, 2]]\n")


def test_tour_notebook_as_written_shows_items_url_and_figure(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert "[[0, 0, 0], [0, 0, 3], [2, 0, 3]]" in text
    assert "http://127.0.0.1:" in text
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_in_each_page_name_existing_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_code_guide_diffs_when_applied_add_loss_fault_and_metric(tmp_path):
    source_directory = shutil.copytree(ROOT, tmp_path / "code", ignore=list_non_source_names)
    apply_diffs(read_code_blocks("docs/code", "diff"), source_directory)
    process_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(source_directory)}}
    settings = QUICK_SETTINGS | {"observer.normalise": False, "fault": "rotate:3", "ticks": 8}
    run_subprocess("train", *format_set_options(settings), "--out=run", **process_options)
    rows = read_log(tmp_path / "run", "eval")
    sent = parse_bits(rows.sent)

    # The loss makes messages sparse.
    assert 0 < sent.mean() < 0.25

    # The fault rotates the bits, rotates the feedback back, and is known to `stress`.
    assert (np.roll(sent, 3, axis=1) == parse_bits(rows.received)).all()
    feedback = subprocess.check_output(
        [sys.executable, "-c", ROTATE_BACKWARD_SCRIPT], **process_options
    )
    assert feedback.strip() == b"[[2 3 1]]"
    stress_result = run_json_command(
        "stress", "run", "--episodes=2", by=run_subprocess, **process_options
    )
    assert "rotate" in set(pd.read_csv(tmp_path / stress_result["csv"]).kind)

    # `analyze` gives the metric.
    analysis = run_json_command(
        "analyze", "run", "--no-report", by=run_subprocess, **process_options
    )
    expected_fraction = rows.sent.value_counts(normalize=True).max()
    assert analysis["teams"]["agent"]["top_message_fraction"] == pytest.approx(expected_fraction)
