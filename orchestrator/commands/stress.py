"""`bitspeak stress`: measure a trained pair's robustness to channel faults."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from analysis.plots.stress import plot_stress
from analysis.statistics.intervals import (
    compute_mean_interval,
    compute_paired_interval,
    get_return_limits,
)
from bitspeak_core.arrays import Floats
from bitspeak_core.config.env_names import describe_still_baseline, format_env_name
from bitspeak_core.config.schema import Settings
from bitspeak_core.csv_format import format_csv_table
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.kinds import FAULT_CLASSES
from bitspeak_core.plugins.pickling import EnvArgument, convert_env_to_spec, get_parent_directory
from bitspeak_core.run_directory.layout import PathLike
from bitspeak_core.run_directory.outputs import claim_output_directory
from orchestrator.evaluation.saved_pair import SavedPair
from orchestrator.processes.services import Services
from orchestrator.processes.session import SessionClient
from orchestrator.progress import Progress
from orchestrator.runs.configuration import merge_overrides
from protos.message_space import MessageSpace

# Thresholds on the lower confidence bound of a loss of return. Each is a fraction of the loss
# under `shuffle`, which is the value of the messages.
NEGLIGIBLE_FRACTION = 0.001  # above it, a bit matters
BREAKING_FRACTION = 0.1  # above it, a fault breaks the communication
SINGLE_BIT_KIND = "one bit"


class StressCase(NamedTuple):
    """One fault to evaluate under. For SINGLE_BIT_KIND, `strength` is the masked bit's index."""

    kind: str
    strength: float
    spec: str


def stress(
    run: PathLike,
    *,
    env: EnvArgument | None = None,
    settings: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    allow: Sequence[str] = (),
    trust_code: bool = False,
    services: Services | None = None,
    progress: bool = True,
    **addresses: Any,
) -> dict[str, Any]:
    """Evaluate a saved pair under each fault at increasing strength, and with each bit masked.

    Each fault is applied to one team at a time, after any that were active at the run's end.

    Args:
        run: the run directory.
        env: another environment to evaluate in: a name, or a class or function that creates one.
        settings: settings to override, by dotted key, as for `eval`.
        episodes: the number of episodes under each fault. The default is the run's.
        seed: selects the episodes.
        out: a new or empty output directory. By default, one is created in the run directory.
        allow: the user code that may run, each as `file.py:name` or `module:name`. It may also
            give the new location of a run's code.
        trust_code: allow any code that the run names.
        services: running services to reuse. By default, new ones are started.
        progress: print progress to standard error.
        **addresses: `env_server`, `observer`, `explorer` and `tls`, as for `Services`.

    Returns:
        What `--json` prints. `csv` and `figure` are the paths of the complete results. In `teams`,
        each team has `return_mean` with no added fault; `shuffle`, the return lost with shuffled
        messages; `breaking`, the weakest fault of each kind that loses over a tenth of that;
        `bits_that_matter`; and `still`, the return of that scripted baseline.
    """
    progress_bar = Progress(progress)
    overrides = merge_overrides(
        settings,
        env=convert_env_to_spec(env, get_parent_directory(run)),
        **{"record.episodes": episodes},
    )
    pair = SavedPair(run, progress_bar, overrides, allow, seed)
    if "record.baseline_episodes" in overrides:
        raise BadInput("record.baseline_episodes has no effect on stress. Use --episodes")
    services_context = pair.acquire_services(services, trust_code, addresses)

    with claim_output_directory(out, pair.run_directory.path / "stress") as directory:
        with progress_bar, services_context as active_services:
            evaluate_cases = partial(_evaluate_cases, pair, progress_bar)
            rows, still_returns = pair.run_in_session(active_services, evaluate_cases)
        (directory / "stress.csv").write_text(format_csv_table(rows), encoding="utf-8")
        still_label = describe_still_baseline(pair.settings.env)
        plot_stress(
            directory / "stress", rows, pair.settings.message_space, still_returns, still_label
        )
    return {
        "run": str(pair.run_directory.path),
        "env": pair.settings.env,
        "env_args": pair.settings.env_args,
        **pair.settings.message_summary,
        "faults": pair.faults,
        "teams": {
            team: _summarize_team(rows, team) | {"still": still_return}
            for team, still_return in still_returns.items()
        },
        "csv": str(directory / "stress.csv"),
        "figure": str(directory / "stress.png"),
        "notes": progress_bar.notes,
    }


def _generate_cases(space: MessageSpace) -> Iterator[StressCase]:
    yield StressCase("none", 0, "none")
    for kind, fault_class in FAULT_CLASSES.items():
        for strength, argument in fault_class.strengths(space).items():
            yield StressCase(kind, strength, f"{kind}:{argument}")
    yield StressCase("shuffle", 1, "shuffle")
    for bit_index in range(space.length):
        yield StressCase(SINGLE_BIT_KIND, bit_index, f"mask:{bit_index}")


def _evaluate_cases(
    pair: SavedPair, progress: Progress, session: SessionClient
) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """Return the rows of stress.csv, and each team's mean return under the script `still`."""
    cases = list(_generate_cases(pair.settings.message_space))
    pair.load_weights(session)
    evaluator = pair.create_evaluator(session)
    teams = evaluator.learning_teams
    reference = evaluator.run_episodes(pair.faults)
    rows: list[dict[str, Any]] = []
    for team in teams:
        returns_by_case = []
        for case in cases:
            evaluations = evaluator.run_episodes(pair.faults, team_faults={team: case.spec})
            returns_by_case.append(evaluations[team].returns)
            completed_count = len(rows) + len(returns_by_case)
            progress.update("stressing", completed_count, len(cases) * len(teams), case.spec)
        rows += _generate_rows(pair.settings, team, cases, returns_by_case, reference[team].returns)
    still_returns = {
        team: evaluator.run_episodes(pair.faults, scripts={team: "still"})[team].mean_return
        for team in teams
    }
    return rows, still_returns


def _generate_rows(
    settings: Settings,
    team: str,
    cases: Sequence[StressCase],
    returns_by_case: Sequence[Floats],
    reference_returns: Floats,
) -> Iterator[dict[str, Any]]:
    """Yield one team's row of stress.csv for each case.

    Args:
        settings: the settings of the evaluation.
        team: the team that the faults were applied to.
        cases: the faults.
        returns_by_case: for each case, [episodes] the team's returns.
        reference_returns: [episodes] its returns on the same episodes with no added fault.
    """
    pooled_returns = np.concatenate(returns_by_case)
    limits = get_return_limits(settings.env, team)
    for case, returns in zip(cases, returns_by_case, strict=True):
        mean, low, high = compute_mean_interval(returns, limits, pooled_returns)
        comparison_count = settings.message_space.length if case.kind == SINGLE_BIT_KIND else 1
        loss = compute_paired_interval(reference_returns, returns, limits, comparison_count)
        yield {
            "team": team,
            "kind": case.kind,
            "strength": case.strength,
            "fault": case.spec,
            "return_mean": mean,
            "low": low,
            "high": high,
            "episodes": len(returns),
            "lost": loss.mean,
            "lost_low": loss.low,
            "lost_high": loss.high,
            "world": format_env_name(*settings.task),
        }


def _summarize_team(rows: list[dict[str, Any]], team: str) -> dict[str, Any]:
    team_rows = [row for row in rows if row["team"] == team]
    row_by_kind = {row["kind"]: row for row in team_rows}
    shuffle_row = row_by_kind["shuffle"]
    message_value = abs(shuffle_row["lost"])
    significant_bit_rows = []
    weakest_breaking: dict[str, dict[str, Any]] = {}
    for row in team_rows:
        min_loss = row["lost_low"] or 0
        if row["kind"] == SINGLE_BIT_KIND:
            if min_loss > NEGLIGIBLE_FRACTION * message_value:
                significant_bit_rows.append(row)
        elif row["kind"] != "shuffle" and min_loss > BREAKING_FRACTION * message_value:
            entry = {"fault": row["fault"], "return_mean": row["return_mean"]}
            weakest_breaking.setdefault(row["kind"], entry)
    significant_bit_rows.sort(key=lambda row: -row["lost"])
    return {
        "return_mean": row_by_kind["none"]["return_mean"],
        "shuffle": {key: shuffle_row[key] for key in ("lost", "lost_low", "lost_high")},
        "breaking": list(weakest_breaking.values()),
        "bits_that_matter": [
            {
                "bit": row["strength"],
                "lost": row["lost"],
                "low": row["lost_low"],
                "high": row["lost_high"],
            }
            for row in significant_bit_rows
        ],
    }
