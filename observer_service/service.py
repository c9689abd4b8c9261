"""The Observer's gRPC service, which converts between protobuf bytes and tensors."""

from collections.abc import Iterator
from functools import partial

import grpc
import torch
from torch import Tensor

from bitspeak_core.errors import BadInput
from bitspeak_core.nn.recurrent import unpack_recurrent_state
from bitspeak_core.rpc.server import ServerOptions, serve_stream
from bitspeak_core.training.agent_stream import serve_agent_stream
from observer_service.agent import Observer
from observer_service.batches import ObserverInput
from protos import agents_pb2 as pb
from protos import agents_pb2_grpc
from protos.packing import pack_feedback, pack_floats, unpack_feedback


def handle_request(observer: Observer, request: pb.ObserverFrame) -> pb.ObserverReply:
    """Return the reply to a request's `feedback`, `act` and `learn` parts, in that order."""
    reply = pb.ObserverReply()
    if request.HasField("feedback"):
        _handle_feedback(observer, request.feedback, reply)
    if request.HasField("act"):
        _handle_act(observer, request, reply)
    if request.HasField("learn"):
        _handle_learn(observer, request.learn, reply)
    return reply


def _handle_feedback(observer: Observer, feedback: pb.Feedback, reply: pb.ObserverReply) -> None:
    is_reinforce = observer.settings.estimator == "reinforce"
    row_shape = () if is_reinforce else observer.space.shape
    values = torch.from_numpy(unpack_feedback(feedback, row_shape)).to(observer.learner.device)
    received_feedback = observer.receive_feedback(feedback.id, values, feedback.update)
    if received_feedback is not None and not is_reinforce:
        reply.on_heard.CopyFrom(pack_feedback(feedback.id, received_feedback.cpu().numpy()))


def _handle_act(observer: Observer, request: pb.ObserverFrame, reply: pb.ObserverReply) -> None:
    observations = observer.observation_encoder.encode_bytes(request.act, "act")
    inputs = _build_input(observer, observations, request.context)
    reply.act = observer.space.pack_messages(observer.generate_messages(inputs))
    if inputs.recurrent_state:
        reply.memory = pack_floats(inputs.recurrent_state.hidden_state.cpu().numpy())


def _handle_learn(observer: Observer, batch: pb.Batch, reply: pb.ObserverReply) -> None:
    encoder = observer.observation_encoder
    observations = encoder.encode_bytes(batch.observations, "learn")
    row_count = len(observations)
    if not row_count:
        raise BadInput("learn.observations is empty: a batch must have at least one row")

    hidden_state = observer.get_hidden_state(batch.id, batch.step) if batch.step else None
    inputs = _build_input(observer, observations, batch.context, hidden_state)
    messages, custom_loss = observer.sample_training_messages(batch.id, inputs, batch.step)
    reply.learn.id = batch.id
    reply.learn.messages = observer.space.pack_messages(messages)
    if custom_loss is not None:
        reply.custom_loss = custom_loss.item()

    packed_next_observations = batch.next_observations  # each access copies the bytes
    if packed_next_observations:
        next_observations = encoder.encode_bytes(packed_next_observations, "learn", row_count)
        next_inputs = _build_input(observer, next_observations, pb.Context())
        next_messages = observer.generate_messages(next_inputs, use_target=True)
        reply.learn.next_messages = observer.space.pack_messages(next_messages)


def _build_input(
    observer: Observer,
    observations: Tensor,
    context: pb.Context,
    hidden_state: Tensor | None = None,
) -> ObserverInput:
    """Return the network's input. A given `hidden_state` replaces `context.memory`."""
    hidden_size = observer.settings.memory
    if not hidden_size:
        return ObserverInput(observations)
    encoder = observer.message_encoder
    row_count = len(observations)
    message_count = row_count * encoder.slot_count
    received = observer.space.unpack_messages(context.heard, "heard", message_count)
    return ObserverInput(
        observations,
        received=encoder.encode_messages(received),
        recurrent_state=unpack_recurrent_state(
            context, hidden_size, row_count, observer.learner.device, hidden_state
        ),
        sender_mask=encoder.unpack_sender_mask(context, message_count),
    )


class ObserverService(agents_pb2_grpc.ObserverServicer):
    """Serves a new Observer on each stream."""

    def __init__(self, options: ServerOptions) -> None:
        self._create_agent = partial(Observer, allowlist=options.allowlist)
        self._cores = options.cores

    def register(self, server: grpc.Server) -> None:
        agents_pb2_grpc.add_ObserverServicer_to_server(self, server)

    def Speak(
        self, requests: Iterator[pb.ObserverFrame], context: grpc.ServicerContext
    ) -> Iterator[pb.ObserverReply]:
        handle_stream = partial(
            serve_agent_stream,
            pb.ROLE_OBSERVER,
            self._create_agent,
            handle_request,
            pb.ObserverReply,
            self._cores,
        )
        return serve_stream(handle_stream, requests, context)
