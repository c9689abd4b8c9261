"""Conversion of a class or function passed in Python to a spec that another process can load."""

import hashlib
import io
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.registries import SPECS_KEY, find_script_specs, get_registered_factory
from bitspeak_core.plugins.source_files import PICKLE_SUFFIX
from bitspeak_core.run_directory.atomic_write import StagingDirectory
from bitspeak_core.run_directory.layout import PathLike

EnvArgument = str | Callable[..., Any]
CODE_DIRECTORY = "bitspeak-code"
DIGEST_LENGTH = 12  # hexadecimal digits in the name of a pickle's directory
UNHASHED_CLASS_ATTRIBUTES = {
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__slotnames__",
    "_abc_impl",
    "__annotate_func__",  # holds a line number
    "__annotations_cache__",
}


class _DeterministicPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler for hashing, whose output is the same each time that a script runs.

    A real pickle also has line numbers, a random id for each class, and sets in any order.
    """

    def persistent_id(self, obj: object) -> object:
        if isinstance(obj, str) and obj == getattr(sys.modules["__main__"], "__file__", None):
            return "the script"
        if isinstance(obj, set | frozenset):
            return sorted(map(repr, obj))
        return None

    def reducer_override(self, obj: object) -> object:
        if isinstance(obj, CodeType):
            return tuple, ((obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames),)
        if isinstance(obj, type) and (obj.__module__ == "__main__" or "<" in obj.__qualname__):
            attributes = {
                name: value
                for name, value in vars(obj).items()
                if name not in UNHASHED_CLASS_ATTRIBUTES
            }
            return tuple, ((obj.__qualname__, obj.__bases__),), attributes
        return super().reducer_override(obj)


def get_parent_directory(output_directory: PathLike | None) -> Path:
    """Return the directory that contains `output_directory`, which is `runs` by default."""
    if output_directory is None:
        return Path("runs")
    return Path(output_directory).expanduser().resolve().parent


def convert_env_to_spec(env: EnvArgument | None, parent_directory: Path) -> str | None:
    """Return a name or spec by which the environment server can create `env`.

    An object of a top-level module is named by its file. Any other, such as one that a notebook
    or the calling script defines, is pickled with its dependencies.

    Args:
        env: a name, class or factory. A name is returned unchanged, unless this process
            registered it with Gymnasium or PettingZoo.
        parent_directory: where CODE_DIRECTORY, which holds the pickles, is created.
    """
    if env is None:
        return None
    if isinstance(env, str):
        name = env
        factory = get_registered_factory(env)
        if factory is None:
            return env
    else:
        name = getattr(env, "__name__", "")
        factory = env
    name = re.sub(r"\W", "", name) or "factory"
    path = _find_module_file(factory, name) or _write_pickle(factory, name, parent_directory)
    return f"{path}:{name}"


def _find_module_file(factory: Callable[..., Any], name: str) -> str | None:
    """Return the file of the top-level module that defines `factory` as `name`, if there is one."""
    module_name = getattr(factory, "__module__", None) or "__main__"
    module = sys.modules.get(module_name)
    if module_name == "__main__" or getattr(module, name, None) is not factory:
        return None
    path = getattr(module, "__file__", None) or ""
    if "." in module_name or Path(path).name != f"{module_name}.py":
        return None
    return path


def _write_pickle(factory: Callable[..., Any], name: str, parent_directory: Path) -> Path:
    """Pickle `factory` into a directory named by its content hash, and return the file's path."""
    try:
        pickled_members = cloudpickle.dumps({name: factory})
        hash_input = io.BytesIO()
        _DeterministicPickler(hash_input).dump(factory)
        gymnasium_specs = find_script_specs(pickled_members)
        if gymnasium_specs:
            pickled_members = cloudpickle.dumps({name: factory, SPECS_KEY: gymnasium_specs})
            _DeterministicPickler(hash_input).dump(gymnasium_specs)
    except Exception as error:
        raise BadInput(
            f"{name} cannot be sent to the environment server: {error}. Have it create such "
            "objects itself, or put it in a file and give env='file.py:name'"
        ) from None
    digest = hashlib.sha256(hash_input.getvalue()).hexdigest()[:DIGEST_LENGTH]
    directory = (parent_directory / CODE_DIRECTORY / digest).resolve()
    path = directory / f"{name}{PICKLE_SUFFIX}"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        import_directories = [str(Path(entry).resolve()) for entry in sys.path]
        data = pickle.dumps((import_directories, pickled_members))
        StagingDirectory(directory).write_file(path, data)
    return path
