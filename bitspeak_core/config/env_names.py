"""Resolution of environment names, without creating an environment or running user code."""

import importlib.util
import pkgutil
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from bitspeak_core.errors import MAX_SUGGESTION_LENGTH, BadInput, format_suggestion
from bitspeak_core.plugins.loading import is_code_spec, make_spec_absolute, shorten_spec

GAMES = ("reconstruction", "referential")
SWITCH_RIDDLE = "switch_riddle"
BUILTIN_ENVS = (*GAMES, SWITCH_RIDDLE)  # no library provides these


class UnsupportedEnvironmentError(BadInput):
    """The environment is turn-based (PettingZoo's AEC API). The only argument is its name."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is turn-based (AEC), but bitspeak needs all agents to act "
            "simultaneously. If its agents can, give its parallel form. For a turn-based game, "
            "write a single-agent Gymnasium environment whose step also acts for the other agents"
        )


@cache
def get_mpe_modules() -> dict[str, str]:
    """Return the module name of each mpe2 environment, such as {"simple": "simple_v3"}."""
    spec = importlib.util.find_spec("mpe2")
    directories = spec.submodule_search_locations if spec else None
    modules = {}
    for module in pkgutil.iter_modules(directories or []):
        match = re.fullmatch(r"(\w+)_v\d+", module.name)
        if match:
            modules[match[1]] = module.name
    return modules


def normalize_env_name(name: str) -> str:
    """Return the canonical form of an environment's name, which the settings store."""
    name = name.strip()
    if is_code_spec(name):
        return make_spec_absolute(name)
    if name.lower() in BUILTIN_ENVS:
        return name.lower()
    for mpe_name, module_name in get_mpe_modules().items():
        if name.lower().replace("-", "_") in (mpe_name, module_name):
            return mpe_name
    # These imports are slow, and the names above do not need them.
    import gymnasium
    import pettingzoo

    registered_ids = (*gymnasium.registry, *pettingzoo.parallel_registry)
    ids_by_lowercase = {env_id.lower(): env_id for env_id in registered_ids}
    lowercase_id = re.sub(r"_v(\d+)$", r"-v\1", name.lower())
    if lowercase_id in ids_by_lowercase:
        return ids_by_lowercase[lowercase_id]
    if lowercase_id in pettingzoo.aec_registry:
        raise UnsupportedEnvironmentError(name)
    if name.endswith(".py"):
        raise BadInput(f"env '{name}' does not name a factory function. Write {name}:FUNCTION")
    suggestion = _suggest_env(name, lowercase_id, ids_by_lowercase.values())
    raise BadInput(f"there is no environment '{name}'. {suggestion}")


def _suggest_env(name: str, lowercase_id: str, registered_ids: Collection[str]) -> str:
    for env_id in registered_ids:
        lacks_only_namespace = env_id.lower().endswith(f"/{lowercase_id}")
        if lacks_only_namespace:
            return f"Did you mean '{env_id}'?"
    suggestion = format_suggestion(name, [*BUILTIN_ENVS, *get_mpe_modules(), *registered_ids])
    if len(suggestion) <= MAX_SUGGESTION_LENGTH:
        return suggestion
    return (
        f"Give {' or '.join(GAMES)}, an mpe2 name such as simple_tag, a Gymnasium or "
        "PettingZoo id, file.py:factory, "
        "or another package's id after its module, as in minigrid:MiniGrid-Empty-5x5-v0."
    )


def get_episode_limit_argument(env: str) -> str | None:
    """Return the keyword argument that sets a library environment's step limit, or None."""
    if is_code_spec(env) or env in BUILTIN_ENVS:
        return None
    if env in get_mpe_modules() or is_pettingzoo(env):
        return "max_cycles"
    return "max_episode_steps"


def is_pettingzoo(env: str) -> bool:
    import pettingzoo

    return env in pettingzoo.parallel_registry


def describe_still_baseline(env: str) -> str:
    """Return a phrase for what the constant-action baseline `still` does in `env`."""
    if env in GAMES:
        return "always giving one answer"
    if env == SWITCH_RIDDLE:
        return "never announcing"
    if env in get_mpe_modules():
        return "standing still"
    return "always taking the first action"


def format_env_name(env: str, arguments: Mapping[str, object]) -> str:
    """Return a display name with the environment's arguments: `envs.py:Objects (split=test)`."""
    if env in GAMES and arguments.get("items"):
        arguments = {**arguments, "items": Path(str(arguments["items"])).name}
    argument_text = ", ".join(f"{key}={value}" for key, value in arguments.items())
    name = shorten_spec(env) if is_code_spec(env) else env
    return f"{name} ({argument_text})" if argument_text else name
