"""Parsing of setting values from the command line."""

import tomllib
from typing import Any

from bitspeak_core.errors import BadInput


def parse_value(text: str) -> Any:
    """Return the TOML value of `text`, or the stripped text if it is invalid TOML or a date."""
    text = text.strip()
    literal = text.lower() if text.lower() in ("true", "false") else text
    try:
        value = tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    return value if isinstance(value, bool | int | float | str | list | dict) else text


def parse_values(key: str, text: str) -> list[Any]:
    """Return the comma-separated values of `--vary key=text`.

    A comma does not separate values inside brackets or quotes, or, if `key` is `fault`, before a
    digit, as in `mask:1,3`.
    """
    is_fault = key.lower() == "fault"
    value_texts = [""]
    bracket_depth = 0
    open_quote = ""
    for index, character in enumerate(text):
        if open_quote:
            if character == open_quote:
                open_quote = ""
        elif character in "'\"":
            open_quote = character
        elif character in "[{":
            bracket_depth += 1
        elif character in "]}":
            bracket_depth -= 1
        elif character == "," and bracket_depth == 0:
            precedes_digit = text[index + 1 :].lstrip()[:1].isdigit()
            if not (is_fault and precedes_digit):
                value_texts.append("")
                continue
        value_texts[-1] += character
    if not all(value_text.strip() for value_text in value_texts):
        raise BadInput(f"'{key}={text}' has an empty value. Write KEY=A,B,C")
    return [parse_value(value_text) for value_text in value_texts]


def split_assignment(text: str, syntax: str) -> tuple[str, str]:
    """Return the key and the value of `KEY=VALUE`. `syntax` is the form that an error shows."""
    key, separator, value = text.partition("=")
    if not separator or not key.strip():
        raise BadInput(f"expected {syntax}, got '{text}'")
    return key.strip(), value
