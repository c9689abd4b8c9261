"""Checkpoints: a directory of safetensors files, committed by a manifest with their checksums."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.atomic_write import StagingDirectory
from bitspeak_core.run_directory.layout import RunDirectory
from orchestrator.processes.session import PART_NAME_PATTERN

MANIFEST_NAME = "manifest.json"
TICK_DIGITS = 10  # in a checkpoint directory's name, so that names sort by tick
NO_CHECKPOINT_TICK = -1  # sorts before every checkpoint
# The part with the environments and replay buffers. All other parts hold weights.
RESUME_PART_NAME = "env"


@dataclass
class TrainingState:
    """A run's progress. A manifest stores it as `position`, with these field names as keys.

    Attributes:
        tick: the number of completed ticks.
        updates: the number of gradient updates per team.
        train_seconds: the wall-clock time spent in training.
        log_parts: the number of Parquet parts in each message log.
        metrics_bytes: the size of metrics.csv.
        teams: the teams' names, in the order of the indices in part names.
        converged: whether training has stopped early.
        late_rises: `TrainResponse.late_improvements` of control.proto.
        opening: the initial results, from before tick 0. Besides the untrained pair's, they are
            `rough` (estimates of the scripted baselines) and, with a parent run, `carried` (the
            transferred weights) and `other_split` (whether it trained on other items).
    """

    tick: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    log_parts: dict[str, int] = field(default_factory=dict)
    metrics_bytes: int = 0
    teams: list[str] = field(default_factory=list)
    converged: bool = False
    late_rises: dict[str, float] = field(default_factory=dict)
    opening: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    """A run's progress, and its safetensors data by part name (`NamedChunk` in control.proto)."""

    training_state: TrainingState
    parts: dict[str, bytes]

    @property
    def checksum(self) -> str:
        """The checksum of all that a child run takes: weights and normalization statistics."""
        part_checksums = sorted(
            (name, _hash_bytes(data))
            for name, data in self.parts.items()
            if name != RESUME_PART_NAME
        )
        return _hash_bytes(json.dumps([part_checksums, self.training_state.teams]).encode())

    def get_team_parts(self, team: str) -> dict[str, bytes]:
        """Return a team's parts, named without the team's index. A scripted team has none."""
        suffix = f".{self.training_state.teams.index(team)}"
        return {
            name.removesuffix(suffix): data
            for name, data in self.parts.items()
            if name.endswith(suffix)
        }


def save_checkpoint(
    run: RunDirectory, stage: StagingDirectory, checkpoint: Checkpoint, keep: int
) -> None:
    """Write `checkpoint` atomically, and remove all but the latest `keep` checkpoints."""
    files = {_get_part_file_name(name): data for name, data in checkpoint.parts.items()}
    files[MANIFEST_NAME] = _serialize_manifest(checkpoint)
    stage.create_directory(_get_checkpoint_path(run, checkpoint.training_state.tick), files)
    for directory in _list_checkpoints(run)[:-keep]:
        stage.remove_directory(directory)


def remove_resume_state(run: RunDirectory, stage: StagingDirectory) -> None:
    """Reduce a finished run's checkpoints to their weights.

    The replay buffers are most of a run's size, and only a resume reads them.
    """
    for directory in _list_checkpoints(run):
        with suppress(BadInput):  # a damaged checkpoint is reported when it is loaded
            weights = _read_checkpoint(directory, weights_only=True)
            stage.write_file(directory / MANIFEST_NAME, _serialize_manifest(weights))
            (directory / _get_part_file_name(RESUME_PART_NAME)).unlink(missing_ok=True)


def list_checkpoints_after(run: RunDirectory, tick: int) -> list[Path]:
    """Return the directories of the checkpoints that are later than `tick`."""
    threshold_path = _get_checkpoint_path(run, tick)
    return [directory for directory in _list_checkpoints(run) if directory > threshold_path]


def load_latest_checkpoint(
    run: RunDirectory, add_note: Callable[[str], None], weights_only: bool = False
) -> Checkpoint | None:
    """Return the run's latest valid checkpoint, or None if it has none.

    Args:
        run: the run to read.
        add_note: receives a note for each damaged checkpoint that is skipped.
        weights_only: require and read only the weights, not the logs and resume state.
    """
    for directory in reversed(_list_checkpoints(run)):
        try:
            checkpoint = _read_checkpoint(directory, weights_only)
            if weights_only:
                return checkpoint
            missing_file = find_missing_log_file(run, checkpoint.training_state)
            if missing_file:
                raise BadInput(f"the log up to it lacks {missing_file}")
            if RESUME_PART_NAME in checkpoint.parts:
                return checkpoint
        except BadInput as error:
            add_note(f"The checkpoint {directory} is damaged: {error}. Trying the previous one.")
    return None


def load_latest_weights(run: RunDirectory, add_note: Callable[[str], None]) -> Checkpoint:
    """Return the run's latest valid weights, and add a note if they are not its final ones."""
    checkpoint = load_latest_checkpoint(run, add_note, weights_only=True)
    if checkpoint is None:
        raise BadInput(f"{run.path} has no valid checkpoint. Run: {run.resume_command}")
    record = run.read_run_json()
    final_tick = record["tick"] if record["state"] == "finished" else run.read_settings().ticks
    state = checkpoint.training_state
    if state.tick < final_tick and not state.converged:
        add_note(
            f"These are the weights of {run.path} at tick {state.tick} of {final_tick}. "
            f"For the final ones, run: {run.resume_command}"
        )
    return checkpoint


def load_weights_at_tick(run: RunDirectory, tick: int) -> Checkpoint:
    """Return the weights of the checkpoint of `tick`, or raise BadInput that lists the others."""
    ticks = [int(directory.name.removeprefix("tick-")) for directory in _list_checkpoints(run)]
    if tick not in ticks:
        raise BadInput(
            f"checkpoint must be a tick at which {run.path} has one "
            f"({', '.join(map(str, ticks)) or 'none'}), got {tick!r}. To keep more, train with "
            "checkpoint.ticks and checkpoint.keep"
        )
    directory = _get_checkpoint_path(run, int(tick))
    try:
        return _read_checkpoint(directory, weights_only=True)
    except BadInput as error:
        raise BadInput(f"the checkpoint {directory} is damaged: {error}") from None


def read_initial_results(run: RunDirectory) -> dict[str, Any]:
    """Return `TrainingState.opening` of the latest readable manifest, or {} if there is none."""
    for directory in reversed(_list_checkpoints(run)):
        with suppress(OSError, ValueError, LookupError):
            manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
            return dict(manifest["position"]["opening"])
    return {}


def find_missing_log_file(run: RunDirectory, state: TrainingState) -> str | None:
    """Return a description of a log file that `state` counts and `run` lacks, or None."""
    for log_name, part_count in state.log_parts.items():
        missing_path = run.find_missing_part(log_name, part_count)
        if missing_path:
            return str(missing_path.relative_to(run.path))
    if not run.metrics.exists() or run.metrics.stat().st_size < state.metrics_bytes:
        return f"all or some of {run.metrics.name}"
    return None


def _list_checkpoints(run: RunDirectory) -> list[Path]:
    return sorted(run.checkpoints.glob("tick-" + "[0-9]" * TICK_DIGITS))


def _get_checkpoint_path(run: RunDirectory, tick: int) -> Path:
    return run.checkpoints / f"tick-{tick:0{TICK_DIGITS}d}"


def _get_part_file_name(part_name: str) -> str:
    return f"{part_name}.safetensors"


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _hash_manifest(manifest: dict[str, Any]) -> str:
    content = json.dumps([manifest["position"], manifest["sha256"]], sort_keys=True)
    return _hash_bytes(content.encode())


def _serialize_manifest(checkpoint: Checkpoint) -> bytes:
    manifest: dict[str, Any] = {
        "position": asdict(checkpoint.training_state),
        "sha256": {name: _hash_bytes(data) for name, data in checkpoint.parts.items()},
    }
    manifest["manifest_sha256"] = _hash_manifest(manifest)
    return json.dumps(manifest, indent=2).encode()


def _read_checkpoint(directory: Path, weights_only: bool) -> Checkpoint:
    """Return the checkpoint in `directory`, or raise BadInput that names its first bad file."""
    parts = {}
    file_name = MANIFEST_NAME  # the file that is being verified
    try:
        manifest = json.loads((directory / file_name).read_bytes())
        if manifest["manifest_sha256"] != _hash_manifest(manifest):
            raise ValueError
        state = TrainingState(**manifest["position"])
        for name, checksum in manifest["sha256"].items():
            if not PART_NAME_PATTERN.fullmatch(name):
                raise ValueError
            if weights_only and name == RESUME_PART_NAME:
                continue
            file_name = _get_part_file_name(name)
            parts[name] = (directory / file_name).read_bytes()
            if _hash_bytes(parts[name]) != checksum:
                raise ValueError
    except FileNotFoundError:
        raise BadInput(f"{file_name} is missing") from None
    except ValueError, LookupError, TypeError:
        raise BadInput(f"{file_name} fails its checksum") from None
    return Checkpoint(state, parts)
