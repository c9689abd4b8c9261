"""The default preset, which follows from the environment's spaces and labels and the architecture.

It never depends on the channel, a cost, the run's length or the rewards.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pydantic import BaseModel

from bitspeak_core.config.algorithms import ConfigLayer
from bitspeak_core.config.env_names import SWITCH_RIDDLE
from bitspeak_core.config.presets import Preset, load_preset
from bitspeak_core.config.schema import Settings


class EnvPresets(NamedTuple):
    """A built-in environment's preset for each architecture. None stands for a general one."""

    default: str
    recurrent_explorer: str | None = None
    recurrent_observer: str | None = None
    teammates: str | None = None

    def select_name(self, settings: Settings) -> str | None:
        if settings.observer.memory:
            return self.recurrent_observer
        if settings.explorer.memory:
            return self.recurrent_explorer
        return self.teammates if settings.hears == "teammates" else self.default


ENV_PRESETS = {
    "simple": EnvPresets("simple", "simple-memory", "particles-recurrent-observer"),
    "simple_tag": EnvPresets("simple-tag"),
    "simple_spread": EnvPresets(
        "simple-spread", "particles-memory", "particles-recurrent-observer", "particles-teammates"
    ),
    "simple_speaker_listener": EnvPresets(
        "two-views-categorical", "particles-memory", "particles-recurrent-observer"
    ),
    "simple_reference": EnvPresets(
        "simple-reference",
        "simple-reference-memory",
        "particles-recurrent-observer",
        "simple-reference",
    ),
    SWITCH_RIDDLE: EnvPresets("switch-riddle", "switch-riddle", "switch-riddle", "switch-riddle"),
}
# Part of these tasks, whichever preset they train with.
ENV_TOPOLOGIES: dict[str, ConfigLayer] = {
    "simple_reference": {"hears": "teammates"},
    SWITCH_RIDDLE: {"hears": "teammates", "observer.memory": 32, "explorer.memory": 32},
}


class EnvSpec(BaseModel, frozen=True):
    """The properties of an environment's trainable teams that select a preset.

    Attributes:
        has_labels: every team has the correct actions in `info["answer"]`.
        has_teammate_messages: some Explorer receives its teammates' messages.
        has_one_attribute: every Observer's only input is one categorical attribute.
        has_few_inputs: every Observer's inputs are categorical, with at most 16 combinations.
        has_continuous_inputs: some Observer has continuous or image inputs, and no candidates.
        has_explorer_view: some Explorer observes something other than candidates, or than the
            attributes that it predicts.
    """

    has_labels: bool
    has_teammate_messages: bool
    has_one_attribute: bool
    has_few_inputs: bool
    has_continuous_inputs: bool
    has_explorer_view: bool


InspectEnv = Callable[[Settings], EnvSpec]


def select_preset(settings: Settings, chosen: ConfigLayer, inspect_env: InspectEnv) -> Preset:
    """Return the first preset that suits the environment and the chosen algorithm, if any.

    Args:
        settings: the schema's defaults, overridden by `chosen`.
        chosen: the values from the user and the parent run.
        inspect_env: is called once, unless a built-in environment names its preset.
    """
    presets = map(load_preset, _iter_suitable_names(settings, chosen, inspect_env))
    if "learning.method" not in chosen:
        return next(presets)
    return next(preset for preset in presets if preset.method in (settings.learning.method, None))


def _iter_suitable_names(
    settings: Settings, chosen: ConfigLayer, inspect_env: InspectEnv
) -> Iterator[str]:
    """Yield the presets that suit the environment, the preferred algorithm's first."""
    env_presets = ENV_PRESETS.get(settings.env)
    builtin_name = env_presets.select_name(settings) if env_presets else None
    if builtin_name:
        yield builtin_name

    env_spec = inspect_env(settings)
    if env_spec.has_labels:
        yield _select_supervised_name(settings, chosen, env_spec)
    yield _select_reinforcement_name(settings, env_spec)
    yield "none"


def _select_supervised_name(settings: Settings, chosen: ConfigLayer, env_spec: EnvSpec) -> str:
    if settings.is_recurrent:
        return "supervised-memory"
    has_mlp_observer = _has_hidden_layers("observer", chosen, env_spec.has_continuous_inputs)
    has_mlp_explorer = _has_hidden_layers("explorer", chosen, env_spec.has_explorer_view)
    if has_mlp_observer and has_mlp_explorer:
        return "supervised-mlp"
    if has_mlp_observer:
        return "supervised-mlp-observer"
    if has_mlp_explorer:
        return "supervised-mlp-explorer"
    return "supervised-one-attribute" if env_spec.has_one_attribute else "supervised"


def _has_hidden_layers(role: str, chosen: ConfigLayer, default: bool) -> bool:
    return bool(chosen.get(f"{role}.network") or chosen.get(f"{role}.hidden", default))


def _select_reinforcement_name(settings: Settings, env_spec: EnvSpec) -> str:
    if settings.observer.memory:
        return "recurrent-observer"
    if settings.explorer.memory:
        return "recurrent-explorer"
    if env_spec.has_teammate_messages:
        return "teammates"
    if env_spec.has_explorer_view:
        return "two-views-categorical" if env_spec.has_few_inputs else "two-views"
    return "control"
