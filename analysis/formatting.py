"""Number formatting for summaries, tables and pages."""

import math
from collections.abc import Iterable

MISSING_VALUE = "–"
MINUS_SIGN = "−"
MIN_DECIMALS = 2
MAX_DECIMALS = 12
MAX_EXACT_INTEGER = 2**53  # a float64 represents every integer up to this


def format_number(value: float | None, digits: int = 3) -> str:
    """Return `value` with thousands separators, or a dash for None.

    A float gets `digits` decimals, and has no sign if it rounds to zero. An int gets no decimals.
    """
    if value is None:
        return MISSING_VALUE
    text = f"{value:,}" if isinstance(value, int) else f"{value:z,.{digits}f}"
    return text.replace("-", MINUS_SIGN)


def format_significant(value: float, digit_count: int) -> str:
    """Round to `digit_count` significant digits, but keep every digit of the integer part."""
    if 10**digit_count - 1 <= abs(value) < MAX_EXACT_INTEGER:
        text = f"{value:.0f}"
    else:
        text = f"{value:z.{digit_count}g}"
    return text.replace("-", MINUS_SIGN)


def format_with_interval(
    mean: float | None, low: float | None, high: float | None, digits: int, prefix: str = ""
) -> str:
    """Return "mean (low to high)", or only the mean if `low` is None.

    Args:
        mean: the point estimate.
        low: the lower bound of its confidence interval.
        high: the upper bound.
        digits: the number of decimals.
        prefix: text before the bounds, such as "95%: ". A table states that in its header instead.
    """
    text = format_number(mean, digits)
    if low is None:
        return text
    return f"{text} ({prefix}{format_number(low, digits)} to {format_number(high, digits)})"


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage, with decimals where it would round to 0% or 100%."""
    if fraction is None:
        return MISSING_VALUE
    if fraction in (0, 1) or 0.01 <= fraction <= 0.99:
        return f"{fraction:.0%}"
    return f"{fraction:.2%}"


def choose_decimals(values: Iterable[float | None]) -> int:
    """Return the number of decimals, at least 2, that gives the largest value 3 digits."""
    largest = max((abs(value) for value in values if value), default=1)
    decimals = 2 - math.floor(math.log10(largest))
    return min(max(decimals, MIN_DECIMALS), MAX_DECIMALS)


def choose_score_decimals(values: Iterable[float | None]) -> int:
    """Like `choose_decimals`, but an accuracy of 0.996 beside one of 1 is not rounded to 1."""
    return choose_decimals(0.999 if value == 1 else value for value in values)
