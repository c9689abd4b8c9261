"""Queries of one agent of a pair, outside any episode and with no channel."""

import numpy as np

from bitspeak_core.errors import BadInput
from env_server.channel.transmission import TickMessages
from env_server.clients.pair import AgentPair
from env_server.envs.base import ObservationBatch, Team
from env_server.envs.episodes import TimeStep
from protos.control_pb2 import QueryRequest, QueryResponse
from protos.packing import unpack_flags, unpack_observations


def run_query(pair: AgentPair, request: QueryRequest) -> QueryResponse:
    """Return the Explorer's actions if `request` has messages, or else the Observer's messages."""
    pair = pair.copy_for_rollout(request.observer_index, request.explorer_index)
    is_explorer_query = request.HasField("messages")
    population = pair.explorer if is_explorer_query else pair.observer
    is_recurrent = population.hidden_states.hidden_size > 0
    if is_recurrent or (is_explorer_query and pair.team.slot_count):
        raise BadInput(
            "this agent has memory or hears teammates, so one message or observation does not "
            "determine its output. For complete episodes, read the log of `bitspeak eval --out`"
        )

    time_step = _unpack_time_step(request, pair.team)
    if not is_explorer_query:
        sent = pair.observer.request_messages(time_step, None).result()
        return QueryResponse(messages=pair.space.pack_messages(sent.rollout))

    messages = pair.space.unpack_messages(request.messages, "the messages", len(time_step.alive))
    received = TickMessages(rollout=messages, replay=messages[:0], replay_next=messages[:0])
    result = pair.explorer.request_actions(received, time_step, None, None).result()
    return QueryResponse(actions=result.actions.astype("<i8").tobytes())


def _unpack_time_step(request: QueryRequest, team: Team) -> TimeStep:
    """Return the request's observations, each as the first step of an episode."""
    vectors, pixels = unpack_observations(
        request.observations, team.vector_size, team.pixel_count, "the query's observations"
    )
    row_count = len(vectors)
    action_mask = None
    if request.action_mask:
        action_mask = unpack_flags(
            request.action_mask, team.action_spec.logit_count, "the action masks", row_count
        )
    zeros = np.zeros(row_count, int)
    return TimeStep(
        observations=ObservationBatch(vectors, pixels, action_mask),
        alive=np.ones(row_count, bool),
        alive_rows=slice(None),
        episode_ids=zeros,
        episode_steps=zeros,
        agent_steps=zeros,
    )
