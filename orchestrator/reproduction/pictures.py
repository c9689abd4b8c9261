"""Builders of the paper's figures, each of which shows one seed's runs."""

from collections.abc import Callable, Mapping
from pathlib import Path

from analysis.io.sources import LogSource
from analysis.language.analysis_results import compute_reward_by_step
from analysis.language.language import Language
from analysis.plots.language import UNTRAINED_LABEL, plot_reward_curves
from analysis.report.rendering import SavedFigure
from analysis.report.report_figures import create_hamming_figure, create_heatmap_figure
from orchestrator.reproduction.building_blocks import FigureBuilder, Runs, Stage


def rewards(
    title: str, stages: Mapping[str, Stage], untrained: Stage | None = None
) -> FigureBuilder:
    """Return the builder of a plot of the mean reward at each step of an episode.

    Args:
        title: the figure's title.
        stages: by legend label, the stages whose final evaluations are plotted.
        untrained: a stage whose evaluation before training is also plotted.
    """

    def build_figure(runs: Runs, stem: Path) -> SavedFigure:
        logs = {
            label: LogSource(runs.get_run_directory(stage)).read_teams()
            for label, stage in stages.items()
        }
        if untrained:
            source = LogSource(runs.get_run_directory(untrained))
            logs[UNTRAINED_LABEL] = source.read_auxiliary_log("untrained")
        curves = {label: compute_reward_by_step(teams["agent"]) for label, teams in logs.items()}
        plot_reward_curves(stem, {label: curve for label, curve in curves.items() if curve})
        return SavedFigure(stem, title, "The band is the standard deviation over episodes.")

    return build_figure


def heatmap(title: str, stage: Stage) -> FigureBuilder:
    """Return the builder of a heatmap of the action given the message."""
    return _make_language_figure_builder(title, stage, create_heatmap_figure)


def hamming_matrix(title: str, stage: Stage) -> FigureBuilder:
    """Return the builder of a matrix of mean Hamming distances between the actions' messages."""
    return _make_language_figure_builder(title, stage, create_hamming_figure)


def _make_language_figure_builder(
    title: str, stage: Stage, create_figure: Callable[[Path, Language], SavedFigure]
) -> FigureBuilder:
    def build_figure(runs: Runs, stem: Path) -> SavedFigure:
        record = LogSource(runs.get_run_directory(stage)).read_teams()["agent"]
        language = Language(record, 0, resampled=False)
        return create_figure(stem, language)._replace(title=title)

    return build_figure
