"""Encodes a user's items file, which has a row of attributes or features for each item."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.io import cells
from analysis.io.columns import normalize_name
from analysis.io.feature_blocks import FeatureBlock, get_element_names
from analysis.io.item_files import ID_NAMES, is_default_name, read_item_table
from analysis.io.observations import parse_printed_cells, read_feature
from analysis.io.sources import add_path_to_errors
from analysis.io.text_files import NoteCallback, get_separator
from bitspeak_core.config.games import MAX_ITEMS
from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.run_directory.items import ItemTable
from bitspeak_core.run_directory.observations import ObservationPart

MAX_FILE_BYTES = 2**30
MAX_VALUE_COUNT = 5 * 10**7  # items times columns
MAX_INFERRED_ATTRIBUTES = 20  # more integer columns than this are a feature vector
MAX_UNUSED_VALUES = 100  # integers whose range has more unused values are treated as labels
MAX_FLOAT32_INTEGER = 2**24  # float32 represents every integer up to this
MAX_FLOAT32_ERROR = 0.01  # as a fraction of a feature's standard deviation
ID_SUFFIX_PATTERN = re.compile(r".*(?i:[\s_.-]id)|.*[a-z]I[dD]")  # image_id, imageId
MIN_SHUFFLED_IDS = 10  # fewer consecutive integers in any order may well be an attribute
TOTAL_ROW_LABELS = ("total", "totals", "grand total", "sum")


def read_items(
    path: Path,
    read_as: str,
    game: str,
    saved_part: ObservationPart | None,
    add_note: NoteCallback,
    columns: Sequence[str] = (),
) -> ItemTable:
    """Return the distinct items of a file as float32 rows, with a description of their columns.

    Args:
        path: a delimited text, Parquet or .npy file.
        read_as: `env_args.read_as`, which says whether integer columns are attributes.
        game: the name of the game that uses the items.
        saved_part: the columns and values that a saved pair was trained on, which the file must
            match. None infers them from the file.
        add_note: receives remarks on how the file was read.
        columns: the columns to use, by name or by number from 1. The default is all but IDs.
    """
    with add_path_to_errors(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"an items file may have at most {MAX_FILE_BYTES >> 30} GiB")
        table = read_item_table(path)
        blocks = _read_blocks(table, _find_columns(table.column_names, columns))
        saved_blocks = _select_saved_columns(blocks, saved_part) if saved_part else None
        if saved_blocks:
            blocks = saved_blocks
        elif not columns:
            blocks = _drop_id_columns(blocks, add_note)
        if saved_part is None:
            part = _infer_part(blocks, read_as, game)
        else:
            _check_saved_columns(blocks, saved_part)
            part = saved_part
        encoded_columns = [_encode_column(block, part, index) for index, block in enumerate(blocks)]
        rows = np.column_stack(encoded_columns)
    # A copy of a held-out item would occur in training, and no message could tell two apart.
    distinct_rows = _drop_duplicate_rows(rows)
    note = f"{path.name} has {len(distinct_rows):,} items of {_describe_columns(part)}."
    if len(distinct_rows) < len(rows):
        note += f" {len(rows) - len(distinct_rows):,} repeated rows count once."
    add_note(note)
    return ItemTable(distinct_rows, part)


def _drop_duplicate_rows(rows: Any) -> Any:
    """Return the first occurrence of each row, in the original order."""
    # Rows are compared as bytes, so adding 0.0 first turns −0.0 into 0.0.
    row_bytes = np.ascontiguousarray(rows + 0.0).view(f"V{rows[0].nbytes}")
    _, first_indices = np.unique(row_bytes, return_index=True)
    return rows[np.sort(first_indices)]


def _describe_columns(part: ObservationPart) -> str:
    attribute_count = sum(map(bool, part.values))
    descriptions = []
    if attribute_count:
        descriptions.append(f"{attribute_count:,} attributes")
    if attribute_count < part.size:
        descriptions.append(f"{part.size - attribute_count:,} features")
    return " and ".join(descriptions)


def _find_columns(header: Sequence[str], columns: Sequence[str]) -> Sequence[int]:
    """Return the index of each column, specified by name or by number from 1, or else of all."""
    header_names = [normalize_name(name.lstrip("#")) for name in header]
    indices = []
    for column in columns:
        name = normalize_name(column.lstrip("#"))
        if name in header_names:
            indices.append(header_names.index(name))
        elif column.isdecimal() and 1 <= int(column) <= len(header):
            indices.append(int(column) - 1)
        else:
            hint = format_suggestion(column, header[:100])
            raise BadInput(f"env_args.columns has '{column}', which is not a column. {hint}")
    return indices or range(len(header))


def _read_blocks(table: pa.Table, indices: Sequence[int]) -> list[FeatureBlock]:
    """Return a block of scalars for each column at `indices`, without the empty rows."""
    separator = get_separator(table)
    scalar_columns = []
    header = table.column_names
    for index in indices:
        scalar_columns += _split_list_column(table.column(index), header[index], separator)
    if len(table) > MAX_ITEMS or len(table) * len(scalar_columns) > MAX_VALUE_COUNT:
        raise BadInput(
            f"it has {len(table):,} rows of {len(scalar_columns):,} values, and the limits are "
            f"{MAX_ITEMS:,} items, and {MAX_VALUE_COUNT:,} values in all"
        )
    if not len(table):
        raise BadInput("it holds no items")
    if str(table.column(0)[-1].as_py()).strip(" :").lower() in TOTAL_ROW_LABELS:
        raise BadInput("its last row is a total, not an item. Remove that row")
    blocks = [read_feature(column, name, separator) for name, column in scalar_columns]
    # A trailing separator creates a column with no name and no values.
    blocks = [block for block in blocks if block.name or not np.isnan(block.values).all()]
    return _drop_empty_rows(blocks)


def _split_list_column(column: Any, name: str, separator: str) -> list[tuple[str, Any]]:
    """Return (name, column) for each element of a column of lists, or for a column of scalars."""
    if cells.is_text(column) and len(column) and re.match(r"\w*\(?\[", str(column[0])):
        column = parse_printed_cells(column, name, separator)
    if not cells.is_list(column):
        return [(name, column)]
    min_length, max_length = cells.get_length_range(column)
    if min_length != max_length:
        raise BadInput(f"the lists in '{name}' have {min_length} to {max_length} numbers")
    return [
        (element_name, pc.list_element(column, index))
        for index, element_name in enumerate(get_element_names(name, [max_length]))
    ]


def _drop_empty_rows(blocks: list[FeatureBlock]) -> list[FeatureBlock]:
    """Drop the rows that have no value. Raise BadInput if any other row lacks one."""
    # [columns, rows]
    is_missing = np.array([~np.isfinite(block.values) for block in blocks], bool, ndmin=2)
    is_item = ~is_missing.all(axis=0)
    if not is_item.any():
        raise BadInput("it holds no items")
    missing_cells = np.argwhere(is_missing[:, is_item].T)
    if len(missing_cells):
        item_index, column_index = missing_cells[0]
        raise BadInput(
            f"item {item_index + 1:,} has a missing value: its '{blocks[column_index].name}' is "
            "empty, NaN or infinite. Fill it in, or remove that row or column"
        )
    return [block._replace(values=block.values[is_item]) for block in blocks]


def _select_saved_columns(
    blocks: list[FeatureBlock], saved_part: ObservationPart
) -> list[FeatureBlock] | None:
    """Return the blocks that have the names of a saved pair's columns, if all of those occur."""
    if not saved_part.names or is_default_name(saved_part.names[0]):
        return None
    block_by_name = {normalize_name(block.name): block for block in blocks}
    saved_names = [normalize_name(name) for name in saved_part.names]
    if not block_by_name.keys() >= set(saved_names):
        return None
    return [block_by_name[name] for name in saved_names]


def _check_saved_columns(blocks: list[FeatureBlock], saved_part: ObservationPart) -> None:
    if len(blocks) != saved_part.size:
        raise BadInput(f"it has {len(blocks)} columns, and the run's items had {saved_part.size}")
    for block, saved_name in zip(blocks, saved_part.names, strict=False):
        if is_default_name(block.name) or is_default_name(saved_name):
            continue
        if normalize_name(block.name) != normalize_name(saved_name):
            raise BadInput(
                f"it has the column '{block.name}' where the run's items had '{saved_name}'"
            )


def _drop_id_columns(blocks: list[FeatureBlock], add_note: NoteCallback) -> list[FeatureBlock]:
    """Drop each column that identifies the items, since a pair could ignore all the others."""
    id_indices = [index for index, block in enumerate(blocks) if _is_id(block, blocks)]
    if len(id_indices) == len(blocks):
        return blocks
    if id_indices:
        names = " and ".join(repr(blocks[index].name) for index in id_indices)
        add_note(
            f"The column {names} only names or numbers the items, and is left out. "
            "env_args.columns selects the columns."
        )
    return [block for index, block in enumerate(blocks) if index not in id_indices]


def _is_id(block: FeatureBlock, all_blocks: list[FeatureBlock]) -> bool:
    if normalize_name(block.name.lstrip("#")) in ID_NAMES:
        return True
    if _has_fractions(block):
        return False
    distinct_values, first_rows, codes = np.unique(
        block.values, return_index=True, return_inverse=True
    )
    distinct_count = len(distinct_values)
    if distinct_count <= max(3, len(codes) // 2):
        return False
    if distinct_count < len(codes):  # an ID may occur twice only if its entire row does
        original_rows = first_rows[codes]
        if any((other.values != other.values[original_rows]).any() for other in all_blocks):
            return False
    if block.labels or ID_SUFFIX_PATTERN.fullmatch(block.name):
        return True
    is_consecutive = (np.diff(distinct_values) == 1).all()
    is_sorted = (np.diff(first_rows) > 0).all()
    return bool(is_consecutive and (is_sorted or distinct_count >= MIN_SHUFFLED_IDS))


def _has_fractions(block: FeatureBlock) -> bool:
    return bool((block.values % 1).any())


def _infer_part(blocks: list[FeatureBlock], read_as: str, game: str) -> ObservationPart:
    """Return which columns are attributes, and the values of each."""
    numbers_are_attributes = _are_numbers_attributes(blocks, read_as, game)
    value_counts = []  # 0 for a numeric feature
    minimums = []
    label_lists = []
    for block in blocks:
        labels = block.labels or []
        if numbers_are_attributes and not labels:
            labels = _label_sparse_integers(block.values)
        if labels:
            value_counts.append(len(labels))
            minimums.append(0)
        elif numbers_are_attributes:
            value_counts.append(int(np.ptp(block.values)) + 1)
            minimums.append(int(block.values.min()))
        else:
            value_counts.append(0)
            minimums.append(0)
        label_lists.append(labels)

    names = [block.name for block in blocks]
    commonest_name, name_count = Counter(names).most_common(1)[0]
    if name_count > 1:
        raise BadInput(f"{name_count} columns are called '{commonest_name}'. Rename all but one")
    shape = [len(blocks)]
    if not any(value_counts):
        return ObservationPart("feature", shape, names=names)
    return ObservationPart(
        "attribute", shape, values=value_counts, first=minimums, names=names, labels=label_lists
    )


def _are_numbers_attributes(blocks: list[FeatureBlock], read_as: str, game: str) -> bool:
    numeric_blocks = [block for block in blocks if not block.labels]
    has_fractions = any(map(_has_fractions, numeric_blocks))
    if read_as == "attributes":
        if has_fractions:
            raise BadInput("it has fractions, so env_args.read_as cannot be attributes")
        return True
    if read_as != "auto" or has_fractions:
        return False
    return game == "reconstruction" or len(numeric_blocks) <= MAX_INFERRED_ATTRIBUTES


def _label_sparse_integers(values: Any) -> list[str]:
    """Return a label for each distinct integer if they are sparse or huge, and else no labels."""
    distinct_values = np.unique(values)
    unused_count = int(np.ptp(values)) + 1 - len(distinct_values)
    if unused_count > MAX_UNUSED_VALUES or np.abs(distinct_values).max() > MAX_FLOAT32_INTEGER:
        return [f"{value:.0f}" for value in distinct_values]
    return []


def _encode_column(block: FeatureBlock, part: ObservationPart, index: int) -> Any:
    """Return the column at `index` of `part` as float32: a feature, or an attribute's codes."""
    is_attribute = part.values and part.values[index]
    if not is_attribute:
        return _convert_to_float32(block)
    distinct_values, codes = np.unique(block.values, return_inverse=True)
    # Adding 0 turns −0.0 into 0.0.
    labels = block.labels or [f"{value + 0:.15g}" for value in distinct_values]
    return np.array(part.encode_labels(index, labels), np.float32)[codes]


def _convert_to_float32(block: FeatureBlock) -> Any:
    if block.labels or np.abs(block.values).max() > np.finfo(np.float32).max:
        raise BadInput(f"'{block.name}' should hold numbers that fit in float32")
    values = block.values.astype(np.float32)
    value_range = np.ptp(block.values)
    rounding_error = np.abs(values - block.values).max()
    if value_range and rounding_error > MAX_FLOAT32_ERROR * block.values.std():
        raise BadInput(
            f"'{block.name}' varies by {value_range:g} around {block.values.mean():g}, "
            "which float32 cannot resolve. Subtract that offset"
        )
    return values
