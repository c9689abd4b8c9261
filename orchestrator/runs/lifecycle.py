"""Starting and resuming a run, with its current `state` always recorded in run.json."""

import contextlib
import os
from copy import deepcopy
from typing import Any

from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.faults.schedule import check_total_delay
from bitspeak_core.run_directory.layout import RunDirectory
from bitspeak_core.run_directory.migrations import has_provenance
from bitspeak_core.run_directory.outputs import clear_directory, release_directory
from orchestrator.runs import provenance, rebuilding
from orchestrator.runs.env_changes import EnvChangedError
from orchestrator.runs.final_evaluation import RunSummary
from orchestrator.runs.job import Job, JobSpec
from orchestrator.runs.live import serve_live_run
from orchestrator.runs.provenance import ACCEPT_CHANGES_FLAG
from orchestrator.storage.run_writer import RunWriter, open_run_writer

# The keys that run.json has only while the run is live, and only after it has ended.
LIVE_KEYS = ("services", "control", "control_tls", "pace")
OUTCOME_KEYS = ("summary", "error", "eval_parts")


def start_run(run: RunDirectory, spec: JobSpec, keep_directory: bool = False) -> RunSummary:
    """Train a new run in an empty directory, and return its summary.

    If BadInput is raised before the first checkpoint, the run's files are removed, and so is the
    directory unless `keep_directory` is set.
    """
    with open_run_writer(run, new=True) as writer:
        if spec.items:
            writer.stage.write_file(run.items, spec.items)
        writer.record_provenance(spec.settings, spec.provenance)
        try:
            return _run_job(writer, spec)
        except BadInput as error:
            if any(run.checkpoints.glob("*")):
                raise
            clear_directory(run.path)
            input_error = error
    release_directory(run.path, keep_directory)  # only possible once the lock is released
    raise input_error


def resume_run(run: RunDirectory, spec: JobSpec, accept_changes: bool = False) -> RunSummary:
    """Resume a run from its latest valid checkpoint, and return its summary.

    Without `accept_changes`, a change of its settings or code raises BadInput.
    """
    with open_run_writer(run, new=False) as writer:
        record = run.working_directory.read_run_json()
        changes = _check_changes(run, record, spec, accept_changes)
        is_rebuilding = run.rebuild_directory.path.exists()
        if not is_rebuilding and rebuilding.is_complete(run, spec.settings.ticks):
            spec.progress.print_message(f"{run.path} has already finished.")
            return dict(record["summary"])
        check_total_delay(spec.settings.faults)
        rebuilding.create_rebuild_if_needed(writer, spec.progress.add_note)
        if run.rebuild_directory.path.exists():
            return _finish_rebuild(writer, spec, changes)
        return _resume_job(writer, spec, changes)


def _check_changes(
    run: RunDirectory, record: dict[str, Any], spec: JobSpec, accept_changes: bool
) -> list[str]:
    """Return what has changed since the run began, or raise BadInput if that is not accepted."""
    setting_changes = provenance.list_setting_changes(record, spec.settings)
    recorded = provenance.get_recorded_provenance(record)
    changes = setting_changes + provenance.list_changes(recorded, spec.provenance)
    if not accept_changes:
        transfer_command = run.resume_command.replace("--resume", "--from", 1)
        advice = (
            "Resuming would mix old and new results in one log. Undo that; or start a new run "
            f"from these weights, with: {transfer_command}; or add {ACCEPT_CHANGES_FLAG}"
        )
        # A run that records no provenance resumes under other versions, with a note.
        rejected_changes = changes if has_provenance(record) else setting_changes
        provenance.raise_if_changed(rejected_changes, since=f"{run.path} began", advice=advice)
    return changes


def _finish_rebuild(writer: RunWriter, spec: JobSpec, changes: list[str]) -> RunSummary:
    """Train the run's rebuild directory to its end, and replace the run's files with its own."""
    with open_run_writer(writer.run.rebuild_directory, new=False) as rebuild_writer:
        if rebuild_writer.record["state"] != "finished":
            spec.progress.print_message(
                f"Rebuilding in {rebuild_writer.run.path}. The run is unchanged until that ends."
            )
            _resume_job(rebuild_writer, spec, changes)
        archive_note = rebuilding.archive_if_different(writer, rebuild_writer)
        if archive_note:
            spec.progress.print_message(archive_note)
            summary = rebuild_writer.record["summary"]
            notes = [*summary["notes"], archive_note]
            rebuild_writer.update_record(summary=summary | {"notes": notes})
    rebuilding.commit_rebuild(writer)
    return dict(rebuild_writer.record["summary"])


def _resume_job(writer: RunWriter, spec: JobSpec, changes: list[str]) -> RunSummary:
    previous_record = deepcopy(writer.record)
    recorded = writer.record.get("made_by", {})
    if changes:
        writer.record_changes(changes)
    # Code on another machine has no checksums here, so those that its service reported are kept.
    code = {
        role: checksums or recorded.get("code", {}).get(role, {})
        for role, checksums in spec.provenance["code"].items()
    }
    writer.start_recovery("the run was resumed")
    updated = recorded | spec.provenance | {"code": code, "parent": recorded.get("parent")}
    writer.record_provenance(spec.settings, updated)
    try:
        return _run_job(writer, spec)
    except EnvChangedError:
        if writer.record["tick"] == previous_record["tick"]:  # a rejected resume changes nothing
            writer.record = previous_record
            writer.update_record()
        raise


def _run_job(writer: RunWriter, spec: JobSpec) -> RunSummary:
    """Start the services and run the job. A key that `update_record` gets as None is removed."""
    try:
        stale_keys = dict.fromkeys(LIVE_KEYS + OUTCOME_KEYS)
        writer.update_record(state="running", pid=os.getpid(), **stale_keys)
        services = spec.start_services()
        with serve_live_run(services) as (live_service, endpoint):
            writer.create_logs()
            writer.update_record(**endpoint, pace=spec.pace)
            spec.on_startup()
            summary = Job(writer, spec, services, live_service).run()
            writer.update_record(
                state="finished",
                summary=summary,
                eval_parts=writer.logs["eval"].part_count,
                pid=None,
                **dict.fromkeys(LIVE_KEYS),
            )
    except BaseException as error:
        raise _record_stop(writer, error) from None
    return summary


def _record_stop(writer: RunWriter, error: BaseException) -> BaseException:
    """Record in run.json that the run failed or was interrupted, and return the error to raise."""
    advice = f"Resume with: {writer.run.resume_command}"
    if isinstance(error, OSError):
        error = BitspeakError(f"cannot write {writer.run.path}: {error.strerror}. {advice}")
    has_failed = isinstance(error, Exception)
    if not has_failed:
        error.add_note(advice)
    if writer.record["state"] != "finished":
        # The disk may be full. The released lock still shows that the run has stopped.
        with contextlib.suppress(OSError):
            writer.update_record(
                state="failed" if has_failed else "interrupted",
                error=str(error) if has_failed else None,
                pid=None,
                **dict.fromkeys(LIVE_KEYS),
            )
    return error
