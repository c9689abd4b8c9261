"""The observation layout of mpe2's `simple_tag` and `simple_spread`: a sequence of 2D vectors.

The vectorized environments build their observations from it, and the analysis labels them by it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

TAG_DEFAULTS = {"max_cycles": 25, "num_good": 1, "num_adversaries": 3, "num_obstacles": 2}


class ObservedVector(NamedTuple):
    """An entity's position or velocity. Another entity's position is relative to the agent's."""

    kind: str  # the entity's type, or "" for the observing agent itself
    entity_index: int  # agents come first, then landmarks
    is_velocity: bool = False


def get_observed_vectors(
    agent_index: int, agent_kinds: list[str], landmark_kinds: list[str]
) -> list[ObservedVector]:
    """Return an agent's velocity and position, then each landmark's and other agent's position."""
    vectors = [ObservedVector("", agent_index, is_velocity=True), ObservedVector("", agent_index)]
    for entity_index, kind in enumerate(landmark_kinds, start=len(agent_kinds)):
        vectors.append(ObservedVector(kind, entity_index))
    for entity_index, kind in enumerate(agent_kinds):
        if entity_index != agent_index:
            vectors.append(ObservedVector(kind, entity_index))
    return vectors


def get_tag_observed_vectors(env_args: Mapping[str, Any]) -> dict[str, list[list[ObservedVector]]]:
    """Return, by team, the layout of each agent in `simple_tag`. It ends with prey velocities."""
    arguments = TAG_DEFAULTS | dict(env_args)
    adversary_count = arguments["num_adversaries"]
    agent_kinds = ["adversary"] * adversary_count + ["prey"] * arguments["num_good"]
    landmark_kinds = ["obstacle"] * arguments["num_obstacles"]
    layouts = []
    for agent_index in range(len(agent_kinds)):
        vectors = get_observed_vectors(agent_index, agent_kinds, landmark_kinds)
        prey_velocities = [
            vector._replace(is_velocity=True) for vector in vectors if vector.kind == "prey"
        ]
        layouts.append(vectors + prey_velocities)
    return {"adversary": layouts[:adversary_count], "agent": layouts[adversary_count:]}
