"""`bitspeak status`: report a run's state."""

from typing import Any

from bitspeak_core.faults.schedule import get_active_specs
from bitspeak_core.run_directory.layout import PathLike, RunDirectory
from orchestrator.storage.run_writer import is_live


def status(run: PathLike) -> dict[str, Any]:
    """Return a run's current state. The run may be live, stopped or finished.

    Args:
        run: the run directory.

    Returns:
        A dict with `state` (`running`, `finished`, `interrupted` or `failed`); `tick` and the
        total `ticks`; `faults`, those active now; `timetable`, the complete fault schedule;
        `rebuilding`, whether lost files are being rebuilt; `run`; and `resume`, the command that
        resumes it. A failed run also has `error`, and a running one `pid` and `services`.
    """
    run_directory = RunDirectory(run)
    working_directory = run_directory.working_directory
    record = working_directory.read_run_json()
    if record["state"] == "running" and not is_live(working_directory):
        # It may have just finished. If not, it was killed before it could record its state.
        record = working_directory.read_run_json()
        if record["state"] == "running":
            record["state"] = "interrupted"
    settings = working_directory.read_settings()
    record_keys = ["state", "tick", "error"]
    if record["state"] == "running":
        record_keys += ["services", "pid"]
    return {key: record[key] for key in record_keys if key in record} | {
        "run": str(run_directory.path),
        "rebuilding": working_directory.path != run_directory.path,
        "ticks": settings.ticks,
        "faults": get_active_specs(settings.faults, min(record["tick"], settings.final_tick)),
        "timetable": settings.fault,
        "resume": working_directory.resume_command,
    }
