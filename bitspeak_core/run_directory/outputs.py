"""Output directories of commands, which never overwrite a file or hold a partial result."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import (
    LOCK_FILE,
    STAGING_DIRECTORY,
    UNFINISHED_MARKER,
    PathLike,
)


def get_team_file_name(team: str, team_index: int) -> str:
    """Return the team's name if it is safe in a path, and otherwise `team-INDEX`."""
    return team if re.fullmatch(r"[a-z0-9_]{1,50}", team) else f"team-{team_index}"


def get_timestamped_path(name: str) -> Path:
    """Return a command's default output directory, `runs/NAME-DATE-TIME`."""
    safe_name = re.sub(r"[^A-Za-z0-9_-]+", "-", name)
    return Path("runs", f"{safe_name}-{time.strftime('%Y%m%d-%H%M%S')}")


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, `path-2`, `path-3` and so on that does not exist."""
    candidate = path
    suffix = 2
    while candidate.exists():
        candidate = path.with_name(f"{path.name}-{suffix}")
        suffix += 1
    return candidate


def create_output_directory(out: PathLike | None, default: Path = Path("runs/out")) -> Path:
    """Create and return `out`, which must be unused, or else an unused variant of `default`."""
    try:
        if out is not None:
            directory = Path(out).expanduser()
            check_directory_unused(directory)
            directory.mkdir(parents=True, exist_ok=True)
            check_writable(directory)
            return directory
        default.parent.mkdir(parents=True, exist_ok=True)
        while True:
            directory = find_unused_path(default)
            with suppress(FileExistsError):  # another command created it first
                directory.mkdir()
                return directory
    except OSError as error:
        raise BadInput(f"cannot create {error.filename}: {error.strerror}. Try --out DIR") from None


@contextmanager
def claim_output_directory(out: PathLike | None, default: Path) -> Iterator[Path]:
    """Yield a new output directory, so that a bad `out` is rejected before any work is done.

    If the block raises, its output is deleted, because a partial result would look complete.
    """
    existed = out is not None and Path(out).expanduser().exists()
    directory = create_output_directory(out, default)
    marker = directory / UNFINISHED_MARKER
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        raise BadInput(f"another command is writing to {directory}. Choose another --out") from None
    try:
        yield directory
    except BaseException:
        clear_directory(directory)
        release_directory(directory, existed)
        raise
    marker.unlink()


def clear_directory(directory: Path) -> None:
    """Delete all but the lock file, which Windows and NFS cannot delete while it is held."""
    for path in directory.iterdir():
        if path.name == LOCK_FILE:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def release_directory(directory: Path, existed: bool) -> None:
    """Delete a cleared directory's lock file, and the directory too unless it `existed` before.

    Nothing is deleted if another command has written to it in the meantime.
    """
    with suppress(OSError):
        if [path.name for path in directory.iterdir()] == [LOCK_FILE]:
            (directory / LOCK_FILE).unlink()
        if not existed:
            directory.rmdir()


def check_writable(directory: Path, advice: str = "Try --out DIR") -> None:
    """Raise BadInput, with `advice`, unless a file can be created in `directory`."""
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise BadInput(f"cannot write in {directory}: {error.strerror}. {advice}") from None


def check_directory_unused(directory: Path) -> None:
    """Raise BadInput if output in `directory` could overwrite something."""
    if not directory.exists():
        return
    advice = "Choose a new or empty directory with --out"
    if not directory.is_dir():
        raise BadInput(f"{directory} is a file. {advice}")
    # A command that is killed as it starts leaves only these two.
    if any(path.name not in (LOCK_FILE, STAGING_DIRECTORY) for path in directory.iterdir()):
        raise BadInput(f"{directory} already holds files. {advice}")
