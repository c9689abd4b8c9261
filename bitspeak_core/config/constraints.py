"""Descriptions of the values that a setting accepts, for error messages."""

from collections.abc import Mapping
from typing import Any

JsonSchema = Mapping[str, Any]

_BOUND_PHRASES = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}


def describe_valid_values(schema: JsonSchema) -> str:
    """Return a phrase for the values that match `schema`, such as "an integer from 1 to 256"."""
    if "anyOf" in schema:
        return ", or ".join(describe_valid_values(option) for option in schema["anyOf"])
    if "const" in schema:
        return repr(schema["const"])
    if "enum" in schema:
        return f"one of {', '.join(repr(choice) for choice in schema['enum'])}"
    match schema.get("type"):
        case "integer":
            return _describe_range("an integer", schema)
        case "number":
            return _describe_range("a number", schema)
        case "boolean":
            return "true or false"
        case "string":
            return "a non-empty string" if schema.get("minLength") else "a string"
        case "array":
            return _describe_list(schema)
        case _:
            return "a JSON value"


def _describe_range(type_name: str, schema: JsonSchema) -> str:
    bounds = {key: _format_bound(schema[key]) for key in _BOUND_PHRASES if key in schema}
    if not bounds:
        return type_name
    if "minimum" in bounds and "maximum" in bounds:
        return f"{type_name} from {bounds['minimum']} to {bounds['maximum']}"
    conditions = " and ".join(f"{_BOUND_PHRASES[key]} {bound}" for key, bound in bounds.items())
    return f"{type_name} that is {conditions}"


def _format_bound(bound: float) -> str:
    return f"{bound:,}".removesuffix(".0")


def _describe_list(schema: JsonSchema) -> str:
    description = "a non-empty list" if schema.get("minItems") else "a list"
    if "maxItems" in schema:
        description += f" of at most {schema['maxItems']} items"
    return f"{description} in which each item is {describe_valid_values(schema['items'])}"
