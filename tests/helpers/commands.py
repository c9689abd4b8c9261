"""Helpers that run the command, and read run directories."""

import json
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from http.client import HTTPConnection
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file

from bitspeak.cli import run_cli

ROOT = Path(__file__).parents[2]
BITSPEAK_EXECUTABLE = str(Path(sys.executable).with_name("bitspeak"))
QUICK_SETTINGS = {"ticks": 60, "worlds.count": 8, "learning.batch": 32, "record.episodes": 20}
QUICK_SETTINGS |= {"record.probes": 3, "record.shuffle_pool": 200}
# Checkpoints by the clock would add some and prune others, depending on the host's speed.
NO_TIMED_CHECKPOINTS = {"checkpoint.seconds": 3600}
QUICK_SETTINGS |= NO_TIMED_CHECKPOINTS


def format_set_options(settings):
    """Return the options of `train` for these settings, with no report."""
    return ["--no-report", *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())]


def run_command(*arguments, status=0, cwd="."):
    """Run the command in this process, which is faster than a subprocess. Return its output."""
    with (
        chdir(cwd),
        patch("sys.argv", ["bitspeak", *map(str, arguments)]),
        redirect_stdout(StringIO()) as output,
        redirect_stderr(StringIO()) as errors,
        pytest.raises(SystemExit) as exit_info,
    ):
        run_cli()
    assert exit_info.value.code == status, errors.getvalue()
    return SimpleNamespace(stdout=output.getvalue(), stderr=errors.getvalue())


def run_subprocess(*arguments, status=0, first="", **options):
    """Run the command in a subprocess, which first executes the Python code `first`.

    A preexec_fn would fork beside gRPC's threads, and can crash.
    """
    command = [BITSPEAK_EXECUTABLE, *map(str, arguments)]
    if first:
        script = f"{first}\nimport os, sys; os.execv(sys.argv[1], sys.argv[1:])"
        command = [sys.executable, "-c", script, *command]
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def get_error_output(*arguments):
    return run_command(*arguments, status=2).stderr


def run_json_command(*arguments, by=run_command, **options):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(by(*arguments, "--json", **options).stdout, parse_constant=reject_constant)


@contextmanager
def start_process(*arguments, program=(BITSPEAK_EXECUTABLE,), **options):
    process = subprocess.Popen(
        [*program, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@contextmanager
def start_service(*arguments, **options):
    """Start a standalone service. Yield its process, with `address` set to where it listens."""
    with start_process(*arguments, **options) as process:
        while "listening on " not in (line := process.stderr.readline()):
            assert line, "the service ended"
        process.address = line.split()[-1]
        yield process


def send_http_request(url, path="/state", body=None, query="", **headers):
    url_parts = urlsplit(url)
    connection = HTTPConnection(url_parts.netloc, timeout=60)
    connection.request(
        "POST" if body else "GET", f"{path}?{url_parts.query}&{query}", body, headers
    )
    reply = connection.getresponse()
    return reply.status, reply.read()


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.01)
    return value


def read_run_record(run):
    path = Path(run, "run.json")
    return json.loads(path.read_text()) if path.exists() else {}


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_log(run, name="train"):
    return pd.read_parquet(Path(run, "messages", name))


def parse_bits(column):
    return np.array([[int(bit) for bit in message] for message in column])


def list_checkpoints(run):
    return sorted(Path(run, "checkpoints").iterdir())


def load_tensors(run, part, checkpoint=-1):
    return load_file(list_checkpoints(run)[checkpoint] / f"{part}.safetensors")


def assert_same_run(first, second):
    """Assert that two runs have the same last checkpoint, logs and metrics."""
    saved = [
        {path.name: path.read_bytes() for path in list_checkpoints(run)[-1].glob("*.safetensors")}
        for run in (first, second)
    ]
    assert len(saved[0]) >= 4
    assert [name for name in saved[0] if saved[0][name] != saved[1].get(name)] == []
    for name in ("train", "eval", "untrained", "probe"):
        rows = [read_log(run, name) for run in (first, second)]
        assert len(rows[0]) > 0
        for list_column in {"observation", "pixels", "speakers", "heard"} & {*rows[0]}:
            np.testing.assert_array_equal(
                *(np.concatenate(f.pop(list_column).tolist()) for f in rows)
            )
        pd.testing.assert_frame_equal(*rows, check_exact=True)
    assert Path(first, "metrics.csv").read_text() == Path(second, "metrics.csv").read_text()
