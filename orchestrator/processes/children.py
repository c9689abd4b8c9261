"""The orchestrator's handles on the service processes, whose parent is launcher.py."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from bitspeak_core.errors import ServiceLostError
from bitspeak_core.rpc.addresses import Address
from bitspeak_core.rpc.client import SERVICE_TITLES
from orchestrator.processes.environment import get_service_environment

START_TIMEOUT_SECONDS = 120
EXIT_TIMEOUT_SECONDS = 5
KILL_SIGNAL = signal.SIGKILL if sys.platform != "win32" else signal.SIGTERM


class ServiceProcess:
    """One service process. Each attribute is None until the launcher reports it."""

    def __init__(self, role: str, launcher: subprocess.Popen[bytes]) -> None:
        self.role = role
        self.pid: int | None = None
        self.address: Address | None = None
        self.error: str | None = None  # why it could not listen
        self.exit_status: int | None = None
        self._launcher = launcher
        self._condition = threading.Condition()

    def apply_event(self, event: Mapping[str, Any]) -> None:
        """Update the attributes from one of the launcher's events."""
        with self._condition:
            self.pid = event.get("pid", self.pid)
            self.error = event.get("error", self.error)
            if "address" in event:
                self.address = Address.parse(event["address"])
            if self.exit_status is None:
                self.exit_status = event.get("status")
            self._condition.notify_all()

    def wait_until(self, predicate: Callable[[], bool], timeout: float | None) -> bool:
        """Return True once `predicate` holds, or False after `timeout` seconds."""
        with self._condition:
            return self._condition.wait_for(predicate, timeout)

    def wait_for_pid(self) -> int:
        return self._wait_for_startup(lambda: self.pid)

    def wait_until_ready(self) -> Address:
        """Return the service's address once it is listening."""
        return self._wait_for_startup(lambda: self.address)

    def _wait_for_startup[T](self, get_value: Callable[[], T | None]) -> T:
        self.wait_until(
            lambda: get_value() is not None or self.exit_status is not None, START_TIMEOUT_SECONDS
        )
        value = get_value()
        if value is None:
            raise ServiceLostError(f"the {SERVICE_TITLES[self.role]} did not start")
        return value

    def kill(self) -> None:
        """Kill the process. A service has no state that a graceful shutdown would save."""
        if self.exit_status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid or self._launcher.pid, KILL_SIGNAL)

    def wait_for_exit(self) -> None:
        while not self.wait_until(lambda: self.exit_status is not None, EXIT_TIMEOUT_SECONDS):
            self._launcher.kill()  # the launcher itself is stuck


def get_log_path(directory: Path, role: str) -> Path:
    return directory / f"{role}.log"


@contextmanager
def launch_services(
    roles: Mapping[str, Mapping[str, Any]], directory: Path | None, for_training: bool = True
) -> Iterator[dict[str, ServiceProcess]]:
    """Start a service for each role, and kill those that still run when the block ends.

    Args:
        roles: each role's `core`, and its arguments of `create_host`.
        directory: where the services append to their logs. It is removed if this process is
            killed. With None, they write to this process's standard error.
        for_training: also import, before they start, what only an optimizer needs.
    """
    # -P keeps the working directory, with any `analysis.py` in it, off `sys.path`.
    command = [sys.executable, "-P", "-u", "-m", "orchestrator.processes.launcher"]
    arguments = json.dumps([roles, str(directory) if directory else None, for_training])
    with ExitStack() as stack:
        log = None
        if directory:  # the launcher's output goes to the first role's log
            log = stack.enter_context(get_log_path(directory, next(iter(roles))).open("ab"))
        launcher = subprocess.Popen(
            [*command, arguments],
            env=get_service_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # A separate process group, so that Ctrl-C reaches only the orchestrator.
            process_group=0 if os.name == "posix" else None,
        )
    children = {role: ServiceProcess(role, launcher) for role in roles}
    reader = threading.Thread(target=_read_events, args=(launcher, children), daemon=True)
    reader.start()
    try:
        yield children
    finally:
        for child in children.values():
            child.kill()
        for child in children.values():
            child.wait_for_exit()
        launcher.kill()
        reader.join()


def _read_events(launcher: subprocess.Popen[bytes], children: Mapping[str, ServiceProcess]) -> None:
    with launcher:
        for line in launcher.stdout or ():
            with suppress(json.JSONDecodeError):  # a sitecustomize module can print first
                event = json.loads(line)
                children[event["role"]].apply_event(event)
        launcher.wait()  # before its standard input closes, which would remove the directory
    for child in children.values():  # a service exits with its launcher
        child.apply_event({"status": launcher.returncode})
