"""The time and memory of training on `simple`. Parts: command, loop, channel, long, sweeps."""

import json
import sys
import time

import numpy as np

import bitspeak
from benchmarks.common import (
    BYTES_PER_MB,
    format_median_range,
    measure_bitspeak,
    measure_command,
    measure_tick_rate,
    print_row,
    run_parts,
)
from orchestrator.runs.configuration import build_settings
from orchestrator.runs.provenance import compute_provenance
from orchestrator.sweeps.worker import PlannedRun, execute_run
from tests.helpers.recording_proxy import RecordingProxy

WARMUP_SETTINGS = {"ticks": 50}
FAULTS = (
    "mask:4-7",
    "stuck:0",
    "flip:0.1",
    "erase:0.1",
    "drop:0.1",
    "burst:0.1,4",
    "delay:2",
    "shuffle",
)


def get_overhead_seconds(command):
    """Return the seconds that a `train` command spent outside its training loop."""
    return command.seconds - command.result["train_seconds"]


def measure_default_command(directory):
    total_seconds = []
    report_seconds = []
    overhead_seconds = []
    import_seconds = []
    peaks_mb = []
    for _ in range(3):
        torch_import = measure_command(sys.executable, "-c", "import torch", interval=0.5)
        no_report = measure_bitspeak("train", "--json", "--no-report", cwd=directory, interval=0.5)
        with_report = measure_bitspeak("train", "--json", cwd=directory, interval=0.5)
        import_seconds.append(torch_import.seconds)
        total_seconds.append(with_report.seconds)
        peaks_mb.append(with_report.peak_mb)
        overhead_seconds.append(get_overhead_seconds(no_report))
        report_seconds.append(get_overhead_seconds(with_report) - get_overhead_seconds(no_report))
    report_mb = next(directory.glob("runs/*/report.html")).stat().st_size / BYTES_PER_MB
    help_seconds = [measure_bitspeak("--help").seconds for _ in range(5)]

    print_row("`bitspeak train`, seconds", format_median_range(total_seconds, 1))
    print_row("Peak MB, summed over its processes", format_median_range(peaks_mb, 0))
    print_row("The report, seconds", format_median_range(report_seconds, 1))
    print_row("The report, MB", f"{report_mb:.2f}")
    print_row("Outside the loop and the report, seconds", format_median_range(overhead_seconds, 1))
    print_row(
        'That overhead ÷ `python -c "import torch"`',
        format_median_range(np.divide(overhead_seconds, import_seconds)),
    )
    print_row("`bitspeak --help`, seconds", format_median_range(help_seconds))


def measure_single_process_rate(settings):
    command = measure_command(
        sys.executable, "-m", "benchmarks.single_process", json.dumps(settings), interval=1
    )
    tick_rate, _ = command.stdout.split()
    return float(tick_rate)


def measure_loop(directory):
    """Compare the training loop's tick rate with that of single_process.py."""
    cases = [
        ({}, 5),
        ({"learning.batch": 128, "ticks": 600}, 2),
        ({"learning.batch": 2048, "ticks": 400}, 2),
    ]
    with bitspeak.Services() as services:
        measure_tick_rate(services, directory, WARMUP_SETTINGS)
        for settings, trial_count in cases:
            rates = []
            baseline_rates = []
            for _ in range(trial_count):
                rates.append(measure_tick_rate(services, directory, settings))
                baseline_rates.append(measure_single_process_rate(settings))
            print_row(
                f"{build_settings(settings).learning.batch:,}",
                format_median_range(rates, 0),
                format_median_range(baseline_rates, 0),
                format_median_range(np.divide(rates, baseline_rates)),
            )


def measure_fault_overhead(services, directory):
    rates = {fault: [] for fault in ("none", *FAULTS)}
    for _ in range(5):
        for fault, fault_rates in rates.items():
            settings = {"ticks": 200, "fault": fault}
            fault_rates.append(measure_tick_rate(services, directory, settings))
    for fault in FAULTS:
        overhead = 100 * (1 - np.median(rates[fault]) / np.median(rates["none"]))
        print_row(f"Tick rate lost to `{fault}`, %", f"{overhead:.0f}")


def measure_traffic(services, directory):
    addresses = {role: str(address) for role, address in services.wait_for_addresses(10).items()}
    with (
        RecordingProxy("observer", addresses["observer"]) as observer_proxy,
        RecordingProxy("explorer", addresses["explorer"]) as explorer_proxy,
    ):
        measure_tick_rate(
            None,
            directory,
            {"ticks": 50},
            env_server=addresses["env"],
            observer=observer_proxy.address,
            explorer=explorer_proxy.address,
        )
    for name, proxy in (("Observer", observer_proxy), ("Explorer", explorer_proxy)):
        last_update_index = max(
            index for index, request in enumerate(proxy.frames) if request.HasField("learn")
        )
        request_size = len(proxy.raw_frames[last_update_index])
        response_size = len(proxy.raw_replies[last_update_index])
        print_row(
            f"Bytes per tick to and from the {name}", f"{request_size:,} and {response_size:,}"
        )


def measure_channel(directory):
    with bitspeak.Services() as services:
        measure_tick_rate(services, directory, WARMUP_SETTINGS)
        measure_fault_overhead(services, directory)
        measure_traffic(services, directory)


def measure_long_run(directory):
    tick_count = 10 * build_settings({}).ticks
    command = measure_bitspeak(
        "train", "--no-report", f"--ticks={tick_count}", cwd=directory, interval=0.5
    )
    segments = np.array_split(command.memory_samples_mb[:-2], 5)
    peaks = ", ".join(f"{max(segment):.0f}" for segment in segments)
    print_row(f"Peak MB in each fifth of a run of {tick_count:,} ticks", peaks)


def measure_sweep_overhead(directory):
    overheads = []
    for seed in range(4):
        start = time.perf_counter()
        settings = build_settings({"seed": seed})
        plan = PlannedRun(name="", settings=settings, provenance=compute_provenance(settings))
        result = execute_run(plan, directory / f"warm-{seed}")
        overheads.append(time.perf_counter() - start - result["train_seconds"])
    warm_overheads = overheads[1:]  # the first run also starts the services
    print_row("A sweep's overhead per run, seconds", format_median_range(warm_overheads))

    arguments = ["reproduce", "bits", "--preset=default", "--seeds=3"]
    command = measure_bitspeak(*arguments, cwd=directory, interval=1)
    print_row(f"`bitspeak {' '.join(arguments)}`, seconds", f"{command.seconds:.0f}")


if __name__ == "__main__":
    run_parts(
        command=measure_default_command,
        loop=measure_loop,
        channel=measure_channel,
        long=measure_long_run,
        sweeps=measure_sweep_overhead,
    )
