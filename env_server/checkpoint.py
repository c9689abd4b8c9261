"""Saving and loading a checkpoint as named parts, each of which is one safetensors file.

The part `env` has the state that only an exact resume needs. A trainable team with the index T has
`observer.T`, `explorer.T`, `scale.T` (its normalizer) and, if it has a critic, `critic.T`.
"""

from collections.abc import Iterator

from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import (
    AGENT_ROLES,
    TEAM_CHECKPOINT_PARTS,
    get_member_part_name,
)
from bitspeak_core.run_directory.migrations import (
    migrate_normalizer_state,
    migrate_trainer_state,
)
from bitspeak_core.training.serialization import StateDict, deserialize_state, serialize_state
from env_server.clients.agent import AgentClient, AnyAgentConnection
from env_server.clients.pair import AgentPair
from env_server.policies.pair_policies import TrainingPolicy
from env_server.trainer import Trainer
from protos import EXPLORER_SCALE
from protos.agents_pb2 import Restored
from protos.control_pb2 import LoadRequest, LoadResponse

NEW_EPISODES_NOTE = (
    "The environment is not deterministic given its seeds and actions, "
    "so the run continued with new episodes."
)


def save_checkpoint_parts(trainer: Trainer) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the serialized state of each part."""
    trainer.apply_pending_updates()
    yield "env", serialize_state(trainer.state_dict())
    for team_index, policy in trainer.policies_by_team_index.items():
        for kind, connection in _get_connections(policy.pair).items():
            yield f"{kind}.{team_index}", connection.download_state()
        yield f"scale.{team_index}", serialize_state(policy.pair.normalizer.state_dict())
        if policy.algorithm.critic:
            yield f"critic.{team_index}", serialize_state(policy.algorithm.critic.state_dict())


def load_checkpoint_parts(
    trainer: Trainer, parts: dict[str, bytes], request: LoadRequest
) -> LoadResponse:
    """Load `parts` in order, and return which weights were transferred from each."""
    response = LoadResponse()
    for name, data in parts.items():
        if name == "env":
            with deserialize_state(data) as state:
                migrate_trainer_state(state)
                has_restored_episodes = trainer.load_state_dict(state)
            if not has_restored_episodes:
                response.notes.append(NEW_EPISODES_NOTE)
            continue
        kind, _, team_index = name.partition(".")
        policy = trainer.policies_by_team_index.get(team_index)
        if policy is None or kind not in _get_part_kinds(policy.pair):
            raise BadInput(f"this run has no checkpoint part named '{name}'")
        response.parts[name].CopyFrom(_load_team_part(policy, kind, data, request))
    return response


def _get_part_kinds(pair: AgentPair) -> set[str]:
    return {*TEAM_CHECKPOINT_PARTS, EXPLORER_SCALE, *_get_connections(pair)}


def _get_connections(pair: AgentPair) -> dict[str, AnyAgentConnection]:
    """Return each population member's connection, by its part's name without the team index."""
    return {
        get_member_part_name(role, member_index): member.connection
        for role in AGENT_ROLES
        for member_index, member in enumerate[AgentClient](pair.get_population(role).members)
    }


def _load_team_part(
    policy: TrainingPolicy, kind: str, data: bytes, request: LoadRequest
) -> Restored:
    connection = _get_connections(policy.pair).get(kind)
    if connection:
        return connection.upload_state(data, request.weights_only)
    with deserialize_state(data) as state:
        if kind != "critic":
            return _load_normalizer(policy.pair, kind, state, request.is_new_task)
        critic = policy.algorithm.critic
        return critic.load_state_dict(state, request.weights_only) if critic else Restored()


def _load_normalizer(pair: AgentPair, kind: str, state: StateDict, is_new_task: bool) -> Restored:
    """Load the pair's normalizer, or the Explorers' private one if `kind` is EXPLORER_SCALE."""
    migrate_normalizer_state(state)
    if state["mean"].shape != pair.normalizer.mean.shape:
        return Restored(fresh=["scale"])
    if kind == EXPLORER_SCALE:
        for explorer in pair.explorer.members:
            explorer.load_private_normalizer(state)
    else:
        pair.normalizer.load_state_dict(state)
        if not is_new_task:
            pair.normalizer.reward_scale = float(state["reward"])
    return Restored(carried=["scale"])
