"""Loading a saved run's weights into a session, which may have another environment."""

from collections.abc import Collection

from safetensors.numpy import load as load_safetensors

from bitspeak_core.config.resolution import get_default_value
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import AGENT_ROLES, get_member_part_name
from bitspeak_core.run_directory.observations import unpack_layouts
from orchestrator.processes.session import SessionClient
from orchestrator.storage.checkpoints import Checkpoint
from protos.agents_pb2 import Restored

# By team: `from`, its source team; and `observer` and `explorer`, which of their weights were
# transferred.
TransferReport = dict[str, dict[str, str]]


def find_source_team(checkpoint: Checkpoint, team: str) -> str:
    """Return the checkpoint's trained team that is named `team`, or else its only trained team."""
    trained_teams = [
        name for name in checkpoint.training_state.teams if checkpoint.get_team_parts(name)
    ]
    if team in trained_teams:
        return team
    if len(trained_teams) == 1:
        return trained_teams[0]
    raise BadInput(f"the source run has no team '{team}', only {' and '.join(trained_teams)}")


def transfer_weights(
    session: SessionClient,
    checkpoint: Checkpoint,
    kinds: Collection[str],
    strict_roles: Collection[str],
) -> TransferReport:
    """Load the checkpoint's weights whose shapes match into each trainable team of `session`.

    Args:
        session: the target.
        checkpoint: the source.
        kinds: the parts to load, of `observer`, `explorer`, `critic` and `scale` (the
            normalization statistics).
        strict_roles: the roles for which a mismatched shape raises BadInput.
    """
    teams = {
        index: team.name for index, team in enumerate(session.opened.teams) if team.is_trainable
    }
    source_teams = {team: find_source_team(checkpoint, team) for team in teams.values()}
    parts = {}
    for index, team in teams.items():
        source_parts = checkpoint.get_team_parts(source_teams[team])
        for name, data in _resize_population(source_parts, session.settings).items():
            if _get_part_kind(name) in kinds:
                parts[f"{name}.{index}"] = data
    response = session.load_state(parts, weights_only=True, is_new_task="critic" not in kinds)

    report = {team: {"from": source_team} for team, source_team in source_teams.items()}
    for index, team in teams.items():
        for role in AGENT_ROLES:
            restored = response.parts[f"{role}.{index}"]
            if role in strict_roles and restored.fresh:
                raise BadInput(
                    f"the saved {role.title()} does not fit the team '{team}', which needs other "
                    f"shapes for {', '.join(restored.fresh)}. It cannot be used unchanged"
                )
            report[team][role] = _describe_transfer(restored)
    return report


def _get_part_kind(name: str) -> str:
    """Return a part's name without its member index: `observer` for `observer-1`."""
    return name.partition("-")[0]


def _resize_population(source_parts: dict[str, bytes], settings: Settings) -> dict[str, bytes]:
    """Return a team's parts for the population in `settings`. A smaller source's members repeat."""
    parts = {name: data for name, data in source_parts.items() if "-" not in name}
    for role, target_count in settings.population.member_counts.items():
        source_count = sum(_get_part_kind(name) == role for name in source_parts)
        for index in range(target_count):
            source_name = get_member_part_name(role, index % source_count)
            parts[get_member_part_name(role, index)] = source_parts[source_name]
    return parts


def _describe_transfer(restored: Restored) -> str:
    if not restored.carried:
        return "nothing"
    if restored.fresh:
        return f"all but {', '.join(restored.fresh)}"
    return "all"


def transfer_parent_weights(
    session: SessionClient, checkpoint: Checkpoint, parent: Settings, child: Settings
) -> TransferReport:
    """Load the weights that `child` takes from `parent`. A frozen agent must match completely."""
    kinds = _select_part_kinds(parent, child)
    return transfer_weights(session, checkpoint, kinds, strict_roles=[child.freeze])


def _select_part_kinds(parent: Settings, child: Settings) -> set[str]:
    kinds = set(AGENT_ROLES) - {child.reset}
    is_same_task = parent.task == child.task and parent.learning.method == child.learning.method
    # The Observer and the critic each need the normalization that they were trained with.
    normalization_changes = child.reset == "observer" and parent.worlds.scale != child.worlds.scale
    if is_same_task and not normalization_changes:
        kinds.add("critic")
    if "observer" in kinds or "critic" in kinds:
        kinds.add("scale")
    return kinds


def resolve_normalization(session: SessionClient, checkpoint: Checkpoint, parent: Settings) -> bool:
    """Return the value for `worlds.scale`, which turns on observation normalization.

    It is the parent's if an Observer's first layer is transferred, and otherwise the session's.

    Raises:
        BadInput: if the user chose a value that the transferred Observer was not trained with.
    """
    child = session.settings
    if (
        child.reset == "observer"
        or child.worlds.scale == parent.worlds.scale
        or not _has_matching_observation_size(session, checkpoint)
    ):
        return child.worlds.scale
    is_default = child.worlds.scale == get_default_value(child, "worlds.scale")
    if child.env == parent.env or not is_default:
        raise BadInput(
            "the parent's Observer was trained with "
            f"worlds.scale={str(parent.worlds.scale).lower()}, and its weights are invalid with "
            "another value. Leave out worlds.scale, or add --reset observer"
        )
    return parent.worlds.scale


def _has_matching_observation_size(session: SessionClient, checkpoint: Checkpoint) -> bool:
    """Return whether any trainable team's observations have the size of its source team's."""
    layouts = unpack_layouts(session.opened.observation_layouts)
    for team in session.opened.teams:
        if not team.is_trainable:
            continue
        source_parts = checkpoint.get_team_parts(find_source_team(checkpoint, team.name))
        source_size = load_safetensors(source_parts["scale"])["mean"].size
        if source_size == sum(part.size for part in layouts[team.name]):
            return True
    return False
