"""Kill a run's processes at random times, and compare the run with an uninterrupted one.

The optional argument is the number of signals to send during training.
"""

import random
import signal
import sys
import time
from contextlib import suppress

import bitspeak
from benchmarks.common import create_temporary_directory, print_row
from tests.helpers.commands import (
    assert_same_run,
    format_set_options,
    read_run_record,
    start_process,
    wait_until,
)
from tests.helpers.training_process import SETTINGS, TrainingProcess, count_restores

SERVICE_ROLES = ("env", "observer", "explorer")
TARGETS = (*SERVICE_ROLES, "orchestrator", "all")
TRAINING_PHASES = ("any", "checkpoint", "any", "injection")
DEFAULT_SIGNAL_COUNT = 50
TICKS_PER_SIGNAL = 60
MIN_TICKS_BETWEEN_SIGNALS = 10
PACE_FLAG = "--pace=50"
UNPACED_SIGNAL_COUNT = 8  # a run that resumes with this many signals left goes at full speed


def wait_for_phase(training, phase, rng):
    """Wait until the run writes a checkpoint, until a fault is injected, or for a random time."""
    if phase == "checkpoint":
        staging = training.run / ".staging"
        with suppress(OSError):  # the staging directory can be renamed during the glob
            wait_until(lambda: training.has_exited or any(staging.glob("*/env.safetensors")))
    elif phase == "injection":
        fault_arguments = rng.choice([["flip:0.05"], ["--clear", "delay:1"]])
        config_path = training.run / "config.toml"
        old_mtime = config_path.stat().st_mtime_ns
        with start_process("fault", training.run, *fault_arguments) as injector:
            wait_until(
                lambda: config_path.stat().st_mtime_ns != old_mtime or injector.poll() is not None
            )
    else:
        time.sleep(rng.uniform(0, 0.3))


def build_schedule(signal_count, rng):
    """Return (target, signal, phase) tuples: `signal_count` in training, then 3 in evaluation."""
    schedule = [(role, signal.SIGSTOP, "any") for role in SERVICE_ROLES]
    for index in range(signal_count - len(SERVICE_ROLES)):
        target = TARGETS[index % len(TARGETS)]
        phase = TRAINING_PHASES[index % len(TRAINING_PHASES)]
        schedule.append((target, signal.SIGKILL, phase))
    rng.shuffle(schedule)
    schedule += [(target, signal.SIGKILL, "evaluation") for target in ("observer", "env", "all")]
    return schedule


def train_with_signals(run, signal_count):
    """Train to the end, resuming whenever the orchestrator is killed. Return the signals sent."""
    rng = random.Random(0)
    schedule = build_schedule(signal_count, rng)
    final_tick = TICKS_PER_SIGNAL * signal_count
    settings = SETTINGS | {
        "ticks": final_tick,
        "record.episodes": 3000,
        "record.baseline_episodes": 50,
    }
    training = TrainingProcess(run, *format_set_options(settings), "--out", run, PACE_FLAG)
    sent_count = 0
    for target, signal_number, phase in schedule:
        if phase == "evaluation":
            tick = final_tick
        else:
            tick = read_run_record(run).get("tick", 0) + MIN_TICKS_BETWEEN_SIGNALS
        if not training.wait_for_tick(min(tick, final_tick)):
            break
        if phase != "evaluation":
            wait_for_phase(training, phase, rng)
        if training.send_signal(target, signal_number):
            sent_count += 1
        if target in ("orchestrator", "all"):
            training.wait_for_exit()  # fails if a service is still running
            flags = ["--resume", run, "--no-report"]
            if sent_count < len(schedule) - UNPACED_SIGNAL_COUNT:
                flags.append(PACE_FLAG)
            training = TrainingProcess(run, *flags)
    status, stderr = training.wait_for_exit()
    assert status == 0, stderr
    return sent_count


def main(signal_count=DEFAULT_SIGNAL_COUNT):
    with create_temporary_directory() as directory:
        run = directory / "interrupted"
        reference_run = directory / "reference"
        sent_count = train_with_signals(run, signal_count)
        # config.toml records the injected faults, so it repeats the run without the signals.
        bitspeak.train(
            config=run / "config.toml",
            settings={"checkpoint.ticks": 0},
            out=reference_run,
            report=False,
            progress=False,
        )
        assert_same_run(run, reference_run)
        print_row(
            f"{sent_count} signals, {len(SERVICE_ROLES)} of them SIGSTOP",
            f"{count_restores(run)} restores; identical run; no process left",
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
