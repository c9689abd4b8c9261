"""Progress on standard error: a bar in a terminal or notebook, and periodic lines elsewhere."""

import os
import time
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as RichProgress

LINE_INTERVAL_SECONDS = 5.0


class _BrokenPipeTolerantConsole(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output, so that the command outlives a reader such as `head`."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Progress:
    """Displays a command's progress inside its `with` block, and collects notes for its result.

    Args:
        enabled: whether anything is printed. `notes` are collected either way.
    """

    def __init__(self, enabled: bool) -> None:
        self.notes: list[str] = []
        self._enabled = enabled
        self._console = _BrokenPipeTolerantConsole(
            stderr=True, markup=False, highlight=False, soft_wrap=True
        )
        self._shows_bar = enabled and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = RichProgress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=8,
            speed_estimate_period=3600,  # a sweep may finish nothing for minutes
        )
        self._task_id = self._bar.add_task("starting", total=None, detail="")
        self._last_line_time = -LINE_INTERVAL_SECONDS

    def __enter__(self) -> Self:
        if self._shows_bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._shows_bar:
            self._bar.stop()

    def update(
        self,
        stage: str,
        completed: int,
        total: int,
        detail: str = "",
        fraction: float | None = None,
    ) -> None:
        """Display "STAGE COMPLETED/TOTAL".

        Args:
            stage: what the command is doing.
            completed: the number of finished units of work.
            total: the number of all units.
            detail: text for after the bar. Without a bar, only updates that have it are printed.
            fraction: the completed fraction of the work, if its units differ in size.
        """
        if fraction is None:
            fraction = completed / max(total, 1)
        label = f"{stage} {completed}/{total}"
        self._bar.update(
            self._task_id, description=label, completed=fraction, total=1, detail=detail
        )
        if self._shows_bar or not detail:
            return
        if completed == total or time.monotonic() - self._last_line_time > LINE_INTERVAL_SECONDS:
            remaining_seconds = self._bar.tasks[0].time_remaining
            if remaining_seconds:
                label += f", {remaining_seconds:.0f} s left"
            self.print_message(f"{label}: {detail}")
            self._last_line_time = time.monotonic()

    def print_message(self, text: str) -> None:
        if self._enabled:
            with suppress(OSError):  # the terminal has closed
                self._console.print(text)

    def add_note(self, text: str) -> None:
        """Print `text`, and append it to `notes`."""
        self.notes.append(text)
        self.print_message(text)
