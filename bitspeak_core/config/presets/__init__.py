"""Named presets. Each is a TOML file in this directory, in the format of a `--config` file.

It may have three more tables:

    [about]     `description`; `extends`, presets whose values it starts from; and `is_inherited`,
                whether a child run keeps this preset in any environment
    [finetune]  overrides for a run that continues in its parent's environment
    [transfer]  overrides for a run that continues in another environment
"""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources

from bitspeak_core.config.algorithms import ConfigLayer
from bitspeak_core.config.parsing import flatten_config
from bitspeak_core.errors import BadInput, format_suggestion

AUTOMATIC_PRESET = "default"  # not a file: it stands for the result of `select_preset`
BITS_PLACEHOLDER = "bits"  # as a hidden layer's size, the message length


@dataclass(frozen=True)
class Preset:
    """A preset, with the values of those that it extends."""

    name: str
    description: str
    extends: list[str]
    is_inherited: bool
    settings: ConfigLayer
    finetune: ConfigLayer
    transfer: ConfigLayer

    @property
    def method(self) -> str | None:
        """The `learning.method` that it is for, or None if it suits any."""
        return self.settings.get("learning.method")


@cache
def list_preset_names() -> list[str]:
    file_names = (path.name for path in resources.files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in file_names if name.endswith(".toml"))


@cache
def load_preset(name: str) -> Preset:
    """Return the preset `name`, or raise BadInput if there is none."""
    if name not in list_preset_names():
        suggestion = format_suggestion(name, [AUTOMATIC_PRESET, *list_preset_names()])
        raise BadInput(f"there is no preset '{name}'. {suggestion}")
    tables = tomllib.loads(resources.read_text(__name__, f"{name}.toml", encoding="utf-8"))
    about = tables.pop("about")
    own_finetune = flatten_config(tables.pop("finetune", {}))
    own_transfer = flatten_config(tables.pop("transfer", {}))
    settings: ConfigLayer = {}
    finetune: ConfigLayer = {}
    transfer: ConfigLayer = {}
    for base in map(load_preset, about.get("extends", [])):
        settings |= base.settings
        finetune |= base.finetune
        transfer |= base.transfer
    return Preset(
        name=name,
        description=about["description"],
        extends=about.get("extends", []),
        is_inherited=about.get("is_inherited", False),
        settings=settings | flatten_config(tables),
        finetune=finetune | own_finetune,
        transfer=transfer | own_transfer,
    )
