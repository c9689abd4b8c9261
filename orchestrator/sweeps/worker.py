"""The task that a Dask worker executes: training and evaluating one run of a sweep."""

import io
import signal
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from analysis.commands.analyze import analyze
from analysis.io.sources import LogSource
from analysis.language.estimates import compute_metric_limits, compute_metric_values
from analysis.language.language import Language
from analysis.sweeps.cells import AS_TRAINED
from bitspeak_core.config.parsing import apply_overrides
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BitspeakError
from bitspeak_core.run_directory.layout import RunDirectory
from bitspeak_core.run_directory.outputs import create_output_directory
from orchestrator.commands.eval import eval as evaluate_run
from orchestrator.processes.services import Services
from orchestrator.progress import Progress
from orchestrator.runs.env_changes import EnvChangedError, get_rollout_checksum
from orchestrator.runs.job import JobSpec
from orchestrator.runs.lifecycle import resume_run, start_run
from orchestrator.runs.provenance import Provenance, load_relocated_settings
from orchestrator.storage import checkpoints
from orchestrator.storage.run_writer import open_run_writer
from orchestrator.sweeps.cluster import MULTIPLE_WORKERS_RESOURCE

RunResult = dict[str, Any]


@dataclass(frozen=True)
class PlannedRun:
    """Everything that a worker needs to execute one run."""

    name: str  # of its directory, under the sweep's `runs`
    settings: Settings
    provenance: Provenance  # as it was when the run was planned
    allowed_code: tuple[str, ...] = ()  # the user code that it may run
    # Additional evaluations by label, each as keyword arguments of `bitspeak.eval`.
    evaluations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    parent_name: str | None = None  # the run of this sweep that it starts from
    report: bool = False  # whether to write its HTML report
    items: bytes = b""  # the encoded items file, if it has one
    expected_checksum: str = ""  # of the rollout in the finished runs that have its environment


class _ServiceCache(threading.local):
    """One thread's service processes, reused from run to run. They end when the worker does."""

    one_core = False  # a worker among several pins its services to one core

    def __init__(self) -> None:
        self._allowed_code: tuple[str, ...] | None = None
        self._exit_stack = ExitStack()
        self._services: Services

    def get_services(self, allowed_code: tuple[str, ...]) -> Services:
        """Return the cached services, which are restarted if `allowed_code` has changed."""
        if self._allowed_code != allowed_code:
            self._exit_stack.close()
            services = Services(allow=allowed_code, one_core=self.one_core)
            self._services = self._exit_stack.enter_context(services)
            self._allowed_code = allowed_code
        return self._services


_service_cache = _ServiceCache()


def dask_setup(worker: Any) -> None:
    """Prepare a local worker. Dask calls the function of this name in each preloaded module."""
    # The orchestrator handles Ctrl-C, and saves the runs first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Set on the class, since tasks run in another thread.
    _ServiceCache.one_core = MULTIPLE_WORKERS_RESOURCE in worker.state.total_resources


def execute_run(plan: PlannedRun, directory: Path, parent_copy: Path | None = None) -> RunResult:
    """Train or resume a run, and evaluate it. A failure is returned as a result with an `error`.

    Args:
        plan: the run to execute.
        directory: its run directory.
        parent_copy: a local copy of a parent run that is stored on another machine.
    """
    run = RunDirectory(directory)
    services = _service_cache.get_services(plan.allowed_code)
    try:
        summary = _train_or_resume(plan, directory, services, parent_copy)
        with open_run_writer(run, new=False) as writer:
            checkpoints.remove_resume_state(run, writer.stage)
        evaluations = {AS_TRAINED: _add_language_metrics(summary["teams"], directory)}
        for label, options in plan.evaluations.items():
            with tempfile.TemporaryDirectory() as output_directory:
                teams = evaluate_run(
                    directory,
                    **options,
                    out=output_directory,
                    baselines=False,
                    allow=plan.allowed_code,
                    services=services,
                    progress=False,
                )["teams"]
                evaluations[label] = _add_language_metrics(teams, Path(output_directory))
        if plan.report:
            analyze(directory)
    except EnvChangedError as error:
        return {"error": str(error), "env_changed": True}
    except BitspeakError as error:
        return {"error": str(error)}
    return {
        "evaluations": evaluations,
        "train_seconds": summary["train_seconds"],
        "rollout_checksum": get_rollout_checksum(run),
    }


def execute_remote_run(plan: PlannedRun, parent_archive: bytes | None) -> tuple[RunResult, bytes]:
    """Execute a run on a worker that shares no file system with the orchestrator.

    Returns its result, and a ZIP archive of its run directory.
    """
    with tempfile.TemporaryDirectory(prefix="bitspeak-") as temporary_directory:
        directory = Path(temporary_directory, "run")
        parent_copy = None
        if parent_archive:
            parent_copy = Path(temporary_directory, "parent")
            unpack_archive(parent_archive, parent_copy)
        result = execute_run(plan, directory, parent_copy)
        return result, pack_archive(directory, directory.rglob("*"))


def _train_or_resume(
    plan: PlannedRun, directory: Path, services: Services, parent_copy: Path | None
) -> dict[str, Any]:
    """Take the run to its end, and return its summary."""
    run = RunDirectory(directory)
    spec = JobSpec(
        settings=plan.settings,
        provenance=plan.provenance,
        start_services=lambda: services,
        progress=Progress(False),
        parent_copy=parent_copy,
        items=plan.items,
        expected_checksum=plan.expected_checksum,
    )
    if run.run_json.exists():
        stored_settings = load_relocated_settings(run.working_directory, plan.allowed_code)
        # The sweep may have moved, with the parent in it.
        settings = apply_overrides(stored_settings, {"parent": plan.settings.parent})
        return resume_run(run, replace(spec, settings=settings))
    if not run.checkpoints.exists():
        # A crash before run.json was written may have left these files.
        run.config.unlink(missing_ok=True)
        run.items.unlink(missing_ok=True)
    return start_run(RunDirectory(create_output_directory(directory)), spec)


def _add_language_metrics(teams: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return each team's summary, extended by the language metrics of the log in `directory`."""
    has_messages = any(team["vocabulary"] for team in teams.values())
    records = LogSource(directory).read_teams() if has_messages else {}
    metrics_by_team: dict[str, Any] = {}
    for name, record in records.items():
        language = Language(record, seed=0, resampled=False)
        limits = compute_metric_limits(language)
        metrics_by_team[name] = compute_metric_values(language) | {"limits": limits}
    return {name: team | metrics_by_team.get(name, {}) for name, team in teams.items()}


def pack_archive(directory: Path, paths: Iterable[Path]) -> bytes:
    """Return a ZIP archive of `paths`, named relative to `directory`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in paths:
            archive.write(path, path.relative_to(directory))
    return buffer.getvalue()


def pack_weights(run: RunDirectory) -> bytes:
    """Return a ZIP archive of the files that are needed to start another run from `run`."""
    weight_paths = (path for path in run.checkpoints.glob("*/*") if path.name != "env.safetensors")
    return pack_archive(run.path, [run.config, run.run_json, *weight_paths])


def unpack_archive(data: bytes, directory: Path) -> None:
    """Extract a ZIP archive into `directory`, which must not exist."""
    directory.mkdir(parents=True)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        archive.extractall(directory)
