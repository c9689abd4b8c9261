"""The main function of a service's process."""

import gc
import importlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.plugins import loading
from bitspeak_core.rpc import server
from bitspeak_core.rpc.addresses import Address, TlsCredentials
from bitspeak_core.rpc.client import SERVICE_NAMES, SERVICE_PACKAGES

SERVICE_CLASS_NAMES = {
    "env": "EnvironmentService",
    "observer": "ObserverService",
    "explorer": "ExplorerService",
}


def create_host(
    role: str,
    listen: str,
    *,
    allow: Sequence[str] = (),
    tls: str | None = None,
    allow_list: str | None = None,
    plaintext_roles: Sequence[str] = (),
) -> server.ServerOptions:
    """Return a service's validated server options, without importing the service.

    Args:
        role: a key of SERVICE_PACKAGES.
        listen: HOST:PORT or unix:PATH.
        allow: the user code that runs may request.
        tls: the directory of the certificates.
        allow_list: a file with more such code, one name on each line. It may grow.
        plaintext_roles: the agents to which an environment server connects without `tls`.
    """
    if role not in SERVICE_PACKAGES:
        raise BadInput(f"there is no service '{role}'. {format_suggestion(role, SERVICE_PACKAGES)}")
    allowlist = loading.CodeAllowlist(allow, Path(allow_list) if allow_list else None)
    cores = tuple(os.sched_getaffinity(0)) if sys.platform == "linux" else ()
    host = server.ServerOptions(
        Address.parse(listen), TlsCredentials.load(tls), allowlist, cores, plaintext_roles
    )
    host.address.select_tls(host.tls)  # raises if the address needs TLS and has none
    for spec in allow:
        loading.check_code_exists(loading.make_spec_absolute(spec))
    return host


def run_service(
    role: str,
    host: server.ServerOptions,
    core: int | None = None,
    on_listening: Callable[[Address], None] = lambda _: None,
) -> None:
    """Serve `role` in this process until it is interrupted.

    The process must have been started with `get_service_environment()`. On Linux, it moves to
    `core` after its imports.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    service_class = getattr(import_service(role), SERVICE_CLASS_NAMES[role])
    service = service_class(host)
    if core is not None and sys.platform == "linux":
        os.sched_setaffinity(0, [core])
    with server.run_server(host, SERVICE_NAMES[role], service.register) as address:
        server.log.info("listening on %s", address)
        on_listening(address)
        threading.Event().wait()


def import_service(role: str) -> ModuleType:
    """Return `role`'s service module. The import is dynamic, so only services load torch."""
    with _pause_garbage_collector():
        return importlib.import_module(f"{SERVICE_PACKAGES[role]}.service")


def import_optimizer_modules() -> None:
    """Import what a `torch.optim` optimizer would import on its creation, which takes a second."""
    with _pause_garbage_collector():
        importlib.import_module("bitspeak_core.training.optimizers").warm_up_optimizer()


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    # It would repeatedly scan torch's million objects, and free none.
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
