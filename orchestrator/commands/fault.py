"""`bitspeak fault`: change the channel faults of a run in progress."""

import time
from collections.abc import Sequence
from typing import Any

import grpc

from bitspeak_core.errors import BadInput, BitspeakError, ServiceLostError
from bitspeak_core.faults.schedule import parse_faults, parse_untimed_faults
from bitspeak_core.rpc.client import convert_rpc_error
from bitspeak_core.run_directory.layout import PathLike, RunDirectory
from orchestrator.commands.status import status
from orchestrator.runs.live import TRAINING_OVER_MESSAGE, connect_to_run
from protos.control_pb2 import InjectRequest

POLL_INTERVAL_SECONDS = 0.02


def fault(
    run: PathLike,
    specs: str | Sequence[str] = (),
    *,
    mend: str | Sequence[str] = (),
    clear: bool = False,
) -> dict[str, Any]:
    """Remove and add faults on a live run's channel, and return once the change is on disk.

    Args:
        run: the directory of a run that is training.
        specs: the faults to add, such as "mask:4-7" or "flip:0.1".
        mend: the faults to remove first.
        clear: remove every fault first.

    Returns:
        A dict with `run`; `tick`, at which the change takes effect; `faults`, those active at that
        tick; `planned`, the added faults that start later; `ticks_left`; and `learning_rate`.
    """
    working_directory = RunDirectory(run).working_directory
    settings = working_directory.read_settings()
    added_faults = parse_faults(specs, settings.message_space.length)
    removed_specs = parse_untimed_faults(mend, settings.message_space.length)
    if not (added_faults or removed_specs or clear):
        raise BadInput("give a fault to add, such as mask:0-3, or --clear to remove them all")
    record = _wait_for_endpoint(run, working_directory, settings.supervision.health_seconds)
    request = InjectRequest(faults=map(str, added_faults), remove=removed_specs, clear=clear)
    with connect_to_run(record) as stub:
        try:
            response = stub.Inject(request, timeout=settings.supervision.reply_seconds)
        except grpc.RpcError as rpc_error:
            error = convert_rpc_error(rpc_error, "the run")
            if isinstance(error, ServiceLostError):
                raise BitspeakError(
                    f"the run stopped before it answered. 'bitspeak status {run}' shows its faults"
                ) from None
            raise error from None
    return {
        "run": str(RunDirectory(run).path),
        "tick": response.tick,
        "faults": list(response.faults),
        "planned": [str(spec) for spec in added_faults if spec.start > response.tick],
        "ticks_left": response.remaining_ticks,
        "learning_rate": response.learning_rate,
    }


def _wait_for_endpoint(
    run: PathLike, working_directory: RunDirectory, timeout: float
) -> dict[str, Any]:
    """Return the run's run.json once it has `control`, which a run lacks while it starts."""
    deadline = time.monotonic() + timeout
    while (state := status(run)["state"]) == "running" and time.monotonic() < deadline:
        record = working_directory.read_run_json()
        if "control" in record:
            return record
        time.sleep(POLL_INTERVAL_SECONDS)
    if state == "finished":
        advice = TRAINING_OVER_MESSAGE
    else:
        advice = f"resume it with: {working_directory.resume_command}"
    raise BadInput(f"{run} is {state}, and accepts no fault: {advice}")
