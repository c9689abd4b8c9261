"""Opens a Dask client, connected to the user's scheduler or to a new local cluster."""

import logging
import math
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from bitspeak_core.errors import BadInput
from bitspeak_core.global_state import preserve_environment, preserve_logger, preserve_random_state

MAX_WORKERS = 256
MAX_DEFAULT_WORKERS = 16
CORES_PER_RUN = 1.5  # approximately, for the three services together
CONNECT_TIMEOUT_SECONDS = 15
# A Dask resource that tells a local worker that it shares the machine with other workers.
MULTIPLE_WORKERS_RESOURCE = "multiple_workers"
DASK_LOG_LEVELS = {
    "tornado": logging.CRITICAL,
    "tornado.application": logging.ERROR,
    "bokeh": logging.ERROR,
}
LOCAL_CONFIG = {
    # Dask's profiler would interrupt each worker a hundred times a second.
    "distributed.worker.profile.enabled": False,
    # Dask permanently closes a worker that takes longer to restart, and the sweep would then hang.
    "distributed.deploy.lost-worker-timeout": "1 day",
    # Its HTTP ports have no authentication, and would show the tasks and logs.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def check_cluster_options(workers: int | None, scheduler: str | None) -> None:
    """Raise BadInput unless `--workers` is in range, and not combined with `--scheduler`."""
    if workers is not None and scheduler:
        raise BadInput("give --workers for this machine or --scheduler for a cluster, not both")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise BadInput(f"--workers must be from 1 to {MAX_WORKERS}, got {workers}")


@contextmanager
def open_client(workers: int | None, scheduler: str | None, run_count: int) -> Iterator[Any]:
    """Yield a `distributed.Client`.

    Dask is imported only here, so that invalid options are reported without waiting for it.

    Args:
        workers: the number of local workers. None derives it from the CPU count.
        scheduler: the address of an existing scheduler. None starts a local cluster.
        run_count: the number of runs to execute, which limits the number of local workers.
    """
    with _preserve_global_state():
        if scheduler:
            client_context = _connect_to_scheduler(scheduler)
        else:
            client_context = _start_local_cluster(workers, run_count)
        with client_context as client:
            yield client


def _connect_to_scheduler(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(f"no Dask scheduler answers at {address}: {error}") from None


@contextmanager
def _start_local_cluster(workers: int | None, run_count: int) -> Iterator[Any]:
    import dask.config
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    from orchestrator.sweeps.security import LocalSecurity

    default_workers = min(math.ceil(CPU_COUNT / CORES_PER_RUN), MAX_DEFAULT_WORKERS)
    worker_count = min(workers or default_workers, run_count)
    with (
        tempfile.TemporaryDirectory(prefix="bitspeak-", ignore_cleanup_errors=True) as directory,
        _hide_main_module(),
        dask.config.set(LOCAL_CONFIG),
    ):
        cluster = LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            host="127.0.0.1",
            # Dask runs pickles, so other users of this machine must not reach it.
            security=LocalSecurity.temporary(),
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            resources={MULTIPLE_WORKERS_RESOURCE: 1} if worker_count > 1 else None,
            preload=["orchestrator.sweeps.worker"],
            local_directory=directory,
            silence_logs=logging.CRITICAL,
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            yield client


@contextmanager
def _preserve_global_state() -> Iterator[None]:
    """Restore the global state that Dask changes.

    It sets environment variables for its workers, draws from `random`, and on import configures
    the loggers of libraries that the caller may use too.
    """
    with ExitStack() as stack:
        stack.enter_context(preserve_environment())
        stack.enter_context(preserve_random_state())
        for name, level in DASK_LOG_LEVELS.items():
            stack.enter_context(preserve_logger(name)).setLevel(level)
        yield


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Replace `__main__` by an empty module, so that a new worker does not run the user's script.

    Dask starts a new worker whenever one dies, so this lasts as long as the cluster.
    """
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
