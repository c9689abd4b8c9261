"""The server end of a stream: binding, timeouts, and conversion of exceptions to gRPC statuses."""

import logging
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from filelock import FileLock, Timeout
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from bitspeak_core.errors import BadInput, BitspeakError, ServiceLostError
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.rpc.addresses import GRPC_OPTIONS, Address, TlsCredentials
from bitspeak_core.rpc.watchdog import Watchdog
from protos import PROTOCOL_VERSION
from protos.packing import MalformedDataError

MAX_STREAMS = 256
# These three are in seconds.
FIRST_REQUEST_TIMEOUT = 30
IDLE_TIMEOUT = 24 * 3600
SHUTDOWN_GRACE_PERIOD = 0.5
# A status travels in a header of at most 8 KiB, where percent-encoding may triple each byte.
MAX_DETAIL_BYTES = 2500

log = logging.getLogger("bitspeak")


@dataclass(frozen=True)
class ServerOptions:
    """The options of a service's own command line, which no peer can change.

    Attributes:
        address: where to listen.
        tls: the credentials for serving, and for connecting to agents.
        allowlist: the user code that the service may run.
        cores: the process's CPU affinity at its start, where the system reports it.
        plaintext_roles: the roles of user-started agents, which lack a temporary `tls`.
    """

    address: Address
    tls: TlsCredentials | None = None
    allowlist: CodeAllowlist = field(default_factory=CodeAllowlist)
    cores: tuple[int, ...] = ()
    plaintext_roles: Sequence[str] = ()

    def get_agent_tls(self, role: str) -> TlsCredentials | None:
        return None if role in self.plaintext_roles else self.tls


@contextmanager
def run_server(
    options: ServerOptions, service_name: str, register: Callable[[grpc.Server], None]
) -> Iterator[Address]:
    """Serve for the duration of the block, and yield the address with port 0 resolved.

    Args:
        options: the address and credentials.
        service_name: the name that health checks report as serving.
        register: adds the service's handlers to the server.
    """
    address = options.address
    tls = address.select_tls(options.tls)
    server = grpc.server(
        ThreadPoolExecutor(MAX_STREAMS),
        options=[*GRPC_OPTIONS, ("grpc.so_reuseport", 0), ("grpc.keepalive_time_ms", 60_000)],
        maximum_concurrent_rpcs=MAX_STREAMS,
    )
    register(server)
    health_servicer = health.HealthServicer()
    health_servicer.set(service_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    with ExitStack() as stack:
        if address.is_socket:
            stack.enter_context(_lock_socket(Path(address.host_or_path)))
        port = _bind_address(server, address, tls)
        server.start()
        stack.callback(lambda: server.stop(SHUTDOWN_GRACE_PERIOD).wait())
        yield address if address.is_socket else Address(address.host_or_path, port)


def _bind_address(server: grpc.Server, address: Address, tls: TlsCredentials | None) -> int:
    """Bind `server` to `address`, and return the port."""
    try:
        if tls is None:
            return server.add_insecure_port(address.target)
        credentials = grpc.ssl_server_credentials(
            [(tls.key, tls.certificate)], tls.ca_certificate, require_client_auth=True
        )
        return server.add_secure_port(address.target, credentials)
    except RuntimeError:
        causes = "it is in use or is not an address of this machine"
        if tls is not None:
            causes += ", or the files of --tls are damaged"
        raise BadInput(f"cannot listen on {address}: {causes}") from None


@contextmanager
def _lock_socket(path: Path) -> Iterator[None]:
    """Hold a lock file beside the socket, since gRPC would replace a live server's socket."""
    if not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_socket()):
        raise BadInput(f"cannot listen on unix:{path}: give a new name in a writable directory")
    try:
        lock = FileLock(f"{path}.lock").acquire(timeout=0)
    except Timeout:
        raise BadInput(f"cannot listen on unix:{path}: another service is using it") from None
    with lock:
        yield


@contextmanager
def abort_on_error(context: grpc.ServicerContext) -> Iterator[None]:
    """On an exception, abort the call with the status that `convert_rpc_error` maps back."""
    try:
        yield
    except grpc.RpcError:
        return  # gRPC has already ended the call with its own status
    except (BitspeakError, MalformedDataError) as error:
        log.warning("%s", error)
        code = grpc.StatusCode.ABORTED
        if isinstance(error, BadInput | MalformedDataError):
            code = grpc.StatusCode.INVALID_ARGUMENT
        elif isinstance(error, ServiceLostError):
            code = grpc.StatusCode.UNAVAILABLE
        context.abort(code, _truncate_details(str(error)))
    except Exception as error:
        log.exception("a stream failed")
        origin = traceback.extract_tb(error.__traceback__)[-1]
        details = (
            f"{error!r} in {Path(origin.filename).name}, line {origin.lineno}. "
            "Its log has the traceback"
        )
        context.abort(grpc.StatusCode.INTERNAL, _truncate_details(details))


def _truncate_details(text: str) -> str:
    """Return `text` as valid UTF-8, with its middle removed if it exceeds MAX_DETAIL_BYTES."""
    data = text.encode(errors="backslashreplace")
    if len(data) > MAX_DETAIL_BYTES:
        half = MAX_DETAIL_BYTES // 2
        data = data[:half] + b"\n...\n" + data[-half:]
    return data.decode(errors="ignore")


def serve_stream[Request, Reply](
    handler: Callable[[Iterator[Request]], Iterator[Reply]],
    requests: Iterator[Request],
    context: grpc.ServicerContext,
) -> Iterator[Reply]:
    """Yield the replies of `handler`. An exception or a timeout ends only this stream."""
    watchdog = Watchdog(context.cancel, FIRST_REQUEST_TIMEOUT)

    def iter_requests() -> Iterator[Request]:
        while (request := watchdog.wait_for_next(requests)) is not None:
            watchdog.timeout = IDLE_TIMEOUT
            yield request

    try:
        with abort_on_error(context):
            yield from handler(iter_requests())
    finally:
        watchdog.stop()


def check_protocol_version(version: int) -> None:
    """Raise BadInput unless a peer's protocol `version` is this one's."""
    if version != PROTOCOL_VERSION:
        raise BadInput(
            f"wrong version: expected protocol version {PROTOCOL_VERSION}, got {version}. "
            "Install the same bitspeak on both sides"
        )
