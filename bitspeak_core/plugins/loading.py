"""Loading of user code from a spec: `package.module:name` or `path/to/file.py:name`.

The name may also be the id of an environment that the module registers with Gymnasium.
A peer's request only selects among the specs that the service's own command line allowed.
"""

import importlib
import importlib.machinery
import importlib.util
import pickle
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.plugins.registries import SPECS_KEY, register_specs
from bitspeak_core.plugins.source_files import (
    PICKLE_SUFFIX,
    FileHashes,
    get_import_directory,
    hash_source_files,
    is_file_source,
    is_user_module,
)

_IMPORT_LOCK = threading.Lock()
_FILE_MODULE_NAME = "bitspeak_user_code"
# The PyPI names of known environment packages, by module. A guessed name could be malicious.
ENV_PACKAGES = {"minigrid": "minigrid", "ale_py": "ale-py", "highway_env": "highway-env"}


def is_code_spec(name: str) -> bool:
    return ":" in name


def make_spec_absolute(spec: str) -> str:
    """Return `spec` with an absolute file path, so that it is valid from any directory."""
    source, _, name = spec.rpartition(":")
    if not is_file_source(source):
        return spec
    return f"{Path(source).expanduser().resolve()}:{name}"


def check_code_exists(spec: str) -> None:
    """Raise BadInput if `spec` is malformed or its source is missing. No user code runs."""
    source, _, name = spec.rpartition(":")
    if not re.fullmatch(r"[\w./-]+", name) or not source:
        raise BadInput(f"expected package.module:name or path/to/file.py:name, got '{spec}'")
    if is_file_source(source):
        if not Path(source).is_file():
            raise BadInput(f"there is no file {source}")
        return
    package = source.partition(".")[0]
    if _is_importable(package):
        return
    if package in ENV_PACKAGES:
        advice = f"Install it with: pip install {ENV_PACKAGES[package]}"
    elif name.isidentifier():
        advice = f"Install it, or give path/to/file.py:{name}"
    else:
        advice = "Install it"
    raise BadInput(f"there is no module '{package}'. {advice}")


def _is_importable(package: str) -> bool:
    """Return whether a top-level module is in the working directory or installed."""
    if not package.isidentifier():
        return False
    local_spec = importlib.machinery.PathFinder.find_spec(package, [str(Path.cwd())])
    return local_spec is not None or importlib.util.find_spec(package) is not None


def shorten_spec(spec: str) -> str:
    """Return `spec` without its file's directory, which differs between machines."""
    source, separator, name = spec.rpartition(":")
    file_name = source.replace("\\", "/").rpartition("/")[2]
    return file_name + separator + name


class CodeAllowlist:
    """The user code that a service may run, and its loader.

    Args:
        specs: the allowed specs.
        extra_specs_file: a file of more specs, one per line, which the parent process may extend
            while the service runs.
    """

    def __init__(self, specs: Iterable[str] = (), extra_specs_file: Path | None = None) -> None:
        self._specs = [make_spec_absolute(spec) for spec in specs]
        self._extra_specs_file = extra_specs_file
        self._original_sys_path = list(sys.path)
        self._original_modules: set[str] = set()  # those imported before any user code

    def load(self, requested_spec: str) -> Callable[..., Any]:
        """Return the function, class or environment factory that an allowed spec names.

        The user's modules are imported again, so no code or state remains from an earlier run.
        """
        spec = self._resolve_spec(requested_spec)
        source, _, name = spec.rpartition(":")
        with _IMPORT_LOCK, add_error_context(spec):
            self._unload_user_modules()
            # Last on the path, so that a user's `protos` or `analysis` does not shadow bitspeak's.
            sys.path[:] = [*self._original_sys_path, str(get_import_directory(source))]
            attribute: Callable[..., Any] | None = getattr(_import_source(source), name, None)
        if callable(attribute):
            return attribute
        gymnasium = sys.modules.get("gymnasium")
        if gymnasium and name in gymnasium.registry:
            return partial(gymnasium.make, name)
        message = f"{source} has no function, class or environment '{name}'"
        if gymnasium and not name.isidentifier():
            similar_ids = get_close_matches(name, gymnasium.registry, n=1)
            if similar_ids:
                message += f". Did you mean '{similar_ids[0]}'?"
        raise BadInput(message)

    def hash_files(self, requested_spec: str) -> FileHashes:
        """Return the hashes of the source files of an allowed spec."""
        return hash_source_files(self._resolve_spec(requested_spec))

    def _resolve_spec(self, requested_spec: str) -> str:
        """Return the allowed spec that equals `requested_spec`, or differs only in directory."""
        allowed_specs = list(self._specs)
        if self._extra_specs_file:
            allowed_specs += self._extra_specs_file.read_text("utf-8").splitlines()
        if requested_spec in allowed_specs:
            return requested_spec
        short_spec = shorten_spec(requested_spec)
        matches = [
            spec for spec in dict.fromkeys(allowed_specs) if shorten_spec(spec) == short_spec
        ]
        if not matches:
            raise BadInput(
                f"this service may not run '{requested_spec}'. "
                f"Start it with --allow {requested_spec}, or in Python with Services(allow=[...])"
            )
        if len(matches) > 1:
            raise BadInput(
                f"'{requested_spec}' could mean {' or '.join(matches)}. Give its full path"
            )
        return matches[0]

    def _unload_user_modules(self) -> None:
        if not self._original_modules:
            self._original_modules = set(sys.modules)
        for name in sys.modules.keys() - self._original_modules:
            module = sys.modules[name]
            attributes = vars(module) if isinstance(module, ModuleType) else {}
            # A namespace package has no `__file__`, and would keep its old submodules.
            init_files = [f"{path}/__init__.py" for path in attributes.get("__path__", [])]
            paths = [str(attributes.get("__file__")), *init_files]
            if any(is_user_module(name, path) for path in paths):
                del sys.modules[name]
        importlib.invalidate_caches()


def _import_source(source: str) -> object:
    """Return the module of a spec's source, or a namespace of its unpickled objects."""
    # Python would reuse stale bytecode if an edit kept the file's size and mtime in seconds.
    sys.dont_write_bytecode = True
    if source.endswith(PICKLE_SUFFIX):
        import_directories, pickled_members = pickle.loads(Path(source).read_bytes())
        sys.path += [directory for directory in import_directories if directory not in sys.path]
        members = pickle.loads(pickled_members)
        register_specs(members.pop(SPECS_KEY, []))
        return SimpleNamespace(**members)
    if not is_file_source(source):
        return importlib.import_module(source)
    loader = importlib.machinery.SourceFileLoader(_FILE_MODULE_NAME, source)
    module_spec = importlib.machinery.ModuleSpec(_FILE_MODULE_NAME, loader, origin=source)
    module_spec.has_location = True
    module = importlib.util.module_from_spec(module_spec)
    sys.modules[_FILE_MODULE_NAME] = module
    loader.exec_module(module)
    return module


@contextmanager
def add_error_context(name: str) -> Iterator[None]:
    """Convert an exception in the external code `name` to a BitspeakError with its traceback."""
    try:
        yield
    except BitspeakError:
        raise
    except (Exception, SystemExit) as error:
        # The frames of this module and of importlib would only distract.
        entries = [
            entry
            for entry in traceback.format_exception(error)
            if __file__ not in entry and "<frozen" not in entry
        ]
        raise BitspeakError(f"{name} raised an exception:\n{''.join(entries).rstrip()}") from None
