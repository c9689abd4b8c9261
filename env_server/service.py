"""The environment server's gRPC service."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import grpc

from bitspeak_core.errors import BadInput
from bitspeak_core.rpc.server import ServerOptions, serve_stream
from env_server.inspection import inspect_env
from env_server.session import ServerSession, parse_request_settings
from protos import control_pb2_grpc
from protos.control_pb2 import Command, Event, InspectResponse
from protos.packing import ChunkAssembler

MAX_PARTS = 100  # checkpoint parts in one load


class EnvironmentService(control_pb2_grpc.EnvironmentServicer):
    """Serves one `ServerSession` on each stream."""

    def __init__(self, options: ServerOptions) -> None:
        self._options = options

    def register(self, server: grpc.Server) -> None:
        control_pb2_grpc.add_EnvironmentServicer_to_server(self, server)

    def Run(self, commands: Iterator[Command], context: grpc.ServicerContext) -> Iterator[Event]:
        return serve_stream(partial(self._serve_session, context), commands, context)

    def _serve_session(
        self, context: grpc.ServicerContext, commands: Iterator[Command]
    ) -> Iterator[Event]:
        first_command = next(commands, None)
        if first_command is None:
            return
        if first_command.HasField("inspect"):
            request = first_command.inspect
            settings = parse_request_settings(request)
            env_spec = inspect_env(settings, request.items, self._options.allowlist)
            yield Event(inspect=InspectResponse(env_spec=env_spec.model_dump_json()))
            return
        if not first_command.HasField("open"):
            kind = first_command.WhichOneof("kind")
            raise BadInput(f"the first command must be open, got '{kind}'")
        with ExitStack() as resources, ExitStack() as connections:
            # If the orchestrator disconnects, this interrupts a wait for an unresponsive agent.
            context.add_callback(connections.close)
            session = ServerSession(first_command.open, self._options, connections, resources)
            yield session.build_open_event()
            yield from _dispatch_commands(session, commands)


def _dispatch_commands(session: ServerSession, commands: Iterator[Command]) -> Iterator[Event]:
    assemblers: dict[str, ChunkAssembler] = defaultdict(ChunkAssembler)
    checkpoint_parts: dict[str, bytes] = {}
    for command in commands:
        match command.WhichOneof("kind"):
            case "train":
                yield from session.train(command.train)
            case "evaluate":
                yield from session.evaluate(command.evaluate)
            case "query":
                yield session.run_query(command.query)
            case "snapshot":
                yield from session.save_checkpoint()
            case "named_chunk" if len(assemblers) < MAX_PARTS:
                name = command.named_chunk.name
                complete_part = assemblers[name].add_chunk(command.named_chunk.chunk)
                if complete_part is not None:
                    checkpoint_parts[name] = complete_part
            case "load":
                yield session.load_checkpoint(checkpoint_parts, command.load)
                checkpoint_parts.clear()
                assemblers.clear()
            case kind:
                raise BadInput(f"an open session cannot accept the command '{kind}' here")
