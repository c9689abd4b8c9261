"""`bitspeak.serve`: one service, in a child process that exits with the caller."""

import os
from collections.abc import Sequence
from typing import Any

from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.rpc.client import SERVICE_TITLES
from orchestrator.processes.children import launch_services
from orchestrator.processes.service import create_host


def serve(
    role: str,
    listen: str,
    *,
    allow: Sequence[str] = (),
    tls: str | os.PathLike[str] | None = None,
    core: int | None = None,
    allow_list: str | None = None,
) -> None:
    """Run one service until this process is interrupted.

    Args:
        role: `env`, `observer` or `explorer`.
        listen: the address to listen on, as HOST:PORT or unix:PATH.
        allow: the user code that runs may request, each as `file.py:name` or `module:name`.
        tls: the directory of the certificates. It is required beyond loopback.
        core: on Linux, the CPU core that the service moves to once it has started.
        allow_list: a file with more allowed code, one spec on each line. It may grow.

    Returns:
        Never. If the service exits, BitspeakError is raised, or BadInput for an invalid option.
    """
    options: dict[str, Any] = {
        "listen": listen,
        "allow": list(allow),
        "tls": None if tls is None else os.fspath(tls),
        "allow_list": allow_list,
    }
    create_host(role, **options)  # so that bad input is rejected before torch is imported
    with launch_services({role: options | {"core": core}}, directory=None) as children:
        child = children[role]
        child.wait_until(lambda: child.exit_status is not None, timeout=None)
    error_type = BadInput if child.exit_status == BadInput.exit_status else BitspeakError
    raise error_type(
        child.error or f"the {SERVICE_TITLES[role]} exited with status {child.exit_status}"
    )
