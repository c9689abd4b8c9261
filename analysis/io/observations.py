"""The parser of observations. Each becomes numeric features, and attributes such as a colour."""

import ast
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io import cells
from analysis.io.columns import ColumnResolver, is_observation_name, normalize_name
from analysis.io.feature_blocks import (
    BOOLEAN_LABELS,
    FeatureBlock,
    FeatureMatrix,
    collapse_one_hot,
    get_element_names,
    join_features,
)
from analysis.io.python_values import convert_cells, convert_to_table, get_columns
from analysis.io.text_files import ignore_note
from bitspeak_core.arrays import Floats, Pixels
from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.run_directory.observations import ObservationLayout, ObservationPart

PRINTED_LIST_PATTERN = r"^\s*[\[(]|^[\d\s.,eE+-]*\d,? +-?[\d.][\d\s.,eE+-]*$"
PRINTED_DICT_PATTERN = r"^\s*\{.*:.*\}\s*$"
COMMA_LIST_PATTERN = r"^[-+\d.eE]+(,[-+\d.eE]+)+$"  # 0,3,1
GROUPED_INTEGER_PATTERN = r"^[-+]?\d{1,3}(,\d{3})+$"  # 1,250,000
INTEGER_PAIR_PATTERN = r"^-?\d+,(0|[1-9]\d?)$"  # 3,5 is two integers, or 3.5
# float64 cannot distinguish all integers of 16 digits or more.
LONG_INTEGER_PATTERN = r"^\s*-?\d{16,}\s*$"
MIN_LONG_INTEGER = 10**15


def parse_observations(
    values: Any, *, categorical: Collection[int | str] = (), one_hot: bool = True
) -> FeatureMatrix:
    """Parse a batch of observations as `analyze` parses those of a file.

    Args:
        values: a list, array, tensor, column, table or dict of columns. A complete log gives its
            observation columns.
        categorical: names or indices of numeric features that are attributes, such as IDs.
        one_hot: whether one-hot columns become one attribute.
    """
    columns = get_columns(values) or {"observation": values}
    if any(map(ColumnResolver().is_message_name, columns)):
        columns = {name: column for name, column in columns.items() if is_observation_name(name)}
    table = convert_to_table(columns, "observations")
    if not len(table):
        raise BadInput("there are no observations")
    blocks = []
    for name in table.column_names:
        blocks += read_column(table[name], name, cells.ALL_ROWS, categorical=categorical)
    if one_hot:
        blocks = collapse_one_hot(blocks, ignore_note)
    features = join_features(blocks, pool=None, add_note=ignore_note)
    if features is None:
        return FeatureMatrix(np.zeros((len(table), 0)), names=[], attributes={})
    check_categorical(categorical, features.names)
    return mark_categorical(features._replace(values=features.values.astype(float)), categorical)


def read_column(
    column: Any, name: str, rows: Any, separator: str = "", categorical: Collection[int | str] = ()
) -> list[FeatureBlock]:
    """Return the features in the selected rows of a column, or none if those rows are empty.

    Args:
        column: an Arrow column of scalars, lists or structs, or of their printed forms.
        name: the column's name, from which the features' names derive.
        rows: a boolean mask, or `cells.ALL_ROWS`.
        separator: the field separator of its text file, or "".
        categorical: names of numeric features that are attributes.
    """
    column = parse_printed_cells(cells.select_rows(column, rows), name, separator)
    shape: tuple[int, ...] = ()
    while cells.is_list(column):
        min_length, max_length = cells.get_length_range(column)
        if min_length != max_length:
            raise BadInput(f"'{name}' has {min_length} to {max_length} numbers in one team")
        if not max_length:
            return []
        shape = (*shape, max_length)
        column = pc.list_flatten(column)

    is_numeric = not has_long_integers(column) and cells.try_cast_to_numbers(column) is not None
    if is_numeric and (shape or not _is_categorical(name, categorical)):
        values = cells.parse_numbers(column, name, separator)
        return _keep_if_complete(FeatureBlock(name, values.reshape(-1, *shape)))

    blocks = []
    size = math.prod(shape)
    for index, feature_name in enumerate(get_element_names(name, shape)):
        feature = column.take(np.arange(index, len(column), size))
        if pa.types.is_struct(feature.type):
            for field, child in zip(feature.type, feature.flatten(), strict=True):
                child_name = f"{feature_name}.{field.name}"
                blocks += read_column(child, child_name, cells.ALL_ROWS, separator, categorical)
        else:
            is_categorical = _is_categorical(feature_name, categorical)
            block = read_feature(feature, feature_name, separator, is_categorical)
            blocks += _keep_if_complete(block)
    return blocks


def _keep_if_complete(block: FeatureBlock) -> list[FeatureBlock]:
    """Return [block] if every value is finite, or [] if all are missing. Else raise BadInput."""
    is_incomplete = ~np.isfinite(block.values).reshape(len(block.values), -1).all(axis=1)
    if is_incomplete.all() and np.isnan(block.values).all():
        return []
    if is_incomplete.any():
        raise make_missing_values_error(int(is_incomplete.sum()), f"'{block.name}'")
    return [block]


def make_missing_values_error(row_count: int, name: str) -> BadInput:
    return BadInput(
        f"{row_count:,} of the messages have no {name}, or one that is not finite. "
        "Fill it in, or remove those rows or that column"
    )


def read_feature(
    column: Any, name: str, separator: str, is_categorical: bool = False
) -> FeatureBlock:
    """Return a column of scalars as numbers or as an attribute, with NaN for an empty cell."""
    if not (is_categorical or has_long_integers(column) or _is_word_column(column)):
        return FeatureBlock(name, cells.parse_numbers(column, name, separator).astype(float))
    codes, labels = cells.parse_labels(column, cells.ALL_ROWS)
    if labels and {label.lower() for label in labels} <= cells.BOOLEAN_DIGITS.keys():
        is_true = np.array([label.lower() == "true" for label in labels])
        return FeatureBlock(name, np.where(codes < 0, np.nan, is_true[codes]), BOOLEAN_LABELS)
    return FeatureBlock(name, np.where(codes < 0, np.nan, codes), labels)


def _is_word_column(column: Any) -> bool:
    if cells.try_cast_to_numbers(column) is not None:
        return False
    codes, texts = cells.encode_distinct(column)
    texts = list(map(cells.clean_number, texts))
    return cells.is_mostly_words(texts, np.bincount(codes, minlength=len(texts)))


def has_long_integers(column: Any) -> bool:
    """Return whether the column holds hashes or IDs, which would merge as floats."""
    if cells.is_text(column):
        return cells.any_cell_matches(column.cast(pa.string()), LONG_INTEGER_PATTERN)
    if not (pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)):
        return False
    bounds = pc.min_max(column).as_py().values()
    return any(abs(bound or 0) >= MIN_LONG_INTEGER for bound in bounds)


def parse_printed_cells(column: Any, name: str, separator: str = "") -> Any:
    """Return a column of printed lists or dicts as lists or structs, and any other unchanged."""
    if not cells.is_text(column) or cells.try_cast_to_numbers(column) is not None:
        return column
    text = pc.replace_substring_regex(column.cast(pa.string()), cells.ARRAY_WRAPPER_PATTERN, "")
    if cells.any_cell_matches(text, PRINTED_DICT_PATTERN):
        codes, texts = cells.encode_distinct(column)
        objects = [_parse_object(cell, name) for cell in texts]
        return pa.chunked_array([convert_cells(objects).take(codes)])
    has_printed_list = cells.any_cell_matches(text, PRINTED_LIST_PATTERN)
    if not (has_printed_list or _is_comma_list(text, name, separator)):
        return column
    if cells.any_cell_matches(text, cells.ELLIPSIS_PATTERN):
        raise BadInput(f"NumPy or torch has shortened '{name}' with '...'. Use tolist()")
    if cells.any_cell_matches(text, "['\"]"):  # a quoted word may hold spaces
        codes, texts = cells.encode_distinct(text)
        tokens = pa.array(map(cells.split_tokens, texts), pa.list_(pa.string()))
        return pa.chunked_array([tokens.take(codes)])
    items = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\](),]", " "))
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(items, ""), None, items))


def _is_comma_list(text: Any, name: str, separator: str) -> bool:
    """Return whether every cell is numbers joined by commas, as in 0,3,1."""
    if not cells.all_cells_match(text, COMMA_LIST_PATTERN):
        return False
    try:
        cells.parse_numbers(text, name, separator=";")  # which permits a decimal comma
    except BadInput:
        return not cells.all_cells_match(text, GROUPED_INTEGER_PATTERN)
    is_entire_observation = normalize_name(name) in ("obs", "observation", "observations")
    could_be_pair = cells.all_cells_match(text, INTEGER_PAIR_PATTERN)
    if could_be_pair and separator != ";" and is_entire_observation:
        raise BadInput(
            f"in '{name}', '{text[0]}' could be two numbers, or one with a decimal comma. "
            "Write a list in brackets, or a number with a point"
        )
    return False


def _parse_object(text: str, name: str) -> Any:
    if not text:
        return None
    is_json = re.match(r'\{\s*"', text)
    try:
        return json.loads(text) if is_json else ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError:
        raise BadInput(
            f"'{name}' holds '{text[:60]}', which is not a JSON object. Write it with json.dumps"
        ) from None


def _is_categorical(name: str, categorical: Collection[int | str]) -> bool:
    """Return whether `categorical` names this feature, or the array or object that holds it."""
    prefixes = {normalize_name(name[: match.start()]) for match in re.finditer(r"[.\[]|$", name)}
    return any(
        isinstance(entry, str) and normalize_name(entry) in prefixes for entry in categorical
    )


def check_categorical(categorical: Collection[int | str], names: Sequence[str]) -> None:
    """Raise BadInput unless each entry of `categorical` names or indexes one of the features."""
    for entry in categorical:
        if not isinstance(entry, str):
            if entry not in range(len(names)):
                raise BadInput(
                    f"categorical has the index {entry}, but there are {len(names)} features"
                )
        elif not any(_is_categorical(name, [entry]) for name in names):
            hint = "The log has no observations."
            if names:
                hint = format_suggestion(entry, names[:100])
            raise BadInput(f"categorical names '{entry}', which is not an observed feature. {hint}")


def mark_categorical(features: FeatureMatrix, categorical: Collection[int | str]) -> FeatureMatrix:
    """Return the features with each one that `categorical` names or indexes as an attribute."""
    if not categorical:
        return features
    values = features.values.astype(float)
    attributes = dict(features.attributes)
    for index, name in enumerate(features.names):
        if index not in attributes and (index in categorical or _is_categorical(name, categorical)):
            distinct_values, codes = np.unique(features.values[:, index], return_inverse=True)
            values[:, index] = codes
            attributes[index] = [str(value).removesuffix(".0") for value in distinct_values]
    return FeatureMatrix(values, features.names, attributes)


def split_by_layout(
    vectors: Floats,
    pixels: Pixels,
    layout: ObservationLayout,
    decode_attributes: bool,
    role: str = "observer",
) -> Iterator[FeatureBlock]:
    """Yield the features of a run's logged observations that are visible to `role`.

    Args:
        vectors: [rows, vector size] the vector parts, concatenated.
        pixels: [rows, pixel count] the image parts, flattened and concatenated.
        layout: the parts of an observation.
        decode_attributes: whether each attribute becomes a categorical block. If false, it stays
            as it was logged: one-hot, or a number.
        role: "observer" or "explorer".
    """
    for part in layout:
        is_visible = part.get_visibility_mask(role)
        if part.picture:
            image, pixels = np.split(pixels, [part.pixel_count], axis=1)
            if is_visible.item():
                yield FeatureBlock(part.name, image.reshape(-1, *part.shape))
            continue
        values, vectors = np.split(vectors, [part.size], axis=1)
        needs_splitting = part.names or (part.values and decode_attributes)
        if is_visible.all() and not needs_splitting:
            if not part.one_hot:
                values = values.reshape(-1, *part.shape)
            yield FeatureBlock(part.name, values)
        elif is_visible.any():
            yield from _split_part(values, part, decode_attributes, role)


def _split_part(
    values: Floats, part: ObservationPart, decode_attributes: bool, role: str
) -> Iterator[FeatureBlock]:
    """Yield a block for each visible element of `part`, whose `values` are [rows, part.size]."""
    names = get_element_names(part.name, part.shape)
    if len(part.names) == len(names):
        names = list(part.names)
    # For np.split: the boundaries between one-hot vectors, or the number of equal sections.
    sections = np.cumsum(part.values[:-1]) if part.one_hot else part.size
    columns = np.split(values, sections, axis=1)
    visibility_masks = np.split(part.get_visibility_mask(role), sections)
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        if not visibility_masks[index].any():
            continue
        if decode_attributes and part.values and part.values[index]:
            codes = column.argmax(axis=1) if part.one_hot else column[:, 0] - part.first[index]
            yield FeatureBlock(name, codes.astype(float), list(part.get_value_labels(index)))
        else:
            yield FeatureBlock(name, column if part.one_hot else column[:, 0])
