"""Labels that fit a figure and stay distinguishable. CSV files keep the full labels."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

from analysis.formatting import format_significant


def abbreviate_labels(labels: Sequence[str], max_length: int) -> list[str]:
    """Return an abbreviation of each label, equal only where the labels are equal.

    A label longer than `max_length` loses its middle. Those that then collide start just before
    their first difference instead. If some still collide, every label gets a number.
    """
    texts = {label: " ".join(label.split()) for label in labels}
    offsets = dict.fromkeys(texts, 0)
    while True:
        groups = defaultdict(list)
        for label, text in texts.items():
            groups[_shorten_text(text, offsets[label], max_length)].append(label)
        previous_offsets = dict(offsets)
        for group in groups.values():
            if len(group) > 1:
                prefix_length = len(commonprefix([texts[label] for label in group]))  # noqa: RUF071
                for label in group:
                    offsets[label] = max(offsets[label], prefix_length - max_length // 4)
        if offsets == previous_offsets:
            break
    abbreviations = {label: text for text, group in groups.items() for label in group}
    if len(groups) < len(texts):
        for number, label in enumerate(texts, start=1):
            abbreviations[label] += f" #{number}"
    return [abbreviations[label] for label in labels]


def _shorten_text(text: str, offset: int, max_length: int) -> str:
    if offset and len(text) > max_length:
        text = f"…{text[offset:]}"
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    tail_length = max_length - head_length - 1
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"


def format_distinct_numbers(values: Sequence[float]) -> list[str]:
    """Return each value to 4 significant digits, or as many as keep different values apart."""
    for digit_count in range(4, 18):
        labels = [format_significant(value, digit_count) for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels
