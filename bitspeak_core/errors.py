"""The errors that a user sees. Each message names the cause and, where there is one, the fix."""

import difflib
from collections.abc import Iterable
from typing import Any

# Callers with many choices replace a longer result of `format_suggestion` by their own advice.
MAX_SUGGESTION_LENGTH = 80


class BitspeakError(Exception):
    """An operation failed. This is the base class of bitspeak's errors."""

    exit_status = 1


class BadInput(BitspeakError, ValueError):
    """An argument, setting, file or request is invalid."""

    exit_status = 2


class ServiceLostError(BitspeakError):
    """A service died or stopped responding. The run may recover from a checkpoint."""


class DivergenceError(BitspeakError):
    """Training diverged, as `symptom` describes."""

    def __init__(self, symptom: str) -> None:
        super().__init__(
            f"training diverged: {symptom}. "
            "Try a lower learning rate, with --set learning.rate=RATE"
        )


class InterruptedWithResult(KeyboardInterrupt):
    """Ctrl-C arrived after the command's main work, so its `result` is still valid."""

    def __init__(self, result: dict[str, Any], note: str) -> None:
        self.result = result
        self.add_note(note)


def format_suggestion(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest valid name, or lists all if none is close."""
    choices = sorted(valid_names)
    matches = difflib.get_close_matches(unknown_name, choices, n=1)
    if matches:
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from {', '.join(choices)}."
