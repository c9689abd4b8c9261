"""Under flips, does a language become an error-correcting code?"""

import numpy as np

from analysis.metrics.codes import best_accuracy, least_distance
from orchestrator.reproduction.building_blocks import Claim, Experiment, Measure, Row, Stage, Table
from orchestrator.reproduction.measures import SHARE, codebook, less, of_team

SOURCE = """Hamming (1950), Error detecting and error correcting codes. The masked bit follows
Singh's breakdown test."""
DIFFERENCES = """Hamming designed his code, and here the agents learn one for 16 items. The designed
codes use the optimal decoder, and the learned ones use their own Explorer."""

FLIP_PROBABILITY = 0.05
FLIP_FAULT = f"flip:{FLIP_PROBABILITY}"
MESSAGE_BITS = 7
GAME_SETTINGS = {
    "env": "reconstruction",
    "env_args.attributes": 1,
    "env_args.values": 16,
    "bits": MESSAGE_BITS,
    "preset": "supervised-one-attribute",  # its slow annealing searches for a good code
}
EVALUATIONS: dict[str, dict[str, str | int]] = {
    "flips": {"fault": FLIP_FAULT, "episodes": 50_000},
    "one bit lost": {"fault": f"mask:{MESSAGE_BITS - 1}"},
}

DATA_BITS = np.array(list(np.ndindex(2, 2, 2, 2)))  # [16, 4]: every item in binary
PARITY_MATRIX = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]])  # of the Hamming(7,4) code
CODES = {
    "4 bare bits": DATA_BITS,
    "repetition in 7 bits": DATA_BITS.repeat([3, 2, 1, 1], axis=1),
    "Hamming's code in 7 bits": np.hstack([DATA_BITS, DATA_BITS @ PARITY_MATRIX % 2]),
    "repetition in 12 bits": DATA_BITS.repeat(3, axis=1),
}


def measure_accuracy(stage: Stage, evaluation: str = "flips") -> Measure:
    return of_team(stage, "return_mean", evaluation=evaluation)


def measure_minimum_distance(stage: Stage) -> Measure:
    """Return the measure of the minimum Hamming distance between two items' messages."""
    return lambda runs: least_distance(codebook(runs, stage))


def experiment() -> Experiment:
    noisy_stage = Stage("flips", GAME_SETTINGS | {"fault": FLIP_FAULT}, evaluations=EVALUATIONS)
    clean_stage = Stage("clean", GAME_SETTINGS, evaluations=EVALUATIONS)
    stages = {"trained under flips": noisy_stage, "trained on a clean channel": clean_stage}

    code_accuracies = {name: best_accuracy(code, FLIP_PROBABILITY) for name, code in CODES.items()}
    accuracy_rows = []
    distance_rows = []
    masked_rows = []
    for label, stage in stages.items():
        accuracy_rows.append(Row(label, None, measure_accuracy(stage)))
        distance_rows.append(Row(label, None, measure_minimum_distance(stage)))
        masked_rows.append(Row(label, None, measure_accuracy(stage, "one bit lost")))
    tables = [
        Table(
            "flips",
            f"Accuracy under {FLIP_FAULT}",
            accuracy_rows,
            digits=4,
            limits=SHARE,
            unit="accuracy",
            known=code_accuracies,
        ),
        Table(
            "distance",
            "The minimum Hamming distance between two messages",
            distance_rows,
            limits=(0, 3),
        ),
        Table(
            "lost",
            "Accuracy with the last bit masked, and no flips",
            masked_rows,
            digits=3,
            limits=SHARE,
        ),
    ]

    accuracy = measure_accuracy(noisy_stage)
    clean_accuracy = measure_accuracy(clean_stage)
    repetition_accuracy = code_accuracies["repetition in 7 bits"]
    distance = measure_minimum_distance(noisy_stage)
    claim = Claim(
        "error-correction",
        "Under flips, a language becomes an error-correcting code",
        {
            "accuracy − that of a pair trained on a clean channel": less(accuracy, clean_accuracy),
            "accuracy − repetition's in 7 bits": less(accuracy, repetition_accuracy),
            "least distance − 2, so that any one flip can be undone": less(distance, 2),
        },
    )
    return Experiment(
        "Error correction",
        list(stages.values()),
        tables,
        [claim],
        source=SOURCE,
        differences=DIFFERENCES,
        seeds=10,
    )
