"""The types with which an experiment is declared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from analysis.commands.analyze import analyze
from analysis.commands.compare import compare
from analysis.io.sources import LogSource
from analysis.metrics import Undefined
from analysis.record import TeamRecord
from analysis.report.rendering import SavedFigure
from analysis.statistics.intervals import UNLIMITED, Limits
from analysis.sweeps.cells import AS_TRAINED
from orchestrator.sweeps.runner import SweepRunner


@dataclass(frozen=True, eq=False)
class Stage:
    """A training configuration, which is run once for each preset and seed.

    Experiments that use the same `Stage` object share its runs.

    Attributes:
        name: part of each run's name.
        settings: overrides, by dotted key.
        parent: the stage whose weights initialize this one.
        epochs: the length in the paper's epochs. A preset's default run on `simple` counts as 300.
        under_paper: further overrides for the `paper` preset.
        evaluations: by label, the options of further evaluations.
        logs: the entries of `record.logs` that the measures and figures read.
    """

    name: str
    settings: Mapping[str, Any]
    parent: Stage | None = None
    epochs: int | None = None
    under_paper: Mapping[str, Any] = field(default_factory=dict)
    evaluations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    logs: Sequence[str] = ()


class Runs:
    """The runs of one preset and seed. A query about a failed run raises `Undefined`.

    Attributes:
        compare: returns each team's comparison of a stage's language with its parent's.
        analyze: returns each team's analysis of a stage.
        log: returns each team's rows in a stage's final evaluation.
    """

    def __init__(self, runner: SweepRunner, preset: str, seed: int) -> None:
        self._runner = runner
        self._preset = preset
        self.seed = seed
        self.compare = cache(self._compare_with_parent)
        self.analyze = cache(self._analyze_run)
        self.log = cache(self._read_log)

    def _get_successful_run_name(self, stage: Stage) -> str:
        run_name = format_run_name(self._preset, stage, self.seed)
        if "error" in self._runner.results[run_name]:
            raise Undefined(f"{run_name} failed")
        return run_name

    def get_run_directory(self, stage: Stage) -> Path:
        return self._runner.get_run_directory(self._get_successful_run_name(stage))

    def team(self, stage: Stage, team: str = "agent", evaluation: str = AS_TRAINED) -> Any:
        """Return a team's summary and language metrics. With only one team, `team` is ignored."""
        result = self._runner.results[self._get_successful_run_name(stage)]
        teams = result["evaluations"][evaluation]
        return teams[team] if len(teams) > 1 else next(iter(teams.values()))

    def _compare_with_parent(self, stage: Stage) -> Any:
        parent_directory = self.get_run_directory(stage.parent or stage)
        return compare(parent_directory, self.get_run_directory(stage))["teams"]

    def _analyze_run(self, stage: Stage) -> Any:
        return analyze(self.get_run_directory(stage), report=False)["teams"]

    def _read_log(self, stage: Stage) -> dict[str, TeamRecord]:
        return LogSource(self.get_run_directory(stage)).read_teams()


def format_run_name(preset: str, stage: Stage, seed: int) -> str:
    return f"{preset}-{stage.name}-seed={seed}"


# Computes one number from the runs of one seed.
Measure = Callable[[Runs], float | None]
# Saves a figure of one seed's runs, given a path without a suffix.
FigureBuilder = Callable[[Runs, Path], SavedFigure]


class Row(NamedTuple):
    """A table row, which shows a measure's mean over seeds and its interval."""

    label: str
    paper: float | None  # the reference value, from the source that `Table.reference` names
    measure: Measure
    limits: Limits = UNLIMITED  # the measure's minimum and maximum


class Table(NamedTuple):
    """A table of results. It is also plotted if it has `still` or `unit`."""

    name: str
    title: str
    rows: Sequence[Row]
    digits: int = 2  # decimal places
    still: Measure | None = None  # in a table of returns, the baseline of standing still
    limits: Limits = UNLIMITED  # the default for the rows
    unit: str = ""  # the label of the plot's axis
    known: Mapping[str, float] = {}  # by label, constant values to show with the rows
    reference: str = "the paper"  # the heading of the `Row.paper` column


class Claim(NamedTuple):
    """A hypothesis, which holds if the interval of every part is above 0."""

    number: str  # the claim's identifier
    text: str
    parts: Mapping[str, Measure]
    limits: Mapping[str, Limits] = {}  # by part, for those that are bounded


class Experiment(NamedTuple):
    """The stages to run, and the tables, claims and figures to compute from them."""

    title: str
    stages: Sequence[Stage]
    tables: Sequence[Table]
    claims: Sequence[Claim]
    figures: Sequence[FigureBuilder] = ()
    source: str = ""  # the citation of the original experiment
    differences: str = ""  # between the original setup and this one
    seeds: int = 5  # the default of --seeds
