"""The speed and calibration of the analysis. Parts: emlangkit, large, false_positives."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from analysis import metrics
from benchmarks.common import (
    BYTES_PER_MB,
    make_output_path,
    measure_bitspeak,
    print_row,
    run_parts,
    time_call,
)

MAX_REPEAT_COUNT = 5
MAX_REPEAT_SECONDS = 2
FEATURE_COUNT = 4
ACTION_COUNT = 5
EPISODE_LENGTH = 25
FLIP_PROBABILITY = 0.01
LANGUAGE_COUNT = 200
SIGNIFICANCE_LEVEL = 0.05
TABLE_WRITERS = {"parquet": pq.write_table, "csv": pyarrow.csv.write_csv}


def time_fastest_call(function, *arguments):
    """Return the result of `function`, and the minimum seconds over repeated calls."""
    durations = []
    while len(durations) < MAX_REPEAT_COUNT and sum(durations) < MAX_REPEAT_SECONDS:
        result, seconds = time_call(function, *arguments)
        durations.append(seconds)
    return result, min(durations)


def compare_with_emlangkit(_directory):
    from emlangkit import metrics as emlangkit_metrics

    def compute_reference_topsim(messages, observations):
        return emlangkit_metrics.compute_topographic_similarity(
            messages, observations, "hamming", "hamming"
        )[0]

    rng = np.random.default_rng(0)
    observations = rng.integers(5, size=(100_000, FEATURE_COUNT))
    logits = (observations - 2) @ rng.normal(size=(FEATURE_COUNT, 8))
    messages = (logits + rng.normal(size=logits.shape) > 0).astype(int)
    cases = {
        "Entropy": (
            partial(metrics.entropy, plug_in=True),
            emlangkit_metrics.compute_entropy,
            [messages],
        ),
        "Mutual information": (
            partial(metrics.mutual_information, plug_in=True),
            emlangkit_metrics.compute_mutual_information,
            [messages, observations],
        ),
        # For the remaining metrics, emlangkit would take minutes on all the rows.
        "Positional disentanglement": (
            partial(metrics.posdis, plug_in=True),
            emlangkit_metrics.compute_posdis,
            [messages[:10_000], observations[:10_000]],
        ),
        "Bag-of-symbols disentanglement": (
            partial(metrics.bosdis, plug_in=True),
            emlangkit_metrics.compute_bosdis,
            [messages[:10_000], observations[:10_000]],
        ),
        "Topographic similarity": (
            partial(metrics.topsim, all_pairs=True),
            compute_reference_topsim,
            [messages[:1000], observations[:1000]],
        ),
    }
    for name, (metric, reference_metric, arrays) in cases.items():
        value, seconds = time_fastest_call(metric, *arrays)
        expected, reference_seconds = time_fastest_call(reference_metric, *arrays)
        print_row(
            name,
            f"{len(arrays[0]):,}",
            f"{reference_seconds:.1f}",
            f"{reference_seconds / seconds:,.0f}",
            f"{abs(value - expected):.0e}",
        )


def format_bit_strings(bits):
    """Return an Arrow array of strings such as "0110", from [rows, bit_count] booleans."""
    characters = bits.view(np.uint8) + ord("0")
    return pa.array(characters.view(f"S{bits.shape[1]}")[:, 0]).cast(pa.string())


def generate_log(row_count, bit_count, noise_scale):
    """Return a synthetic log, whose messages are the signs of noisy linear projections."""
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(row_count, FEATURE_COUNT)).astype(np.float32)
    logits = observations @ rng.normal(size=(FEATURE_COUNT, bit_count)).astype(np.float32)
    sent = logits + noise_scale * rng.standard_normal(logits.shape, np.float32) > 0
    received = sent ^ (rng.random(sent.shape, np.float32) < FLIP_PROBABILITY)
    episodes, steps = np.divmod(np.arange(row_count), EPISODE_LENGTH)
    columns = {
        "sent": format_bit_strings(sent),
        "received": format_bit_strings(received),
        "action": logits[:, :ACTION_COUNT].argmax(axis=1),
        "episode": episodes,
        "step": steps,
        "reward": -np.square(observations[:, 0]),
    }
    for index in range(FEATURE_COUNT):
        columns[f"obs_{index}"] = observations[:, index].copy()
    return pa.table(columns)


def measure_large_logs(directory):
    cases = [
        (10**6, 16, 0.2, "parquet"),
        (10**6, 16, 0.2, "csv"),
        (10**7, 16, 0.2, "parquet"),
        (10**6, 20, 0.75, "parquet"),
    ]
    for row_count, bit_count, noise_scale, file_format in cases:
        output_directory = make_output_path(directory)
        log_path = output_directory.with_suffix(f".{file_format}")
        table = generate_log(row_count, bit_count, noise_scale)
        TABLE_WRITERS[file_format](table, log_path)
        distinct_count = len(table["sent"].unique())
        del table
        command = measure_bitspeak("analyze", log_path, "--out", output_directory, interval=0.05)
        report_mb = (output_directory / "report.html").stat().st_size / BYTES_PER_MB
        print_row(
            file_format,
            f"{row_count:,}",
            f"{distinct_count:,}",
            f"{command.seconds:.1f}",
            f"{command.peak_mb:,.0f}",
            f"{report_mb:.1f}",
        )


def measure_false_positives(_directory):
    """Measure how often the permutation test rejects when the labels are random."""
    rng = np.random.default_rng(1)
    rejection_count = 0
    for seed in range(LANGUAGE_COUNT):
        messages = np.unique(rng.random((rng.integers(30, 300), 12)) < 0.3, axis=0)
        labels = rng.choice(5, len(messages), p=rng.dirichlet([3] * 5))
        if metrics.permutation_test(messages, labels, seed=seed).p <= SIGNIFICANCE_LEVEL:
            rejection_count += 1
    print_row(
        f"Permutation test on {LANGUAGE_COUNT} languages with random labels",
        f"rejects {rejection_count / LANGUAGE_COUNT:.1%} at {SIGNIFICANCE_LEVEL}",
    )


if __name__ == "__main__":
    run_parts(
        emlangkit=compare_with_emlangkit,
        large=measure_large_logs,
        false_positives=measure_false_positives,
    )
