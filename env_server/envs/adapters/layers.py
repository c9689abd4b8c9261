"""The chain of wrappers around an environment, and the episode limit that it declares."""

from numbers import Integral
from typing import Any

DEFAULT_MAX_STEPS = 1000
LIMIT_ATTRIBUTES = ("max_steps", "max_cycles")  # as in MiniGrid, and inside sisl/pursuit
# PettingZoo puts these around its environments. They change no observation or reward.
API_WRAPPERS = ("aec_to_parallel_wrapper", "OrderEnforcingWrapper", "AssertOutOfBoundsWrapper")
INNER_ATTRIBUTES = ("env", "aec_env", "par_env", "_env")


def get_layers(env: Any) -> list[Any]:
    """Return `env` and each environment that it wraps, outermost first."""
    layers = [env]
    for layer in layers:
        attributes = getattr(layer, "__dict__", {})
        for name in INNER_ATTRIBUTES:
            inner = attributes.get(name)
            if hasattr(inner, "step") and not any(inner is outer for outer in layers):
                layers.append(inner)
                break
    return layers


def get_declared_limit(env: Any) -> int | None:
    """Return `max_cycles` or the `TimeLimit`, or else a `max_steps` above the default limit."""
    limit = getattr(getattr(env, "unwrapped", env), "max_cycles", None)
    if isinstance(limit, Integral):
        return int(limit)
    max_steps = get_max_steps(get_layers(env))
    return max_steps if max_steps > DEFAULT_MAX_STEPS else None


def get_max_steps(layers: list[Any]) -> int:
    """Return the largest `max_steps` or `max_cycles` attribute of any layer, or 0.

    The names are conventions and not an API, so callers use them only to raise a limit.
    """
    values = (getattr(layer, name, None) for layer in layers for name in LIMIT_ATTRIBUTES)
    return max((int(value) for value in values if isinstance(value, Integral)), default=0)
