"""Assignment of a log file's columns to roles, such as message, action and observation."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

from bitspeak_core.errors import BadInput, format_suggestion

# The column names that have each role by default, in order of preference.
DEFAULT_NAMES_BY_ROLE = {
    "message": ("sent", "message", "messages"),
    "received": ("received",),
    "action": ("action", "actions"),
    "weight": ("weight",),
    "team": ("team",),
    "agent": ("agent",),
    "episode": ("episode",),
    "step": ("step",),
    "tick": ("tick",),
    "reward": ("reward",),
    "explored": ("explored",),
    "observation": (),  # every name that matches OBSERVATION_NAME_PATTERN
}
OBSERVATION_NAME_PATTERN = re.compile(r"(obs|observations?)(_.+|[\d.\[].*)?")


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with "_" for each run of spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def is_observation_name(name: str) -> bool:
    return bool(OBSERVATION_NAME_PATTERN.fullmatch(normalize_name(name)))


class ColumnResolver:
    """Finds the columns that have each role, by their default names or the user's overrides.

    Args:
        mapping: the file's column name for a role. For `observation` it may be several names, as
            a sequence or separated by commas.
    """

    def __init__(self, mapping: Mapping[str, str | Sequence[str]] | None = None) -> None:
        # An ordered set of the names without a role, in all headers resolved so far.
        self.unused_names: dict[str, None] = {}
        self._overrides: dict[str, list[str]] = {}
        for key, names in (mapping or {}).items():
            role = normalize_name(key)
            if role == "sent":
                role = "message"
            if role not in DEFAULT_NAMES_BY_ROLE:
                suggestion = format_suggestion(role, DEFAULT_NAMES_BY_ROLE)
                raise BadInput(f"--column has the unknown role '{role}'. {suggestion}")
            if not isinstance(names, str):
                self._overrides[role] = list(names)
            elif role == "observation":
                self._overrides[role] = names.split(",")
            else:
                self._overrides[role] = [names]

    @property
    def is_positional(self) -> bool:
        """Whether columns are specified by number, from 1, for a table with no header."""
        return self._overrides.get("message", [""])[0].strip().isdecimal()

    def may_have_role(self, name: str) -> bool:
        """Return whether the column `name`, or a field nested in it, could have a role."""
        role_names = chain(*self._overrides.values(), *DEFAULT_NAMES_BY_ROLE.values())
        full_names = set(map(normalize_name, role_names))
        top_level_names = {full_name.partition(".")[0] for full_name in full_names}
        return normalize_name(name) in full_names | top_level_names or is_observation_name(name)

    def is_message_name(self, name: str) -> bool:
        message_names = self._overrides.get("message", DEFAULT_NAMES_BY_ROLE["message"])
        return normalize_name(name) in map(normalize_name, message_names)

    def resolve_roles(self, header: Sequence[str]) -> dict[str, list[str]]:
        """Return the names in `header` that have each role. Roles with no column are omitted.

        Raises:
            BadInput: there is no message column, an overridden name is missing, or two columns
                have the same name.
        """
        names_by_role: dict[str, list[str]] = {}
        for role, names in self._overrides.items():
            for name in names:
                matches = _match_name(header, name)
                if not matches:
                    suggestion = format_suggestion(name, header)
                    raise BadInput(f"there is no column '{name}'. {suggestion}")
                names_by_role.setdefault(role, []).extend(matches)

        overridden_names = set(chain(*names_by_role.values()))
        for role in DEFAULT_NAMES_BY_ROLE:
            if role in names_by_role:
                continue
            default_names = _find_default_names(header, role)
            available_names = [name for name in default_names if name not in overridden_names]
            if available_names:
                names_by_role[role] = available_names
        if "message" not in names_by_role:
            raise make_no_message_column_error(header)

        used_names = set(chain(*names_by_role.values()))
        for name in header:
            if name.strip() and name not in used_names:
                self.unused_names[name] = None
        return names_by_role


def _match_name(header: Sequence[str], name: str) -> list[str]:
    """Return the column of `header` that equals `name` once normalized, as a list of 0 or 1."""
    matches = [column for column in header if normalize_name(column) == normalize_name(name)]
    if len(matches) > 1:
        raise BadInput(f"{len(matches)} columns are called '{name}'. Rename all but one")
    return matches


def _find_default_names(header: Sequence[str], role: str) -> list[str]:
    """Return the columns of `header` that have `role` by default. Only observations are several."""
    if role == "observation":
        names = filter(is_observation_name, header)
        return [match for name in names for match in _match_name(header, name)]
    matches = [match for name in DEFAULT_NAMES_BY_ROLE[role] for match in _match_name(header, name)]
    return matches[:1]


def make_no_message_column_error(header: Sequence[str]) -> BadInput:
    return BadInput(
        f"there is no column called message or sent, only: {', '.join(header)[:200]}. "
        "Name yours with --column message=NAME, or with no header by number: --column message=1"
    )
