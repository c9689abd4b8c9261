"""Parsers for the cells of an Arrow column: labels, booleans and numbers.

Each distinct cell is parsed once. `rows` is always a boolean mask, or `ALL_ROWS`.
"""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.errors import BadInput

ALL_ROWS = slice(None)
# What programs write for a missing value. In a column of words they are words: NA is North America.
MISSING_VALUES = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>")
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
TRUE_VALUES = ("true", "yes", "1")
FALSE_VALUES = ("false", "no", "0", *MISSING_VALUES)
NUMBER_PATTERN = re.compile(
    r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE
)
# How NumPy and torch print: tensor([1, 2], device='cuda:0'), array([1.], dtype=float32).
ARRAY_WRAPPER_PATTERN = (
    r"\b(tensor|array|(np|numpy)\.\w+)\(|,\s*(dtype|device|grad_fn|requires_grad)=[^,)]*"
)
ELLIPSIS_PATTERN = r"[\s,]\.\.\.[\s,]"  # how NumPy and torch abbreviate a long array
TOKEN_PATTERN = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]()]+)""")
THOUSANDS_SPACE_PATTERN = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")  # 12 500,5 or 12'500.5
# 7.0 is 7, but 7,000 may be 7000. An apostrophe keeps a spreadsheet from running a formula.
DECORATED_LABEL_PATTERN = re.compile(r"^(-?\d+)[.,](?!000$)0+$|^'([=+@-].*)")
FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
PRECHECK_ROW_COUNT = 100
AMBIGUOUS_MARK_ERROR = (
    "in the column '{name}', the {mark} of '{text}' could mark decimals or thousands. "
    "Save the numbers without a thousands separator, and with one kind of decimal mark"
)


def is_list(column: Any) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(column: Any) -> bool:
    value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return value_type in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def select_rows(column: Any, rows: Any) -> Any:
    return column if isinstance(rows, slice) else column.filter(rows)


def any_cell_matches(column: Any, pattern: str) -> bool:
    """Return whether the regular expression `pattern` occurs in any cell of a string column."""
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def all_cells_match(column: Any, pattern: str) -> bool:
    """Return whether `pattern` occurs in every cell that is not null. False if there is none."""
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())


def get_length_range(column: Any) -> tuple[int, int]:
    """Return the minimum and maximum length in a column of lists. A null has length 0."""
    bounds = pc.min_max(pc.list_value_length(column).fill_null(0)).as_py()
    return bounds["min"], bounds["max"]


def split_tokens(text: str) -> list[str]:
    """Return the numbers or words of a printed list, without quotes."""
    return list(map("".join, TOKEN_PATTERN.findall(text)))


def format_lists(array: Any) -> Any:
    """Return an array of lists, nested to any depth, as strings such as "[[1, 2], [3]]"."""
    if is_text(array):
        return pc.binary_join_element_wise('"', array.cast(pa.string()), '"', "")
    if not is_list(array):
        return array.cast(pa.string())
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    items = format_lists(pc.list_flatten(array)).fill_null("nan")
    lists = pa.ListArray.from_arrays(offsets, items, mask=array.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")


def encode_distinct(column: Any) -> tuple[Ints, list[str]]:
    """Return [rows] indices into the column's distinct cells, and those cells as stripped text.

    The last text is always "", which stands for null.
    """
    if is_list(column):
        column = pa.chunked_array(map(format_lists, column.chunks), pa.string())
    if not pa.types.is_dictionary(column.type):
        if is_text(column):
            column = column.cast(pa.large_string())
        column = pc.dictionary_encode(column)
    column = column.unify_dictionaries().combine_chunks()
    texts = [str(value).rstrip("\0").strip() for value in column.dictionary.to_pylist()]
    codes = column.indices.fill_null(len(texts)) if column.null_count else column.indices
    return codes.to_numpy(), [*texts, ""]


def is_mostly_words(
    texts: list[str], counts: Ints, numeric_pattern: re.Pattern[str] = NUMBER_PATTERN
) -> bool:
    """Return whether more rows hold a word than a number. Missing values count as neither.

    Args:
        texts: the distinct cells.
        counts: the number of rows that hold each text.
        numeric_pattern: matches the texts that count as numbers.
    """
    votes = []
    for text in texts:
        if text.lower() in MISSING_VALUES:
            votes.append(0)
        elif numeric_pattern.fullmatch(text):
            votes.append(-1)
        else:
            votes.append(1)
    return bool(counts @ np.array(votes) > 0)


def parse_labels(column: Any, rows: Any, exact: bool = False) -> tuple[Ints, list[str]]:
    """Return an index into the labels for each selected row, or −1, and the labels.

    Integer labels come first, in numeric order, and then words in alphabetical order. Unless
    `exact` is true, spellings of one word are one label: Left, left and "left.".
    """
    codes, texts = encode_distinct(select_rows(column, rows))
    texts = [DECORATED_LABEL_PATTERN.sub(r"\1\2", text) for text in texts]
    counts = np.bincount(codes, minlength=len(texts))
    if not exact:
        texts = _merge_spellings(texts, counts)
    missing_values = ("",) if is_mostly_words(texts, counts) else MISSING_VALUES
    used_texts = {text for text, count in zip(texts, counts, strict=True) if count}
    labels = sorted(
        (text for text in used_texts if text.lower() not in missing_values), key=_get_label_sort_key
    )
    index_by_label = {label: index for index, label in enumerate(labels)}
    label_indices = np.array([index_by_label.get(text, -1) for text in texts], np.int32)
    return label_indices[codes], labels


def _get_label_sort_key(label: str) -> tuple[int, int, str]:
    if re.fullmatch(r"-?\d+", label):
        return 0, int(label), label
    return 1, 0, label


def _merge_spellings(texts: list[str], counts: Ints) -> list[str]:
    """Replace each text by the most frequent spelling of its word.

    Nothing is merged if letter case carries information, as it does where aAb occurs beside aab.
    """
    preferred_spellings = {
        _normalize_word(texts[index]): texts[index] for index in counts.argsort(kind="stable")
    }
    merged = [preferred_spellings[_normalize_word(text)] for text in texts]
    for text, replacement in zip(texts, merged, strict=True):
        if text != replacement and not (_has_regular_case(text) and _has_regular_case(replacement)):
            return texts
    return merged


def _has_regular_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.capitalize(), text.title())


def _normalize_word(text: str) -> str:
    text = unicodedata.normalize("NFC", text).translate(FULL_WIDTH_TO_ASCII)
    # In a code of one or two letters, such as a and A, case may be the only difference.
    return text.casefold().removesuffix(".") if len(text) > 2 else text


def parse_booleans(column: Any, rows: Any, name: str) -> Bools:
    """Return the selected rows of the column `name` as booleans. A missing value is false."""
    codes, labels = parse_labels(column, rows)
    for label in labels:
        if label.lower() not in (*TRUE_VALUES, *FALSE_VALUES):
            raise BadInput(f"the column '{name}' holds '{label}'. Expected true or false")
    values = [label.lower() in TRUE_VALUES for label in labels]
    return np.array([*values, False])[codes]  # the code −1 selects the last value


def try_cast_to_numbers(column: Any) -> Any:
    """Return the column as numbers if Arrow can cast it without cleaning, and else None."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    try:
        return column.cast(pa.string()).cast(pa.float64())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def parse_numbers(column: Any, name: str, separator: str) -> Floats:
    """Return the column as numbers, with NaN for an empty cell.

    Args:
        column: numbers, or text with a decimal point or a decimal comma.
        name: the column's name, for error messages.
        separator: the file's field separator, which hints at its locale, or "" if it has none.
    """
    if separator in (";", "\t") and pa.types.is_string(column.type):
        _check_points_are_decimal(column, name)
    numeric_column = try_cast_to_numbers(column)
    if numeric_column is not None:
        return np.asarray(numeric_column.to_numpy())
    codes, texts = encode_distinct(column)
    texts = [clean_number(text) for text in texts]
    decimal_mark = _find_decimal_mark(texts, name, separator)
    thousands_mark = "," if decimal_mark == "." else "."
    values = []
    for text in texts:
        if text.lower() in MISSING_VALUES:
            values.append(np.nan)
        else:
            values.append(float(text.replace(thousands_mark, "").replace(decimal_mark, ".")))
    return np.array(values)[codes]


def _check_points_are_decimal(column: Any, name: str) -> None:
    """Raise BadInput if the points in a column could all be thousands separators.

    Beside 873 and 40, 2.016 may be an integer, as a German spreadsheet saves it.
    """
    grouped_integer_pattern = r"^\s*[-+]?([1-9]\d{0,2}(\.\d{3})*|0)?\s*$"
    # The first rows decide it for almost every column.
    if not all_cells_match(column[:PRECHECK_ROW_COUNT], grouped_integer_pattern):
        return
    if not all_cells_match(column, grouped_integer_pattern):
        return
    cells_with_point = column.filter(pc.match_substring(column, "."))
    if len(cells_with_point) and any_cell_matches(column, r"^[^.]*\d\s*$"):
        error = AMBIGUOUS_MARK_ERROR.format(name=name, mark="point", text=cells_with_point[0])
        raise BadInput(f"{error}. Or write 2 as 2.0")


def clean_number(text: str) -> str:
    """Remove what surrounds a printed number, and the spaces between its thousands."""
    text, wrapper_count = re.subn(ARRAY_WRAPPER_PATTERN, "", text)
    if wrapper_count:
        text = text.rstrip(")")
    return THOUSANDS_SPACE_PATTERN.sub("", text.replace("−", "-").translate(FULL_WIDTH_TO_ASCII))


def _compile_number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    point = re.escape(decimal_mark)
    integer = rf"(\d+|[1-9]\d{{0,2}}({re.escape(thousands_mark)}\d{{3}})+)"
    number = rf"({integer}({point}\d*)?|{point}\d+)(e[-+]?\d+)?"
    return re.compile(rf"[-+]?({number}|inf|infinity)", re.IGNORECASE)


def _find_decimal_mark(texts: list[str], name: str, separator: str) -> str:
    """Return the decimal mark under which every cell is a number: 1,250.5 or 1.250,5."""
    point_pattern = _compile_number_pattern(decimal_mark=".", thousands_mark=",")
    comma_pattern = _compile_number_pattern(decimal_mark=",", thousands_mark=".")
    present = [text for text in texts if text.lower() not in MISSING_VALUES]
    invalid_with_point = [text for text in present if not point_pattern.fullmatch(text)]
    invalid_with_comma = [text for text in present if not comma_pattern.fullmatch(text)]
    for text in invalid_with_point:
        if not comma_pattern.fullmatch(text):
            raise BadInput(f"the column '{name}' holds '{text[:40]}', which is not a number")
    if invalid_with_point and invalid_with_comma:
        raise BadInput(
            f"the column '{name}' holds both '{invalid_with_comma[0]}' and "
            f"'{invalid_with_point[0]}'. Save the numbers with one kind of decimal mark"
        )
    if invalid_with_point:
        return ","
    texts_with_comma = [text for text in present if "," in text]
    if invalid_with_comma or not texts_with_comma:
        return "."
    if separator == ";" and not any("." in text for text in present):
        return ","
    raise BadInput(AMBIGUOUS_MARK_ERROR.format(name=name, mark="comma", text=texts_with_comma[0]))
