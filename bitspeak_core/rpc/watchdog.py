"""A timeout for each read from a stream. A gRPC deadline would also end a healthy long stream."""

import threading
import time
from collections.abc import Callable, Iterator

POLL_INTERVAL = 0.25
MIN_CHECKED_WAIT = 2 * POLL_INTERVAL  # a shorter wait triggers no timeout or health check


class Watchdog:
    """A thread that cancels a stream when a read from it stalls, and records why in `reason`.

    Args:
        cancel: cancels the stream.
        timeout: the maximum duration of one read, in seconds.
        health_check: is polled during a long read. It returns a reason to cancel, or None.
    """

    def __init__(
        self,
        cancel: Callable[[], object],
        timeout: float,
        health_check: Callable[[], str | None] = lambda: None,
    ) -> None:
        self.timeout = timeout
        self.reason: str | None = None
        self._cancel = cancel
        self._health_check = health_check
        self._wait_start_time: float | None = None
        self._stop_event = threading.Event()
        threading.Thread(target=self._monitor_waits, daemon=True).start()

    def wait_for_next[T](self, stream: Iterator[T]) -> T | None:
        """Return the next item of `stream`, or None at its end."""
        self._wait_start_time = time.monotonic()
        try:
            return next(stream, None)
        finally:
            self._wait_start_time = None

    def stop(self) -> None:
        self._stop_event.set()

    def _monitor_waits(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL):
            start_time = self._wait_start_time  # read once, because another thread writes it
            if start_time is None:
                continue
            elapsed = time.monotonic() - start_time
            if elapsed < MIN_CHECKED_WAIT:
                continue
            if elapsed > self.timeout:
                self.reason = f"no answer in {self.timeout:g} s"
            else:
                self.reason = self._health_check()
            if self.reason:
                self._cancel()
                return
