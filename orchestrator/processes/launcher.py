"""The parent process of the services that the orchestrator starts.

It imports torch once for them all, because that import takes longer than training on a game.

Its argument is a JSON list: each role's options, the private directory or null, and whether the
services will train. On standard output it writes one JSON object for each event, with a `role` and
one of `pid`, `address`, `error` and `status`. It exits when standard input closes.
"""

import json
import multiprocessing
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from bitspeak_core.errors import BitspeakError
from orchestrator.processes.children import get_log_path
from orchestrator.processes.service import (
    create_host,
    import_optimizer_modules,
    import_service,
    run_service,
)

LauncherEvent = dict[str, Any]


def run_child(
    role: str, options: dict[str, Any], log_path: Path | None, connection: Connection
) -> None:
    """Run one service in this child process, and send its `address` or `error` to `connection`."""
    if log_path:
        with log_path.open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
    threading.Thread(target=exit_with_launcher, daemon=True).start()
    core = options.pop("core")
    try:
        host = create_host(role, **options)
        run_service(role, host, core, lambda address: connection.send({"address": str(address)}))
    except BitspeakError as error:
        connection.send({"error": str(error)})
        sys.exit(error.exit_status)


def exit_with_launcher() -> None:
    """Block until the launcher has exited, and then exit this child process."""
    launcher: Any = multiprocessing.parent_process()
    wait([launcher.sentinel])
    os._exit(0)


def kill_with_orchestrator(
    stdin_descriptor: int, services: list[BaseProcess], orchestrator_exited: threading.Event
) -> None:
    """Kill `services` once standard input closes, as it does even after a `kill -9`."""
    os.read(stdin_descriptor, 1)
    orchestrator_exited.set()
    for service in services:
        service.kill()


def relay_events(
    services: dict[str, BaseProcess],
    connections: dict[str, Connection],
    send_event: Callable[[str, LauncherEvent], None],
) -> None:
    """Forward each service's events, and finally its exit status, until all have exited."""
    running = dict(services)
    while running:
        sentinels = [service.sentinel for service in running.values()]
        # A service's own child can keep its sentinel open, hence the timeout.
        wait([*sentinels, *(connections[role] for role in running)], timeout=1)
        for role, service in list(running.items()):
            exit_status = service.exitcode
            while connections[role].poll():
                send_event(role, connections[role].recv())
            if exit_status is not None:
                del running[role]
                send_event(role, {"status": exit_status})


def main(roles: dict[str, dict[str, Any]], directory: str | None, for_training: bool) -> None:
    # The pipes to the orchestrator move to new descriptors, so that no service reads or writes one.
    stdin_descriptor = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    event_stream = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send_event(role: str, event: LauncherEvent) -> None:
        with suppress(OSError):  # the orchestrator has exited
            event_stream.write(json.dumps({"role": role} | event).encode() + b"\n")

    for role in roles:
        import_service(role)
    if for_training:
        import_optimizer_modules()
    # gRPC does not survive a fork, but nothing has used it yet. Only Linux forks safely.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":  # so that the orchestrator reads EOF when this process exits
        os.register_at_fork(after_in_child=event_stream.close)
    # The sending ends stay open here, so a receiving end is readable only if it has an event.
    receivers = {}
    senders = {}
    for role in roles:
        receivers[role], senders[role] = context.Pipe(duplex=False)
    services = {}
    for role, options in roles.items():
        log_path = get_log_path(Path(directory), role) if directory else None
        service = context.Process(target=run_child, args=(role, options, log_path, senders[role]))
        service.start()
        services[role] = service
        send_event(role, {"pid": service.pid})

    orchestrator_exited = threading.Event()
    threading.Thread(
        target=kill_with_orchestrator,
        args=(stdin_descriptor, list(services.values()), orchestrator_exited),
        daemon=True,
    ).start()
    relay_events(services, receivers, send_event)
    if orchestrator_exited.is_set() and directory:
        shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)  # a normal interpreter shutdown takes a second with torch loaded


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
