"""Searching the objects that an environment references."""

from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from env_server.envs.adapters.layers import get_layers

MAX_DEPTH = 3
MAX_CONTAINER_SIZE = 64  # a larger container holds data, and would be slow to search
SKIPPED_PACKAGES = ("builtins", "env_server", "gymnasium", "pettingzoo", "typing")


def find_attributes(env: Any, is_match: Callable[[Any], bool]) -> dict[str, Any]:
    """Return the matching objects in the instances, classes and modules of `env`'s layers.

    Each key is a path, which is the same in every copy of the environment.
    """
    roots: dict[str, Mapping[str, Any]] = {}
    for index, layer in enumerate(get_layers(env)):
        roots[f"layer{index}"] = getattr(layer, "__dict__", {})
        for base_class in type(layer).__mro__:
            if base_class.__module__.partition(".")[0] in SKIPPED_PACKAGES:
                continue
            roots[base_class.__qualname__] = vars(base_class)
            for method in vars(base_class).values():
                if isinstance(method, FunctionType):
                    roots[f"{base_class.__qualname__}.globals"] = method.__globals__
    matched_ids: set[int] = set()

    def search_members(
        members: Mapping[Any, Any], prefix: str, depth: int
    ) -> Iterator[tuple[str, Any]]:
        for name, value in list(members.items()):
            if id(value) in matched_ids or isinstance(value, type | ModuleType | FunctionType):
                continue
            if is_match(value):
                matched_ids.add(id(value))
                yield f"{prefix}.{name}", value
            elif depth > 1:
                yield from search_members(_get_members(value), f"{prefix}.{name}", depth - 1)

    matches: dict[str, Any] = {}
    for root, members in roots.items():
        matches.update(search_members(members, root, MAX_DEPTH))
    return matches


def _get_members(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, dict | list | tuple):
        return getattr(value, "__dict__", {})
    if len(value) > MAX_CONTAINER_SIZE:
        return {}
    return value if isinstance(value, dict) else dict(enumerate(value))
