"""Deferring SIGINT (Ctrl-C), SIGTERM and SIGHUP until a checkpoint is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def defer_stop_signals() -> Iterator[list[int]]:
    """Defer the first stop signal until the block ends. A second one takes effect at once.

    Signals that are ignored stay ignored, and outside the main thread nothing is deferred.

    Yields:
        A list to which the deferred signal's number is appended.
    """
    received_signals: list[int] = []
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in STOP_SIGNALS:
            handler = signal.getsignal(signal_number)
            if handler not in (None, signal.SIG_IGN):
                previous_handlers[signal_number] = handler

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def defer_signal(signal_number: int, _frame: object) -> None:
        restore_handlers()
        received_signals.append(signal_number)

    for signal_number in previous_handlers:
        signal.signal(signal_number, defer_signal)
    try:
        yield received_signals
    finally:
        restore_handlers()
        if received_signals:
            signal.raise_signal(received_signals[0])
