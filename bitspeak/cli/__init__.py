"""The `bitspeak` command. Each subcommand is a thin layer over the function of the same name."""

import contextlib
import sys
from typing import NoReturn

import typer

from bitspeak.cli import experiments, logs, runs, services
from bitspeak_core.errors import BitspeakError

app = typer.Typer(
    help="A lab for emergent communication, with the bits physically on the wire.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_module in (runs, logs, experiments, services):
    app.add_typer(command_module.app)


def run_cli() -> NoReturn:
    """Run the command in `sys.argv`. An expected error is printed without a traceback."""
    try:
        app(prog_name="bitspeak")
    except BitspeakError as error:
        _exit_with_error(f"error: {error}", error.exit_status)
    except OSError as error:
        _exit_with_error(f"error: {error}", 1)
    sys.exit(0)


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr)
    sys.exit(exit_status)
