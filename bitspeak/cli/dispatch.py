"""Calling the API function behind a command, and printing its result."""

import json
import os
import sys
from typing import Any, TextIO

import bitspeak
from bitspeak.cli.value_parsing import parse_value, parse_values, split_assignment
from bitspeak_core.errors import BadInput, InterruptedWithResult

Result = dict[str, Any]  # what an API function returns, and `--json` prints

INTERRUPTED_EXIT_STATUS = 130
# The repeatable options whose values are assignments, each with its syntax.
ASSIGNMENT_SYNTAX = {
    "settings": "KEY=VALUE",
    "script": "TEAM=NAME",
    "columns": "ROLE=NAME",
    "vary": "KEY=A,B,C",
}
# Typer collects these as lists, so that a conflicting repetition is an error and not ignored.
SINGLE_ROLE_OPTIONS = ("freeze", "reset")


def run_command(command: str, options: dict[str, Any]) -> Result:
    """Call the function `bitspeak.<command>`, print its result, and return it.

    Args:
        command: the name of both the command and the function.
        options: the command's parsed options, named as the function's parameters, and `as_json`.
    """
    as_json = options["as_json"]
    try:
        result: Result = getattr(bitspeak, command)(**_build_arguments(options))
        _print_result(command, result, as_json)
    except KeyboardInterrupt as interrupt:
        if isinstance(interrupt, InterruptedWithResult):
            _print_result(command, interrupt.result, as_json)
        notes = getattr(interrupt, "__notes__", [])
        _print_text(" ".join(["Interrupted.", *notes]), sys.stderr)
        sys.exit(INTERRUPTED_EXIT_STATUS)
    return result


def _print_result(command: str, result: Result, as_json: bool) -> None:
    if as_json:
        _print_text(json.dumps(result, allow_nan=False), sys.stdout)
        return
    # Imported here, so that --help does not wait for it.
    from bitspeak.cli.summaries import SUMMARY_FORMATTERS

    _print_text(SUMMARY_FORMATTERS[command](result), sys.stdout)


def _print_text(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        # The reader has closed the pipe, and Python would flush the stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _build_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Return the API function's keyword arguments. An option that is None keeps its default."""
    arguments = {
        name: value for name, value in options.items() if name != "as_json" and value is not None
    }
    for name, syntax in ASSIGNMENT_SYNTAX.items():
        if name in arguments:
            # A later --set overrides an earlier one, as it overrides a config file.
            allow_overrides = name == "settings"
            arguments[name] = _parse_assignments(arguments[name], syntax, allow_overrides)
    for name in SINGLE_ROLE_OPTIONS:
        if name in arguments:
            roles = arguments[name]
            if len(set(roles)) > 1:
                raise BadInput(f"--{name} takes one agent, got {' and '.join(roles)}")
            arguments[name] = roles[0]
    if "settings" in arguments:
        settings = arguments["settings"]
        arguments["settings"] = {key: parse_value(text) for key, text in settings.items()}
    if "vary" in arguments:
        grid = arguments["vary"]
        arguments["vary"] = {key: parse_values(key, text) for key, text in grid.items()}
    return arguments


def _parse_assignments(texts: list[str], syntax: str, allow_overrides: bool) -> dict[str, str]:
    assignments = [split_assignment(text, syntax) for text in texts]
    values = dict(assignments)
    if allow_overrides:
        return values
    for key, value in assignments:
        if value != values[key]:
            raise BadInput(
                f"{key} is given twice, as '{value}' and as '{values[key]}'. "
                f"Give it once, as {syntax}"
            )
    return values
