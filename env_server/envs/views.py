"""Which parts of an observation each role receives: `observer.sees` and `explorer.sees`."""

import re
from dataclasses import replace

import numpy as np

from bitspeak_core.arrays import Bools
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.run_directory.layout import AGENT_ROLES
from bitspeak_core.run_directory.observations import IndexRanges, ObservationLayout
from env_server.envs.base import Team

# `3` and `3-5` include their end. `3:6` and `3..6` exclude it, and may omit either bound.
COLUMN_RANGE = re.compile(
    r"(?P<first>[0-9]+)(?:[-–](?P<last>[0-9]+))?|(?P<start>[0-9]*)(?::|\.\.)(?P<stop>[0-9]*)"
)


def assign_views(team: Team, settings: Settings) -> Team:
    """Return `team` with each role's visible columns recorded in its layout."""
    observer_masks = _get_visibility_masks(team.layout, settings.observer.sees, "observer")
    explorer_masks = _get_visibility_masks(team.layout, settings.explorer.sees, "explorer")
    layout = tuple(
        part._replace(unseen=_find_ranges(~observer_mask), shown=_find_ranges(explorer_mask))
        for part, observer_mask, explorer_mask in zip(
            team.layout, observer_masks, explorer_masks, strict=True
        )
    )
    return replace(team, layout=layout)


def _get_visibility_masks(layout: ObservationLayout, selection: str, role: str) -> list[Bools]:
    """Return one mask per part, shaped as by `ObservationPart.get_visibility_mask`.

    With `auto`, an observation that has the keys `observer` and `explorer` is split by them. Any
    other keeps the environment's default.
    """
    selection = selection.strip()
    if selection.lower() != "auto":
        return _parse_selection(layout, selection, role)
    if all(_find_part_names(layout, key) for key in AGENT_ROLES):
        return _parse_selection(layout, selection=role, role=role)
    return [part.get_visibility_mask(role) for part in layout]


def _find_part_names(layout: ObservationLayout, key: str) -> list[str]:
    """Return the names of the parts that are called `key` or are nested in it."""
    prefixes = (f"{key}.", f"{key}[")
    return [part.name for part in layout if part.name == key or part.name.startswith(prefixes)]


def _parse_selection(layout: ObservationLayout, selection: str, role: str) -> list[Bools]:
    """Return one mask per part for comma-separated keys, column ranges, `all` or `none`.

    Ranges index the columns of the log's `observation`.
    """
    vector_size = sum(part.size for part in layout)
    part_names = [part.name for part in layout]
    column_mask = np.zeros(vector_size, bool)
    selected_names = set()
    for term in map(str.strip, selection.split(",")):
        matching_names = _find_part_names(layout, term)
        range_match = COLUMN_RANGE.fullmatch(term.replace(" ", ""))
        if matching_names:
            selected_names.update(matching_names)
        elif term.lower() == "all":
            selected_names.update(part_names)
        elif range_match:
            start, stop = _get_range_bounds(range_match, vector_size)
            if not start < stop <= vector_size:
                raise BadInput(
                    f"{role}.sees must select from the observation's {vector_size:,} columns, "
                    f"counted from 0, got {term}"
                )
            column_mask[start:stop] = True
        elif term.lower() != "none":
            hint = format_suggestion(term, ["all", "none", *part_names])
            raise BadInput(f"{role}.sees names '{term}', which the observation lacks. {hint}")

    masks = []
    offset = 0
    for part in layout:
        # An image has no columns, so only its key can select it.
        mask = np.zeros(1, bool) if part.picture else column_mask[offset : offset + part.size]
        masks.append(mask | (part.name in selected_names))
        offset += part.size
    return masks


def _get_range_bounds(match: re.Match[str], vector_size: int) -> tuple[int, int]:
    """Return the start and the exclusive stop of a match of COLUMN_RANGE."""
    if match["first"]:
        return int(match["first"]), int(match["last"] or match["first"]) + 1
    return int(match["start"] or 0), int(match["stop"] or vector_size)


def _find_ranges(mask: Bools) -> IndexRanges:
    """Return the (start, stop) of each run of True in `mask`."""
    boundaries = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return tuple(map(tuple, boundaries.reshape(-1, 2).tolist()))
