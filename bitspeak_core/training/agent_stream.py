"""The parts of a gRPC stream that both agents share: the handshake, saving and restoring."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Protocol

from bitspeak_core.config.parsing import validate_section
from bitspeak_core.config.schema import (
    MAX_HIDDEN_SIZE,
    AgentSettings,
    LearningSettings,
    SettingsSection,
)
from bitspeak_core.errors import BadInput
from bitspeak_core.rpc.server import check_protocol_version, log
from bitspeak_core.training.device import use_threads
from bitspeak_core.training.learner import Learner
from bitspeak_core.training.serialization import StateDict, deserialize_state, serialize_state
from protos import MAX_BITS, MAX_SYMBOLS
from protos.agents_pb2 import ROLE_OBSERVER, Ability, Hello, Restored, Role, Terms
from protos.packing import ChunkAssembler, get_chunk

MAX_SIZE = 10**6  # of a network's input or output


class Agent(Protocol):
    """What `serve_agent_stream` requires of an Observer or Explorer."""

    abilities: ClassVar[list[Ability]]
    learner: Learner

    @property
    def settings(self) -> AgentSettings: ...

    def apply_pending_updates(self) -> None:
        """Do the training work that was deferred until the reply had been sent."""

    def state_dict(self) -> StateDict:
        """Return everything that is needed to resume exactly."""

    def load_state_dict(self, state: StateDict, weights_only: bool) -> Restored:
        """Load `state`, and return the names of the weights that were and were not loaded."""


def serve_agent_stream[AgentType: Agent, Reply](
    role: Role,
    create_agent: Callable[[Hello], AgentType],
    handle_request: Callable[[AgentType, Any], Reply],
    reply_class: Callable[..., Reply],
    cores: Sequence[int],
    requests: Iterator[Any],
) -> Iterator[Reply]:
    """Create an agent from the first request, and yield one reply for each request.

    Args:
        role: the role that the handshake must name.
        create_agent: builds the agent, which lives as long as the stream.
        handle_request: returns the reply to a request to act or to learn.
        reply_class: `ObserverReply` or `ExplorerReply`.
        cores: the CPU cores that a large network may use.
        requests: `ObserverFrame` or `ExplorerFrame` messages.
    """
    first_request = next(requests, None)
    if first_request is None:
        return
    if not first_request.HasField("hello"):
        raise BadInput("the first frame must hold hello")
    hello = first_request.hello
    _validate_terms(hello.terms, role)
    agent = create_agent(hello)
    log.info("serving team %r", hello.team)
    weight_count = agent.learner.weight_count
    yield reply_class(terms=hello.terms, abilities=agent.abilities, weight_count=weight_count)
    with use_threads(agent.settings.threads, weight_count, cores):
        yield from _serve_requests(agent, handle_request, reply_class, requests)


def _serve_requests[AgentType: Agent, Reply](
    agent: AgentType,
    handle_request: Callable[[AgentType, Any], Reply],
    reply_class: Callable[..., Reply],
    requests: Iterator[Any],
) -> Iterator[Reply]:
    snapshot = b""
    upload = ChunkAssembler()
    for request in requests:
        if request.HasField("hello"):
            raise BadInput("only the first frame may hold hello")
        if request.HasField("save"):
            if request.save.offset == 0:
                snapshot = serialize_state(agent.state_dict())
            yield reply_class(save=get_chunk(snapshot, request.save.offset))
        elif request.HasField("restore"):
            data = upload.add_chunk(request.restore.chunk)
            if data is None:  # more chunks follow
                yield reply_class()
            else:
                yield reply_class(restore=_restore_agent(agent, data, request.restore.weights_only))
        else:
            yield handle_request(agent, request)
            agent.apply_pending_updates()


def _restore_agent(agent: Agent, data: bytes, weights_only: bool) -> Restored:
    with deserialize_state(data) as state:
        return agent.load_state_dict(state, weights_only)


def _validate_terms(terms: Terms, role: Role) -> None:
    check_protocol_version(terms.version)
    if terms.role != role:
        # The field is an open enum, so it may hold a number that has no name.
        received_role = Role.Name(terms.role) if terms.role in Role.values() else terms.role
        raise BadInput(f"wrong role: terms.role must be {Role.Name(role)}, got {received_role}")

    _check_range("bits", terms.bits, 1, MAX_BITS)
    if terms.symbols == 1:
        raise BadInput("terms.symbols must be 0 (for bits) or at least 2, got 1")
    _check_range("symbols × terms.bits", terms.symbols * terms.bits, 0, MAX_SYMBOLS)
    _check_range("memory", terms.memory, 0, MAX_HIDDEN_SIZE)
    received_size = terms.slots * terms.bits * (terms.symbols or 1)
    _check_range("slots × the size of a message", received_size, 0, MAX_SIZE)
    if terms.view.candidates:
        _validate_candidates(terms)

    needs_vector = role == ROLE_OBSERVER and not terms.view.pictures
    _check_range("observation_size", terms.observation_size, 1 if needs_vector else 0, MAX_SIZE)
    if terms.branches and (0 in terms.branches or sum(terms.branches) != terms.actions):
        raise BadInput(
            f"terms.branches must be positive and sum to terms.actions={terms.actions}, "
            f"got {list(terms.branches)}"
        )
    if role != ROLE_OBSERVER:
        _check_range("actions", terms.actions, 1, MAX_SIZE)


def _validate_candidates(terms: Terms) -> None:
    candidate_count = terms.view.candidates
    if candidate_count != terms.actions:
        raise BadInput(
            f"terms.view.candidates must equal terms.actions={terms.actions}, got {candidate_count}"
        )
    if terms.observation_size % candidate_count:
        raise BadInput(
            "terms.observation_size must be a multiple of "
            f"terms.view.candidates={candidate_count}, got {terms.observation_size}"
        )
    if terms.view.pictures:
        raise BadInput(
            "terms.view.pictures must be empty in a view of candidates, "
            f"got {len(terms.view.pictures)} images"
        )


def _check_range(field_name: str, value: int, minimum: int, maximum: int) -> None:
    if not minimum <= value <= maximum:
        raise BadInput(f"terms.{field_name} must be from {minimum} to {maximum:,}, got {value:,}")


def parse_agent_settings[Section: SettingsSection](
    hello: Hello, role: str, section_class: type[Section]
) -> tuple[Section, LearningSettings]:
    """Return the validated sections `role` and `learning` of the JSON in `hello.settings`."""
    try:
        sections = dict(json.loads(hello.settings or "{}"))
    except ValueError, TypeError:
        raise BadInput(
            f"hello.settings must be a JSON object, got {hello.settings[:80]!r}"
        ) from None
    agent_settings = validate_section(section_class, sections.get(role, {}))
    learning_settings = validate_section(LearningSettings, sections.get("learning", {}))
    return agent_settings, learning_settings
