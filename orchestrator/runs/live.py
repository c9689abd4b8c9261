"""The `LiveRun` gRPC service, through which other processes watch and change a run in progress."""

import queue
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import grpc

from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput, ServiceLostError
from bitspeak_core.faults import schedule
from bitspeak_core.rpc.addresses import Address, TlsCredentials, open_channel
from bitspeak_core.rpc.server import ServerOptions, abort_on_error, run_server
from bitspeak_core.run_directory.layout import RunDirectory
from orchestrator.processes.services import Services
from orchestrator.runs.recent_rows import RecentRows
from protos import control_pb2_grpc
from protos.control_pb2 import InjectRequest, PollRequest, PollResponse, Snapshot

TRAINING_OVER_MESSAGE = (
    "its training is over. To continue under a fault, use: bitspeak train --from RUN --fault SPEC"
)
CANCELLATION_POLL_SECONDS = 0.1


@contextmanager
def connect_to_run(record: Mapping[str, Any]) -> Iterator[control_pb2_grpc.LiveRunStub]:
    """Connect to the endpoint that a live run's run.json, `record`, gives as `control`."""
    tls = None
    if "control_tls" in record:
        try:
            tls = TlsCredentials.load(record["control_tls"])
        except BadInput:
            raise BadInput(
                f"cannot read the run's certificates in {record['control_tls']}: "
                "it has stopped, or belongs to another user"
            ) from None
    with open_channel(Address.parse(record["control"]), tls) as channel:
        yield control_pb2_grpc.LiveRunStub(channel)


def request_checkpoint(run: RunDirectory) -> None:
    """Make `run` save a checkpoint now. Do nothing if it is not training."""
    with suppress(BadInput, grpc.RpcError):
        record = run.read_run_json()
        if "control" in record:
            with connect_to_run(record) as stub:
                stub.Save(Snapshot(), timeout=run.read_settings().supervision.reply_seconds)


class LiveRunService(control_pb2_grpc.LiveRunServicer):
    """Answers `Poll` at once, and queues `Inject` and `Save` until the run is between two ticks.

    Attributes:
        recent_rows: the rows that `Poll` returns.
        is_accepting: False once training has ended, after which queued requests are rejected.
    """

    def __init__(self, get_health: Callable[[], dict[str, str]]) -> None:
        self.recent_rows = RecentRows()
        self.is_accepting = True
        self._get_health = get_health
        self._queue: queue.SimpleQueue[tuple[Any, Future[Any]]] = queue.SimpleQueue()

    def Inject(self, request: InjectRequest | Snapshot, context: grpc.ServicerContext) -> Any:
        future: Future[Any] = Future()
        self._queue.put((request, future))
        with abort_on_error(context):
            while True:
                try:
                    return future.result(timeout=CANCELLATION_POLL_SECONDS)
                except TimeoutError:
                    should_wait = self.is_accepting and context.is_active()
                    if not should_wait and future.cancel():
                        raise BadInput(
                            f"the run accepts no more faults: {TRAINING_OVER_MESSAGE}"
                        ) from None
        return None

    Save = Inject  # both only queue their request

    def Poll(self, request: PollRequest, context: grpc.ServicerContext) -> PollResponse:
        if request.health:
            return PollResponse(health=self._get_health())
        return PollResponse(rows=self.recent_rows.get_packed_rows(request.tick))

    def process_requests(self, handle_request: Callable[[Any], Any], deadline: float) -> None:
        """Handle the queued requests, and any that arrive before `deadline`.

        Args:
            handle_request: returns a request's response. BadInput goes to the client only.
            deadline: a value of `time.monotonic()`. The call blocks until then.
        """
        while True:
            try:
                request, future = self._queue.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                return
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(handle_request(request))
                except BadInput as error:
                    future.set_exception(error)
                except BaseException:
                    future.set_exception(ServiceLostError("the run stopped"))
                    raise


@contextmanager
def serve_live_run(services: Services) -> Iterator[tuple[LiveRunService, dict[str, str | None]]]:
    """Serve a `LiveRunService`. Yield it, and the run.json entries that `connect_to_run` reads."""
    live_service = LiveRunService(services.get_health)
    tls = services.endpoints.tls
    server_options = ServerOptions(services.endpoints.get_address("run"), tls)
    register = partial(control_pb2_grpc.add_LiveRunServicer_to_server, live_service)
    with run_server(server_options, "bitspeak.v1.LiveRun", register) as address:
        endpoint = {"control": str(address), "control_tls": str(tls.directory) if tls else None}
        try:
            yield live_service, endpoint
        finally:
            live_service.is_accepting = False


def update_fault_schedule(
    settings: Settings,
    request: InjectRequest,
    *,
    tick: int,
    furthest_tick: int,
    sender_names: Iterable[str],
) -> list[schedule.FaultSpec]:
    """Return the validated fault schedule that results from an injection.

    Args:
        settings: the run's settings, with its current schedule.
        request: the faults to remove and to add.
        tick: the tick from which the change applies.
        furthest_tick: the highest tick reached, which is above `tick` during a recovery.
        sender_names: the agents that a fault may name.
    """
    message_length = settings.message_space.length
    added_faults = schedule.parse_faults(request.faults, message_length)
    added_faults = [_match_loaded_fault(fault, settings.faults) for fault in added_faults]
    faults = settings.faults
    for removed_fault in schedule.parse_faults(request.remove, message_length):
        faults = schedule.remove_fault(faults, removed_fault, tick, furthest_tick)
    faults = schedule.add_faults(faults, added_faults, request.clear, tick)
    schedule.check_start_ticks(added_faults, settings.ticks)
    schedule.check_total_delay(faults)
    schedule.check_fault_agents(added_faults, sender_names)
    return faults


def _match_loaded_fault(
    fault: schedule.FaultSpec, scheduled_faults: Iterable[schedule.FaultSpec]
) -> schedule.FaultSpec:
    """Return a user's fault with the run's own path of its code, or a built-in one unchanged."""
    if not fault.is_custom:
        return fault
    for scheduled in scheduled_faults:
        if (scheduled.name, scheduled.argument) == (fault.name, fault.argument):
            return replace(fault, kind=scheduled.kind)
    raise BadInput(
        f"a live run loads no new code, and its schedule does not have {fault.untimed_spec}. "
        "Use: bitspeak train --from RUN --fault SPEC"
    )
