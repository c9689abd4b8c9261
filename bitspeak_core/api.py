"""Support for the public Python API: lazy imports, and validation of arguments."""

import importlib.util
import inspect
import reprlib
from collections.abc import Callable, Mapping
from functools import cache, wraps
from pathlib import Path
from typing import Any

from bitspeak_core.errors import BadInput
from bitspeak_core.global_state import preserve_random_state

# What an error shows for these parameters instead of their type annotation.
ARGUMENT_EXAMPLES = {
    **dict.fromkeys(("run", "run_or_log", "before", "after"), 'a path, such as result["run"]'),
    "env": 'a name such as "simple_tag" or "file.py:factory", or a class or factory function',
    "vary": 'a dict such as {"bits": [4, 8]}',
    "ticks": 'a count such as 300 to train, or a range such as "0..50" to read a log',
}


def create_lazy_loader(
    package: str, attribute_modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`, which import each attribute on first use.

    A function that is loaded this way validates its arguments against its annotations.

    Args:
        package: the package's name.
        attribute_modules: the module that defines each attribute, or that is the attribute.
    """
    _check_packages_not_shadowed()

    @cache
    def load_attribute(name: str) -> Any:
        if name not in attribute_modules:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        with preserve_random_state():  # importing rich draws from the global generator
            module = importlib.import_module(attribute_modules[name])
        if attribute_modules[name] == f"{package}.{name}":
            return module
        attribute = getattr(module, name)
        if inspect.isfunction(attribute) and not hasattr(attribute, "__wrapped__"):
            return _add_argument_validation(attribute)
        return attribute

    def list_attributes() -> list[str]:
        return sorted(attribute_modules)

    return load_attribute, list_attributes


def _check_packages_not_shadowed() -> None:
    """Raise ImportError if a user's module has the name of one of bitspeak's packages."""
    install_directory = Path(__file__).parents[1]
    for package in ("analysis", "orchestrator", "protos"):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and Path(spec.origin).parents[1] != install_directory:
            raise ImportError(
                f"{spec.origin} shadows bitspeak's package '{package}'. "
                "Rename it, or start Python with -P"
            )


def _add_argument_validation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a wrapper that coerces each argument to its annotation, or raises BadInput."""
    # Imported here so that `import bitspeak` stays fast.
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    signature = inspect.signature(function)
    config = ConfigDict(arbitrary_types_allowed=True)

    @wraps(function)
    def call_with_validation(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise BadInput(f"{function.__name__}: {error}. See its help") from None
        for name, value in bound.arguments.items():
            annotation = signature.parameters[name].annotation
            adapter = TypeAdapter(annotation, config=config)
            try:
                bound.arguments[name] = adapter.validate_python(value)
            except ValidationError:
                type_name = inspect.formatannotation(annotation).replace("collections.abc.", "")
                expected = ARGUMENT_EXAMPLES.get(name, type_name)
                raise BadInput(f"{name} must be {expected}, got {reprlib.repr(value)}") from None
        return function(*bound.args, **bound.kwargs)

    return call_with_validation
