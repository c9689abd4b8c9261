"""Parsing and formatting of a fault's argument, the text after the colon in its spec."""

import re
from itertools import groupby

FaultValues = tuple[float, ...]


def number(text: str, name: str, low: float, high: float) -> float:
    """Parse `text` as an unsigned decimal number from `low` to `high`, inclusive.

    Raises:
        ValueError: for any other text. The message calls the value `name`.
    """
    is_number = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", text)
    if not is_number or not low <= float(text) <= high:
        raise ValueError(f"the {name} must be a number from {low:g} to {high:g}, got '{text}'")
    return float(text)


def parse_positions(argument: str, length: int) -> FaultValues:
    """Return the sorted indices that text such as `0,3,8-15` selects in a message of `length`."""
    positions: set[int] = set()
    for part in argument.split(","):
        match = re.fullmatch(r"([0-9]+)(?:[-–]([0-9]+))?", part)
        if not match:
            raise ValueError(f"expected bit indices such as 0,3 or 8-15, got '{argument}'")
        first = int(match[1])
        last = int(match[2] or match[1])
        if first > last:
            raise ValueError(f"the range {first}-{last} is reversed. Write {last}-{first}")
        if last >= length:
            raise ValueError(
                f"an index must be from 0 to {length - 1} in a message of length {length}, "
                f"got {last}"
            )
        positions.update(range(first, last + 1))
    return tuple(sorted(positions))


def format_positions(values: FaultValues) -> str:
    """Return sorted indices as text, with three or more consecutive ones written as a range."""
    parts: list[str] = []
    # Consecutive values have a constant difference from their index in `values`.
    for _, group in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
        consecutive = [int(position) for _, position in group]
        if len(consecutive) > 2:
            parts.append(f"{consecutive[0]}-{consecutive[-1]}")
        else:
            parts.extend(map(str, consecutive))
    return ",".join(parts)
