"""Hashes of a user's source files, found by static analysis so that none of the code runs.

A spec is `SOURCE:NAME`, where the source is a file path or a dotted module name.
"""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

PROJECT_PACKAGES = {
    "analysis",
    "bitspeak",
    "bitspeak_core",
    "env_server",
    "explorer_service",
    "observer_service",
    "orchestrator",
    "protos",
}
PICKLE_SUFFIX = ".pickle"  # of the file that holds a notebook's class or function
FileHashes = dict[str, str]  # each file's SHA-256, by a key such as "package/module.py"


@cache
def _get_library_directories() -> list[str]:
    """Return the directories of the standard library and of installed packages."""
    install_directories = [
        directory
        for directory in sys.path
        if directory and any(Path(directory).glob("*.dist-info"))
    ]
    return [sysconfig.get_path("stdlib"), *site.getsitepackages(), *install_directories]


def is_user_module(module_name: str, path: str) -> bool:
    """Return whether a module is Python source that belongs to neither a library nor bitspeak."""
    if not path.endswith(".py") or module_name.partition(".")[0] in PROJECT_PACKAGES:
        return False
    return not any(Path(path).is_relative_to(directory) for directory in _get_library_directories())


def is_file_source(source: str) -> bool:
    """Return whether a spec's source is a file path rather than a module name."""
    return source.endswith((".py", PICKLE_SUFFIX))


def get_import_directory(source: str) -> Path:
    """Return the directory from which a spec's source imports the user's other modules."""
    return Path(source).parent if is_file_source(source) else Path.cwd()


def hash_source_files(spec: str) -> FileHashes:
    """Return the hashes of a spec's source file, and of the user files it imports transitively.

    The result is empty if the code is not on this machine.
    """
    source = spec.rpartition(":")[0]
    search_path = [str(get_import_directory(source)), *sys.path]
    PathFinder.invalidate_caches()
    # The modules of the spec's own package count even if that package is installed.
    root_package = None
    pending_modules: list[tuple[str, str]] = []
    if not is_file_source(source):
        root_package = source.partition(".")[0]
        pending_modules.extend(_iter_module_files(source, search_path))
    elif Path(source).is_file():
        pending_modules.append((Path(source).stem, source))

    hashes: FileHashes = {}
    while pending_modules:
        module_name, path = pending_modules.pop()
        key = f"{module_name.replace('.', '/')}.py"
        if key in hashes:
            continue
        content = Path(path).read_bytes()
        hashes[key] = hashlib.sha256(content).hexdigest()
        is_package = Path(path).stem == "__init__"
        package = module_name if is_package else module_name.rpartition(".")[0]
        for dotted_name in _iter_imported_names(content, package):
            for dependency, dependency_path in _iter_module_files(dotted_name, search_path):
                is_in_root_package = dependency.partition(".")[0] == root_package
                if is_in_root_package or is_user_module(dependency, dependency_path):
                    pending_modules.append((dependency, dependency_path))
    return dict(sorted(hashes.items()))


def _iter_imported_names(content: bytes, package: str) -> Iterator[str]:
    """Yield the absolute dotted name of everything that a module in `package` imports."""
    # Code that does not parse is reported, with its traceback, by the service that runs it.
    with suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative_name = "." * node.level + (node.module or "")
                module_name = importlib.util.resolve_name(relative_name, package)
                yield from (f"{module_name}.{alias.name}" for alias in node.names)


def _iter_module_files(dotted_name: str, search_path: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and source path of each module that is a prefix of `dotted_name`."""
    components = dotted_name.split(".")
    for depth, component in enumerate(components, start=1):
        module_spec = PathFinder.find_spec(component, search_path)
        if module_spec is None and depth == 1 and component not in sys.modules:
            # An editable install may have its own finder.
            module_spec = importlib.util.find_spec(component)
        if module_spec is None:
            return
        if module_spec.origin and module_spec.origin.endswith(".py"):
            yield ".".join(components[:depth]), module_spec.origin
        search_path = list(module_spec.submodule_search_locations or [])
