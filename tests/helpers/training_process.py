"""Interrupting and resuming a real run, for the tests and for benchmarks/kills.py."""

import os
import shlex
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.helpers.commands import (
    NO_TIMED_CHECKPOINTS,
    has_exited,
    read_run_record,
    run_command,
    start_process,
    wait_until,
)

# Two teams, stateful faults, and a checkpoint every few ticks.
SETTINGS = NO_TIMED_CHECKPOINTS | {
    "env": "simple_tag",
    "ticks": 150,
    "worlds.count": 4,
    "learning.batch": 32,
    "learning.memory": 500,
    "fault": "burst:0.1,3+delay:1@20..+shuffle@60..70",
    "record.episodes": 300,
    "checkpoint.ticks": 7,
    "supervision.health_seconds": 3,
    "supervision.restarts": 50,
}
EXIT_TIMEOUT_SECONDS = 200
SERVICE_EXIT_TIMEOUT_SECONDS = 20  # after the orchestrator has exited


class TrainingProcess:
    """A `bitspeak train` subprocess, which is killed at the end of a `with` block.

    Attributes:
        run: the run directory.
        process: the orchestrator's `Popen`.
        service_pids: the pid of every service that run.json has listed, including replaced ones.
    """

    def __init__(self, run, *arguments):
        self.run = Path(run)
        self.service_pids = set()
        self._stack = ExitStack()
        self.process = self._stack.enter_context(start_process("train", *arguments))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def has_exited(self):
        return self.process.poll() is not None

    def get_pids(self):
        """Return the pids of the orchestrator and the services by role, or None until all run."""
        record = read_run_record(self.run)
        if record.get("pid") != self.process.pid:
            return None
        services = record.get("services", {})
        pids = {role: service["pid"] for role, service in services.items()}
        self.service_pids.update(pids.values())
        are_listening = all(service["address"] for service in services.values())
        if not services or not are_listening or any(map(has_exited, pids.values())):
            return None
        return pids | {"orchestrator": self.process.pid}

    def wait_for_tick(self, tick):
        """Wait until all services run at `tick` or later. Return False if the process exits."""

        def has_reached_tick():
            return self.get_pids() is not None and read_run_record(self.run)["tick"] >= tick

        wait_until(lambda: self.has_exited or has_reached_tick())
        return not self.has_exited

    def send_signal(self, target, signal_number=signal.SIGKILL):
        """Signal `target`, wait until it has exited, and return whether it was running.

        Args:
            target: a service's role, "orchestrator" or "all".
            signal_number: after SIGSTOP, a service exits when the orchestrator replaces it.
        """
        pids = self.get_pids() or {}
        target_pids = [pid for role, pid in pids.items() if target in (role, "all")]
        for pid in target_pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal_number)
        self._record_pids_until(lambda: all(map(has_exited, target_pids)))
        return bool(target_pids)

    def wait_for_exit(self):
        """Return the exit status and standard error, once every service has exited too."""
        self._record_pids_until(lambda: self.has_exited)
        wait_until(lambda: all(map(has_exited, self.service_pids)), SERVICE_EXIT_TIMEOUT_SECONDS)
        return self.process.returncode, self.process.stderr.read()

    def _record_pids_until(self, condition):
        def check_condition():
            self.get_pids()  # updates service_pids
            return condition()

        wait_until(check_condition, EXIT_TIMEOUT_SECONDS)


def count_restores(run):
    """Return the number of times that the run has restored a checkpoint."""
    return Path(run, "logs", "orchestrator.log").read_text().count("Restored the checkpoint")


def run_suggested_command(error_output, *extra_arguments):
    """Run the `bitspeak` command that `error_output` ends with, and return its output."""
    _, _, command_line = error_output.rpartition(": bitspeak ")
    return run_command(*shlex.split(command_line), *extra_arguments)
