"""Returns on the particle environments. Parts: simple, paper, faults, tag, spread, ablation."""

import pandas as pd

import bitspeak
from benchmarks.common import format_median_range, make_output_path, print_row, run_parts, run_sweep

ABLATIONS = {
    "Nothing": {},
    "No critic": {"critic.enabled": False, "explorer.centre": False},
    "No advantage normalisation": {"critic.normalise": False},
    "No batch normalisation of logits": {"observer.normalise": False},
    "No logit noise": {"observer.noise": 0},
    "A surrogate temperature of 1": {"observer.sharpness": 1},
    "A 64-64 Explorer": {"explorer.hidden": [64, 64]},
    "Default initialisation and learning rate for the Explorer": {
        "explorer.start_scale": 1,
        "explorer.rate_scale": 1,
    },
    "No lag": {"learning.lag": 0},
}


def print_median_row(label, values, digits=2):
    print_row(label, format_median_range(values, digits))


def measure_simple(directory):
    all_runs = run_sweep(directory / "widths", {"bits": [2, 4, 8, 16, 64]}, seeds=10)
    for bits, runs in all_runs.groupby("bits"):
        print_median_row(f"`simple`, {bits} bits, 10 seeds", runs.return_mean, 3)
    runs = run_sweep(directory / "budget", seeds=10, ticks=750, settings={"worlds.count": 10})
    print_median_row("`simple`, 8 bits, 7,500 environment steps, 10 seeds", runs.return_mean)


def measure_paper_preset(directory):
    runs = run_sweep(directory / "paper", seeds=10, preset="paper")
    print_median_row("`simple`, 8 bits, `paper` preset, 10 seeds", runs.return_mean, 1)


def measure_faults(directory):
    source_sweep = directory / "16"
    source_runs = run_sweep(source_sweep, bits=16, seeds=10)
    masked_runs = run_sweep(
        directory / "masks", {"fault": ["mask:8-15", "mask:4-15"]}, from_run=source_sweep
    )
    for fault, runs in masked_runs.groupby("fault"):
        print_median_row(f"16 bits, `{fault}`, at its onset", runs.return_start)
        print_median_row(f"16 bits, `{fault}`, 300 ticks later", runs.return_mean)

    clean_runs = run_sweep(
        directory / "8", seeds=10, eval_fault=["flip:0.2", "shuffle", "mask:0-7"]
    )
    for fault, runs in clean_runs.groupby("eval_fault"):
        print_median_row(f"8 bits, evaluated under `{fault}`", runs.return_mean)
    runs = run_sweep(directory / "finetuned", from_run=directory / "8", fault="flip:0.2")
    print_median_row("8 bits, fine-tuned for 300 ticks under `flip:0.2`", runs.return_mean)
    runs = run_sweep(directory / "noisy", seeds=10, fault="flip:0.2")
    print_median_row("8 bits, trained under `flip:0.2`", runs.return_mean)

    scheduled_sweep = directory / "scheduled"
    (run,) = run_sweep(scheduled_sweep, seeds=1, bits=16, fault="mask:4-15@500..").itertuples()
    curve = pd.read_csv(scheduled_sweep / run.run / "metrics.csv").set_index("tick").return_mean
    points = ", ".join(f"{curve[tick]:.1f} at {tick}" for tick in (500, 525, 550, 600))
    print_row("16 bits, `mask:4-15@500..`, seed 0", f"{run.return_mean:.2f}; in training {points}")

    runs = run_sweep(
        directory / "reset", from_run=source_sweep, freeze="observer", reset="explorer", seeds=5
    )
    print_median_row("A reset Explorer, before training, 5 seeds", runs.return_start, 1)
    percent_worse = 100 * (runs.return_mean / source_runs.return_mean[:5] - 1)
    print_median_row("A reset Explorer, trained, % worse than the source pair", percent_worse)


def print_changed_messages(source_sweep, target_sweep, runs):
    """Print how many messages of both a source run and its target run have a different action."""
    changed_count = 0
    common_count = 0
    for run in runs.itertuples():
        source_run = next(source_sweep.glob(f"runs/*seed={run.seed}"))
        for team in bitspeak.compare(source_run, target_sweep / run.run)["teams"].values():
            changed_count += team["changed"]
            common_count += team["common"]
    print_row("Shared messages whose action changed", f"{changed_count} of {common_count}")


def measure_tag(directory):
    source_sweep = directory / "simple"
    run_sweep(source_sweep, bits=16, seeds=5)
    cases = {
        "from scratch": {"bits": 16},
        "with the Explorer of `simple` frozen": {"from_run": source_sweep, "freeze": "explorer"},
    }
    for label, options in cases.items():
        target_sweep = make_output_path(directory)
        runs = run_sweep(target_sweep, env="simple_tag", seeds=5, **options)
        adversaries = runs[runs.team == "adversary"]
        prey = runs[runs.team == "agent"]
        print_median_row(
            f"Adversaries against `random`, {label}", adversaries.return_against_random, 1
        )
        print_median_row(f"Prey against `chase`, {label}", prey.return_against_chase, 1)
        if "freeze" in options:
            print_changed_messages(source_sweep, target_sweep, prey)


def measure_spread(directory):
    runs = run_sweep(directory / "spread", env="simple_spread", bits=16, seeds=4)
    print_median_row("`simple_spread`, 16 bits, 4 seeds", runs.return_mean, 1)


def measure_ablations(directory):
    for label, settings in ABLATIONS.items():
        runs = run_sweep(
            make_output_path(directory), settings=settings, seeds=4, eval_fault="flip:0.2"
        )
        clean_runs = runs[runs.eval_fault == "as trained"]
        noisy_runs = runs[runs.eval_fault == "flip:0.2"]
        medians = clean_runs[["vocabulary", "entropy_bits", "topsim", "posdis"]].median().round(2)
        print_row(
            label,
            format_median_range(clean_runs.return_mean),
            format_median_range(noisy_runs.return_mean),
            *(f"{median:g}" for median in medians),
        )


if __name__ == "__main__":
    run_parts(
        simple=measure_simple,
        paper=measure_paper_preset,
        faults=measure_faults,
        tag=measure_tag,
        spread=measure_spread,
        ablation=measure_ablations,
    )
