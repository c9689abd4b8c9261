"""Resolution of a new run's settings from four layers. Each overrides those before it.

1. algorithm: the schema's defaults, with those of `learning.method`.
2. preset: one named preset.
3. parent: the parent run, with `--from`.
4. user: the config file and the command's options, with the values that they imply.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bitspeak_core.config.algorithms import ALGORITHMS, ConfigLayer
from bitspeak_core.config.inheritance import get_schedule_overrides, inherit_settings
from bitspeak_core.config.parsing import flatten_settings, get_recorded_config, parse_settings
from bitspeak_core.config.preset_selection import ENV_TOPOLOGIES, InspectEnv, select_preset
from bitspeak_core.config.presets import AUTOMATIC_PRESET, BITS_PLACEHOLDER, Preset, load_preset
from bitspeak_core.config.reset_schedule import get_reset_order
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import parse_faults
from bitspeak_core.run_directory.layout import AGENT_ROLES

# The environments step in lockstep, so a replay buffer of only a few ticks would hold only one
# phase of the episode.
MIN_REPLAY_TICKS = 100
# The presets' rates suit their own small networks. This is Adam's initial rate for a user's.
CUSTOM_NETWORK_RATE = 0.003
# The user's settings that decide what is inherited. They are valid without the parent's.
INHERITANCE_KEYS = (
    "parent",
    "preset",
    "hears",
    "learning.method",
    "observer.memory",
    "explorer.memory",
)


@dataclass(frozen=True)
class ResolvedConfig:
    """A run's settings, and for each dotted key the name of the layer that gave its value."""

    settings: Settings
    layer_names: dict[str, str]


class ConfigRequest:
    """The user's and the parent's choices, validated but not yet completed by any defaults.

    Args:
        overrides: the user's settings, by dotted key.
        parent: the parent run's settings, or None.

    Attributes:
        settings: those choices over the schema's defaults. They name the environment and all
            user code, and their hyperparameters are not the run's.
    """

    def __init__(self, overrides: ConfigLayer, parent: Settings | None = None) -> None:
        selectors = parse_settings(
            {key: overrides[key] for key in INHERITANCE_KEYS if key in overrides}
        )
        self._overrides = dict(overrides)
        if "preset" in overrides:
            self._overrides["preset"] = selectors.preset
        self._parent = parent
        self._inherited = inherit_settings(parent, self._overrides, selectors) if parent else {}
        chosen = self._inherited | self._overrides
        self._topology = ENV_TOPOLOGIES.get(chosen.get("env", ""), {})
        self.settings = parse_settings(self._topology | chosen)
        if self.settings.reset != "none" and parent is None:
            raise BadInput(
                "--reset needs --from: without it both agents are newly initialized already"
            )
        if self.settings.preset != AUTOMATIC_PRESET:
            self._check_method(load_preset(self.settings.preset))

    def _check_method(self, preset: Preset) -> None:
        method = self.settings.learning.method
        if "learning.method" in self._overrides and preset.method not in (method, None):
            raise BadInput(
                f"the {preset.name} preset needs learning.method={preset.method}, got {method}. "
                "Leave out --preset or learning.method"
            )

    def resolve(self, inspect_env: InspectEnv, peer_faults: Sequence[str] = ()) -> ResolvedConfig:
        """Return the complete settings.

        Args:
            inspect_env: describes the environment, if the default preset depends on that.
            peer_faults: the faults of the runs that this one is compared with. All train equally
                long.
        """
        chosen = self._inherited | self._overrides
        if self.settings.preset == AUTOMATIC_PRESET:
            preset = select_preset(self.settings, chosen, inspect_env)
        else:
            preset = load_preset(self.settings.preset)
        method = self.settings.learning.method
        if "learning.method" not in chosen and preset.method:
            method = preset.method

        layers = {
            "algorithm": {**ALGORITHMS[method].defaults, "learning.method": method},
            "preset": self._get_preset_layer(preset),
            "parent": dict(self._inherited),
            "user": dict(self._overrides),
        }
        for name in ("parent", "user"):
            if layers[name].get("preset") == AUTOMATIC_PRESET:
                del layers[name]["preset"]
        layers["preset"] |= self._get_custom_network_rates(_merge_layers(layers))
        if self._parent:
            layers["parent"] |= get_schedule_overrides(self._parent, _merge_layers(layers), preset)
        layers["user"] = (
            self._get_implied_values(_merge_layers(layers), peer_faults) | layers["user"]
        )

        # Replaced settings get the schema's defaults, as they do when config.toml is read.
        settings = parse_settings(get_recorded_config(_merge_layers(layers)))
        layer_names = dict.fromkeys(flatten_settings(settings), "algorithm")
        for name, layer in layers.items():
            layer_names |= dict.fromkeys(layer, name)
        return ResolvedConfig(settings, layer_names)

    def _get_preset_layer(self, preset: Preset) -> ConfigLayer:
        layer = preset.settings | self._topology | {"preset": preset.name}
        if "explorer.hidden" in layer:
            layer["explorer.hidden"] = [
                self.settings.bits if size == BITS_PLACEHOLDER else size
                for size in layer["explorer.hidden"]
            ]
        return layer

    def _get_custom_network_rates(self, settings: Settings) -> ConfigLayer:
        """Return the factors that give a custom network an ordinary rate, or the user's own."""
        rates: ConfigLayer = {}
        rate_scale = 1.0
        if settings.learning.optimiser == "adam" and "learning.rate" not in self._overrides:
            rate_scale = CUSTOM_NETWORK_RATE / settings.learning.rate
        for role in AGENT_ROLES:
            if getattr(settings, role).network:
                rates |= {f"{role}.rate_scale": rate_scale, f"{role}.hidden_rate": 1.0}
        return rates

    def _get_implied_values(self, settings: Settings, peer_faults: Sequence[str]) -> ConfigLayer:
        """Return the values without which one of the user's own would not take effect."""
        implied: ConfigLayer = {}
        min_capacity = MIN_REPLAY_TICKS * settings.worlds.count
        if settings.learning.memory != "auto" and settings.learning.memory < min_capacity:
            implied["learning.memory"] = min_capacity

        timed_peer_faults = [
            fault
            for fault in parse_faults(peer_faults, settings.message_space.length)
            if fault.is_timed
        ]
        starts = [fault.start for fault in [*settings.faults, *timed_peer_faults]]
        if max(starts, default=0) >= settings.ticks > 0:
            implied["ticks"] = max(starts) + settings.ticks
        reset_interval = settings.population.replace_every
        if reset_interval:
            implied["ticks"] = reset_interval * (len(get_reset_order(settings.population)) + 1)

        has_fixed_length = "ticks" in self._overrides or reset_interval or timed_peer_faults
        if has_fixed_length and settings.learning.stop_early:
            implied["learning.stop_early"] = False
        return implied


def get_default_value(settings: Settings, key: str) -> object:
    """Return the value of `key` in the first two layers of a run with these resolved settings."""
    defaults = flatten_settings(Settings()) | dict(ALGORITHMS[settings.learning.method].defaults)
    if settings.preset != AUTOMATIC_PRESET:
        defaults |= load_preset(settings.preset).settings
    return defaults[key]


def _merge_layers(layers: dict[str, ConfigLayer]) -> Settings:
    merged: ConfigLayer = {}
    for layer in layers.values():
        merged |= layer
    return parse_settings(merged)
