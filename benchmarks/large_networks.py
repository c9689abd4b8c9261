"""Updates per second with two hidden layers of 1,024 in both agents, against one process."""

import json
import sys

import bitspeak
from benchmarks.common import (
    create_temporary_directory,
    format_median_range,
    measure_command,
    measure_tick_rate,
    print_row,
)

SETTINGS = {
    "observer.hidden": [1024, 1024],
    "explorer.hidden": [1024, 1024],
    "learning.rate": 0.001,
    "ticks": 40,
}
THREAD_COUNTS = (1, 2)


def measure_baseline_rate(thread_count):
    """Return the updates per second of single_process.py on `simple`."""
    arguments = ("-m", "benchmarks.single_process", json.dumps(SETTINGS), thread_count)
    return float(measure_command(sys.executable, *arguments, interval=1).stdout.split()[0])


def main(trial_count=5):
    rates = []
    baseline_rates = {thread_count: [] for thread_count in THREAD_COUNTS}
    settings = SETTINGS | {"record.probes": 1, "checkpoint.seconds": 3600}
    with bitspeak.Services() as services, create_temporary_directory() as directory:
        for _ in range(trial_count):
            rates.append(measure_tick_rate(services, directory, settings))
            for thread_count in THREAD_COUNTS:
                baseline_rates[thread_count].append(measure_baseline_rate(thread_count))
    print_row("Three processes", format_median_range(rates, 1), "")
    for thread_count, baselines in baseline_rates.items():
        ratios = [rate / baseline for rate, baseline in zip(rates, baselines, strict=True)]
        label = f"One process, {thread_count} thread{'s' if thread_count > 1 else ''}"
        print_row(label, format_median_range(baselines, 1), format_median_range(ratios))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
