"""The `env_args` of the games `reconstruction` and `referential`.

Each description is one line, because it becomes a table row in docs/games.md.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bitspeak_core.config.field_types import Auto, CaseInsensitive
from bitspeak_core.config.parsing import validate_section
from bitspeak_core.config.schema import Settings, SettingsSection
from bitspeak_core.errors import BadInput, format_suggestion

MAX_ITEMS = 10**6
MAX_ITEM_INDEX_BITS = 62


def _split_column_names(value: object) -> object:
    """Accept `a,b` and `[a, b]` as typed in a shell, and numbers for a file with no header."""
    if isinstance(value, str):
        value = value.removeprefix("[").removesuffix("]").split(",")
    names = value if isinstance(value, list | tuple) else [value]
    return tuple(str(name).strip() for name in names)


class GameSettings(SettingsSection):
    attributes: Annotated[int, Field(ge=1, le=MAX_ITEM_INDEX_BITS)] = 2
    """Number of attributes per item."""
    values: Annotated[int, Field(ge=2, le=100_000)] = 8
    """Number of values per attribute."""
    items: str = ""
    """Dataset instead of `attributes` and `values`: CSV, Parquet or `.npy`, one row per item."""
    columns: Annotated[tuple[str, ...], BeforeValidator(_split_column_names)] = ()
    """Columns of `items` to use, by name or by number from 1. The default is all but IDs."""
    read_as: Annotated[Literal["auto", "attributes", "features"], CaseInsensitive] = "auto"
    """Type of the numbers in `items`: categorical `attributes` or continuous `features`."""
    held_out: Annotated[float, Field(ge=0, lt=1)] | Auto = "auto"
    """Test fraction: the items that training never sees. `auto` is 0.1 if the game allows it."""
    split: Annotated[Literal["train", "held_out"], CaseInsensitive] = "train"
    """Dataset split that episodes sample from: `train` or `held_out`."""
    split_seed: Annotated[int, Field(ge=0)] = 0
    """Seed of the train/test split. It is independent of `seed`, so runs share one test set."""
    frequencies: Annotated[Literal["uniform", "zipf"], CaseInsensitive] = "uniform"
    """Item distribution. With `zipf`, the r-th item has a probability proportional to 1 / r."""


class ReconstructionSettings(GameSettings):
    shown: Annotated[int, Field(ge=0)] = 0
    """`reconstruction`: number of leading attributes that the Explorer observes."""


class ReferentialSettings(GameSettings):
    candidates: Annotated[int, Field(ge=2, le=4096)] = 5
    """`referential`: number of candidates, which are the target and its distractors."""


GAME_SETTINGS_CLASSES: dict[str, type[GameSettings]] = {
    "reconstruction": ReconstructionSettings,
    "referential": ReferentialSettings,
}


def parse_game_settings(settings: Settings) -> GameSettings | None:
    """Return the validated `env_args` of a game, or None if the environment is not a game."""
    settings_class = GAME_SETTINGS_CLASSES.get(settings.env)
    if settings_class is None:
        return None
    unknown_keys = settings.env_args.keys() - settings_class.model_fields.keys()
    if unknown_keys:
        key = min(unknown_keys)
        suggestion = format_suggestion(key, settings_class.model_fields)
        raise BadInput(f"{settings.env} has no env_args.{key}. {suggestion}")
    try:
        game = validate_section(settings_class, settings.env_args)
    except BadInput as error:
        raise BadInput(f"env_args.{error}") from None
    _check_keys_used(game)
    if not game.items and game.values**game.attributes > 2**MAX_ITEM_INDEX_BITS:
        raise BadInput(
            "env_args.values to the power of env_args.attributes must be at most "
            f"2**{MAX_ITEM_INDEX_BITS}, got {game.values}**{game.attributes}"
        )
    return game


def _check_keys_used(game: GameSettings) -> None:
    if game.items:
        unused_keys = game.model_fields_set & {"attributes", "values"}
        condition = "with env_args.items"
    else:
        unused_keys = game.model_fields_set & {"read_as", "columns"}
        condition = "without env_args.items"
    if unused_keys:
        raise BadInput(f"env_args.{min(unused_keys)} would have no effect {condition}")
