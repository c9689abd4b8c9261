"""Describing an environment's spaces and labels, from which a run's default preset follows."""

import math
from contextlib import closing

from bitspeak_core.config.games import parse_game_settings
from bitspeak_core.config.preset_selection import EnvSpec
from bitspeak_core.config.schema import Settings
from bitspeak_core.plugins.loading import CodeAllowlist
from env_server.env_setup import validate_team_settings
from env_server.envs.base import NO_LABEL, Team, VectorEnv
from env_server.envs.builtin.games import GameFactory
from env_server.envs.registry import make_env_factory
from env_server.policies.random_rollout import ENV_COUNT, RandomRollout

MAX_FEW_INPUTS = 16
# These must hold for every trainable team, and the other fields of `EnvSpec` for any.
ALL_TEAM_FIELDS = ("has_labels", "has_one_attribute", "has_few_inputs")


def inspect_env(settings: Settings, items: bytes, allowlist: CodeAllowlist) -> EnvSpec:
    """Return the description of the environment's trainable teams.

    Args:
        settings: name the environment, its arguments and each agent's view.
        items: a game's dataset as Parquet, or b"".
        allowlist: the user code that this service may run.
    """
    game_settings = parse_game_settings(settings)
    game_factory = GameFactory(game_settings, items) if game_settings else None
    make_envs = make_env_factory(settings, allowlist, game_factory)
    with closing(make_envs(1)) as envs:
        teams = envs.teams
    validate_team_settings(settings, teams)
    has_labels = [team.has_labels for team in teams]
    if any(has_labels) and not game_factory:
        with closing(make_envs(ENV_COUNT)) as envs:
            has_labels = _find_labeled_teams(envs, settings)
    team_specs = [
        _describe_team(team, team_has_labels)
        for team, team_has_labels in zip(teams, has_labels, strict=True)
        if team.name not in settings.script
    ]
    values = {}
    for name in EnvSpec.model_fields:
        combine = all if name in ALL_TEAM_FIELDS else any
        values[name] = combine(getattr(spec, name) for spec in team_specs)
    return EnvSpec(**values)


def _find_labeled_teams(envs: VectorEnv, settings: Settings) -> list[bool]:
    """Return whether each team ever gets a label. Its `info["answer"]` may always be None."""
    max_steps = None if settings.worlds.max_steps == "auto" else settings.worlds.max_steps
    rollout = RandomRollout(envs, max_steps)
    team_labels = (rollout.get_observations(index).labels for index in range(len(envs.teams)))
    return [labels is not None and bool((labels != NO_LABEL).any()) for labels in team_labels]


def _describe_team(team: Team, has_labels: bool) -> EnvSpec:
    observer = team.make_selector("observer")
    explorer = team.make_selector("explorer")
    value_counts = tuple(observer.view.values)
    has_only_attributes = bool(value_counts) and all(value_counts) and not observer.view.pictures
    predicts_attributes = has_only_attributes and team.action_spec.branch_sizes == value_counts
    is_reconstruction = has_labels and predicts_attributes
    is_referential = team.candidate_part is not None
    explorer_has_input = bool(explorer.vector_size or explorer.view.pictures)
    return EnvSpec(
        has_labels=has_labels,
        has_teammate_messages=team.slot_count > 0,
        has_one_attribute=has_only_attributes and len(value_counts) == 1,
        has_few_inputs=has_only_attributes and math.prod(value_counts) <= MAX_FEW_INPUTS,
        has_continuous_inputs=not has_only_attributes and not is_referential,
        has_explorer_view=explorer_has_input and not is_referential and not is_reconstruction,
    )
