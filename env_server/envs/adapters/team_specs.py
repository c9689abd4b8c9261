"""Grouping an environment's agents into teams, and checking the values that it returns."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bitspeak_core.config.schema import EnvSettings
from bitspeak_core.errors import BadInput
from env_server.envs.adapters.action_spaces import (
    LABEL_KEY,
    find_action_mask,
    read_action_spec,
    read_label,
)
from env_server.envs.adapters.observation_spaces import ObservationReader
from env_server.envs.base import MAX_OBSERVATION_SIZE, Team, get_team_name
from env_server.envs.routing import get_named_senders

MAX_TEAMS = 16
MAX_INFO_DEPTH = 8  # bounds the recursion into a dict that contains itself
MAX_INFO_MAGNITUDE = 1e300  # excludes NaN, infinities, and integers too large for a float
RETURNED_FIELDS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


class TeamSpec(NamedTuple):
    """A team, with what is needed to exchange its values with the environment."""

    team: Team
    agents: list[Any]  # the environment's own agent ids, which need not be strings
    reader: ObservationReader
    action_space: Any


def read_teams(env: Any, env_name: str, settings: EnvSettings) -> list[TeamSpec]:
    """Return the teams of a PettingZoo parallel environment.

    It resets `env`, to detect action masks, labels and named senders.
    """
    agents_by_team: dict[str, list[Any]] = {}
    for agent in env.possible_agents:
        agents_by_team.setdefault(get_team_name(str(agent)), []).append(agent)
    if not 1 <= len(agents_by_team) <= MAX_TEAMS:
        raise BadInput(
            f"{env_name} has {len(agents_by_team)} teams, and 1 to {MAX_TEAMS} are supported. "
            "Agents whose names differ only in a trailing number are one team"
        )
    observations, infos = check_returned_tuple(env.reset(seed=0), "reset")
    has_action_masks = settings.action_masks and any(
        find_action_mask(observations[agent], infos.get(agent)) is not None
        for agent in observations
    )
    specs = []
    for team_name, agents in agents_by_team.items():
        spec = _read_spaces(env, env_name, team_name, agents, settings)
        team_infos = [infos.get(agent) for agent in agents]
        has_labels = _detect_labels(spec, team_infos)
        names_senders = any(get_named_senders(info) is not None for info in team_infos)
        team = replace(
            spec.team,
            has_action_masks=has_action_masks,
            has_labels=has_labels,
            slot_count=len(agents) if names_senders else 0,
        )
        specs.append(spec._replace(team=team))
    return specs


def _read_spaces(
    env: Any, env_name: str, team_name: str, agents: list[Any], settings: EnvSettings
) -> TeamSpec:
    action_space = env.action_space(agents[0])
    observation_space = env.observation_space(agents[0])
    for teammate in agents[1:]:
        if (
            env.action_space(teammate) != action_space
            or env.observation_space(teammate) != observation_space
        ):
            raise BadInput(
                f"{env_name}: the teammates {agents[0]} and {teammate} have different spaces. "
                "Make them separate teams, with names that differ in more than the number"
            )
    action_spec = read_action_spec(action_space, env_name)
    reader = ObservationReader(observation_space, settings)
    layout = tuple(leaf.part for leaf in reader.leaves)
    if not layout:
        raise BadInput(
            f"{env_name} observes nothing that a network can read: {observation_space}. "
            "It needs a Box, Discrete, MultiDiscrete or MultiBinary part"
        )
    # A network's input has each attribute one-hot.
    input_size = sum(sum(part.values) if part.values else part.size for part in layout)
    if input_size > MAX_OBSERVATION_SIZE:
        raise BadInput(
            f"{env_name} has observations of {input_size:,} values, and the maximum is "
            f"{MAX_OBSERVATION_SIZE:,}"
        )
    team = Team(team_name, tuple(map(str, agents)), layout, action_spec)
    return TeamSpec(team, agents, reader, action_space)


def _detect_labels(spec: TeamSpec, team_infos: list[Any]) -> bool:
    """Return whether the infos from `reset` declare labels. Add a note if one is invalid."""
    try:
        for info in team_infos:
            read_label(info, spec.team.action_spec)
    except ValueError:
        spec.reader.notes.append(
            f"info['{LABEL_KEY}'] is not a valid action, so it is not used as a label."
        )
        return False
    # A label of None declares that later steps have labels.
    return any(isinstance(info, Mapping) and LABEL_KEY in info for info in team_infos)


def extract_info_scalars(info: Any, prefix: str = "") -> dict[str, float]:
    """Return the finite numbers and booleans in `info` and its nested dicts, by dotted key."""
    if not isinstance(info, Mapping):
        return {}
    scalars = {}
    for key, value in info.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, int | float) and abs(value) < MAX_INFO_MAGNITUDE:
            scalars[f"{prefix}{key}"] = float(value)
        elif prefix.count(".") < MAX_INFO_DEPTH:
            scalars |= extract_info_scalars(value, f"{prefix}{key}.")
    return scalars


def to_scalar(value: Any, description: str) -> float:
    """Return a reward or a flag as a float. It may be an array of one element."""
    try:
        return float(value if isinstance(value, int | float) else np.asarray(value).item())
    except TypeError, ValueError, RuntimeError:
        raise BadInput(
            f"the environment's step returned {reprlib.repr(value)} as {description}, "
            "which is not one number"
        ) from None


def check_returned_tuple(returned: Any, method: str) -> Sequence[Any]:
    """Return the result of `reset` or `step`. Raise if its length is wrong, as in old Gym."""
    fields = RETURNED_FIELDS[method]
    if not isinstance(returned, tuple | list) or len(returned) != len(fields):
        raise BadInput(f"the environment's {method} must return a tuple of {', '.join(fields)}")
    return returned
