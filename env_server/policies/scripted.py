"""Scripted policies, which use no messages: baselines and fixed opponents."""

from collections.abc import Mapping

import numpy as np

from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.seeding import create_rng
from env_server.envs.base import Team
from env_server.envs.episodes import Policy, PolicyOutput, TimeStep

# The actions of the particle environments.
MOVE_LEFT = 1
MOVE_RIGHT = 2
MOVE_DOWN = 3
MOVE_UP = 4


def get_script_names(team: Team) -> list[str]:
    """Return the names of the scripted policies that are available for `team`."""
    names = ["still", "random"]
    if team.target_offset_columns:
        names.append("chase")
    return names


class ScriptedPolicy(Policy):
    """`still` takes the first valid action, `random` a uniform one, and `chase` pursues prey."""

    def __init__(self, name: str, team: Team, rng: np.random.Generator) -> None:
        script_names = get_script_names(team)
        if name not in script_names:
            raise BadInput(
                f"the team '{team.name}' has no script '{name}'. "
                f"Choose from {', '.join(script_names)}"
            )
        self.name = name
        self.rng = rng
        self._team = team

    async def select_actions(self, time_step: TimeStep) -> PolicyOutput:
        vectors = time_step.observations.vectors
        action_mask = time_step.observations.action_mask
        action_spec = self._team.action_spec
        row_count = len(vectors)
        if self.name == "still":
            equal_logits = np.zeros((row_count, action_spec.logit_count))
            return PolicyOutput(action_spec.select_greedy(equal_logits, action_mask))
        if self.name == "random":
            return PolicyOutput(action_spec.sample_uniform(row_count, action_mask, self.rng))
        offsets = vectors[:, self._team.target_offset_columns].reshape(row_count, -1, 2)
        return PolicyOutput(select_chase_actions(offsets))


def select_chase_actions(offsets: Floats) -> Ints:
    """Return [rows] moves toward the nearest target, along the axis of its larger offset.

    Args:
        offsets: [rows, targets, 2] each target's x and y, relative to the agent.
    """
    nearest = np.square(offsets).sum(axis=2).argmin(axis=1)
    x, y = offsets[np.arange(len(offsets)), nearest].T
    horizontal = np.where(x > 0, MOVE_RIGHT, MOVE_LEFT)
    vertical = np.where(y > 0, MOVE_UP, MOVE_DOWN)
    return np.asarray(np.where(np.abs(x) > np.abs(y), horizontal, vertical))


def create_scripted_policies(
    script_names: Mapping[str, str], teams: list[Team], *seed_keys: int
) -> dict[str, ScriptedPolicy]:
    """Return a policy for each entry of `script_names`. Both mappings are by team name."""
    teams_by_name = {team.name: team for team in teams}
    for team_name in script_names:
        if team_name not in teams_by_name:
            suggestion = format_suggestion(team_name, teams_by_name)
            raise BadInput(f"there is no team '{team_name}' to script. {suggestion}")
    policies = {}
    for team_name, script_name in script_names.items():
        rng = create_rng(*seed_keys, team_name, "script")
        policies[team_name] = ScriptedPolicy(script_name, teams_by_name[team_name], rng)
    return policies
