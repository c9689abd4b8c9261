"""`bitspeak reproduce`: run published experiments over many seeds, and test their claims."""

import itertools
import math
import runpy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from analysis.report.rendering import render_template
from bitspeak_core.config.parsing import apply_overrides, flatten_config, parse_settings
from bitspeak_core.config.unused import check_settings_used
from bitspeak_core.csv_format import format_csv_table
from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.plugins.loading import add_error_context, check_code_exists
from bitspeak_core.run_directory.layout import PathLike
from orchestrator.progress import Progress
from orchestrator.reproduction import judging
from orchestrator.reproduction.building_blocks import (
    Claim,
    Experiment,
    Runs,
    Stage,
    format_run_name,
)
from orchestrator.reproduction.classics import CLASSICS
from orchestrator.reproduction.paper import EXPERIMENTS, PAPER_EXPERIMENTS
from orchestrator.runs.configuration import (
    RunRequest,
    build_settings,
    list_code_specs,
    load_new_run_items,
)
from orchestrator.runs.inspection import EnvInspector
from orchestrator.runs.provenance import RESULT_NEUTRAL_PREFIXES, compute_provenance
from orchestrator.sweeps.cluster import check_cluster_options
from orchestrator.sweeps.differences import Differences, find_differences
from orchestrator.sweeps.notes import collect_sweep_notes
from orchestrator.sweeps.runner import SweepRunner, check_run_count, compute_fingerprint
from orchestrator.sweeps.worker import PlannedRun

BASE_EPOCHS = 300  # the paper's epochs that a preset's default `ticks` correspond to
MAX_SCALE = 100
REPRODUCTION_PRESETS = ("paper", "default")
# The settings that the user cannot override in any experiment.
FIXED_KEYS = {"env", "bits", "symbols", "preset", "seed", "ticks", "parent"}


def reproduce(
    experiments: str | Sequence[str] = (),
    *,
    preset: str | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    scale: float = 1.0,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Run experiments, test their claims, and write a page with tables and figures.

    With `scale` or `settings`, or with fewer `seeds` than an experiment declares, its claims are
    reported as "not tested".

    Args:
        experiments: each is the name of one of the paper's experiments or of a classic, or a
            file.py that defines `experiment()`. The default is the paper's five.
        preset: `default` or `paper`. By default, the paper's experiments run under both.
        seeds: the number of seeds. The default is the most that any experiment declares.
        workers: the number of concurrent runs on this machine.
        scheduler: the address of a Dask scheduler, to use in place of local workers.
        out: a new directory, or that of an earlier call to continue.
        scale: multiplies every run's ticks.
        settings: overrides for every run, by dotted key.
        progress: print progress to standard error.

    Returns:
        What `--json` prints: `claims`, with each one's verdict; `presets`; `changed`, the
        overrides; `differences`, by experiment and preset the settings that differ between stages;
        the paths `folder`, `results` (a CSV file) and `page`; the counts `runs` and `skipped`;
        `failed`, each failed run's error; and `notes`.
    """
    check_cluster_options(workers, scheduler)
    if not 0 < scale <= MAX_SCALE:
        raise BadInput(f"--scale must be above 0 and at most {MAX_SCALE}, got {scale}")
    selected = _load_experiments([experiments] if isinstance(experiments, str) else experiments)
    presets = _select_presets(selected, preset)
    if seeds is None:
        seeds = max(experiment.seeds for experiment in selected.values())
    overrides = flatten_config(settings or {})
    stages = _add_parent_stages(
        stage for experiment in selected.values() for stage in experiment.stages
    )
    _check_stages(stages, overrides)
    check_run_count(len(stages) * len(presets) * seeds)

    fingerprint = compute_fingerprint(list(selected), presets, seeds, scale, overrides)
    directory = Path(out or Path("runs", f"reproduce-{fingerprint[:8]}")).expanduser()
    plans: dict[str, PlannedRun] = {}
    with EnvInspector() as inspector:
        for preset_name, seed, stage in itertools.product(presets, range(seeds), stages):
            common_config = {"preset": preset_name, "seed": seed} | overrides
            plan = _plan_run(stage, common_config, scale, directory, plans, inspector)
            plans[plan.name] = plan
    check_settings_used(overrides, (plan.settings for plan in plans.values()))

    changes = dict(overrides)
    if scale != 1:
        changes["scale"] = scale
    runner = SweepRunner(directory, list(plans.values()))
    with runner.lock_directory({"runs": []}), Progress(progress) as progress_bar:
        runner.run(workers, scheduler, progress_bar)
        progress_bar.update("writing the page", len(plans), len(plans))
        return _write_results(runner, selected, presets, seeds, changes)


def _load_experiments(arguments: Sequence[str]) -> dict[str, Experiment]:
    """Return the experiments that `arguments` name: built-in ones first, then the user's files."""
    factories = EXPERIMENTS | CLASSICS
    paths = [Path(argument).expanduser() for argument in arguments if argument.endswith(".py")]
    names = [
        argument.lower().replace("_", "-") for argument in arguments if not argument.endswith(".py")
    ]
    for name in names:
        if name not in factories:
            raise BadInput(f"there is no experiment '{name}'. {format_suggestion(name, factories)}")
    if not arguments:
        names = list(PAPER_EXPERIMENTS)
    user_experiments = {f"{path.stem}.py": _load_experiment_file(path) for path in paths}
    builtin_experiments = {name: factory() for name, factory in factories.items() if name in names}
    return builtin_experiments | user_experiments


def _load_experiment_file(path: Path) -> Experiment:
    spec = f"{path}:experiment"
    check_code_exists(spec)
    with add_error_context(spec):
        factory = runpy.run_path(str(path)).get("experiment", lambda: None)
        experiment = factory()
    if not isinstance(experiment, Experiment):
        raise BadInput(f"{path} needs a function experiment() that returns an Experiment")
    return experiment


def _are_all_from_paper(experiments: Mapping[str, Experiment]) -> bool:
    return experiments.keys() <= EXPERIMENTS.keys()


def _select_presets(experiments: Mapping[str, Experiment], preset: str | None) -> list[str]:
    """Return the presets to run under. Only the paper's experiments can use the paper's."""
    if preset:
        presets: list[str] = [parse_settings({"preset": preset}).preset]
        if presets[0] not in REPRODUCTION_PRESETS:
            raise BadInput(f"--preset must be {' or '.join(REPRODUCTION_PRESETS)}, got '{preset}'")
    elif _are_all_from_paper(experiments):
        presets = list(REPRODUCTION_PRESETS)
    else:
        presets = ["default"]
    uses_paper = any(name in EXPERIMENTS for name in experiments) or presets != ["default"]
    if uses_paper and not _are_all_from_paper(experiments):
        raise BadInput(
            "the paper's experiments and its preset cannot be combined with other experiments. "
            "Run them separately"
        )
    return presets


def _add_parent_stages(stages: Iterable[Stage]) -> list[Stage]:
    """Return `stages` and their ancestors, each once and after its parent."""
    ordered: list[Stage] = []
    for stage in stages:
        if stage.parent:
            ordered += _add_parent_stages([stage.parent])
        ordered.append(stage)
    return list(dict.fromkeys(ordered))


def _check_stages(stages: Sequence[Stage], overrides: Mapping[str, Any]) -> None:
    """Raise BadInput if two stages share a name, or `overrides` set a key that a stage sets."""
    names = [stage.name for stage in stages]
    for name in names:
        if names.count(name) > 1:
            raise BadInput(
                f"two stages are named '{name}'. Rename one, or run their experiments separately"
            )
    stage_keys = {key for stage in stages for key in (*stage.settings, *stage.under_paper)}
    conflicting_keys = overrides.keys() & (FIXED_KEYS | stage_keys)
    if conflicting_keys:
        raise BadInput(
            f"the experiments set {', '.join(sorted(conflicting_keys))}. "
            "For other values, use sweep"
        )


def _plan_run(
    stage: Stage,
    common_config: Mapping[str, Any],
    scale: float,
    directory: Path,
    earlier_plans: Mapping[str, PlannedRun],
    inspector: EnvInspector,
) -> PlannedRun:
    """Return the run of one stage.

    Args:
        stage: the stage to run.
        common_config: the `preset`, the `seed` and the user's overrides.
        scale: multiplies the run's ticks.
        directory: the command's output directory.
        earlier_plans: the runs that are already planned, by name, with this stage's parent.
        inspector: describes the stage's environment, if its preset depends on that.
    """
    preset = common_config["preset"]
    seed = common_config["seed"]
    overrides = {"record.logs": [], **common_config, **stage.settings}
    if preset == "paper":
        overrides |= stage.under_paper
    parent_name = None
    parent_settings = None
    if stage.parent:
        parent_name = format_run_name(preset, stage.parent, seed)
        parent_settings = earlier_plans[parent_name].settings
        overrides["parent"] = str(directory / "runs" / parent_name)
    request = RunRequest(overrides, parent=parent_settings)
    items = load_new_run_items(request.settings, overrides, None, Progress(enabled=False))
    evaluation_faults = (options.get("fault") for options in stage.evaluations.values())
    allowed_code = list_code_specs(overrides)
    for fault in evaluation_faults:
        allowed_code += list_code_specs({"fault": fault})
    settings = request.resolve(inspector.bind(allowed_code, items)).settings
    log_names = sorted({*settings.record.logs, *stage.logs})
    settings = apply_overrides(settings, {"record.logs": log_names})

    ticks: float = settings.ticks
    if stage.epochs:
        ticks = build_settings({"preset": preset}).ticks * stage.epochs / BASE_EPOCHS
    if stage.epochs or scale != 1:
        settings = apply_overrides(settings, {"ticks": math.ceil(ticks * scale)})

    return PlannedRun(
        name=format_run_name(preset, stage, seed),
        settings=settings,
        provenance=compute_provenance(settings, items=items),
        allowed_code=tuple(allowed_code),
        evaluations=stage.evaluations,
        parent_name=parent_name,
        items=items,
    )


def _write_results(
    runner: SweepRunner,
    experiments: Mapping[str, Experiment],
    presets: list[str],
    seed_count: int,
    changes: dict[str, Any],
) -> dict[str, Any]:
    """Test the claims, write the tables, figures and page, and return the command's result."""
    directory = runner.directory
    runs_by_preset = {
        preset: [Runs(runner, preset, seed) for seed in range(seed_count)] for preset in presets
    }
    (directory / "tables").mkdir(exist_ok=True)
    (directory / "figures").mkdir(exist_ok=True)
    sections = [
        judging.build_section(name, experiment, runs_by_preset, directory)
        for name, experiment in experiments.items()
    ]

    differences = {
        name: _find_stage_differences(runner, experiment, presets)
        for name, experiment in experiments.items()
    }

    unique_claims = {
        (claim.number, claim.text): claim
        for experiment in experiments.values()
        for claim in experiment.claims
    }
    claim_results = []
    for claim in unique_claims.values():
        deviations = _list_deviations(claim, experiments.values(), seed_count, changes)
        claim_results.append(judging.evaluate_claim(claim, runs_by_preset, deviations))
    judging.save_claims(directory / "tables" / "claims", claim_results)

    totals = runner.get_totals() | {"notes": collect_sweep_notes(runner)}
    page = render_template(
        "reproduction.html",
        sections=sections,
        differences=list(differences.values()),
        claims=claim_results,
        presets=presets,
        seeds=seed_count,
        of_paper=_are_all_from_paper(experiments),
        totals=totals,
        changed=", ".join(f"{key}={value}" for key, value in changes.items()),
    )
    rows = [row for section in sections for table in section["tables"] for row in table["rows"]]
    results_path = runner.write_file("results.csv", format_csv_table(rows))
    page_path = runner.write_file("report.html", page)
    return totals | {
        "presets": presets,
        "claims": claim_results,
        "changed": changes,
        "differences": differences,
        "results": str(results_path),
        "page": str(page_path),
    }


def _find_stage_differences(
    runner: SweepRunner, experiment: Experiment, presets: Sequence[str]
) -> dict[str, Differences]:
    """Return, by preset, the resolved settings that differ between the experiment's stages."""
    return {
        preset: find_differences(
            runner, {stage.name: format_run_name(preset, stage, 0) for stage in experiment.stages}
        )
        for preset in presets
    }


def _list_deviations(
    claim: Claim, experiments: Iterable[Experiment], seed_count: int, changes: Mapping[str, Any]
) -> list[str]:
    """Return the ways in which the runs differ from those that `claim` was declared with."""
    deviations = [
        f"{key}={value}"
        for key, value in changes.items()
        if not key.startswith(RESULT_NEUTRAL_PREFIXES)
    ]
    declared_seed_count = min(
        experiment.seeds
        for experiment in experiments
        for other in experiment.claims
        if (other.number, other.text) == (claim.number, claim.text)
    )
    if seed_count < declared_seed_count:
        deviations.append(f"{seed_count} of {declared_seed_count} seeds")
    return deviations
