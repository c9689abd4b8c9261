"""The message map: observations on two features, colored by the message that was sent."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from analysis.language.language import Language
from analysis.metrics.features import is_categorical
from analysis.metrics.lexicon import NO_MEANING
from analysis.plots.labels import abbreviate_labels, format_distinct_numbers
from analysis.plots.language import MAX_LABEL_LENGTH, MapAxis, plot_message_map
from analysis.report.rendering import SavedFigure
from bitspeak_core.arrays import Ints

MAX_POINTS = 5000
MAX_DISCRETE_VALUES = 40  # a numeric feature with more values gets a continuous axis
MIN_POINTS_PER_VALUE = 10  # so does a non-categorical one with at most this many points per value
MAX_SHORT_MESSAGE_LENGTH = 8  # the legend has space for a meaning only beside a short message
MAX_MEANING_LENGTH = 16
JITTER_STREAM = 5  # combined with the analysis seed
VALUE_JITTER = 0.38
BLANK_AXIS_JITTER = 0.4


def create_message_map_figure(
    stem: Path, language: Language, colored_codes: Ints, meanings: Ints | None
) -> SavedFigure:
    """Save and return the message map.

    Args:
        stem: the output path without a suffix.
        language: a language whose record has observations.
        colored_codes: the codes of the messages that get a color each.
        meanings: [messages] majority action of each message, or None if there are no actions.
    """
    row_count = len(language.record)
    message_count = len(language.sent.table)
    sample_rng = np.random.default_rng(language.seed)
    rows = sample_rng.choice(row_count, min(row_count, MAX_POINTS), replace=False)
    label_index_by_code = np.full(message_count, len(colored_codes))
    label_index_by_code[colored_codes] = np.arange(len(colored_codes))
    label_indices = label_index_by_code[language.sent.codes[rows]]

    features = _select_features(language, rows, label_indices)
    jitter_rng = np.random.default_rng([language.seed, JITTER_STREAM])
    axes = [_create_axis(language, feature, rows, jitter_rng) for feature in features]
    while len(axes) < 2:
        jitter = jitter_rng.uniform(-BLANK_AXIS_JITTER, BLANK_AXIS_JITTER, len(rows))
        axes.append(MapAxis(name="", coordinates=jitter, value_labels=[""]))
    x, y = axes
    data = _tabulate_points(language, rows, features, meanings)
    labels = _get_legend_labels(language, colored_codes, meanings)
    plot_message_map(stem, data, x, y, label_indices, labels)

    selection = "All" if len(rows) == row_count else f"A random {len(rows):,} of"
    caption = f"{selection} {row_count:,} greedy steps."
    feature_count = language.observed_features.count
    if feature_count > 2:
        caption += (
            f" The axes are two of {feature_count:,} features, chosen for their mutual "
            "information with these sent messages."
        )
    if len(colored_codes) < message_count:
        caption += (
            f" The {len(colored_codes)} most frequent of {message_count:,} messages have a color."
        )
    if x.value_labels or y.value_labels:
        caption += " Discrete values are jittered."
    return SavedFigure(stem, "Message by observation", caption)


def _select_features(language: Language, rows: Ints, label_indices: Ints) -> list[int]:
    """Return the indices of at most two features that are informative about the colors."""
    information = language.compute_feature_information(rows, label_indices)
    # If the features include positions, one entity's x and y give the most readable map.
    position_pairs = [
        [index, index + 1]
        for index, (name, next_name) in enumerate(pairwise(language.record.feature_names))
        if name.endswith(" x") and next_name == f"{name[:-1]}y" and "velocity" not in name
    ]
    if position_pairs:
        return max(position_pairs, key=lambda pair: information[pair[0]] + information[pair[1]])
    return sorted(np.argsort(information)[-2:].tolist())


def _create_axis(language: Language, feature: int, rows: Ints, rng: np.random.Generator) -> MapAxis:
    name = language.record.feature_names[feature]
    column = language.observations[rows, feature]
    values, value_indices = np.unique(column, return_inverse=True)
    category_names = language.record.attributes.get(feature)
    values_repeat = MIN_POINTS_PER_VALUE * len(values) < len(rows)
    if category_names:
        value_labels = [category_names[int(value)] for value in values]
    elif len(values) <= MAX_DISCRETE_VALUES and (is_categorical(column) or values_repeat):
        value_labels = format_distinct_numbers(values.tolist())
    else:
        return MapAxis(name, column)
    jitter = rng.uniform(-VALUE_JITTER, VALUE_JITTER, len(rows))
    return MapAxis(name, value_indices + jitter, value_labels)


def _get_legend_labels(language: Language, codes: Ints, meanings: Ints | None) -> list[str]:
    """Return each message as text, followed by its meaning if all the messages are short."""
    labels = abbreviate_labels(language.sent.to_strings(codes), MAX_LABEL_LENGTH)
    max_length = max(language.sent.width, *map(len, labels))
    if meanings is None or max_length > MAX_SHORT_MESSAGE_LENGTH:
        return labels
    record = language.record
    action_words = [record.action_words.get(label, label) for label in record.action_labels]
    action_words = abbreviate_labels(action_words, MAX_MEANING_LENGTH)
    return [
        label if meaning == NO_MEANING else f"{label} → {action_words[meaning]}"
        for label, meaning in zip(labels, meanings[codes], strict=True)
    ]


def _tabulate_points(
    language: Language, rows: Ints, features: Sequence[int], meanings: Ints | None
) -> list[Sequence[Any]]:
    """Return a header, and each point's full message, feature values and meaning."""
    record = language.record
    codes = language.sent.codes[rows]
    header = ["message", *(record.feature_names[feature] for feature in features)]
    columns: list[Sequence[Any]] = [language.sent.to_strings(codes)]
    for feature in features:
        values = language.observations[rows, feature]
        category_names = record.attributes.get(feature)
        if category_names:
            columns.append([category_names[int(value)] for value in values])
        else:
            columns.append([int(value) if value.is_integer() else value for value in values])
    if meanings is not None:
        header.append("meaning")
        names = record.action_names
        columns.append(["" if index == NO_MEANING else names[index] for index in meanings[codes]])
    return [header, *zip(*columns, strict=True)]
