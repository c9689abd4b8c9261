"""Notes for the reader of a sweep's results: small held-out sets, and training techniques."""

from collections.abc import Iterator
from itertools import chain

from analysis.report.techniques import list_training_techniques
from analysis.statistics.verdict import FEW_ITEMS_WARNING, MIN_RELIABLE_ITEMS
from analysis.sweeps.cells import AS_TRAINED
from orchestrator.sweeps.runner import SweepRunner


def collect_sweep_notes(runner: SweepRunner) -> list[str]:
    """Return the notes that apply to the successful runs of a finished sweep."""
    run_names = [name for name in runner.planned_runs if "error" not in runner.results[name]]
    if not run_names:
        return []
    return [*_describe_few_items(runner, run_names), *_describe_techniques(runner, run_names)]


def _describe_few_items(runner: SweepRunner, run_names: list[str]) -> Iterator[str]:
    item_counts = [
        team["held_out"]["items"]
        for name in run_names
        for team in runner.results[name]["evaluations"][AS_TRAINED].values()
        if "held_out" in team
    ]
    if item_counts and min(item_counts) < MIN_RELIABLE_ITEMS:
        yield (
            f"Held-out figures rest on as few as {min(item_counts)} items, the same for every "
            f"seed. {FEW_ITEMS_WARNING} Vary env_args.split_seed too."
        )


def _describe_techniques(runner: SweepRunner, run_names: list[str]) -> Iterator[str]:
    """Yield notes on the training techniques of one seed's runs."""
    first_seed = runner.planned_runs[run_names[0]].settings.seed
    techniques_by_run = [
        list_training_techniques(runner.planned_runs[name].settings)
        for name in run_names
        if runner.planned_runs[name].settings.seed == first_seed
    ]
    in_all_runs = []
    in_some_runs = []
    for technique in dict.fromkeys(chain.from_iterable(techniques_by_run)):
        if all(technique in techniques for techniques in techniques_by_run):
            in_all_runs.append(technique)
        else:
            in_some_runs.append(technique)
    if in_all_runs:
        yield f"These training techniques shape the language in all runs: {'; '.join(in_all_runs)}."
    if in_some_runs:
        yield (
            f"These training techniques shape the language in some runs: {'; '.join(in_some_runs)}."
        )
