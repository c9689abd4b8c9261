"""Atomic writes: after a crash, a file or directory is either unchanged or complete."""

import os
import shutil
import time
import uuid
from pathlib import Path

MOVE_RETRY_COUNT = 40
MOVE_RETRY_INTERVAL = 0.025  # seconds


def write_and_sync(path: Path, data: bytes, mode: str = "wb") -> None:
    """Write `data` to `path`, and flush it to disk. This alone is not atomic."""
    with path.open(mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, on systems that support it."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _move_with_retries(source: Path, target: Path) -> Path:
    """Rename `source` to `target`, and return `target`."""
    # Windows refuses to replace a file while another process is reading it, which is brief.
    for _ in range(MOVE_RETRY_COUNT):
        try:
            return source.replace(target)
        except PermissionError:
            time.sleep(MOVE_RETRY_INTERVAL)
    return source.replace(target)


class StagingDirectory:
    """A directory in which files are completed before they are renamed to their final paths."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def create_temporary_path(self) -> Path:
        """Return an unused path in the staging directory."""
        self._directory.mkdir(exist_ok=True)
        return self._directory / uuid.uuid4().hex

    def publish_path(self, staged_path: Path, path: Path) -> None:
        """Move a staged file or directory to `path`, and only then delete what it replaces."""
        path.parent.mkdir(exist_ok=True)
        old_directory = None
        if path.is_dir():
            old_directory = _move_with_retries(path, self.create_temporary_path())
        _move_with_retries(staged_path, path)
        sync_directory(path.parent)
        if old_directory:
            shutil.rmtree(old_directory)

    def write_file(self, path: Path, data: bytes) -> None:
        """Create or replace the file `path` atomically."""
        staged_path = self.create_temporary_path()
        write_and_sync(staged_path, data)
        self.publish_path(staged_path, path)

    def create_directory(self, path: Path, files: dict[str, bytes]) -> None:
        """Write `files` in their order, and publish them together as the directory `path`."""
        staged_path = self.create_temporary_path()
        staged_path.mkdir()
        for name, data in files.items():
            write_and_sync(staged_path / name, data)
        sync_directory(staged_path)
        self.publish_path(staged_path, path)

    def remove_directory(self, path: Path) -> None:
        """Delete the directory `path`, if it exists, so that no reader sees it partly deleted."""
        if path.exists():
            shutil.rmtree(_move_with_retries(path, self.create_temporary_path()))

    def remove_staged_files(self) -> None:
        """Delete the staging directory, with whatever an interrupted write left in it."""
        shutil.rmtree(self._directory, ignore_errors=True)
