"""The time of every command and Python function, on small and large inputs.

Parts: runs, logs, inference, metrics, sweeps, game_sizes, others.
"""

import json
import time
from collections import defaultdict

import numpy as np
import pandas as pd

import bitspeak
from benchmarks.common import make_output_path, measure_bitspeak, print_row, run_parts, time_call
from tests.helpers.commands import (
    QUICK_SETTINGS,
    format_set_options,
    read_run_record,
    send_http_request,
    start_process,
    start_service,
    wait_until,
)

RUN_SETTINGS = {
    "small": {"bits": 1, "worlds.count": 1, "ticks": 100, "record.episodes": 10},
    "default": {},
    "wide": {"bits": 256},
    "long": {"worlds.count": 4096, "ticks": 1200},
}
ROW_COUNTS = (1000, 100_000, 1_000_000)


def measure_seconds(function, *arguments, **options):
    _, seconds = time_call(function, *arguments, **options)
    return seconds


def time_command_and_function(directory, function, *arguments, function_options=None, **options):
    """Return "A / B": the seconds of a command, and of the Python function of the same name.

    Args:
        directory: the parent of both output directories.
        function: a function of `bitspeak`.
        arguments: positional arguments for both.
        function_options: keyword arguments for the function only.
        options: flags of the command, and keyword arguments of the function.
    """
    flags = [f"--{key}={value}" for key, value in options.items()]
    command = measure_bitspeak(
        function.__name__, *arguments, *flags, "--out", make_output_path(directory), interval=0.05
    )
    function_seconds = measure_seconds(
        function, *arguments, **options, **(function_options or {}), out=make_output_path(directory)
    )
    return f"{command.seconds:.1f} / {function_seconds:.1f}"


def time_console_startup(run):
    """Return the seconds until a new console has answered its first request."""
    start = time.perf_counter()
    with start_process("watch", run, "--json") as console:
        send_http_request(json.loads(console.stdout.readline())["url"])
        return time.perf_counter() - start


def measure_runs(directory):
    with bitspeak.Services() as services:
        warm_options = {"services": services, "progress": False}
        bitspeak.train(settings=QUICK_SETTINGS, out=directory / "warmup", **warm_options)
        for name, settings in RUN_SETTINGS.items():
            flags = [f"--set={key}={value}" for key, value in settings.items()]
            command = measure_bitspeak("train", *flags, cwd=directory, interval=0.25)
            run = directory / name
            seconds = measure_seconds(bitspeak.train, settings=settings, out=run, **warm_options)
            print_row(
                name,
                f"{command.seconds:.1f} / {seconds:.1f}",
                f"{command.peak_mb:,.0f}",
                time_command_and_function(
                    directory, bitspeak.eval, run, function_options=warm_options
                ),
                time_command_and_function(
                    directory, bitspeak.stress, run, episodes=100, function_options=warm_options
                ),
                time_command_and_function(directory, bitspeak.analyze, run),
                time_command_and_function(directory, bitspeak.compare, run, run),
                time_command_and_function(directory, bitspeak.export, run, format="csv"),
                f"{measure_bitspeak('status', run, interval=0.01).seconds:.1f}",
                f"{time_console_startup(run):.1f}",
            )


def measure_logs(directory):
    """Time `analyze` and `export` on complete training logs."""
    tick_count = 400
    ticks = f"0..{tick_count}"
    for env_count in (128, 1280, 12_800):
        run = bitspeak.train(
            settings={"worlds.count": env_count, "ticks": tick_count},
            out=directory / str(env_count),
            report=False,
            progress=False,
        )["run"]
        print_row(
            f"{tick_count * env_count:,}",
            time_command_and_function(directory, bitspeak.analyze, run, ticks=ticks),
            time_command_and_function(directory, bitspeak.export, run, format="csv", ticks=ticks),
            time_command_and_function(directory, bitspeak.export, run, format="elcc", ticks=ticks),
        )


def measure_inference(directory):
    """Time the methods of a loaded pair."""
    run = bitspeak.train(
        env="reconstruction",
        bits=32,
        settings={"env_args": {"attributes": 5, "values": 10}},
        out=directory / "run",
        report=False,
        progress=False,
    )["run"]
    with bitspeak.load(run) as pair:
        pair.act(pair.say([[0] * 5]))  # warm-up
        for row_count in (1, 100_000, 1_000_000):
            items = np.random.default_rng(0).integers(10, size=(row_count, 5))
            messages = pair.say(items)
            calls = [
                (pair.say, items),
                (pair.say, items.tolist()),
                (pair.act, messages),
                (pair.choices, pair.act(messages)),
            ]
            print_row(f"{row_count:,}", *(f"{measure_seconds(*call):.3f}" for call in calls))


def measure_metrics(_directory):
    """Time each function of `bitspeak.metrics`, with messages as an array and as lists."""
    rng = np.random.default_rng(1)
    cells_by_metric = defaultdict(list)
    for row_count in ROW_COUNTS:
        observations = rng.integers(6, size=(row_count, 4))
        is_corrupted = rng.random((row_count, 6)) < 0.1
        messages = np.where(is_corrupted, 6, observations[:, [0, 1, 2, 3, 0, 1]])
        actions = observations[:, 0]
        arguments_by_metric = {
            "vocabulary": [],
            "entropy": [],
            "mutual_information": [observations],
            "lexicon": [actions],
            "topsim": [observations],
            "posdis": [observations],
            "bosdis": [observations],
            "hamming_test": [actions],
            "permutation_test": [actions],
        }
        for name, arguments in arguments_by_metric.items():
            metric = getattr(bitspeak.metrics, name)
            message_lists = messages.tolist()
            array_seconds = measure_seconds(metric, messages, *arguments)
            list_seconds = measure_seconds(metric, message_lists, *arguments)
            cells_by_metric[name].append(f"{array_seconds:.2f} / {list_seconds:.2f}")
    for name, cells in cells_by_metric.items():
        print_row(f"`{name}`", *cells)


def measure_sweeps(directory):
    """Measure a sweep's overhead, with runs of one tick each."""
    for width_count, seed_count in ((2, 2), (10, 4), (40, 10)):
        widths = ",".join(str(5 + offset) for offset in range(width_count))
        arguments = [
            "sweep",
            f"--vary=bits={widths}",
            f"--seeds={seed_count}",
            *format_set_options(QUICK_SETTINGS | {"ticks": 1}),
            f"--out={directory / str(width_count)}",
        ]
        initial = measure_bitspeak(*arguments, interval=0.25)
        repeated = measure_bitspeak(*arguments, interval=0.25)
        print_row(
            width_count * seed_count,
            f"{initial.seconds:.1f}",
            f"{repeated.seconds:.1f}",
            f"{initial.peak_mb:,.0f}",
        )


def print_training_row(label, directory, *flags):
    command = measure_bitspeak("train", *flags, "--json", cwd=directory, interval=0.25)
    print_row(
        label,
        f"{command.seconds:.1f}",
        f"{command.result['train_seconds']:.1f}",
        f"{command.peak_mb:,.0f}",
    )


def measure_game_sizes(directory):
    """Measure `train` as an items file and a population grow."""
    rng = np.random.default_rng(2)
    items_path = directory / "items.csv"
    for row_count in ROW_COUNTS:
        items = np.char.add("word", rng.integers(12, size=(row_count, 7)).astype(str))
        pd.DataFrame(items, columns=list("abcdefg")).to_csv(items_path, index=False)
        print_training_row(
            f"A CSV of {row_count:,} items",
            directory,
            "--env=referential",
            "--bits=16",
            f"--set=env_args.items={items_path}",
        )
    for member_count in (2, 20):
        print_training_row(
            f"{member_count} Observers and Explorers",
            directory,
            "--env=reconstruction",
            f"--set=population.observers={member_count}",
            f"--set=population.explorers={member_count}",
        )


def measure_other_commands(directory):
    """Time `certs`, `serve`, `check` and `fault`."""
    command = measure_bitspeak("certs", directory / "tls", interval=0.02)
    print_row("`certs`", f"{command.seconds:.1f}")

    for role in ("observer", "explorer"):
        start = time.perf_counter()
        with start_service("serve", role, "--listen", f"unix:{directory / role}") as service:
            print_row(f"`serve {role}`, until it listens", f"{time.perf_counter() - start:.1f}")
            command = measure_bitspeak("check", role, service.address)
            function_seconds = measure_seconds(bitspeak.check, role, service.address)
            print_row(f"`check {role}`", f"{command.seconds:.1f} / {function_seconds:.1f}")

    run = directory / "live"
    with start_process("train", "--ticks=100000", "--out", run):
        wait_until(lambda: read_run_record(run).get("tick"))
        command = measure_bitspeak("fault", run, "mask:0", interval=0.02)
        function_seconds = measure_seconds(bitspeak.fault, run, "mask:1")
        print_row("`fault`", f"{command.seconds:.1f} / {function_seconds:.2f}")


if __name__ == "__main__":
    run_parts(
        runs=measure_runs,
        logs=measure_logs,
        inference=measure_inference,
        metrics=measure_metrics,
        sweeps=measure_sweeps,
        game_sizes=measure_game_sizes,
        others=measure_other_commands,
    )
