"""The config layer that a run takes from its parent run (`--from`).

It does not depend on `reset`, so that a run and its control differ only in their initial weights.
"""

from bitspeak_core.config.algorithms import ALGORITHMS, ConfigLayer
from bitspeak_core.config.parsing import flatten_settings
from bitspeak_core.config.presets import AUTOMATIC_PRESET, Preset, load_preset
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import AGENT_ROLES

MESSAGE_SPACE_KEYS = ["bits", "symbols", "length", "variable_length"]
# The saved weights depend on these settings, so they are always inherited.
ARCHITECTURE_KEYS = [
    *MESSAGE_SPACE_KEYS,
    "hears",
    "observer.normalise",
    "explorer.signed",
    "explorer.centre",
    "worlds.flatten",
    "worlds.picture_side",
    *(
        f"{role}.{name}"
        for role in AGENT_ROLES
        for name in ("hidden", "activation", "layer_norm", "network", "memory")
    ),
    "population.observers",
    "population.explorers",
]
# Also inherited if the environment is the parent's.
SAME_ENV_PREFIXES = ("env", "script.", "worlds.", "length_cost")
# Also inherited if both the environment and the algorithm are the parent's.
SAME_ALGORITHM_PREFIXES = ("critic.", "learning.", "record.")
NEVER_INHERITED_KEYS = [
    "learning.rate",
    "learning.schedule",
    "learning.stop_early",
    "explorer.frozen_gain",
    "record.logs",
    *(f"{role}.device" for role in (*AGENT_ROLES, "critic")),
]


def inherit_settings(parent: Settings, overrides: ConfigLayer, chosen: Settings) -> ConfigLayer:
    """Return the parent's values that a child run keeps.

    Args:
        parent: the parent run's settings.
        overrides: the user's settings, by dotted key.
        chosen: `overrides` after validation.
    """
    _check_compatible(parent, overrides, chosen)
    parent_config = flatten_settings(parent)
    layer = {key: parent_config[key] for key in ARCHITECTURE_KEYS}
    layer |= {"env": parent.env, "generation": parent.generation + 1}
    if _has_inherited_preset(parent.preset):
        layer["preset"] = parent.preset
    if overrides.get("env", parent.env) != parent.env:
        return layer

    prefixes: tuple[str, ...] = SAME_ENV_PREFIXES
    if _keeps_algorithm(parent, overrides, chosen):
        prefixes += SAME_ALGORITHM_PREFIXES
        # Another network needs its own hyperparameters.
        unchanged_roles = [
            role for role in AGENT_ROLES if not _replaces_network(role, parent_config, overrides)
        ]
        prefixes += tuple(f"{role}." for role in unchanged_roles)
        prefixes += tuple(f"{role}.sees" for role in AGENT_ROLES)
        if len(unchanged_roles) == len(AGENT_ROLES):
            prefixes += ("preset",)
    for key, value in parent_config.items():
        if key.startswith(prefixes) and key not in NEVER_INHERITED_KEYS:
            layer[key] = value
    return layer


def get_schedule_overrides(parent: Settings, child: Settings, preset: Preset) -> ConfigLayer:
    """Return the preset's values for fine-tuning on the parent's task, or else for transfer."""
    method = child.learning.method
    if child.task == parent.task and method == parent.learning.method:
        return {**ALGORITHMS[method].finetune, **preset.finetune}
    return preset.transfer


def _replaces_network(role: str, parent_config: ConfigLayer, overrides: ConfigLayer) -> bool:
    """Return whether `overrides` switch between a linear, a deep and a custom network."""
    keys = (f"{role}.network", f"{role}.hidden")
    return any(
        key in overrides and bool(overrides[key]) != bool(parent_config[key]) for key in keys
    )


def _keeps_algorithm(parent: Settings, overrides: ConfigLayer, chosen: Settings) -> bool:
    if "learning.method" in overrides:
        return chosen.learning.method == parent.learning.method
    if overrides.get("preset", AUTOMATIC_PRESET) != AUTOMATIC_PRESET:
        return load_preset(chosen.preset).method in (parent.learning.method, None)
    adds_conversation = chosen.is_conversation and not parent.is_conversation
    return not adds_conversation


def _has_inherited_preset(preset_name: str) -> bool:
    return preset_name != AUTOMATIC_PRESET and load_preset(preset_name).is_inherited


def _check_compatible(parent: Settings, overrides: ConfigLayer, chosen: Settings) -> None:
    """Raise BadInput if `overrides` change the parent's message space or inherited preset."""
    parent_config = flatten_settings(parent)
    for key in MESSAGE_SPACE_KEYS:
        if key in overrides and str(overrides[key]) != str(parent_config[key]):
            option = key if "_" in key else f"--{key}"
            raise BadInput(
                f"{key}={overrides[key]} does not match the parent run {chosen.parent}, whose "
                f"language has {parent.message_space}. Leave out {option}"
            )
    changes_preset = "preset" in overrides and chosen.preset != parent.preset
    if changes_preset and any(map(_has_inherited_preset, (parent.preset, chosen.preset))):
        raise BadInput(
            f"preset={chosen.preset} does not match the parent run {chosen.parent}, which "
            f"has the networks of the {parent.preset} preset. Leave out --preset, and change "
            "single settings with --set"
        )
