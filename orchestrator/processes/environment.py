"""The environment variables of a service. Its worker processes inherit them."""

import os

# The hash seed decides the order of a set of strings, and with it what some environments' indices
# mean. Dask gives its workers this value too.
HASH_SEED = "6640"
DEFAULT_VARIABLES = {
    "GRPC_VERBOSITY": "NONE",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    # One thread each, because the services share the cores.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # A large network uses more. Its idle threads must leave their cores to the other agent.
    "OMP_WAIT_POLICY": "PASSIVE",
    # By default glibc releases a batch's memory after each update, and page-faults it back in.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    "MALLOC_TOP_PAD_": str(2**24),
}


def get_service_environment() -> dict[str, str]:
    """Return `os.environ` with DEFAULT_VARIABLES added and PYTHONHASHSEED replaced.

    The caller's PYTHONHASHSEED is ignored, so that a run evaluates the same from any shell.
    """
    return DEFAULT_VARIABLES | dict(os.environ) | {"PYTHONHASHSEED": HASH_SEED}


def has_service_environment() -> bool:
    """Return whether this process already has the variables that a service needs."""
    return get_service_environment() == dict(os.environ)
