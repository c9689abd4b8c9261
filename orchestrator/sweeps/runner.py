"""Executes each planned run once, in a directory from which the same command can resume."""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.run_directory.atomic_write import StagingDirectory
from bitspeak_core.run_directory.layout import SWEEP_PLAN_FILE, RunDirectory
from bitspeak_core.run_directory.migrations import FORMAT_VERSION, check_sweep_is_resumable
from bitspeak_core.run_directory.outputs import check_writable, create_output_directory
from orchestrator.progress import Progress
from orchestrator.runs import provenance
from orchestrator.runs.env_changes import (
    ENV_CHANGED_MESSAGE,
    EnvChangedError,
    checksums_differ,
    get_env_key,
)
from orchestrator.runs.items import ITEMS_KEY
from orchestrator.runs.live import request_checkpoint
from orchestrator.storage.run_writer import lock_directory
from orchestrator.sweeps import worker
from orchestrator.sweeps.cluster import open_client
from orchestrator.sweeps.worker import PlannedRun, RunResult

MAX_RUNS = 100_000
MAX_SUBMITTED_RUNS = 500  # the number of unfinished tasks that Dask holds at a time
PARENT_PRIORITY = 10**9  # added to the priority of a run that others wait for
# For the estimate of remaining time. The unit of cost is one tick without an update.
EVALUATION_COST = 500
SAMPLES_PER_COST_UNIT = 300
MIXED_RESULTS_ADVICE = (
    "Old and new results would mix. Undo that, or choose another directory with --out"
)


def compute_fingerprint(*values: object) -> str:
    """Return the SHA-256 of `values` as canonical JSON, in hexadecimal."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def check_run_count(run_count: int) -> None:
    if not 1 <= run_count <= MAX_RUNS:
        raise BadInput(f"a sweep must have 1 to {MAX_RUNS:,} runs, got {run_count:,}")


def read_plan(directory: Path) -> dict[str, Any]:
    """Return the contents of a sweep directory's plan file."""
    try:
        plan: dict[str, Any] = json.loads((directory / SWEEP_PLAN_FILE).read_bytes())
    except ValueError:
        raise BadInput(f"{directory / SWEEP_PLAN_FILE} is damaged") from None
    if plan["format_version"] > FORMAT_VERSION:
        raise BadInput(f"{directory} was written by a newer bitspeak. Upgrade to open it")
    return plan


class SweepRunner:
    """Manages a sweep directory, which has `runs/NAME`, and `results/NAME.json` once that is done.

    Attributes:
        planned_runs: each run's plan, by name.
        results: the result of each run that has ended, by name. A failure has the key `error`.
        skipped_count: the number of runs that an earlier invocation completed.
    """

    def __init__(self, directory: Path, planned_runs: Sequence[PlannedRun]) -> None:
        self.directory = directory
        self.planned_runs = {run.name: run for run in planned_runs}
        self.results: dict[str, RunResult] = {}
        self.skipped_count = 0
        self._reference_runs: dict[str, str] = {}  # by environment: the first with a checksum
        self._staging = StagingDirectory(RunDirectory(directory).staging)

    def get_run_directory(self, name: str) -> Path:
        return self.directory / "runs" / name

    def write_file(self, name: str, text: str) -> Path:
        """Write `text` atomically to `name` in the sweep directory, and return its path."""
        path = self.directory / name
        self._staging.write_file(path, text.encode())
        return path

    def get_totals(self) -> dict[str, Any]:
        """Return the directory, the run counts and each failed run's error, for `--json`."""
        errors = {
            name: self.results[name]["error"]
            for name in self.planned_runs
            if "error" in self.results[name]
        }
        return {
            "folder": str(self.directory),
            "runs": len(self.planned_runs),
            "skipped": self.skipped_count,
            "failed": errors,
        }

    @contextmanager
    def lock_directory(self, plan_fields: dict[str, Any]) -> Iterator[None]:
        """Lock the sweep directory, and write its plan file, which includes `plan_fields`.

        The directory must be new, or have the same plan, perhaps with fewer seeds.
        """
        plan = self._build_plan(plan_fields)
        plan_path = self.directory / SWEEP_PLAN_FILE
        if not plan_path.exists():
            create_output_directory(self.directory)
        check_writable(self.directory)
        with lock_directory(RunDirectory(self.directory)):
            old_plan = read_plan(self.directory) if plan_path.exists() else None
            if old_plan:
                self._check_same_plan(old_plan)
            self.write_file(SWEEP_PLAN_FILE, json.dumps(plan, indent=2))
            try:
                yield
            except EnvChangedError:
                if old_plan:  # so that the earlier command, with fewer seeds, still works
                    self.write_file(SWEEP_PLAN_FILE, json.dumps(old_plan, indent=2))
                raise
            except KeyboardInterrupt as interrupt:
                interrupt.add_note("The same command resumes from here.")
                raise
            finally:
                self._staging.remove_staged_files()

    def _build_plan(self, plan_fields: dict[str, Any]) -> dict[str, Any]:
        # Each distinct provenance is stored once, with the name of the first run that has it.
        provenances: dict[str, Any] = {}
        for run in self.planned_runs.values():
            entry = {"run": run.name} | run.provenance
            provenances.setdefault(compute_fingerprint(run.provenance), entry)
        seeds = sorted({run.settings.seed for run in self.planned_runs.values()})
        return {
            "format_version": FORMAT_VERSION,
            "fingerprint": self._compute_plan_fingerprint(seeds),
            "seeds": seeds,
            **plan_fields,
            "made_by": list(provenances.values()),
        }

    def _compute_plan_fingerprint(self, seeds: Iterable[int]) -> str:
        """Return a hash of the planned runs that have one of `seeds`."""
        seeds = set(seeds)
        digest = hashlib.sha256()
        for run in self.planned_runs.values():
            if run.settings.seed not in seeds:
                continue
            # Paths change if the project is moved, and the provenance covers the files' content.
            settings = provenance.flatten_without_paths(run.settings)
            settings["parent"] = bool(run.settings.parent)
            if run.items:
                settings[ITEMS_KEY] = True
            digest.update(compute_fingerprint(run.name, settings, run.evaluations).encode())
        return digest.hexdigest()

    def _check_same_plan(self, old_plan: dict[str, Any]) -> None:
        check_sweep_is_resumable(old_plan, self.directory)
        changes: list[str] = []
        for old_provenance in old_plan["made_by"]:
            run = self.planned_runs.get(old_provenance["run"])
            if run is not None:
                changes += provenance.list_changes(old_provenance, run.provenance)
        provenance.raise_if_changed(
            dict.fromkeys(changes), f"{self.directory} began", MIXED_RESULTS_ADVICE
        )
        if old_plan["fingerprint"] != self._compute_plan_fingerprint(old_plan.get("seeds", ())):
            raise BadInput(
                f"{self.directory} was made with other settings, or has seeds that this command "
                "lacks. Seeds can be added. For any other change, choose another directory with "
                "--out"
            )

    def run(self, workers: int | None, scheduler: str | None, progress: Progress) -> None:
        """Execute the runs that have no stored result, and fill `results`.

        Args:
            workers: the number of local workers, or None for the default.
            scheduler: the address of a Dask scheduler to use in place of local workers.
            progress: the progress bar.
        """
        self._load_stored_results()
        self.skipped_count = len(self.results)
        remaining_count = len(self.planned_runs) - self.skipped_count
        if not remaining_count:
            return
        progress.print_message(f"{remaining_count:,} runs to do in {self.directory}")
        progress.update("runs", self.skipped_count, len(self.planned_runs), fraction=0)
        with open_client(workers, scheduler, remaining_count) as client:
            if not client.nthreads():
                progress.print_message("The scheduler has no workers yet. Waiting for some.")
            try:
                self._dispatch_runs(client, progress, is_remote=scheduler is not None)
            except KeyboardInterrupt:
                progress.print_message("Saving. Press Ctrl-C again to stop at once.")
                for name in self.planned_runs.keys() - self.results.keys():
                    request_checkpoint(RunDirectory(self.get_run_directory(name)).working_directory)
                raise

    def _load_stored_results(self) -> None:
        for name in self.planned_runs:
            result_path = self.directory / _get_result_file_name(name)
            run = RunDirectory(self.get_run_directory(name))
            if result_path.exists() and run.run_json.exists():
                result = json.loads(result_path.read_bytes())
                self._check_env(name, result)
                self.results[name] = result

    def _dispatch_runs(self, client: Any, progress: Progress, is_remote: bool) -> None:
        """Submit each remaining run once its parent has ended, and store the results."""
        from distributed import as_completed

        ready_runs: deque[PlannedRun] = deque()
        runs_by_parent: dict[str, list[PlannedRun]] = defaultdict(list)  # those that must wait
        costs = {}
        for run in self.planned_runs.values():
            if run.name in self.results:
                continue
            costs[run.name] = _estimate_cost(run)
            if run.parent_name is None or run.parent_name in self.results:
                ready_runs.append(run)
            else:
                runs_by_parent[run.parent_name].append(run)
        total_cost = sum(costs.values())
        finished_cost = 0.0

        name_by_future: dict[Any, str] = {}
        completed_futures = as_completed(loop=client.loop)
        while ready_runs or name_by_future:
            while ready_runs and len(name_by_future) < MAX_SUBMITTED_RUNS:
                run = ready_runs.popleft()
                if run.parent_name and "error" in self.results[run.parent_name]:
                    self._store_result(run.name, {"error": f"its parent {run.parent_name} failed"})
                    ready_runs += runs_by_parent.pop(run.name, [])
                    continue
                # Parents go first, then long runs, so that no worker is idle near the end.
                priority = run.settings.ticks
                if run.name in runs_by_parent:
                    priority += PARENT_PRIORITY
                future = self._submit_run(client, run, priority, is_remote)
                name_by_future[future] = run.name
                completed_futures.add(future)
            if name_by_future:
                future = next(completed_futures)
                name = name_by_future.pop(future)
                self._store_result(name, self._collect_result(name, future, is_remote))
                ready_runs += runs_by_parent.pop(name, [])
                finished_cost += costs[name]
                status = f"{name} failed" if "error" in self.results[name] else name
                fraction = finished_cost / total_cost
                progress.update("runs", len(self.results), len(self.planned_runs), status, fraction)

    def _submit_run(self, client: Any, run: PlannedRun, priority: int, is_remote: bool) -> Any:
        """Submit `run` to Dask, and return its future. A remote worker shares no file system."""
        run = replace(run, expected_checksum=self._get_expected_checksum(run.name))
        if not is_remote:
            directory = self.get_run_directory(run.name).resolve()
            return client.submit(worker.execute_run, run, directory, pure=False, priority=priority)
        parent = run.settings.parent
        parent_archive = worker.pack_weights(RunDirectory(parent)) if parent else None
        return client.submit(
            worker.execute_remote_run, run, parent_archive, pure=False, priority=priority
        )

    def _collect_result(self, name: str, future: Any, is_remote: bool) -> RunResult:
        """Return the result of a completed future, and unpack a remote run's directory."""
        try:
            return_value = future.result()
        except Exception as error:
            if future.status != "error":
                raise BitspeakError(
                    "lost the Dask scheduler. The same command resumes the sweep"
                ) from None
            return {"error": f"{type(error).__name__}: {error}"}
        finally:
            future.release()
        if not is_remote:
            return dict(return_value)
        result, archive = return_value
        if "error" not in result or not self.get_run_directory(name).exists():
            staged_path = self._staging.create_temporary_path()
            worker.unpack_archive(archive, staged_path)
            self._staging.publish_path(staged_path, self.get_run_directory(name))
        return dict(result)

    def _store_result(self, name: str, result: RunResult) -> None:
        """Record `result`. A failure is not written to disk, so the same command retries it."""
        self._check_env(name, result)
        self.results[name] = result
        if "error" not in result:
            self.write_file(_get_result_file_name(name), json.dumps(result))

    def _get_expected_checksum(self, name: str) -> str:
        """Return the rollout checksum of an earlier run with the same environment, or ""."""
        reference_name = self._reference_runs.get(get_env_key(self.planned_runs[name].settings))
        return str(self.results[reference_name]["rollout_checksum"]) if reference_name else ""

    def _check_env(self, name: str, result: RunResult) -> None:
        """Raise EnvChangedError if the environment behaved differently in an earlier run."""
        env_key = get_env_key(self.planned_runs[name].settings)
        checksum = result.get("rollout_checksum", "")
        if result.get("env_changed"):
            raise EnvChangedError(
                f"since {self.directory} began, {ENV_CHANGED_MESSAGE}. {MIXED_RESULTS_ADVICE}"
            )
        if checksums_differ(self._get_expected_checksum(name), checksum):
            raise EnvChangedError(
                f"between the runs {self._reference_runs[env_key]} and {name} of {self.directory}, "
                f"{ENV_CHANGED_MESSAGE}. Their results would mix. Delete the outdated run's "
                "directory, or choose another directory with --out"
            )
        if checksum:
            self._reference_runs.setdefault(env_key, name)


def _get_result_file_name(run_name: str) -> str:
    return f"results/{run_name}.json"


def _estimate_cost(run: PlannedRun) -> float:
    """Return the run's approximate duration, in units of one tick without an update."""
    learning = run.settings.learning
    samples_per_tick = learning.batch / learning.every
    return EVALUATION_COST + run.settings.ticks * (1 + samples_per_tick / SAMPLES_PER_COST_UNIT)
