"""The single writer of a run directory, and the lock that makes it the only one."""

import csv
import json
import os
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from bitspeak_core.config.parsing import get_recorded_config
from bitspeak_core.config.schema import Settings
from bitspeak_core.csv_format import escape_formula, format_csv_rows
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory import atomic_write
from bitspeak_core.run_directory.layout import LOG_NAMES, RunDirectory
from bitspeak_core.run_directory.migrations import FORMAT_VERSION
from bitspeak_core.run_directory.outputs import check_directory_unused, check_writable
from orchestrator.storage import checkpoints
from orchestrator.storage.checkpoints import Checkpoint, TrainingState
from orchestrator.storage.log_writer import LogWriter
from orchestrator.storage.tensorboard import TensorBoardWriter
from protos.control_pb2 import Metrics

LIBRARIES = ("bitspeak", "torch", "numpy", "grpcio", "pyarrow", "pettingzoo", "mpe2", "gymnasium")
METRIC_FIELDS = [field for field in Metrics.DESCRIPTOR.fields if field.name != "custom"]
# A writer waits longer than `is_live`, which holds the lock for a moment to test it.
LOCK_TIMEOUT_SECONDS = 0.5
LOCK_TEST_TIMEOUT_SECONDS = 0.05


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that a run records."""
    versions = {name: metadata.version(name) for name in LIBRARIES}
    return versions | {"python": platform.python_version()}


class RunWriter:
    """Writes a run's files. `open_run_writer` creates one.

    Attributes:
        run: the run directory.
        record: the content of run.json. `update_record` saves any change to it.
        stage: the staging directory for atomic writes.
        logs: the writer of each message log, after `create_logs`.
    """

    def __init__(self, run: RunDirectory, record: dict[str, Any]) -> None:
        self.run = run
        self.record = record
        self.stage = atomic_write.StagingDirectory(run.staging)
        self.logs: dict[str, LogWriter] = {}
        self._custom_metric_names: Sequence[str] = ()
        self._metric_column_count = 0
        self._tensorboard: TensorBoardWriter | None = None

    def create_logs(self) -> None:
        """Create any missing log directories, and a writer for each message log."""
        self.run.logs.mkdir(exist_ok=True)
        self.logs = {
            name: LogWriter(self.run.get_log_directory(name), self.stage) for name in LOG_NAMES
        }

    def update_record(self, **changes: Any) -> None:
        """Rewrite run.json with `changes`. A key whose value is None is removed."""
        merged = self.record | changes
        self.record = {key: value for key, value in merged.items() if value is not None}
        self.stage.write_file(self.run.run_json, json.dumps(self.record, indent=2).encode())

    def write_config(self, settings: Settings) -> None:
        """Write `settings` to config.toml, and to run.json, whose copy reveals later edits."""
        self.stage.write_file(self.run.config, format_config(settings).encode())
        self.update_record(settings=get_recorded_config(settings))

    def record_provenance(self, settings: Settings, provenance: dict[str, Any]) -> None:
        """Store the settings, versions and checksums with which the run trains from now on."""
        checksums = {
            key: value for key, value in provenance.items() if key not in ("bitspeak", "versions")
        }
        self.record |= {
            "format_version": FORMAT_VERSION,
            "versions": get_versions(),
            "made_by": checksums,
        }
        self.write_config(settings)

    def record_changes(self, changes: Sequence[str]) -> None:
        """Add a note to `record` on the accepted `changes` that the run was resumed with."""
        note = f"The run was resumed after a change: {'; '.join(changes)}."
        self.record["changes"] = [*self.record.get("changes", []), note]

    def convert_metrics(self, metrics: Metrics) -> dict[str, Any]:
        """Return a row of metrics.csv by column name, with None for each missing value."""
        row = {}
        for field in METRIC_FIELDS:
            is_unset = field.has_presence and not metrics.HasField(field.name)
            row[field.name] = None if is_unset else getattr(metrics, field.name)
        return row | {name: metrics.custom.get(name) for name in self._custom_metric_names}

    def append_metrics(self, rows: Sequence[dict[str, Any]]) -> None:
        """Append `rows` to metrics.csv, and to TensorBoard if that is enabled."""
        if self._tensorboard and rows:
            self._tensorboard.add_metrics(rows)
        text = format_csv_rows(list(row.values())[: self._metric_column_count] for row in rows)
        with self.run.metrics.open("ab") as file:
            file.write(text.encode())

    def append_output(self, name: str, output: bytes) -> None:
        """Append a process's `output` to logs/NAME.log."""
        with (self.run.logs / f"{name}.log").open("ab") as file:
            file.write(output)

    def save_checkpoint(self, checkpoint: Checkpoint, keep: int) -> None:
        """Sync the logs to disk, then save `checkpoint` with their sizes. Keep the last `keep`."""
        for log in self.logs.values():
            log.flush()
        atomic_write.write_and_sync(self.run.metrics, b"", "ab")
        state = checkpoint.training_state
        state.log_parts = {name: log.part_count for name, log in self.logs.items()}
        state.metrics_bytes = self.run.metrics.stat().st_size
        checkpoints.save_checkpoint(self.run, self.stage, checkpoint, keep)

    def start_recovery(self, cause: str) -> None:
        """Record in run.json that a checkpoint is being restored. `roll_back` adds its tick."""
        recovery = {
            "time": time.strftime("%F %T"),
            "cause": cause,
            "furthest_tick": get_furthest_tick(self.record),
            "restored_tick": None,
        }
        self.update_record(recovery=recovery)

    def roll_back(self, state: TrainingState, custom_metric_names: Sequence[str]) -> None:
        """Remove the checkpoints, log parts and metrics that were written after `state`.

        `custom_metric_names` are the last columns of metrics.csv.
        """
        self._custom_metric_names = custom_metric_names
        if "recovery" in self.record:
            self.update_record(recovery=self.record["recovery"] | {"restored_tick": state.tick})
        for directory in checkpoints.list_checkpoints_after(self.run, state.tick):
            self.stage.remove_directory(directory)
        for name, log in self.logs.items():
            log.roll_back(state.log_parts.get(name, 0))
        self._truncate_metrics(state.metrics_bytes)

    def _truncate_metrics(self, byte_count: int) -> None:
        path = self.run.metrics
        columns = [*(field.name for field in METRIC_FIELDS), *self._custom_metric_names]
        if byte_count and path.exists():
            os.truncate(path, min(byte_count, path.stat().st_size))
            with path.open(encoding="utf-8", newline="") as file:
                stored_columns = next(csv.reader(file))
            self._check_custom_columns(stored_columns)
            columns = stored_columns  # an earlier format has fewer, and new rows must match them
        else:
            self.stage.write_file(path, format_csv_rows([columns]).encode())
        self._metric_column_count = len(columns)

    def _check_custom_columns(self, stored_columns: list[str]) -> None:
        stored_names = stored_columns[len(METRIC_FIELDS) :]
        if stored_names != list(map(escape_formula, self._custom_metric_names)):
            raise BadInput(
                f"record.custom_metrics must return the run's metrics {stored_names}, got "
                f"{list(self._custom_metric_names)}. For other metrics, use --from"
            )

    def set_tensorboard(self, enabled: bool) -> None:
        """Restart or stop the copying of metrics.csv to TensorBoard."""
        if self._tensorboard:
            self._tensorboard.close()
        self._tensorboard = TensorBoardWriter(self.run) if enabled else None


def get_furthest_tick(record: Mapping[str, Any]) -> int:
    """Return the highest tick that a run has reached. During a recovery, its `tick` is lower."""
    return int(max(record["tick"], record.get("recovery", {}).get("furthest_tick", 0)))


def format_config(settings: Settings) -> str:
    """Return `settings` as TOML, or raise BadInput if TOML cannot represent them."""
    tables = settings.model_dump()
    for key in settings.replaced_keys:
        table, _, name = key.rpartition(".")
        del (tables[table] if table else tables)[name]
    try:
        return tomli_w.dumps(tables)
    except TypeError:
        raise BadInput("env_args cannot hold None, which TOML lacks. Leave it out") from None


@contextmanager
def lock_directory(directory: RunDirectory) -> Iterator[None]:
    """Hold the directory's lock, or raise BadInput if another process holds it."""
    try:
        lock = FileLock(directory.lock).acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise BadInput(f"{directory.path} is live: another process is writing it") from None
    with lock:
        yield


def is_live(run: RunDirectory) -> bool:
    """Return whether a process holds the run's lock."""
    try:
        with FileLock(run.lock).acquire(timeout=LOCK_TEST_TIMEOUT_SECONDS):
            return False
    except Timeout:
        return True
    except OSError:
        return False  # a read-only copy


@contextmanager
def open_run_writer(run: RunDirectory, new: bool) -> Iterator[RunWriter]:
    """Lock `run` and yield its writer. It must be unused if `new`, and otherwise hold a run."""
    check_writable(run.path, "Copy it to a writable location")
    with lock_directory(run):
        if new:
            check_directory_unused(run.path)  # another command may have locked it first
            record = {"format_version": FORMAT_VERSION, "state": "running", "tick": 0}
        else:
            record = run.read_run_json()
        writer = RunWriter(run, record)
        writer.stage.remove_staged_files()
        try:
            yield writer
        finally:
            writer.set_tensorboard(enabled=False)
            writer.stage.remove_staged_files()
