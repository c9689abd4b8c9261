"""The hardware that a network runs on: its torch device, and its CPU threads."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from bitspeak_core.errors import BadInput

# A smaller network spends most of its time outside matrix products, so more threads only cost time.
MIN_MULTITHREADED_WEIGHTS = 250_000
MAX_AUTO_THREADS = 8


def get_device(name: str) -> torch.device:
    """Return the device `name`, or raise BadInput if this machine does not have it."""
    if name == "cpu":
        return torch.device(name)
    available_names = ["cpu"]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is not None:
        indices = range(torch.accelerator.device_count())
        available_names += [accelerator.type, *(f"{accelerator.type}:{index}" for index in indices)]
    if name not in available_names:
        raise BadInput(
            f"the device '{name}' is not available to torch {torch.__version__} on this machine. "
            f"Choose from {', '.join(available_names)}"
        )
    return torch.device(name)


@contextmanager
def use_threads(threads: int | str, weight_count: int, cores: Sequence[int]) -> Iterator[None]:
    """Return a context in which the calling thread's torch operations use several CPU threads.

    Args:
        threads: their number, or "auto" to choose by `weight_count`.
        weight_count: the size of the network.
        cores: the cores that the service had at its start, before it was pinned to one.
    """
    if isinstance(threads, str):
        is_large = weight_count >= MIN_MULTITHREADED_WEIGHTS
        threads = min(len(cores) or os.cpu_count() or 1, MAX_AUTO_THREADS) if is_large else 0
    previous_thread_count = torch.get_num_threads()
    if not threads or threads == previous_thread_count:
        yield
        return
    # Both of these belong to the calling thread, which the server reuses for later streams.
    previous_cores = os.sched_getaffinity(0) if sys.platform == "linux" else set()
    torch.set_num_threads(threads)
    if sys.platform == "linux" and cores:
        os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)
        if sys.platform == "linux":
            os.sched_setaffinity(0, previous_cores)
