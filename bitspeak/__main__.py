"""The command's entry point, which handles Ctrl-C before anything slow is imported."""

import gc
import os
import signal
import sys
from typing import NoReturn

INTERRUPT_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
# With the default threshold, the collector would repeatedly scan the libraries' objects as they
# load, and free none.
GC_THRESHOLD = 100_000


def restart_as_service() -> None:
    """Replace this process by one with a service's variables, which Python reads at startup."""
    from orchestrator.processes.environment import get_service_environment, has_service_environment

    if not has_service_environment():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], get_service_environment())


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    is_interrupted = False

    def handle_signal(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    for signal_name in INTERRUPT_SIGNALS:
        signal_number = getattr(signal, signal_name, None)  # Windows has no SIGHUP
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handle_signal)
    # gRPC's own log would repeat our error messages, less clearly.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    gc.set_threshold(GC_THRESHOLD)
    try:
        if sys.argv[1:2] == ["serve"] and os.name == "posix":
            restart_as_service()
        from bitspeak.cli import run_cli

        run_cli()
    except KeyboardInterrupt, Exception:
        # A library that is interrupted during its import may raise another exception.
        if not is_interrupted:
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()  # spares the same scan at exit


if __name__ == "__main__":
    main()
