"""Helpers that time commands and print the rows of a Markdown table."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

import bitspeak
from tests.helpers.commands import BITSPEAK_EXECUTABLE

BYTES_PER_MB = 1e6

_path_counter = count()


class CommandMeasurement(NamedTuple):
    """The wall time, standard output and memory use of a finished command."""

    seconds: float
    stdout: str
    memory_samples_mb: list[float]  # each is summed over the command's process tree

    @property
    def peak_mb(self):
        return max(self.memory_samples_mb)

    @property
    def result(self):
        """The parsed output of a command that was run with --json."""
        return json.loads(self.stdout)


def print_row(*cells):
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def format_median_range(values, digits=2):
    """Return "MEDIAN (MINIMUM to MAXIMUM)", with `digits` decimal places."""
    median = np.median(values)
    return f"{median:.{digits}f} ({np.min(values):.{digits}f} to {np.max(values):.{digits}f})"


def time_call(function, *arguments, **options):
    """Call `function`, and return its result and the wall time in seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


@contextmanager
def create_temporary_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def make_output_path(directory):
    """Return a path under `directory` that no earlier call has returned."""
    return directory / f"out-{next(_path_counter)}"


def run_parts(**parts):
    """Run the parts named on the command line, or all of them.

    Args:
        parts: functions by part name. Each is called with a new temporary directory.
    """
    names = sys.argv[1:] or list(parts)
    for name in names:
        if name not in parts:
            raise SystemExit(f"unknown part '{name}', expected one of: {', '.join(parts)}")
    for name in names:
        with create_temporary_directory() as directory:
            parts[name](directory)


def run_sweep(directory, vary=None, **options):
    """Run a sweep and return its results.csv. Exit if a run fails, which would bias a median."""
    result = bitspeak.sweep(vary, out=directory, progress=False, **options)
    if result["failed"]:
        raise SystemExit(f"the sweep has failed runs: {result['failed']}")
    return pd.read_csv(result["results"])


def measure_tick_rate(services, directory, settings, **addresses):
    """Train once with logging on, and return the training loop's ticks per second.

    Args:
        services: running `Services`, or None if `addresses` is used.
        directory: the parent of the run directory.
        settings: overrides by setting key.
        addresses: the `env_server`, `observer` and `explorer` arguments of `bitspeak.train`.
    """
    result = bitspeak.train(
        settings={"record.episodes": 10} | settings,
        services=services,
        out=make_output_path(directory),
        report=False,
        progress=False,
        **addresses,
    )
    return result["tick"] / result["train_seconds"]


def get_rss(process):
    return process.memory_info().rss


def get_pss(process):
    """Return the proportional set size in bytes, whose sum counts a shared page once."""
    return process.memory_full_info().pss


def measure_command(*command, interval=0.1, get_memory=get_rss, **popen_options):
    """Run `command` and return its `CommandMeasurement`. Exit if it fails.

    Args:
        command: the program and its arguments.
        interval: the seconds between memory samples.
        get_memory: returns the bytes that a `psutil.Process` uses.
        popen_options: passed to `subprocess.Popen`.
    """
    arguments = list(map(str, command))
    samples_mb = []
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as stdout:
        child = subprocess.Popen(
            arguments, stdout=stdout, stderr=subprocess.DEVNULL, **popen_options
        )
        process = psutil.Process(child.pid)
        while child.returncode is None:
            with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
                process_tree = [process, *process.children(recursive=True)]
                samples_mb.append(sum(map(get_memory, process_tree)) / BYTES_PER_MB)
                child.wait(interval)
            child.poll()
        if child.returncode:
            raise SystemExit(f"{arguments} exited with status {child.returncode}, expected 0")
        seconds = time.perf_counter() - start
        stdout.seek(0)
        return CommandMeasurement(seconds, stdout.read(), samples_mb)


def measure_bitspeak(*arguments, **options):
    """Return `measure_command` of the `bitspeak` executable with `arguments`."""
    return measure_command(BITSPEAK_EXECUTABLE, *arguments, **options)
