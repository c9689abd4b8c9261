"""The Explorer's gRPC service, which converts between protobuf bytes and tensors."""

from collections.abc import Iterator
from functools import partial

import grpc
import torch

from bitspeak_core.errors import BadInput
from bitspeak_core.nn.recurrent import unpack_recurrent_state
from bitspeak_core.rpc.server import ServerOptions, serve_stream
from bitspeak_core.training.agent_stream import serve_agent_stream
from explorer_service.agent import Explorer, ExplorerInput, TrainingResult
from explorer_service.losses import DqnTargets, PolicyTargets
from protos import agents_pb2 as pb
from protos import agents_pb2_grpc
from protos.packing import (
    pack_actions,
    pack_feedback,
    pack_floats,
    unpack_actions,
    unpack_flags,
    unpack_floats,
)


def handle_request(explorer: Explorer, request: pb.ExplorerFrame) -> pb.ExplorerReply:
    """Return the reply to a request's `act` part, then to its `learn` or `follow` part."""
    reply = pb.ExplorerReply()
    if request.HasField("act"):
        _handle_act(explorer, request, reply)
    if request.HasField("learn"):
        _handle_dqn_batch(explorer, request.learn, reply)
    elif request.HasField("follow"):
        _handle_policy_batch(explorer, request.follow, reply)
    return reply


def _handle_act(explorer: Explorer, request: pb.ExplorerFrame, reply: pb.ExplorerReply) -> None:
    inputs = _unpack_input(explorer, request.act, request.views, "act", request.context)
    logits = explorer.compute_logits(inputs).cpu().numpy()
    if inputs.recurrent_state:
        reply.memory = pack_floats(inputs.recurrent_state.hidden_state.cpu().numpy())
    if request.score:
        reply.scores = pack_floats(logits)
    else:
        reply.act = pack_actions(logits.argmax(1))


def _handle_dqn_batch(explorer: Explorer, batch: pb.Lesson, reply: pb.ExplorerReply) -> None:
    _check_not_empty(batch.messages, "learn")
    terms = explorer.terms
    if terms.slots or terms.memory:
        raise BadInput(
            f"learn requires terms.slots=0 and terms.memory=0, got slots={terms.slots} and "
            f"memory={terms.memory}. Send `follow` instead"
        )
    no_context = pb.Context()
    inputs = _unpack_input(explorer, batch.messages, batch.views, "learn", no_context)
    row_count = len(inputs.messages)
    next_inputs = _unpack_input(
        explorer, batch.next_messages, batch.next_views, "next_messages", no_context, row_count
    )
    targets = _unpack_dqn_targets(batch, row_count, terms.actions, explorer.learner.device)
    result, td_errors = explorer.learn_from_transitions(inputs, next_inputs, targets, batch.update)
    reply.td_errors = pack_floats(td_errors.cpu().numpy())
    _add_result(reply, batch.id, result)


def _handle_policy_batch(
    explorer: Explorer, batch: pb.PolicyLesson, reply: pb.ExplorerReply
) -> None:
    _check_not_empty(batch.messages, "follow")
    inputs = _unpack_input(explorer, batch.messages, batch.views, "follow", batch.context)
    row_count = len(inputs.messages) // explorer.message_encoder.slot_count
    targets = _unpack_policy_targets(
        batch, row_count, explorer.terms.actions, explorer.learner.device
    )
    result = explorer.learn_from_targets(inputs, targets, batch.update)
    _add_result(reply, batch.id, result)


def _add_result(reply: pb.ExplorerReply, batch_id: int, result: TrainingResult) -> None:
    reply.feedback.CopyFrom(pack_feedback(batch_id, result.feedback.cpu().numpy()))
    reply.loss = result.loss
    if result.custom_loss is not None:
        reply.custom_loss = result.custom_loss


def _check_not_empty(packed_messages: bytes, field_name: str) -> None:
    if not packed_messages:
        raise BadInput(f"{field_name}.messages is empty: a batch must have at least one row")


def _unpack_input(
    explorer: Explorer,
    packed_messages: bytes,
    packed_views: bytes,
    field_name: str,
    context: pb.Context,
    expected_message_count: int | None = None,
) -> ExplorerInput:
    """Return the network's input. `field_name` names the messages in error messages."""
    messages = explorer.space.unpack_messages(packed_messages, field_name, expected_message_count)
    slot_count = explorer.message_encoder.slot_count
    row_count, leftover_messages = divmod(len(messages), slot_count)
    if leftover_messages:
        raise BadInput(
            f"{field_name}: the number of messages must be a multiple of terms.slots={slot_count}, "
            f"got {len(messages)}"
        )
    views = None
    if explorer.observation_encoder.output_size:
        views = explorer.observation_encoder.encode_bytes(packed_views, "views", row_count)
    sender_mask = explorer.message_encoder.unpack_sender_mask(context, len(messages))
    hidden_size = explorer.terms.memory
    recurrent_state = None
    if hidden_size:
        recurrent_state = unpack_recurrent_state(
            context, hidden_size, row_count, explorer.learner.device
        )
    return ExplorerInput(messages, views, sender_mask, recurrent_state)


def _unpack_dqn_targets(
    batch: pb.Lesson, row_count: int, action_count: int, device: torch.device
) -> DqnTargets:
    actions = unpack_actions(batch.actions, action_count, "actions", row_count)
    rewards = unpack_floats(batch.rewards, 1, "rewards", row_count)[:, 0]
    terminated = unpack_flags(batch.terminated, 1, "terminated", row_count)[:, 0]
    return DqnTargets(
        actions=torch.from_numpy(actions).to(device),
        rewards=torch.from_numpy(rewards).to(device),
        non_terminal=torch.from_numpy(~terminated).to(device),
    )


def _unpack_policy_targets(
    batch: pb.PolicyLesson, row_count: int, action_count: int, device: torch.device
) -> PolicyTargets:
    probabilities = unpack_floats(batch.chances, action_count, "chances", row_count)
    action_mask = None
    if batch.legal:
        flags = unpack_flags(batch.legal, action_count, "legal", row_count)
        action_mask = torch.from_numpy(flags).to(device)
    weights = None
    if batch.weights:
        factors = unpack_floats(batch.weights, 1, "weights", row_count)[:, 0]
        weights = torch.from_numpy(factors).to(device)
    return PolicyTargets(torch.from_numpy(probabilities).to(device), action_mask, weights)


class ExplorerService(agents_pb2_grpc.ExplorerServicer):
    """Serves a new Explorer on each stream."""

    def __init__(self, options: ServerOptions) -> None:
        self._create_agent = partial(Explorer, allowlist=options.allowlist)
        self._cores = options.cores

    def register(self, server: grpc.Server) -> None:
        agents_pb2_grpc.add_ExplorerServicer_to_server(self, server)

    def Listen(
        self, requests: Iterator[pb.ExplorerFrame], context: grpc.ServicerContext
    ) -> Iterator[pb.ExplorerReply]:
        handle_stream = partial(
            serve_agent_stream,
            pb.ROLE_EXPLORER,
            self._create_agent,
            handle_request,
            pb.ExplorerReply,
            self._cores,
        )
        return serve_stream(handle_stream, requests, context)
