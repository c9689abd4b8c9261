"""Resuming a run that has a missing or damaged file.

Training is repeated in a copy, the rebuild directory, so that the run's remaining files are kept
until their replacements are complete.
"""

import json
import shutil
from collections.abc import Callable

from bitspeak_core.run_directory.layout import RunDirectory
from bitspeak_core.run_directory.outputs import find_unused_path
from orchestrator.storage import checkpoints
from orchestrator.storage.checkpoints import Checkpoint
from orchestrator.storage.run_writer import RunWriter

DIRECTORY_NAMES = ("messages", "checkpoints", "logs")
# run.json is written last, which commits the others.
FILE_NAMES = ("metrics.csv", "methods.md", "config.toml", "run.json")
# The outputs of other commands, which a different result makes stale.
DERIVED_OUTPUT_PATTERNS = ("stress*", "analysis*", "report.html")


def is_complete(run: RunDirectory, ticks: int) -> bool:
    """Return whether `run` has finished, and has all its logs and its final weights.

    Those are the weights at tick `ticks`, or where training stopped early.
    """
    record = run.read_run_json()
    checkpoint = _load_weights_quietly(run)
    if record["state"] != "finished" or checkpoint is None:
        return False
    state = checkpoint.training_state
    if state.tick != ticks and not state.converged:
        return False
    # The final evaluation is logged after the last checkpoint.
    state.log_parts["eval"] = record.get("eval_parts", 1)
    return checkpoints.find_missing_log_file(run, state) is None


def create_rebuild_if_needed(writer: RunWriter, add_note: Callable[[str], None]) -> None:
    """Copy the run to its rebuild directory, if a resume in place would discard saved results."""
    run = writer.run
    if run.rebuild_directory.run_json.exists():
        return
    checkpoint = checkpoints.load_latest_checkpoint(run, add_note)
    valid_tick = checkpoint.training_state.tick if checkpoint else checkpoints.NO_CHECKPOINT_TICK
    damaged_checkpoints = checkpoints.list_checkpoints_after(run, valid_tick)
    if not damaged_checkpoints and writer.record["state"] != "finished":
        return

    staged_run = RunDirectory(writer.stage.create_temporary_path())
    staged_run.path.mkdir()
    ignore_damaged = shutil.ignore_patterns(*(path.name for path in damaged_checkpoints))
    for name in DIRECTORY_NAMES:
        if (run.path / name).exists():
            shutil.copytree(run.path / name, staged_run.path / name, ignore=ignore_damaged)
    for name in (*FILE_NAMES, run.items.name):
        if (run.path / name).exists():
            shutil.copy(run.path / name, staged_run.path)
    staged_run.run_json.write_text(json.dumps(writer.record | {"state": "interrupted"}))
    writer.stage.publish_path(staged_run.path, run.rebuild_directory.path)


def archive_if_different(writer: RunWriter, rebuild_writer: RunWriter) -> str | None:
    """Archive a finished run, with its derived outputs, if its rebuild has a different result.

    Returns:
        A note that gives the archive's path, or None if nothing was archived.
    """
    run = writer.run
    if writer.record["state"] != "finished" or not _results_differ(writer, rebuild_writer):
        return None
    archive_path = find_unused_path(run.path / "replaced")
    staged_path = writer.stage.create_temporary_path()
    shutil.copytree(run.path, staged_path, ignore=shutil.ignore_patterns(".*", "replaced*"))
    writer.stage.publish_path(staged_path, archive_path)
    stale_paths = [path for pattern in DERIVED_OUTPUT_PATTERNS for path in run.path.glob(pattern)]
    for path in stale_paths:
        if path.is_dir():
            writer.stage.remove_directory(path)
        else:
            path.unlink()
    return f"This result differs from the run's previous one, which is archived in {archive_path}."


def commit_rebuild(writer: RunWriter) -> None:
    """Replace the run's files with its finished rebuild's. It can be repeated after a crash."""
    run = writer.run
    rebuild_path = run.rebuild_directory.path
    for name in DIRECTORY_NAMES:
        if (rebuild_path / name).exists():
            writer.stage.publish_path(rebuild_path / name, run.path / name)
    for name in FILE_NAMES:
        if (rebuild_path / name).exists():
            writer.stage.write_file(run.path / name, (rebuild_path / name).read_bytes())
    writer.stage.remove_directory(rebuild_path)


def _results_differ(writer: RunWriter, rebuild_writer: RunWriter) -> bool:
    """Return whether two finished runs differ in their returns, or their weights at one tick."""
    if _get_team_returns(writer) != _get_team_returns(rebuild_writer):
        return True
    old = _load_weights_quietly(writer.run)
    new = _load_weights_quietly(rebuild_writer.run)
    if old is None or new is None:
        return False
    return old.training_state.tick == new.training_state.tick and old.checksum != new.checksum


def _get_team_returns(writer: RunWriter) -> dict[str, float]:
    return {name: team["return_mean"] for name, team in writer.record["summary"]["teams"].items()}


def _load_weights_quietly(run: RunDirectory) -> Checkpoint | None:
    return checkpoints.load_latest_checkpoint(run, add_note=lambda _: None, weights_only=True)
