"""The `bitspeak analyze` command."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute as pc

from analysis.io.conversations import build_delivery_table
from analysis.io.sources import ColumnMap, LogSource
from analysis.language.analysis_results import TeamAnalysis, analyze_team
from analysis.language.language import Language
from analysis.metrics.distances import TopsimOptions
from analysis.population.analysis_results import analyze_population
from analysis.report import summary_text
from analysis.statistics.intervals import UNLIMITED, compute_mean_interval, get_return_limits
from analysis.statistics.training_curve import TrainingEpisodes, read_training_episodes
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import PathLike
from bitspeak_core.run_directory.log_schema import CRITIC, PLAY_MODES
from bitspeak_core.run_directory.outputs import check_writable, claim_output_directory


class _OutputPaths(NamedTuple):
    final_directory: Path  # where report.html ends up
    staging_directory: Path  # where it is written
    files_directory: Path  # where analysis.json and the figures are written


def analyze(
    run_or_log: PathLike,
    *,
    ticks: str | None = None,
    observer: int | None = None,
    bits: int | None = None,
    columns: ColumnMap | None = None,
    eos: int | str | None = None,
    cut: bool = True,
    split: str | None = None,
    one_hot: bool = True,
    categorical: str | Sequence[str] = (),
    pool: int | None = None,
    message_distance: str = "auto",
    observation_distance: str = "auto",
    all_pairs: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    report: bool = True,
) -> dict[str, Any]:
    """Measure each team's language, write the report, and return what `--json` prints.

    Args:
        run_or_log: a run directory, whose greedy evaluation is read, or a log from any tool.
        ticks: a range of training ticks to read instead, such as "100..200".
        observer: in a population, the index of the Observer to analyze. The default is the first.
        bits: the message width, to which leading zeros are restored.
        columns: the file's column name for a role, as in {"message": "word"}.
        eos: the end-of-sequence symbol.
        cut: whether to remove `eos` and everything after it from each message.
        split: how a message's text divides into symbols: "characters", "words" or "none".
        one_hot: whether one-hot observation columns are read as one attribute.
        categorical: the names of numeric features that are attributes.
        pool: the maximum number of features to which each observed array is average-pooled.
        message_distance: the distance between messages in topographic similarity (topsim).
        observation_distance: the distance between observations in topsim.
        all_pairs: whether topsim uses every pair of rows, identical ones too, as EGG does.
        seed: the seed of all resampling and shuffling.
        out: the output directory.
        report: whether to write the HTML report. If false and `out` is None, nothing is written.
    """
    if seed < 0:
        raise BadInput(f"the seed cannot be negative, got {seed}")
    topsim_options = TopsimOptions.from_names(message_distance, observation_distance, all_pairs)
    source = LogSource(
        run_or_log,
        ticks=ticks,
        bits=bits,
        columns=columns,
        eos=eos,
        cut=cut,
        one_hot=one_hot,
        observer=observer,
        categorical=categorical,
        split=split,
        pool=pool,
    )
    if not report and out is None:
        teams = _analyze_teams(source, topsim_options, seed, for_report=False)
        return _build_result(source, teams)

    has_default_options = (
        not (columns or observer or categorical or split or pool)
        and eos is None
        and one_hot
        and topsim_options == TopsimOptions()
        and seed == 0
    )
    with _open_output(source, out, has_default_options) as paths:
        teams = _analyze_teams(source, topsim_options, seed, for_report=report)
        result = _build_result(source, teams)
        paths.files_directory.mkdir(exist_ok=True)
        if report:
            # Imported here, so that a call without a report does not wait for matplotlib.
            from analysis.report.page import write_report

            page_path = paths.staging_directory / "report.html"
            write_report(source, teams, page_path, paths.files_directory)
            result["report"] = str(paths.final_directory / "report.html")
        text = json.dumps(result, indent=2, allow_nan=False)
        (paths.files_directory / "analysis.json").write_text(text, encoding="utf-8")
    return result


def _build_result(source: LogSource, teams: dict[str, TeamAnalysis]) -> dict[str, Any]:
    return {
        "source": str(source.path),
        "read": source.description,
        "teams": {name: team.results for name, team in teams.items()},
        "notes": source.notes,
        "report": None,
    }


def _analyze_teams(
    source: LogSource, topsim_options: TopsimOptions, seed: int, for_report: bool
) -> dict[str, TeamAnalysis]:
    records = source.read_teams()
    untrained_records = source.read_auxiliary_log("untrained")
    deliveries = build_delivery_table(source.table)
    training_episodes = _read_training_if_needed(source, for_report)
    teams = {}
    for name, record in records.items():
        greedy_record = record.select_greedy_rows()
        if not len(greedy_record):
            source.add_note(f"Team {name} took every step at random, so it has no language.")
            continue
        if greedy_record.observations is None and topsim_options != TopsimOptions():
            raise BadInput(f"{source.path} has no observations, so no topsim option applies to it")
        language = Language(greedy_record, seed, distances=topsim_options)
        untrained_record = untrained_records.get(name)
        episodes = None
        if name in training_episodes:
            episodes = training_episodes[name].select_ticks(source.tick_range)
        team_deliveries = deliveries
        if deliveries:
            team_deliveries = deliveries.filter(pc.field("team") == name)

        results = analyze_team(record, language, untrained_record)
        if source.tick_range:
            results |= _summarize_training(source, name, episodes)
        else:
            results |= _summarize_evaluation(source, name)
        results |= analyze_population(source, name, team_deliveries, episodes)
        teams[name] = TeamAnalysis(
            record=record,
            language=language,
            untrained=untrained_record,
            training=episodes,
            results=results,
            deliveries=team_deliveries or None,
        )
    if not teams:
        raise BadInput(f"ε-greedy chose every step in {source.description}. Try later ticks")
    return teams


def _read_training_if_needed(source: LogSource, for_report: bool) -> dict[str, TrainingEpisodes]:
    """Return each team's training episodes, if the run logged them and the analysis uses them."""
    if source.run is None or source.settings is None:
        return {}
    is_needed = for_report or source.tick_range or source.settings.population.replace_every
    if is_needed and source.run.has_complete_log("train"):
        return read_training_episodes(source.run)
    return {}


def _summarize_evaluation(source: LogSource, team: str) -> dict[str, Any]:
    """Return the team's performance in the evaluation, as sentences (`play`) and a `verdict`."""
    summary = _get_team_summary(source, team) or {}
    results: dict[str, Any] = {"play": []}
    if "baselines" in summary:
        results["play"] = summary_text.describe_evaluation(summary, source.summary["env"])
    if "verdict" in summary:
        results["verdict"] = summary["verdict"]
    return results


def _summarize_training(
    source: LogSource, team: str, episodes: TrainingEpisodes | None
) -> dict[str, Any]:
    """Return the pair's mean return in `episodes` (`training`), and as sentences (`play`)."""
    if episodes is None:
        return {"play": []}
    returns = episodes.returns[episodes.rollout_modes != PLAY_MODES[CRITIC]]
    if not len(returns):
        return {"play": []}
    limits = get_return_limits(source.settings.env, team) if source.settings else UNLIMITED
    training = compute_mean_interval(returns, limits)._asdict()
    training["episodes"] = len(returns)
    sentences = summary_text.describe_training(training, _get_team_summary(source, team))
    return {"training": training, "play": sentences}


def _get_team_summary(source: LogSource, team: str) -> Any:
    return source.summary.get("teams", {}).get(team)


@contextmanager
def _open_output(
    source: LogSource, out: PathLike | None, has_default_options: bool
) -> Iterator[_OutputPaths]:
    """Yield the paths to write to.

    Only a run's default report is ever replaced, and only by a complete one with default options.
    Any other analysis gets a new directory.
    """
    if not source.run or out is not None or source.tick_range or not has_default_options:
        with claim_output_directory(out, _get_default_output_directory(source)) as directory:
            yield _OutputPaths(directory, staging_directory=directory, files_directory=directory)
        return
    check_writable(source.path, "Try --out DIR, or --no-report")
    with tempfile.TemporaryDirectory(prefix=".analysis-", dir=source.path) as temporary_directory:
        staging_directory = Path(temporary_directory)
        yield _OutputPaths(source.path, staging_directory, staging_directory / "analysis")
        for path in sorted(staging_directory.rglob("*")):
            target = source.path / path.relative_to(staging_directory)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            else:
                path.replace(target)


def _get_default_output_directory(source: LogSource) -> Path:
    if not source.run:
        stem = Path(source.path.resolve().name.removesuffix(".gz")).stem
        return Path(f"{stem}-analysis")
    return source.path / ("analysis-of-training" if source.tick_range else "analysis-with-options")
