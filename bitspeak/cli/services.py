"""Commands for standalone services."""

from typing import Annotated

from typer import Argument, Exit, Typer

import bitspeak
from bitspeak.cli import options
from bitspeak.cli.dispatch import run_command
from bitspeak.cli.options import make_option

app = Typer()


@app.command()
def serve(
    role: Annotated[str, Argument(metavar="env|observer|explorer")],
    listen: Annotated[
        str, make_option("ADDRESS", "HOST:PORT or unix:PATH. Port 0 selects a free port.")
    ],
    allow: options.AllowedCode = None,
    tls: options.TlsDirectory = None,
) -> None:
    """Run one standalone service, for any number of runs."""
    from orchestrator.processes.environment import has_service_environment
    from orchestrator.processes.service import create_host, run_service

    role = role.lower()
    if has_service_environment():
        run_service(role, create_host(role, listen, allow=allow or (), tls=tls))
    else:  # Windows cannot replace a process, so the service is a child
        bitspeak.serve(role, listen, allow=allow or (), tls=tls)


@app.command()
def check(
    role: Annotated[str, Argument(metavar="observer|explorer")],
    address: Annotated[str, Argument(metavar="ADDRESS")],
    tls: options.TlsDirectory = None,
    as_json: options.AsJson = False,
) -> None:
    """Test any Observer or Explorer for conformance to the protocol."""
    result = run_command("check", locals())
    raise Exit(0 if result["passed"] else 1)


@app.command()
def certs(
    directory: Annotated[str, Argument(metavar="DIR", help="A new or empty directory.")],
    as_json: options.AsJson = False,
) -> None:
    """Create the TLS certificates that services on other machines need."""
    run_command("certs", {"folder": directory, "as_json": as_json})
