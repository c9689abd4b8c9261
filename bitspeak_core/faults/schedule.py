"""Fault specs, and the schedule that a list of them defines.

A spec is `KIND[:ARGUMENT][/from=AGENT][/to=AGENT][@START..END]`, where KIND is a built-in name or
a user's `file.py:Class`. Parsing runs no user code.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.faults.arguments import FaultValues
from bitspeak_core.faults.kinds import FAULT_CLASSES, MAX_DELAY, Mask
from bitspeak_core.plugins.loading import make_spec_absolute, shorten_spec

MAX_FAULTS = 1000
# `file.py:name`, or `module:Name` with a capital letter, which distinguishes it from a misspelling.
CUSTOM_KIND_PATTERN = re.compile(r"\s*(?P<kind>.+?\.py:\w+|(?P<module>[\w.]+):[A-Z]\w*)")


@dataclass(frozen=True)
class FaultSpec:
    """A parsed fault spec. `str` gives its canonical text.

    Attributes:
        kind: a key of FAULT_CLASSES, or the code spec of a user's class.
        values: the parsed argument of a built-in fault.
        start: the first tick at which the fault is active.
        end: the first tick at which it is no longer active, or None.
        sender: if set, the fault applies only to messages from this agent.
        receiver: if set, the fault applies only to messages to this agent.
        argument: the argument of a user's fault, which its class parses.
    """

    kind: str
    values: FaultValues = ()
    start: int = 0
    end: int | None = None
    sender: str = ""
    receiver: str = ""
    argument: str = ""

    @property
    def is_custom(self) -> bool:
        return self.kind not in FAULT_CLASSES

    @property
    def name(self) -> str:
        """`kind` without a directory, so that logs and random draws do not depend on that."""
        return shorten_spec(self.kind) if self.is_custom else self.kind

    @property
    def untimed_spec(self) -> str:
        """The canonical text without a directory or the tick range."""
        return self.name + self._format_options()

    @property
    def short_spec(self) -> str:
        """The canonical text without a directory."""
        return str(replace(self, kind=self.name))

    def _format_options(self) -> str:
        argument = self.argument
        if not self.is_custom:
            argument = FAULT_CLASSES[self.kind].format_argument(self.values)
        text = f":{argument}" if argument else ""
        if self.sender:
            text += f"/from={self.sender}"
        if self.receiver:
            text += f"/to={self.receiver}"
        return text

    @property
    def is_timed(self) -> bool:
        return self.start > 0 or self.end is not None

    def is_active(self, tick: int) -> bool:
        return self.start <= tick and (self.end is None or tick < self.end)

    def __str__(self) -> str:
        text = self.kind + self._format_options()
        return f"{text}@{self.start or ''}..{self.end or ''}" if self.is_timed else text


def parse_faults(specs: str | Iterable[str], length: int) -> list[FaultSpec]:
    """Return the faults of `specs` in order, for messages of `length` bits or symbols.

    `+` joins several specs in one string, and `none` stands for no fault.
    """
    if isinstance(specs, str):
        specs = [specs]
    faults = []
    for joined_specs in specs:
        for spec in _split_specs(joined_specs):
            if spec.strip().lower() == "none":
                continue
            try:
                faults.append(_parse_spec(spec, length))
            except ValueError as error:
                raise BadInput(
                    f"bad fault '{spec}': {error}.\nValid forms: {_format_examples()}, none, "
                    "file.py:Class; in training, add @START..END"
                ) from None
    _check_fault_count(len(faults))
    return faults


def _split_specs(joined_specs: str) -> list[str]:
    """Return the specs that `+` joins. It may also be an exponent's sign, or part of a path."""
    specs: list[str] = []
    for part in re.split(r"\+(?=\s*(?:[a-zA-Z_~/]|\.+/))", joined_specs):
        is_within_path = specs and re.fullmatch(r"[^:=]*/[^:=]*", specs[-1])
        if is_within_path:
            specs[-1] += f"+{part}"
        else:
            specs.append(part)
    return specs


def list_fault_code_specs(specs: object) -> list[str]:
    """Return the code spec of each user's fault in `specs`, an unvalidated `fault` setting."""
    texts = specs if isinstance(specs, list | tuple) else [specs]
    kinds = (
        _match_custom_kind(spec)
        for text in texts
        if isinstance(text, str)
        for spec in _split_specs(text)
    )
    return [match["kind"] for match in kinds if match]


def make_fault_paths_absolute(faults: Iterable[FaultSpec]) -> list[str]:
    """Return the canonical specs, in which a user's file is valid from any directory."""
    return [str(replace(fault, kind=make_spec_absolute(fault.kind))) for fault in faults]


def _match_custom_kind(spec: str) -> re.Match[str] | None:
    match = CUSTOM_KIND_PATTERN.match(spec)
    if match and (match["module"] or "").lower() not in FAULT_CLASSES:
        return match
    return None


def parse_untimed_faults(specs: str | Iterable[str], length: int) -> list[str]:
    """Return the canonical specs for an evaluation. Raise BadInput if one has a tick range."""
    faults = parse_faults(specs, length)
    for fault in faults:
        if fault.is_timed:
            raise BadInput(
                f"fault '{fault}' has a tick range, which only training accepts. "
                f"Use {fault.untimed_spec}"
            )
    return [fault.untimed_spec for fault in faults]


def check_total_delay(faults: Sequence[FaultSpec]) -> None:
    """Raise BadInput if the active delays ever sum to more than the replay buffer looks back."""
    delays = [fault for fault in faults if fault.kind == "delay"]
    for tick in {fault.start for fault in delays}:
        total_delay = sum(fault.values[0] for fault in delays if fault.is_active(tick))
        if total_delay > MAX_DELAY:
            raise BadInput(
                f"in training the delays must add up to at most {MAX_DELAY} steps, "
                f"got {total_delay:g} at tick {tick}"
            )


def check_start_ticks(faults: Iterable[FaultSpec], tick_count: int) -> None:
    """Raise BadInput if a fault starts after the last tick of the run."""
    for fault in faults:
        if fault.start >= max(tick_count, 1):
            raise BadInput(
                f"fault '{fault}' would never be active: the run ends at tick {tick_count}"
            )


def normalize_agent_name(agent: str) -> str:
    """Return an agent's name as a spec has it: in lower case and without whitespace."""
    return "".join(agent.lower().split())


def check_fault_agents(faults: Iterable[FaultSpec], communicating_agents: Iterable[str]) -> None:
    """Raise BadInput if a fault's sender or receiver is not among `communicating_agents`.

    Those are the agents that receive their teammates' messages.
    """
    valid_names = [normalize_agent_name(agent) for agent in communicating_agents]
    for fault in faults:
        for agent in (fault.sender, fault.receiver):
            if not agent or agent in valid_names:
                continue
            if valid_names:
                advice = format_suggestion(agent, valid_names)
            else:
                advice = "That requires --set hears=teammates"
            raise BadInput(
                f"fault '{fault}' names {agent}, which communicates with no teammate. {advice}"
            )


def get_active_specs(faults: Iterable[FaultSpec], tick: int) -> list[str]:
    """Return the untimed specs of the faults that are active at `tick`."""
    return [fault.untimed_spec for fault in faults if fault.is_active(tick)]


def add_faults(
    faults: Sequence[FaultSpec], new_faults: Sequence[FaultSpec], clear: bool, tick: int
) -> list[FaultSpec]:
    """Return the schedule after an injection. It is unchanged for the ticks before `tick`.

    Args:
        faults: the current schedule.
        new_faults: the faults to add. None of them starts before `tick` in the result.
        clear: whether to end every current fault at `tick`, and discard those yet to start.
        tick: the run's current tick.
    """
    if clear:
        started_faults = [fault for fault in faults if fault.start < tick]
        faults = [replace(fault, end=min(fault.end or tick, tick)) for fault in started_faults]
    for fault in new_faults:
        if fault.end is not None and fault.end <= tick:
            raise BadInput(f"fault '{fault}' has already ended: the run is at tick {tick}")
    _check_fault_count(len(faults) + len(new_faults))
    return [*faults, *(replace(fault, start=max(fault.start, tick)) for fault in new_faults)]


def remove_fault(
    faults: Sequence[FaultSpec], target: FaultSpec, tick: int, furthest_tick: int = 0
) -> list[FaultSpec]:
    """Return the schedule with the faults that match `target` ended at `tick`.

    Args:
        faults: the current schedule.
        target: the fault to remove. For `mask` and `stuck` only its positions are removed, and
            the fault continues on the others.
        tick: the run's current tick.
        furthest_tick: the tick up to which a recovering run is repeating its ticks. A fault that
            starts in those has already been active, so it is removed too.
    """
    is_positional = not target.is_custom and issubclass(FAULT_CLASSES[target.kind], Mask)
    schedule = []
    for fault in faults:
        remaining_values: FaultValues = ()
        if is_positional:
            remaining_values = tuple(value for value in fault.values if value not in target.values)
            matches_values = remaining_values != fault.values
        else:
            matches_values = (fault.values, fault.argument) == (target.values, target.argument)
        matches_kind_and_link = (
            fault.name == target.name
            and fault.sender == target.sender
            and fault.receiver == target.receiver
        )
        is_removable = fault.is_active(tick) or tick < fault.start <= furthest_tick
        if not (matches_values and matches_kind_and_link and is_removable):
            schedule.append(fault)
            continue
        if fault.start < tick:
            schedule.append(replace(fault, end=tick))
        if remaining_values:
            schedule.append(replace(fault, values=remaining_values, start=max(fault.start, tick)))
    if schedule == list(faults):
        active_specs = " + ".join(get_active_specs(faults, tick)) or "none"
        raise BadInput(
            f"there is no active fault {target.untimed_spec} to remove. "
            f"Active faults: {active_specs}"
        )
    return schedule


def _check_fault_count(fault_count: int) -> None:
    if fault_count > MAX_FAULTS:
        raise BadInput(f"a run may have at most {MAX_FAULTS} faults, got {fault_count}")


def _format_examples() -> str:
    return ", ".join(
        f"{name}:{fault_class.example}" if fault_class.example else name
        for name, fault_class in FAULT_CLASSES.items()
    )


def _parse_spec(spec: str, length: int) -> FaultSpec:
    custom_match = _match_custom_kind(spec)
    if custom_match:
        spec = spec[custom_match.end() :]
    # Whitespace is removed below, which would join two such numbers.
    if re.search(r"[0-9]\s+[0-9]", spec):
        raise ValueError("numbers need a comma between them")
    untimed_spec, at_sign, tick_range = "".join(spec.split()).partition("@")
    kind_and_argument, *qualifiers = untimed_spec.split("/")
    sender, receiver = _parse_link(map(str.lower, qualifiers))
    kind, _, argument = kind_and_argument.partition(":")
    kind = kind.lower()
    if custom_match and not kind:
        fault = FaultSpec(custom_match["kind"], argument=argument)
    elif kind in FAULT_CLASSES and not custom_match:
        fault = FaultSpec(kind, FAULT_CLASSES[kind].read(argument.lower(), length))
    else:
        raise ValueError(f"there is no fault named '{kind}'")
    fault = replace(fault, sender=sender, receiver=receiver)
    if not at_sign:
        return fault
    start, end = _parse_tick_range(tick_range)
    return replace(fault, start=start, end=end)


def _parse_link(qualifiers: Iterable[str]) -> tuple[str, str]:
    """Return the sender and receiver of `from=AGENT` and `to=AGENT`, with "" for an absent one."""
    agents: dict[str, str] = {}
    for qualifier in qualifiers:
        direction, _, agent = qualifier.partition("=")
        if direction not in ("from", "to") or direction in agents or not agent:
            raise ValueError("write one sender or link as in drop:1/from=agent_0/to=agent_1")
        agents[direction] = agent
    return agents.get("from", ""), agents.get("to", "")


def _parse_tick_range(text: str) -> tuple[int, int | None]:
    match = re.fullmatch(r"([0-9]*)\.\.([0-9]*)", text)
    if not match:
        raise ValueError(
            f"expected a tick range @START..END, such as @500.. or @100..200, got @{text}"
        )
    start = int(match[1] or 0)
    end = int(match[2]) if match[2] else None
    if end is not None and end <= start:
        raise ValueError(f"the end tick must be after the start tick {start}, got {end}")
    return start, end
