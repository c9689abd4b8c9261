"""Detection of settings that other settings make ineffective, which are probably mistakes."""

from collections.abc import Iterable, Iterator

from bitspeak_core.config.algorithms import ALGORITHMS
from bitspeak_core.config.env_names import BUILTIN_ENVS
from bitspeak_core.config.parsing import SETTING_FIELDS
from bitspeak_core.config.schema import MLP_KEYS, CriticSettings, EnvSettings, Settings
from bitspeak_core.errors import BadInput


def _iter_unused_settings(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield the key of each setting that has no effect, with the reason."""
    for name in ("observer", "explorer", "critic"):
        section = getattr(settings, name)
        if getattr(section, "network", ""):
            for key in MLP_KEYS:
                yield f"{name}.{key}", f"{name}.network is a custom module"
        elif not section.hidden:
            for key in ("activation", "layer_norm"):
                yield f"{name}.{key}", f"{name}.hidden is empty"
    if settings.observer.memory:
        yield "observer.normalise", "observer.memory is above 0"
    else:
        yield "observer.relay", "observer.memory is 0"
    if not settings.is_recurrent:
        yield "learning.window", "observer.memory and explorer.memory are 0"
    if not settings.population.replace_every:
        for key in ("replace", "veteran_rate"):
            yield f"population.{key}", "population.replace_every is 0"
    if not settings.critic.enabled:
        for key in CriticSettings.model_fields.keys() - {"enabled", "device"}:
            yield f"critic.{key}", "critic.enabled is false"
    if not settings.critic.normalise:
        yield "critic.least_scale", "critic.normalise is false"
    if settings.learning.loss != "smooth_l1":
        yield "learning.beta", "learning.loss is not smooth_l1"
    if settings.freeze != "explorer":
        yield "explorer.frozen_gain", "the Explorer is not frozen"
    if settings.freeze == "observer":
        yield "length_cost", "the Observer is frozen"
        for key in ("rate_scale", "sharpness", "entropy", "logit_cost"):
            yield f"observer.{key}", "the Observer is frozen"
    if not settings.epsilon.span:
        yield "epsilon.start", "epsilon.span is 0, so ε is epsilon.end throughout"
        yield "epsilon.curiosity", "epsilon.span is 0"
    if settings.worlds.flatten:
        yield "worlds.picture_side", "worlds.flatten leaves no images"
    if settings.symbols:
        yield "bits", "--symbols and --length replace it"
    if not settings.message_space.is_bits:
        yield "observer.relay", "only bits can be flipped"
        yield "explorer.signed", "symbols are read as one-hot vectors"
    if not settings.variable_length:
        yield "length_cost", "variable_length is false"
    if not settings.length_cost:
        yield "observer.first_length_cost", "length_cost is 0"
    if settings.observer.estimator != "straight_through":
        for key in ("sharpness", "relay"):
            yield f"observer.{key}", "it applies only to observer.estimator=straight_through"
    if settings.learning.optimiser != "adam":
        yield "learning.momentum", "learning.optimiser is not adam"
    if settings.freeze != "none":
        for key in ("loss", "weight_decay"):
            yield f"{settings.freeze}.{key}", f"the {settings.freeze.title()} is frozen"
    if settings.env in BUILTIN_ENVS:
        for key in EnvSettings.model_fields.keys() - {"count", "scale", "own_channel"}:
            yield f"worlds.{key}", f"{settings.env} is a built-in game"
    own_keys = ALGORITHMS[settings.learning.method].specific_keys
    for key in SETTING_FIELDS:
        methods = [
            name for name, entry in ALGORITHMS.items() if key.startswith(entry.specific_keys)
        ]
        if methods and not key.startswith(own_keys):
            yield key, f"it applies only to learning.method={' or '.join(methods)}"


def get_unused_settings(settings: Settings) -> dict[str, str]:
    """Return the reason why each setting has no effect, by dotted key."""
    return dict(_iter_unused_settings(settings))


def check_settings_used(keys: Iterable[str], runs: Iterable[Settings]) -> None:
    """Raise BadInput if one of `keys`, which the user set, has no effect in any of `runs`."""
    reasons_by_run = [get_unused_settings(settings) for settings in runs]
    for key in keys:
        if all(key in reasons for reasons in reasons_by_run):
            reason = reasons_by_run[0][key]
            raise BadInput(f"{key} would have no effect, since {reason}. Leave it out")
