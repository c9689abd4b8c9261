"""`bitspeak watch`: serve a run's browser console."""

from typing import Any

from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import PathLike, RunDirectory
from orchestrator.console import server
from orchestrator.console.api import ConsoleApi

MAX_PORT = 65535


def watch(run: PathLike, *, port: int = 0) -> dict[str, Any]:
    """Serve a run's console in the background until this process exits, and return at once.

    Args:
        run: the run directory. The run may be live, stopped or finished.
        port: the port on 127.0.0.1. With 0, a free one is chosen.

    Returns:
        A dict with `url`, the console's address, and `run`, the run directory's path.
    """
    if not 0 <= port <= MAX_PORT:
        raise BadInput(f"--port must be from 0 to {MAX_PORT}, got {port}")
    run_directory = RunDirectory(run)
    run_directory.working_directory.read_settings()  # raises if it is not a run
    return {"url": start_console(run_directory, port), "run": str(run_directory.path)}


def start_console(run: RunDirectory, port: int = 0) -> str:
    """Start the console's server in the background, and return its URL."""
    return server.start_server(ConsoleApi(RunDirectory(run.path.resolve())), port)
