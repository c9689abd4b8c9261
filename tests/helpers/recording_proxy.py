"""A proxy that records the wire, and decoders that are independent of the product's codecs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy as np

from bitspeak_core.rpc.addresses import Address, open_channel
from protos import agents_pb2 as pb


def decode_floats(data, width):
    return np.frombuffer(data, "<f4").reshape(-1, width).copy()


def decode_messages(data, size=2):
    """Return [rows, 8 × size] bits, padding included, for messages of `size` bytes."""
    return np.unpackbits(np.frombuffer(data, np.uint8).reshape(-1, size), axis=1)


class RecordingProxy:
    """Relays between the environment server and an agent, and records every request and reply."""

    def __init__(self, role, address):
        self.raw_frames = []
        self.raw_replies = []
        self._name = role.title()
        self._method = {"observer": "Speak", "explorer": "Listen"}[role]
        self._channel = open_channel(Address.parse(address))
        self._server = grpc.server(ThreadPoolExecutor(4))
        handler = {self._method: grpc.stream_stream_rpc_method_handler(self._relay)}
        service = grpc.method_handlers_generic_handler(f"bitspeak.v1.{self._name}", handler)
        self._server.add_generic_rpc_handlers([service])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._channel.close()

    def transform_reply(self, reply):
        return reply

    def _relay(self, frames, context):
        def record_frames():
            with suppress(grpc.RpcError):
                for frame in frames:
                    self.raw_frames.append(frame)
                    yield frame

        call = self._channel.stream_stream(f"/bitspeak.v1.{self._name}/{self._method}")(
            record_frames()
        )
        try:
            for reply in call:
                self.raw_replies.append(reply)
                yield self.transform_reply(reply)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    @property
    def frames(self):
        return [getattr(pb, f"{self._name}Frame").FromString(raw) for raw in self.raw_frames]

    @property
    def replies(self):
        return [getattr(pb, f"{self._name}Reply").FromString(raw) for raw in self.raw_replies]
