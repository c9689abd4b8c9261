"""Conversion of users' observations and messages into the arrays of a query to a loaded pair."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from analysis.io import cells
from analysis.io.message_cells import convert_messages, parse_messages
from analysis.io.observations import parse_printed_cells
from analysis.io.python_values import convert_to_column
from bitspeak_core.arrays import Bits, Bools, Floats, Pixels
from bitspeak_core.errors import BadInput
from bitspeak_core.images import downscale_image, to_uint8_image
from bitspeak_core.run_directory.observations import ObservationLayout, ObservationPart
from protos.message_space import END_SYMBOL, MessageSpace

MAX_SINGLE_DIGIT_SYMBOLS = 10  # up to this vocabulary size, each character of a text is a symbol
# A dict key or a list index in a part's name, such as "sensors[0].range".
PATH_SEGMENT_PATTERN = re.compile(r"([^.[]+)|\[([0-9]+)\]")


def parse_query_messages(values: Any, space: MessageSpace) -> Bits:
    """Return [rows, space.length] symbols, parsed as by `analyze` but with a known `space`."""
    column = convert_messages(values)
    is_number = not (cells.is_list(column) or cells.is_text(column))
    has_digit_symbols = space.vocab_size <= MAX_SINGLE_DIGIT_SYMBOLS and not is_number
    messages = parse_messages(
        column,
        split="characters" if has_digit_symbols else "none",
        bits=space.length if space.is_bits and is_number else None,
        one_hot=space.length == 1 and not space.is_bits,
    )
    min_length = 0 if space.variable_length else space.length
    is_invalid = (messages.lengths < min_length) | (messages.lengths > space.length)
    is_invalid |= (messages.table >= space.vocab_size).any(axis=1)
    if messages.alphabet:  # the symbols are not integers
        is_invalid[:] = True
    if is_invalid.any():
        first_invalid = column[int(is_invalid[messages.codes].argmax())].as_py()
        raise BadInput(f"{reprlib.repr(first_invalid)} is not a valid message of {space}")
    table = np.maximum(messages.pad_table(space.length), END_SYMBOL)
    return space.zero_after_end(table[messages.codes].astype(space.dtype))


class ObservationParser:
    """Builds complete observations from users' rows, with zeros where a role observes nothing.

    Args:
        layout: the parts of the team's observation.
        role: `observer` or `explorer`.
        image_size: the side length to which larger images are downscaled.

    Attributes:
        is_blind: whether the role observes no part at all.
    """

    def __init__(self, layout: ObservationLayout, role: str, image_size: int) -> None:
        self._layout = layout
        self._role = role
        self._image_size = image_size
        self._visible_parts = [part for part in layout if part.get_visibility_mask(role).any()]
        vector_masks = [part.get_visibility_mask(role) for part in layout if not part.picture]
        self._vector_mask = np.concatenate([np.zeros(0, bool), *vector_masks])
        self.is_blind = not self._visible_parts

    def parse_rows(self, rows: list[Any]) -> tuple[Floats, Pixels]:
        """Return the [rows, vector size] vector observations and the [rows, pixels] images.

        Args:
            rows: each a vector of all values or of the visible ones, an image, a dict by part or
                attribute name, or a row of the log. It may also be the text of one of these.
        """
        row_count = len(rows)
        vectors: list[Floats] = [np.zeros((row_count, 0), np.float32)]
        images: list[Pixels] = [np.zeros((row_count, 0), np.uint8)]
        try:
            values_by_part = {}
            if rows and self._visible_parts:
                values_by_part = self._split_rows(rows)
            for part in self._layout:
                values = values_by_part.get(part.name)
                if part.picture:
                    images.append(self._encode_images(part, values, row_count))
                else:
                    vectors.append(self._encode_vectors(part, values, row_count))
        except BadInput:
            raise
        except (LookupError, TypeError, ValueError) as error:
            expected_keys = ", ".join(map(_describe_part, self._visible_parts))
            raise BadInput(
                f"the {self._role.title()} cannot read {reprlib.repr(rows[0])}: {error}. Pass a "
                f"batch of rows of the log's `observation`, of the {self._vector_mask.sum():,} "
                f"values that it observes, or of dicts with {expected_keys}"
            ) from None
        return np.hstack(vectors), np.hstack(images)

    def _split_rows(self, rows: list[Any]) -> dict[str, Any]:
        """Return each visible part's images, or its [rows, visible values], by part name."""
        rows = _parse_text_rows(rows)
        if not isinstance(rows[0], Mapping):
            if len(self._visible_parts) == 1 and self._visible_parts[0].picture:
                return {self._visible_parts[0].name: rows}
            return self._split_vectors(rows)

        image_parts = [part for part in self._layout if part.picture]
        has_log_columns = "observation" in rows[0] and ("pixels" in rows[0] or not image_parts)
        # A dict observation may itself have a part called "observation".
        is_ambiguous = len(self._layout) > 1 and any(
            part.name == "observation" for part in self._layout
        )
        if has_log_columns and not is_ambiguous:
            images = _split_logged_pixels(rows, image_parts)
            return images | self._split_vectors([row["observation"] for row in rows])

        values_by_part: dict[str, Any] = {}
        for part in self._visible_parts:
            values = [_get_part_value(row, part) for row in rows]
            if not part.picture:
                mask = part.get_visibility_mask(self._role)
                values = _select_visible_columns(_stack_rows(values), mask)
            values_by_part[part.name] = values
        return values_by_part

    def _split_vectors(self, rows: list[Any]) -> dict[str, Any]:
        matrix = self._decode_one_hot(_stack_rows(rows))
        matrix = _select_visible_columns(matrix, self._vector_mask)
        sizes = {
            part.name: int(part.get_visibility_mask(self._role).sum())
            for part in self._visible_parts
            if not part.picture
        }
        return _split_columns(matrix, sizes)

    def _decode_one_hot(self, matrix: Any) -> Any:
        """Return the attributes of one-hot rows, as EGG's games give them, or else `matrix`."""
        part = self._visible_parts[0]
        has_only_attributes = bool(part.values) and all(part.values)
        if len(self._visible_parts) > 1 or part.one_hot or not has_only_attributes:
            return matrix
        width = matrix.shape[1]
        if width != sum(part.values) or width in (len(self._vector_mask), self._vector_mask.sum()):
            return matrix
        groups = np.split(matrix == 1, np.cumsum(part.values[:-1]), axis=1)
        groups_sum_to_1 = all((group.sum(axis=1) == 1).all() for group in groups)
        if not (groups_sum_to_1 and np.isin(matrix, (0, 1)).all()):
            return matrix
        return np.column_stack([group.argmax(axis=1) for group in groups]) + part.first

    def _encode_vectors(self, part: ObservationPart, values: Any, row_count: int) -> Floats:
        """Return a part as [rows, part.size], from its [rows, visible values] or from None."""
        vectors = np.zeros((row_count, part.size), np.float32)
        if values is None:
            return vectors
        indices = np.flatnonzero(part.get_visibility_mask(self._role)).tolist()
        for index, column in zip(indices, values.T, strict=False):
            is_attribute = not part.one_hot and bool(part.values and part.values[index])
            vectors[:, index] = _encode_attribute(part, index, column) if is_attribute else column
        if not np.isfinite(vectors).all():
            raise ValueError("a value is NaN or infinite")
        return vectors

    def _encode_images(self, part: ObservationPart, values: Any, row_count: int) -> Pixels:
        """Return a part as [rows, part.pixel_count], from its images or from None."""
        if values is None:
            if row_count and part in self._visible_parts:
                raise ValueError(f"it lacks the image '{part.name}'")
            return np.zeros((row_count, part.pixel_count), np.uint8)
        images = [
            downscale_image(image, self._image_size) if image.ndim > 1 else image
            for image in map(to_uint8_image, values)
        ]
        expected_shape = tuple(part.shape)
        for image in images:
            if image.shape not in (expected_shape, (part.pixel_count,)):
                raise ValueError(f"an image has shape {image.shape}, expected {expected_shape}")
        return np.reshape(images, (row_count, -1))


def _describe_part(part: ObservationPart) -> str:
    attribute_names = ", ".join(part.names)
    return attribute_names or f"{part.name} of shape {part.shape}"


def _encode_attribute(part: ObservationPart, index: int, column: Any) -> Any:
    """Return the [rows] codes of an attribute, from its labels or from its values in the log."""
    distinct_values, inverse = np.unique(column, return_inverse=True)
    if isinstance(distinct_values[0], str):
        codes = part.encode_labels(index, distinct_values.tolist())
    else:
        # Adding 0 turns −0.0 into 0.0.
        texts = [f"{value + 0:.15g}" for value in distinct_values]
        codes = part._replace(labels=()).encode_labels(index, texts)
    return np.take(codes, inverse)


def _parse_text_rows(rows: list[Any]) -> list[Any]:
    """Return lists or dicts for rows that are text, as in an exported log. Others are unchanged."""
    if not isinstance(rows[0], str):
        return rows
    column = parse_printed_cells(convert_to_column(rows, "observations"), "observation")
    if not cells.is_list(column):
        return list(column.to_pylist())
    return [
        [float(token) if cells.NUMBER_PATTERN.fullmatch(token) else token for token in row]
        for row in column.to_pylist()
    ]


def _split_logged_pixels(rows: list[Any], image_parts: list[ObservationPart]) -> dict[str, Any]:
    if not image_parts:
        return {}
    pixels = np.array(_parse_text_rows([row["pixels"] for row in rows]), np.uint8)
    return _split_columns(pixels, {part.name: part.pixel_count for part in image_parts})


def _split_columns(matrix: Any, widths: Mapping[str, int]) -> dict[str, Any]:
    """Return consecutive groups of the columns of `matrix`, under the keys of `widths`."""
    ends = np.cumsum(list(widths.values()), dtype=int)
    return dict(zip(widths, np.split(matrix, ends, axis=1), strict=False))


def _stack_rows(rows: list[Any]) -> Any:
    """Return a [rows, values] array, in which strings and numbers each keep their type."""
    rows = _parse_text_rows(rows)
    matrix = np.array(rows)
    if matrix.dtype.kind == "U":
        matrix = np.array(rows, object)
    return matrix.reshape(len(rows), -1)


def _select_visible_columns(matrix: Any, mask: Bools) -> Any:
    """Return the columns where `mask` is true, from a matrix of all columns or of just those."""
    width = matrix.shape[1]
    if width == len(mask):
        return matrix[:, mask]
    if width != mask.sum():
        raise ValueError(f"its length is {width:,}")
    return matrix


def _get_part_value(row: Any, part: ObservationPart) -> Any:
    if part.name in row:
        return row[part.name]
    if part.names:  # a row of the items file
        return [row[name] for name in part.names]
    value = row
    for key, index in PATH_SEGMENT_PATTERN.findall(part.name):
        value = value[key] if key else value[int(index)]
    return value
