"""Transfer of environment ids that the calling process registered, which a service lacks."""

import importlib
import pickle
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

SPECS_KEY = "gymnasium specs"  # a key in a pickle of user code. No function can have this name
# The attribute that holds each library's registry.
REGISTRIES = {"gymnasium": "registry", "pettingzoo": "parallel_registry"}
DUMP_REGISTRY_SCRIPT = (
    "import pickle, sys, {library}; pickle.dump(dict({library}.{attribute}), sys.stdout.buffer)"
)


@cache
def _load_default_registry(library: str) -> dict[str, Any]:
    """Return a library's default specs, from a subprocess because this one may have changed."""
    script = DUMP_REGISTRY_SCRIPT.format(library=library, attribute=REGISTRIES[library])
    output = subprocess.check_output([sys.executable, "-P", "-c", script])
    return dict(pickle.loads(output))


def _is_default(library: str, spec: Any) -> bool:
    return bool(_load_default_registry(library).get(spec.id) == spec)


def _resolve_entry_point(spec: Any) -> Any:
    if not isinstance(spec.entry_point, str):
        return spec
    return replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))


def get_registered_factory(env_id: str) -> Callable[..., Any] | None:
    """Return the factory of an id that this process added or replaced, or else None."""
    for library, attribute in REGISTRIES.items():
        module = sys.modules.get(library)
        registry = getattr(module, attribute, {})
        spec = registry.get(env_id)
        if spec is None:
            specs_by_lowercase_id = {key.lower(): registry[key] for key in registry}
            spec = specs_by_lowercase_id.get(env_id.strip().lower())
        if module is None or spec is None or _is_default(library, spec):
            continue
        if library == "gymnasium":
            return partial(module.make, _resolve_entry_point(spec))
        return partial(module.make, "parallel", _resolve_entry_point(spec))
    return None


def find_script_specs(pickled_code: bytes) -> list[Any]:
    """Return the Gymnasium specs that this code names by id, and that this process registered.

    Those of another package are left out, since importing that package registers them.
    """
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    specs = []
    for env_id, spec in registry.items():
        if env_id.encode() not in pickled_code or _is_default("gymnasium", spec):
            continue
        entry_point = spec.entry_point
        if isinstance(entry_point, str):
            module_name = entry_point
        else:
            module_name = getattr(entry_point, "__module__", "")
        replaces_default = env_id in _load_default_registry("gymnasium")
        if replaces_default or module_name.startswith(("gymnasium.", "__main__")):
            specs.append(_resolve_entry_point(spec))
    return specs


def register_specs(specs: Iterable[Any]) -> None:
    """Add the result of `find_script_specs` to this process's Gymnasium registry."""
    for spec in specs:
        importlib.import_module("gymnasium").registry[spec.id] = spec
