"""Conversion between `Settings` and the dotted keys that commands and config files use."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from bitspeak_core.config.constraints import JsonSchema, describe_valid_values
from bitspeak_core.config.schema import Settings, SettingsSection
from bitspeak_core.errors import MAX_SUGGESTION_LENGTH, BadInput, format_suggestion

# Names from other libraries. They are not accepted, but the error suggests bitspeak's own.
SYNONYMS = {
    "lr": "rate",
    "learning_rate": "rate",
    "gamma": "discount",
    "batch_size": "batch",
    "vocab_size": "symbols",
    "max_len": "length",
}
FREE_FORM_TABLES = ("env_args", "script")  # the user chooses the keys in these


def iter_setting_fields(
    model: type[SettingsSection] = Settings, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Yield each setting's dotted key and pydantic field, in declaration order."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, SettingsSection):
            yield from iter_setting_fields(type(field.default), prefix=f"{name}.")
        else:
            yield prefix + name, field


SETTING_FIELDS = dict(iter_setting_fields())


def flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` with one level of tables expanded, by normalized dotted key."""
    flat_config = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and "." not in key:
            for inner_key, inner_value in value.items():
                flat_config[_normalize_key(f"{key}.{inner_key}")] = inner_value
        else:
            flat_config[_normalize_key(key)] = value
    return flat_config


def _normalize_key(key: str) -> str:
    """Return `key` in lower case with underscores. A name in a free-form table is unchanged."""
    table, separator, name = key.strip().partition(".")
    table = table.lower().replace("-", "_")
    if table not in FREE_FORM_TABLES:
        name = name.lower().replace("-", "_")
    return table + separator + name


def flatten_settings(settings: Settings) -> dict[str, Any]:
    """Return the value of every setting, by dotted key."""
    return flatten_config(settings.model_dump())


def get_recorded_config(settings: Settings) -> dict[str, Any]:
    """Return the values that a run stores, by dotted key: all but those that others replace."""
    replaced_keys = settings.replaced_keys
    flat_config = flatten_settings(settings)
    return {key: value for key, value in flat_config.items() if key not in replaced_keys}


def apply_overrides(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return a validated copy of `settings` with `overrides`, which may be nested or dotted."""
    return parse_settings(flatten_settings(settings) | flatten_config(overrides))


def parse_settings(flat_config: Mapping[str, Any]) -> Settings:
    """Return the settings for values by dotted key. Raise BadInput for a bad key or value."""
    nested_config: dict[str, Any] = {}
    for key, value in flat_config.items():
        table, _, name = key.partition(".")
        if table in FREE_FORM_TABLES and not name:
            raise BadInput(f"'{table}' is a table of named values. Write {table}.NAME=VALUE")
        if key not in SETTING_FIELDS and table not in FREE_FORM_TABLES:
            raise BadInput(f"there is no setting '{key}'. {_suggest_setting(key)}")
        if name:
            nested_config.setdefault(table, {})[name] = value
        else:
            nested_config[key] = value
    return validate_section(Settings, nested_config)


def _suggest_setting(unknown_key: str) -> str:
    """Return a hint that prefers a setting of the same name in another table."""
    name = unknown_key.partition(".")[2] or unknown_key
    name = SYNONYMS.get(name, name)
    matching_keys = [key for key in SETTING_FIELDS if f".{key}".endswith(f".{name}")]
    if matching_keys:
        return f"Did you mean '{matching_keys[0]}'?"
    suggestion = format_suggestion(unknown_key, SETTING_FIELDS)
    if len(suggestion) > MAX_SUGGESTION_LENGTH:
        return "docs/settings.md lists them all."
    return suggestion


def validate_section[S: SettingsSection](model: type[S], values: object) -> S:
    """Return `values` as an instance of `model`.

    Raises:
        BadInput: for the first invalid value. For a violated field constraint the message starts
            with the setting's key, and gives the valid values and the received one.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, BadInput):
        raise cause from None
    # The location also holds list indices and the labels of union members.
    location = details["loc"][:2]
    key_parts = [part for part in location if isinstance(part, str) and part.isidentifier()]
    key = ".".join(key_parts)
    schema = _find_field_schema(model, key_parts)
    if schema is None:
        raise BadInput(f"{key or 'the settings'} cannot be {details['input']!r}: {details['msg']}")
    raise BadInput(f"{key} must be {describe_valid_values(schema)}, got {details['input']!r}")


def _find_field_schema(model: type[SettingsSection], key_parts: Sequence[str]) -> JsonSchema | None:
    """Return the JSON schema of the value at `key_parts`, or None if no setting has that key."""
    if not key_parts or key_parts[0] not in model.model_fields:
        return None
    name, *inner_parts = key_parts
    default = model.model_fields[name].default
    if isinstance(default, SettingsSection):
        return _find_field_schema(type(default), inner_parts)
    schema: JsonSchema = model.model_json_schema()["properties"][name]
    if name in FREE_FORM_TABLES:
        schema = schema["additionalProperties"]
    return schema
