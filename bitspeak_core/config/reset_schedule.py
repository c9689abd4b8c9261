"""The schedule on which new agents replace the members of a population."""

from typing import NamedTuple

from bitspeak_core.config.schema import PopulationSettings, Settings
from bitspeak_core.errors import BadInput


class ResetEvent(NamedTuple):
    """The replacement of one member by a new agent."""

    tick: int
    role: str
    member_index: int  # among the members of its role


def get_reset_order(population: PopulationSettings) -> list[tuple[str, int]]:
    """Return the role and index of each member that can be reset, oldest first."""
    roles = ("explorer", "observer") if population.replace == "any" else (population.replace,)
    members = [(role, index) for role in roles for index in range(population.member_counts[role])]
    return sorted(members, key=lambda member: member[1])


def count_reset_events(settings: Settings) -> int:
    """Return the number of resets in the run.

    A full interval follows the last one, so that every final pair is trained.
    """
    interval = settings.population.replace_every
    if not interval:
        return 0
    return max(settings.ticks // interval - 1, 0)


def get_reset_event(settings: Settings, tick: int) -> ResetEvent | None:
    """Return the reset that happens at `tick`, if there is one."""
    interval = settings.population.replace_every
    if not interval or tick % interval:
        return None
    event_index = tick // interval - 1
    if not 0 <= event_index < count_reset_events(settings):
        return None
    order = get_reset_order(settings.population)
    role, member_index = order[event_index % len(order)]
    return ResetEvent(tick, role, member_index)


def get_reset_interval(settings: Settings, tick: int) -> range:
    """Return the ticks from the last reset at or before `tick` up to the next, or the run's end."""
    interval = settings.population.replace_every
    if not interval:
        return range(settings.ticks)
    event_count = count_reset_events(settings)
    past_event_count = min(tick // interval, event_count)
    start = past_event_count * interval
    end = settings.ticks if past_event_count == event_count else start + interval
    return range(start, end)


def check_reset_schedule(settings: Settings) -> None:
    """Raise BadInput if resets are enabled but a new agent could not learn."""
    interval = settings.population.replace_every
    if not interval:
        return
    if not count_reset_events(settings):
        raise BadInput(
            f"population.replace_every={interval} leaves a new agent no time to learn in "
            f"{settings.ticks:,} ticks. Give --ticks {2 * interval} or more"
        )
    reset_role = settings.population.replace
    if settings.freeze != "none" and reset_role in ("any", settings.freeze):
        raise BadInput(
            f"with freeze={settings.freeze} and population.replace={reset_role}, a new "
            f"{settings.freeze.title()} would be frozen before it had learned. "
            "Set population.replace to the other role"
        )
