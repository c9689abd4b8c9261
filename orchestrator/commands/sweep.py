"""`bitspeak sweep`: train a grid of settings over many seeds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from analysis.commands.analyze import analyze
from analysis.language.metric_registry import METRICS
from analysis.statistics.intervals import (
    UNIT_LIMITS,
    Limits,
    get_difference_limits,
    get_return_limits,
)
from analysis.sweeps.cells import AS_TRAINED, get_cell_name, summarize_cells
from analysis.sweeps.page import SweepPage
from bitspeak_core.config.env_names import GAMES, describe_still_baseline, format_env_name
from bitspeak_core.config.schema import Settings
from bitspeak_core.csv_format import format_csv_table
from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.pickling import convert_env_to_spec, get_parent_directory
from bitspeak_core.run_directory.layout import PathLike, RunDirectory
from orchestrator.progress import Progress
from orchestrator.runs.configuration import merge_overrides
from orchestrator.runs.inspection import EnvInspector
from orchestrator.sweeps.cluster import check_cluster_options
from orchestrator.sweeps.differences import find_differences
from orchestrator.sweeps.grid import GridCell, SweepGrid
from orchestrator.sweeps.notes import collect_sweep_notes
from orchestrator.sweeps.runner import SweepRunner, compute_fingerprint
from orchestrator.sweeps.worker import PlannedRun, RunResult

BASELINES = ("untrained", "start", "full_sight", "shuffle", "still", "random")
# The others were measured under the run's own faults, so they do not apply under an `eval_fault`.
CHANNEL_INDEPENDENT_BASELINES = ("full_sight", "still", "random")
MAX_LISTED_TICK_COUNTS = 8


def sweep(
    vary: Mapping[str, Sequence[Any] | np.ndarray] | None = None,
    *,
    seeds: int | None = None,
    eval_fault: str | Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    from_run: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    report: bool = False,
    allow: Sequence[str] = (),
    trust_code: bool = False,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Train every combination of the varied settings with each seed, and summarize the results.

    Repeating the call skips the finished runs and resumes the others.

    Args:
        vary: the values of each varied setting, by dotted key, such as {"bits": [4, 8]}.
        seeds: the number of seeds for each cell of the grid. The default is 5.
        eval_fault: fault specs. Each run is also evaluated under each of them.
        workers: the number of concurrent runs on this machine.
        scheduler: the address of a Dask scheduler, to use in place of local workers.
        out: a new directory, or that of an earlier call to continue.
        from_run: a run whose weights every run starts from, or a sweep whose runs are matched by
            seed.
        settings: settings for every run, by dotted key.
        config: a TOML file of settings for every run.
        report: also write each run's own report.
        allow: the user code that may run, each as `file.py:name` or `module:name`. It may also
            give the new location of a run's code.
        trust_code: allow any code that the run names.
        progress: print progress to standard error.
        **options: those options of `train` that are settings, such as `env`, `bits` and `fault`.
            `seed` is the first seed.

    Returns:
        What `--json` prints: `cells`, the statistics over seeds; `differences`, each resolved
        setting that differs between cells, with its value in each; the paths `folder`, `results`
        (a CSV file) and `page`; the counts `runs` and `skipped`; `failed`, each failed run's error;
        and `notes`.
    """
    check_cluster_options(workers, scheduler)
    options["env"] = convert_env_to_spec(options.get("env"), get_parent_directory(out))
    parent = None if from_run is None else str(from_run)
    overrides = merge_overrides(settings, parent=parent, **options)
    eval_faults = [eval_fault] if isinstance(eval_fault, str) else eval_fault
    varied_values = _normalize_vary(vary or {}, out)
    grid = SweepGrid(
        overrides=overrides,
        config=config,
        vary=varied_values,
        seed_count=seeds,
        eval_faults=eval_faults,
        allow=allow,
        trust_code=trust_code,
        report=report,
    )
    with EnvInspector() as inspector:
        cell_plans = list(grid.plan_runs(inspector))

    fingerprint = compute_fingerprint(overrides, config, varied_values, seeds, eval_faults)
    directory = Path(out or Path("runs", f"sweep-{fingerprint[:8]}")).expanduser()
    runner = SweepRunner(directory, [plan for _, plan in cell_plans])
    run_entries = [
        {"name": plan.name, "seed": plan.settings.seed, "cell": cell} for cell, plan in cell_plans
    ]
    with runner.lock_directory({"runs": run_entries}), Progress(progress) as progress_bar:
        runner.run(workers, scheduler, progress_bar)
        if report:
            _write_missing_reports(runner, progress_bar)
        return _write_results(runner, cell_plans, progress_bar)


def _normalize_vary(
    vary: Mapping[str, Sequence[Any] | np.ndarray], out: PathLike | None
) -> dict[str, Any]:
    """Return `vary` with each array as a list, and each environment as a spec."""
    normalized = {}
    for key, values in vary.items():
        normalized[key] = values.tolist() if isinstance(values, np.ndarray) else values
        if isinstance(normalized[key], str):
            raise BadInput(f"vary must give a list of values for {key}, got the string {values!r}")
    if "env" in normalized:
        normalized["env"] = [
            convert_env_to_spec(env, get_parent_directory(out))
            if callable(env) or isinstance(env, str)
            else env
            for env in normalized["env"]
        ]
    return normalized


def _write_missing_reports(runner: SweepRunner, progress: Progress) -> None:
    """Write the report of each run that an earlier call finished without one."""
    for name, result in runner.results.items():
        run = RunDirectory(runner.get_run_directory(name))
        if "error" not in result and not run.report.exists():
            progress.update("writing the report of", 0, 1, name)
            analyze(run.path)


def _write_results(
    runner: SweepRunner, cell_plans: Sequence[tuple[GridCell, PlannedRun]], progress: Progress
) -> dict[str, Any]:
    """Write results.csv and report.html, and return the command's result."""
    rows: list[dict[str, Any]] = []
    for cell, plan in cell_plans:
        rows += _generate_rows(cell, plan, runner.results[plan.name])
    first_cell, _ = cell_plans[0]
    varied_keys = list(first_cell)
    cells = summarize_cells(rows, varied_keys)
    csv_rows = [{key: value for key, value in row.items() if key != "limits"} for row in rows]
    results_path = runner.write_file("results.csv", format_csv_table(csv_rows))

    progress.update("writing the page", len(cell_plans), len(cell_plans))
    first_seed = cell_plans[0][1].settings.seed
    run_names = {
        get_cell_name(cell, varied_keys): plan.name
        for cell, plan in cell_plans
        if plan.settings.seed == first_seed
    }
    totals = runner.get_totals() | {
        "notes": collect_sweep_notes(runner),
        "differences": find_differences(runner, run_names),
    }
    run_settings = [plan.settings for _, plan in cell_plans]
    page = SweepPage(runner.directory, rows, varied_keys, _get_still_label(run_settings))
    html = page.build_page(cells, totals, _describe_common_settings(run_settings))
    page_path = runner.write_file("report.html", html)
    return totals | {"cells": cells, "results": str(results_path), "page": str(page_path)}


def _get_still_label(run_settings: Sequence[Settings]) -> str:
    """Return the environments' label for the baseline `still`, or a generic one if they differ."""
    labels = {describe_still_baseline(settings.env) for settings in run_settings}
    return labels.pop() if len(labels) == 1 else describe_still_baseline("")


def _describe_common_settings(run_settings: Sequence[Settings]) -> str:
    """Return the environment and message space, each if all runs share it, and the run lengths."""
    env_names = {format_env_name(*settings.task) for settings in run_settings}
    message_spaces = {str(settings.message_space) for settings in run_settings}
    description = ""
    for values in (env_names, message_spaces):
        if len(values) == 1:
            description += f"{values.pop()}. "
    tick_counts = sorted({settings.ticks for settings in run_settings})
    lengths = " or ".join(f"{ticks:,}" for ticks in tick_counts[:MAX_LISTED_TICK_COUNTS])
    if any(settings.learning.stop_early for settings in run_settings):
        lengths = f"Up to {lengths}"
    return f"{description}{lengths} ticks. "


def _generate_rows(cell: GridCell, plan: PlannedRun, result: RunResult) -> Iterator[dict[str, Any]]:
    """Yield a run's row for each evaluation and team. A failed run has one row, with its error."""
    evaluations = result.get("evaluations", {AS_TRAINED: {"": {}}})
    for eval_fault, teams in evaluations.items():
        for team_name, team in teams.items():
            baselines = evaluations[AS_TRAINED][team_name].get("baselines", {})
            if eval_fault != AS_TRAINED:
                baselines = {name: baselines.get(name) for name in CHANNEL_INDEPENDENT_BASELINES}
            yield {
                **cell,
                "seed": plan.settings.seed,
                "team": team_name,
                "eval_fault": eval_fault,
                **_get_team_columns(team, baselines),
                "run": f"runs/{plan.name}",
                "train_seconds": result.get("train_seconds"),
                "error": result.get("error"),
                "limits": _get_limits(plan, team_name, team),
            }


def _get_team_columns(team: Mapping[str, Any], baselines: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns that come from a team's summary, in the order of results.csv."""
    columns = {key: team.get(key) for key in ("return_mean", "return_std", "episodes", *METRICS)}
    for name in BASELINES:
        columns[f"return_{name}"] = baselines.get(name)
    for key, mean in team.get("info", {}).items():
        columns[f"info.{key}"] = mean
    for name, value in team.get("custom_metrics", {}).items():
        columns[f"custom.{name}"] = value
    columns |= _get_held_out_columns(team)
    columns |= _get_cross_play_columns(team)
    if "mean_length" in team:
        columns["mean_length"] = team["mean_length"]
    for script, mean in team.get("against", {}).items():
        columns[f"return_against_{script}"] = mean
    if team.get("return_range"):
        columns["return_least"], columns["return_most"] = team["return_range"]
    for key in ("learned", "messages", "limit"):
        columns[key] = team.get("verdict", {}).get(key)
    return columns


def _get_limits(plan: PlannedRun, team_name: str, team: Mapping[str, Any]) -> dict[str, Limits]:
    """Return the bounds that a row's columns cannot exceed. A user's `info` has none."""
    limits = {"return_mean": get_return_limits(plan.settings.env, team_name)}
    if plan.settings.env in GAMES:
        limits["held_out.gap"] = get_difference_limits(UNIT_LIMITS)
        for key in team.get("info", {}):  # the accuracy of each attribute
            limits[f"info.{key}"] = UNIT_LIMITS
            limits[f"held_out.info.{key}"] = UNIT_LIMITS
    return limits | dict(team.get("limits", {}))


def _get_cross_play_columns(team: Mapping[str, Any]) -> dict[str, float]:
    if "cross_play" not in team:
        return {}
    return {
        "cross_play.worst": team["cross_play"]["worst"],
        "cross_play.worst_retest": team["cross_play"]["worst_retest"]["return_mean"],
    }


def _get_held_out_columns(team: Mapping[str, Any]) -> dict[str, float]:
    held_out = team.get("held_out")
    if not held_out:
        return {}
    columns = {f"held_out.{key}": held_out[key] for key in ("return_mean", "gap", "items")}
    for key, mean in held_out["info"].items():
        columns[f"held_out.info.{key}"] = mean
    return columns
