"""The same commands in release 0.1.0 and in the working tree, alternately. Parts: train, sweep.

The release is extracted from git's history, and runs on the libraries that are installed now.
"""

import io
import os
import subprocess
import sys
import tarfile

import numpy as np

from benchmarks.common import format_median_range, measure_command, print_row, run_parts
from tests.helpers.commands import BITSPEAK_EXECUTABLE, ROOT

RELEASE_COMMIT = "bdd6647"
RELEASE_PROGRAM = [sys.executable, "-P", "-c", "from orchestrator.cli import main; main()"]


def compare_versions(directory, arguments, trial_count, get_return):
    """Print both versions' seconds, the speedup, and both returns in the first trial.

    Args:
        directory: the working directory.
        arguments: the arguments of `bitspeak`.
        trial_count: the number of times that each version runs.
        get_return: extracts the mean return from the command's JSON result.
    """
    release_root = directory / "release"
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE_COMMIT])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(release_root)
    versions = {"old": (RELEASE_PROGRAM, release_root), "new": ([BITSPEAK_EXECUTABLE], ROOT)}

    def measure_version(version, *version_arguments):
        program, source_root = versions[version]
        environment = os.environ | {"PYTHONPATH": str(source_root)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return measure_command(
            *program, *version_arguments, "--json", cwd=directory, env=environment, interval=1
        )

    for version in versions:  # a warm-up, so that bytecode compilation is not timed
        measure_version(version, "train", "--ticks=30", f"--out={version}")
    trials = [
        [measure_version(version, *arguments, f"--out={version}-{index}") for version in versions]
        for index in range(trial_count)
    ]
    old_seconds = np.array([old.seconds for old, _ in trials])
    new_seconds = np.array([new.seconds for _, new in trials])
    print_row(
        f"`bitspeak {' '.join(arguments)}`",
        format_median_range(old_seconds, 1),
        format_median_range(new_seconds, 1),
        format_median_range(old_seconds / new_seconds),
        " and ".join(f"{get_return(command.result):.3f}" for command in trials[0]),
    )


def compare_train(directory):
    compare_versions(
        directory,
        ["train"],
        trial_count=7,
        get_return=lambda result: result["teams"]["agent"]["return_mean"],
    )


def compare_sweep(directory):
    compare_versions(
        directory,
        ["sweep", "--seeds", "20"],
        trial_count=1,
        get_return=lambda result: np.median(result["cells"][0]["returns"]),
    )


if __name__ == "__main__":
    run_parts(train=compare_train, sweep=compare_sweep)
