"""The client end of a stream, health checks, and conversion of gRPC statuses to exceptions."""

import queue
import time
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from bitspeak_core.errors import BadInput, BitspeakError, ServiceLostError
from bitspeak_core.rpc.addresses import Address, TlsCredentials, open_channel
from bitspeak_core.rpc.watchdog import Watchdog
from protos import agents_pb2_grpc, control_pb2_grpc

# By role: the gRPC service, the Python package that implements it, and its name in messages.
SERVICE_NAMES = {
    "env": "bitspeak.v1.Environment",
    "observer": "bitspeak.v1.Observer",
    "explorer": "bitspeak.v1.Explorer",
}
SERVICE_PACKAGES = {
    "env": "env_server",
    "observer": "observer_service",
    "explorer": "explorer_service",
}
SERVICE_TITLES = {"env": "environment server", "observer": "Observer", "explorer": "Explorer"}
_STREAM_METHODS: dict[str, Callable[[grpc.Channel], Any]] = {
    "env": lambda channel: control_pb2_grpc.EnvironmentStub(channel).Run,
    "observer": lambda channel: agents_pb2_grpc.ObserverStub(channel).Speak,
    "explorer": lambda channel: agents_pb2_grpc.ExplorerStub(channel).Listen,
}
_UNREACHABLE_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)
_ROLE_CHECK_TIMEOUT = 2
_RETRY_INTERVAL = 0.1


class Connection[Request, Reply]:
    """One bidirectional stream to a service.

    Args:
        role: a key of SERVICE_NAMES.
        address: the service's address.
        tls: the client's credentials, which a local address does not need.
        timeout: the maximum wait for one reply, in seconds.
        health_check: is polled during a long wait. It returns a reason to abort it, or None.
    """

    def __init__(
        self,
        role: str,
        address: Address,
        tls: TlsCredentials | None,
        timeout: float,
        health_check: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._role = role
        self._title = SERVICE_TITLES[role]
        self._address = address
        self._channel = open_channel(address, tls)
        # None ends the stream of requests.
        self._request_queue: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        stream_method = _STREAM_METHODS[role](self._channel)
        self._call = stream_method(iter(self._request_queue.get, None))
        self._watchdog = Watchdog(self._call.cancel, timeout, health_check)

    def send_request(self, request: Request) -> None:
        """Queue `request` without blocking, so that the caller can work until the reply."""
        self._request_queue.put(request)

    def receive_reply(self) -> Reply:
        """Wait for the next reply. Raise BitspeakError if the stream fails or ends."""
        try:
            reply: Reply | None = self._watchdog.wait_for_next(self._call)
        except grpc.RpcError as error:
            raise self._convert_error(error) from None
        if reply is None:
            raise BitspeakError(f"the {self._title} ended its stream without a reply")
        return reply

    def send_and_receive(self, request: Request) -> Reply:
        self.send_request(request)
        return self.receive_reply()

    def close(self) -> None:
        self._watchdog.stop()
        self._request_queue.put(None)
        self._call.cancel()
        self._channel.close()

    def _convert_error(self, error: grpc.RpcError) -> BitspeakError:
        if self._watchdog.reason:
            return ServiceLostError(f"waiting for the {self._title}: {self._watchdog.reason}")
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return BadInput(
                f"wrong role: {self._address} is {self._identify_peer()}, "
                f"not a bitspeak.v1 {self._title}"
            )
        return convert_rpc_error(error, f"the {self._title}")

    def _identify_peer(self) -> str:
        """Return a phrase for the service that the peer's health checks report."""
        for role, service_name in SERVICE_NAMES.items():
            if _check_health(self._channel, service_name, _ROLE_CHECK_TIMEOUT) is None:
                return f"an {SERVICE_TITLES[role]}"
        return "another service or version"


def convert_rpc_error(error: grpc.RpcError, peer: str) -> BitspeakError:
    """Return the exception for a gRPC status. `peer` is a phrase such as "the Observer"."""
    code = error.code()
    details = error.details() or ""
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        return BadInput(details)
    if code == grpc.StatusCode.ABORTED:
        return BitspeakError(details)
    if code in _UNREACHABLE_CODES:
        return ServiceLostError(f"lost {peer}: {details}")
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return BitspeakError(f"{peer} is busy, or a gRPC message is too large: {details}")
    return BitspeakError(f"{peer} failed with {code.name}: {details}")


def get_connection_error(
    address: Address, tls: TlsCredentials | None, timeout: float
) -> str | None:
    """Return why a service is unreachable, or None if it responds, even with an error status."""
    with open_channel(address, tls) as channel:
        error = _check_health(channel, "", timeout)
    if error is None or error.code() not in _UNREACHABLE_CODES:
        return None
    return error.details() or error.code().name


def is_reachable(address: Address, tls: TlsCredentials | None, timeout: float) -> bool:
    return get_connection_error(address, tls, timeout) is None


def wait_for_service(address: Address, tls: TlsCredentials | None, timeout: float) -> str | None:
    """Poll a service that may be starting. Return None once it responds, or else the last error."""
    deadline = time.monotonic() + timeout
    while True:
        error = get_connection_error(address, tls, timeout)
        if error is None or time.monotonic() >= deadline:
            return error
        time.sleep(_RETRY_INTERVAL)


def _check_health(channel: grpc.Channel, service_name: str, timeout: float) -> grpc.RpcError | None:
    request = health_pb2.HealthCheckRequest(service=service_name)
    try:
        health_pb2_grpc.HealthStub(channel).Check(request, timeout=timeout)
    except grpc.RpcError as error:
        return error
    return None
