"""The standard signalling games, with default settings.

Parts: shapes, scores, capacity, lengths, commands, listener, sizes.
"""

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.common import (
    format_median_range,
    make_output_path,
    measure_bitspeak,
    print_row,
    run_parts,
    run_sweep,
)
from tests.helpers.commands import format_set_options

SEEDS = range(10)
NO_LOGS = {"record.logs": [], "record.probes": 1, "record.baseline_episodes": 100}
CHANNEL_KEYS = ("bits", "symbols", "length", "variable_length", "length_cost", "fault")


def build_game_settings(env, **options):
    """Return settings by key. Options that are not in CHANNEL_KEYS go under `env_args`."""
    settings = {"env": env}
    for name, value in options.items():
        key = name if name in CHANNEL_KEYS else f"env_args.{name}"
        settings[key] = value
    return settings


ITEM_SHAPE = {"attributes": 5, "values": 10}
RECONSTRUCTION_BITS = "Reconstruction, 5 × 10, 32 bits"
RECONSTRUCTION_SYMBOLS = "Reconstruction, 5 × 10, 8 symbols of 16"
REFERENTIAL = "Referential, 5 × 10, 5 candidates, 12 bits"
STANDARD_GAMES = {
    RECONSTRUCTION_BITS: build_game_settings("reconstruction", bits=32, **ITEM_SHAPE),
    RECONSTRUCTION_SYMBOLS: build_game_settings(
        "reconstruction", symbols=16, length=8, **ITEM_SHAPE
    ),
    "Reconstruction, 2 × 100, 20 bits": build_game_settings(
        "reconstruction", bits=20, attributes=2, values=100
    ),
    REFERENTIAL: build_game_settings("referential", bits=12, **ITEM_SHAPE),
}
ZIPF_GAME = build_game_settings(
    "reconstruction",
    attributes=1,
    values=100,
    frequencies="zipf",
    symbols=8,
    length=6,
    variable_length=True,
)


def sweep_seeds(directory, settings):
    """Return results.csv of a sweep over seeds, with a row for each."""
    return run_sweep(make_output_path(directory), settings=settings | NO_LOGS, seeds=len(SEEDS))


def print_accuracies(label, runs):
    held_out = runs.get("held_out.return_mean")
    held_out_text = "" if held_out is None else format_median_range(held_out, 4)
    print_row(label, format_median_range(runs.return_mean, 4), held_out_text)


def measure_message_shapes(directory):
    """Train one set of hyperparameters with large vocabularies, and with few spare messages."""
    settings = build_game_settings(
        "reconstruction", attributes=2, values=100, symbols=100, length=3
    )
    print_accuracies("2 × 100, 3 symbols of 100", sweep_seeds(directory, settings))
    for symbols, length in ((64, 1), (8, 2), (4, 3)):
        settings = build_game_settings(
            "reconstruction", attributes=2, values=7, held_out=0, symbols=symbols, length=length
        )
        runs = sweep_seeds(directory, settings)
        print_accuracies(f"2 × 7, {length} of {symbols} symbols", runs)


def measure_generalization(directory):
    digits_path = directory / "digits.npy"
    np.save(digits_path, load_digits().data)
    games = dict(STANDARD_GAMES)
    games["Referential, digits"] = build_game_settings(
        "referential", bits=12, items=str(digits_path)
    )
    for estimator in ("exact", "reinforce"):
        settings = STANDARD_GAMES[RECONSTRUCTION_BITS] | {"observer.estimator": estimator}
        games[f"{RECONSTRUCTION_BITS}, `{estimator}` estimator"] = settings
    for label, settings in games.items():
        print_accuracies(label, sweep_seeds(directory, settings))


def measure_capacity(directory):
    for bits in (1, 2, 3, 4):
        settings = build_game_settings("reconstruction", bits=bits, attributes=8, values=2, shown=4)
        accuracy = format_median_range(sweep_seeds(directory, settings).return_mean, 4)
        print_row(f"8 binary attributes, 4 shown, N = {bits}", accuracy, 2.0 ** (bits - 4))


def measure_length_cost(directory):
    for length_cost in (0, 0.01, 0.1, 0.3):
        settings = dict(ZIPF_GAME)
        if length_cost:
            settings["length_cost"] = length_cost
        runs = sweep_seeds(directory, settings)
        accuracy = format_median_range(runs.return_mean, 4)
        print_row(f"Zipf, cost {length_cost}", accuracy, format_median_range(runs.mean_length))


def measure_train_command(directory, settings, seed=0):
    """Return the `CommandMeasurement` of `bitspeak train`, without the report."""
    return measure_bitspeak(
        "train",
        "--json",
        f"--out={make_output_path(directory)}",
        f"--seed={seed}",
        *format_set_options(settings),
        interval=0.5,
    )


def measure_commands(directory):
    for label, settings in STANDARD_GAMES.items():
        commands = [measure_train_command(directory, settings, seed) for seed in SEEDS]
        print_row(
            label,
            format_median_range([command.seconds for command in commands], 1),
            format_median_range([command.result["train_seconds"] for command in commands]),
        )


def measure_speaker_listener(directory):
    settings = {"env": "simple_speaker_listener", "bits": 2}
    commands = [measure_train_command(directory, settings, seed) for seed in SEEDS]
    returns = [command.result["teams"]["listener"]["return_mean"] for command in commands]
    print_row(
        "`simple_speaker_listener`, 2 bits",
        format_median_range(returns),
        format_median_range([command.seconds for command in commands], 0),
    )


def measure_sizes(directory):
    cases = {
        "5 × 10, 32 bits": STANDARD_GAMES[RECONSTRUCTION_BITS],
        "6 × 10, 32 bits": build_game_settings("reconstruction", bits=32, attributes=6, values=10),
        "5 × 10, 8 symbols of 100": build_game_settings(
            "reconstruction", symbols=100, length=8, **ITEM_SHAPE
        ),
        "5 × 10, 8 symbols of 1,000": build_game_settings(
            "reconstruction", symbols=1000, length=8, **ITEM_SHAPE
        ),
        "Referential, 50 candidates": build_game_settings(
            "referential", bits=16, candidates=50, **ITEM_SHAPE
        ),
    }
    for label, settings in cases.items():
        command = measure_train_command(directory, settings)
        accuracy = command.result["teams"]["agent"]["held_out"]["return_mean"]
        print_row(
            label,
            f"{accuracy:.4f}",
            f"{command.seconds:.1f}",
            f"{command.result['train_seconds']:.1f}",
            f"{command.peak_mb:.0f}",
        )


if __name__ == "__main__":
    run_parts(
        shapes=measure_message_shapes,
        scores=measure_generalization,
        capacity=measure_capacity,
        lengths=measure_length_cost,
        commands=measure_commands,
        listener=measure_speaker_listener,
        sizes=measure_sizes,
    )
