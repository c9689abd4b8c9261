"""The client of a session: one gRPC stream to the environment server.

A session's environments and agents exist for as long as its stream. control.proto documents each
request and response.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.config.preset_selection import EnvSpec
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BitspeakError
from bitspeak_core.rpc.client import Connection
from bitspeak_core.run_directory.layout import TEAM_CHECKPOINT_PARTS
from bitspeak_core.run_directory.log_schema import unpack_rows
from orchestrator.processes.services import Services
from protos import PROTOCOL_VERSION
from protos import control_pb2 as pb
from protos.packing import ChunkAssembler, split_into_chunks

# A checkpoint part's name becomes a file name, so it is always validated.
PART_NAME_PATTERN = re.compile(
    rf"env|({'|'.join(TEAM_CHECKPOINT_PARTS)})(-[0-9]{{1,2}})?\.[0-9]{{1,2}}"
)
RowSink = Callable[[pa.Table], None]


@dataclass(frozen=True)
class TeamEvaluation:
    """One team's results in an evaluation.

    Attributes:
        returns: [episodes] the return of each episode.
        vocabulary: the number of distinct messages, or None for a scripted team.
        info: the mean of each numeric value in the episodes' last `info`.
        length: the mean message length, or None if the length is fixed.
        listening: [episode groups, 2] as `EvaluateResponse.Team.listening` in control.proto.
        item_indices: [episodes] each episode's item, in an evaluation on held-out items.
    """

    returns: Floats
    vocabulary: int | None
    info: Mapping[str, float]
    length: float | None
    listening: Floats
    item_indices: Ints

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())


class SessionClient:
    """Sends commands to the environment server, one at a time. `open_session` creates one.

    Attributes:
        settings: the settings that the session was opened with.
        items: the items that it was opened with, as Parquet.
        opened: the server's description of the environment and its teams.
        notes: the server's notes, from opening and from every evaluation.
    """

    def __init__(
        self,
        connection: Connection[pb.Command, pb.Event],
        settings: Settings,
        request: pb.OpenRequest,
    ) -> None:
        self._connection = connection
        self.settings = settings
        self.items = request.items
        self.opened: pb.OpenResponse = self._send_command(pb.Command(open=request))
        self.notes: list[str] = list(self.opened.notes)

    def train(
        self, request: pb.TrainRequest, while_waiting: Callable[[], None]
    ) -> tuple[pb.TrainResponse, dict[str, pa.Table]]:
        """Train, and return the response and the new rows of each log, by log name.

        `while_waiting` is called once, while the server works.
        """
        log_rows: dict[str, pa.Table] = {}
        sinks: dict[str, RowSink] = {
            name: partial(log_rows.__setitem__, name) for name in ("train", "probe")
        }
        response = self._send_command(
            pb.Command(train=request),
            on_data=partial(_dispatch_rows, sinks),
            while_waiting=while_waiting,
        )
        return response, log_rows

    def evaluate(
        self, request: pb.EvaluateRequest, log: RowSink | None
    ) -> dict[str, TeamEvaluation]:
        """Return each team's results under the greedy policy. `log` receives the log rows."""
        on_data = partial(_dispatch_rows, {"eval": log}) if log else None
        response = self._send_command(pb.Command(evaluate=request), on_data=on_data)
        self.notes += response.notes
        return {
            team.name: TeamEvaluation(
                returns=np.frombuffer(team.returns, "<f8"),
                vocabulary=team.vocabulary if team.HasField("vocabulary") else None,
                info=team.info,
                length=team.length if team.HasField("length") else None,
                listening=np.frombuffer(team.listening, "<f8").reshape(-1, 2),
                item_indices=np.frombuffer(team.item_indices, "<i8"),
            )
            for team in response.teams
        }

    def query_pair(self, request: pb.QueryRequest) -> pb.QueryResponse:
        """Return an Observer's messages or an Explorer's actions for the inputs in `request`."""
        response: pb.QueryResponse = self._send_command(pb.Command(query=request))
        return response

    def fetch_state(self) -> dict[str, bytes]:
        """Return the state of the server and of every agent, as checkpoint parts by name."""
        parts: dict[str, bytes] = {}
        self._send_command(pb.Command(snapshot=pb.Snapshot()), on_data=parts.__setitem__)
        for name in parts:
            if not PART_NAME_PATTERN.fullmatch(name):
                raise BitspeakError(
                    f"the environment server sent a checkpoint part with the invalid name {name!r}"
                )
        return parts

    def load_state(
        self, parts: Mapping[str, bytes], weights_only: bool, is_new_task: bool = False
    ) -> pb.LoadResponse:
        """Load checkpoint parts, and return which weights of each were restored.

        Args:
            parts: safetensors data by part name.
            weights_only: load the weights whose shapes match, and no other training state.
            is_new_task: the parts are from another task, so their reward scale is not loaded.
        """
        for name, data in parts.items():
            for chunk in split_into_chunks(data):
                named_chunk = pb.NamedChunk(name=name, chunk=chunk)
                self._connection.send_request(pb.Command(named_chunk=named_chunk))
        request = pb.LoadRequest(weights_only=weights_only, is_new_task=is_new_task)
        response: pb.LoadResponse = self._send_command(pb.Command(load=request))
        return response

    def _send_command(
        self,
        command: pb.Command,
        on_data: Callable[[str, bytes], None] | None = None,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> Any:
        """Send `command`, and return its response.

        Args:
            command: the command to send.
            on_data: receives the name and content of each byte string that precedes the response.
            while_waiting: is called after sending, before the first event is read.
        """
        self._connection.send_request(command)
        while_waiting()
        expected_kind = str(command.WhichOneof("kind"))
        assemblers: dict[str, ChunkAssembler] = defaultdict(ChunkAssembler)
        while True:
            event = self._connection.receive_reply()
            kind = event.WhichOneof("kind")
            if kind == expected_kind:
                return getattr(event, expected_kind)
            if kind == "named_chunk" and on_data:
                name = event.named_chunk.name
                data = assemblers[name].add_chunk(event.named_chunk.chunk)
                if data is not None:
                    on_data(name, data)
            elif kind != "heartbeat":
                raise BitspeakError(
                    f"the environment server answered '{expected_kind}' with '{kind}'"
                )


def _dispatch_rows(sinks: Mapping[str, RowSink], log_name: str, data: bytes) -> None:
    if log_name not in sinks:
        raise BitspeakError(f"the environment server sent rows for the unknown log '{log_name}'")
    sinks[log_name](unpack_rows(data))


@contextmanager
def _connect_to_server(
    services: Services, settings: Settings, items: bytes
) -> Iterator[tuple[Connection[pb.Command, pb.Event], pb.OpenRequest]]:
    """Yield a new stream to the environment server, and the request to begin it with."""
    limits = settings.supervision
    addresses = services.wait_for_addresses(limits.health_seconds)
    connection: Connection[pb.Command, pb.Event] = Connection(
        "env",
        addresses["env"],
        services.get_tls("env"),
        limits.reply_seconds,
        lambda: services.find_failure(limits.health_seconds),
    )
    request = pb.OpenRequest(
        version=PROTOCOL_VERSION,
        settings=settings.model_dump_json(),
        observer=str(addresses.get("observer", "")),
        explorer=str(addresses.get("explorer", "")),
        items=items,
    )
    with closing(connection):
        yield connection, request


@contextmanager
def open_session(
    services: Services, settings: Settings, items: bytes = b""
) -> Iterator[SessionClient]:
    """Yield a session with new environments and untrained agents. `items` are Parquet."""
    with _connect_to_server(services, settings, items) as (connection, request):
        yield SessionClient(connection, settings, request)


def request_env_spec(services: Services, settings: Settings, items: bytes = b"") -> EnvSpec:
    """Return the server's description of the environment. `items` are Parquet."""
    with _connect_to_server(services, settings, items) as (connection, request):
        event = connection.send_and_receive(pb.Command(inspect=request))
    return EnvSpec.model_validate_json(event.inspect.env_spec)


def get_automatic_values(opened: pb.OpenResponse) -> dict[str, float]:
    """Return the values that the server chose for `auto`, or else was given, by dotted key."""
    return {
        "learning.discount": opened.discount,
        "record.episodes": opened.episodes,
        "record.baseline_episodes": opened.baseline_episodes,
    }
