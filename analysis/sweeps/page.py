"""A sweep's HTML page, with tables and figures that can go into a paper."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from analysis.formatting import choose_score_decimals
from analysis.plots.sweeps import MAX_SERIES, plot_contrast, plot_learning_curves
from analysis.report.rendering import SavedFigure, embed_figures, render_template
from analysis.report.tables import save_table
from analysis.sweeps.cells import AS_TRAINED, Row, get_cell_name, get_limits
from analysis.sweeps.contrasts import (
    SCORE_PREFIXES,
    Contrast,
    compute_contrasts,
    group_rows_by_team,
)
from analysis.sweeps.curves import read_cell_curves
from analysis.sweeps.tables import tabulate_cells, tabulate_contrast
from bitspeak_core.run_directory.layout import RunDirectory

Json = dict[str, Any]

# Limits of the page. The tables' files are never truncated.
MAX_FIGURES = 150
MAX_FIGURE_PARTS = 6  # the number of figures among which one plot's series may be split
MAX_FIGURE_BYTES = 6_000_000
MAX_CELL_ROWS = 5000
MAX_CONTRAST_ROWS = 100
MAX_FILE_NAME_LENGTH = 120


class SweepPage:
    """Builds a sweep's page once, and tracks its size limits while doing so.

    Args:
        directory: the sweep's output directory.
        rows: the rows of results.csv.
        varied_keys: the keys of the varied settings.
        no_op_label: the display name of the `still` baseline.
    """

    def __init__(
        self, directory: Path, rows: Sequence[Row], varied_keys: Sequence[str], no_op_label: str
    ) -> None:
        self._directory = directory
        self._rows = rows
        self._varied_keys = varied_keys
        self._baseline_labels = {"return_still": no_op_label, "return_random": "acting at random"}
        self._rows_by_team = group_rows_by_team([row for row in rows if not row["error"]])
        self._file_names: set[str] = set()
        self._remaining_bytes = MAX_FIGURE_BYTES
        self._figure_count = 0
        self._is_truncated = False

    def build_page(self, cells: Sequence[Json], totals: Row, description: str) -> str:
        """Save the tables and figures in the sweep's directory, and return the page's HTML.

        Args:
            cells: the summaries from `summarize_cells`.
            totals: the number of `runs`, the errors of those that `failed`, and `notes`.
            description: sentences on the settings that all runs have in common.
        """
        (self._directory / "tables").mkdir(exist_ok=True)
        (self._directory / "figures").mkdir(exist_ok=True)
        cells_name = self._reserve_file_name("cells")
        save_table(self._directory / "tables" / cells_name, *tabulate_cells(cells))
        learning_figures = self._embed_figures(list(self._create_learning_figures()))
        contrasts = compute_contrasts(self._rows, self._varied_keys)
        sections = [self._build_section(contrast) for contrast in contrasts]
        return render_template(
            "sweep.html",
            name=self._directory.resolve().name,
            totals=totals,
            description=description,
            decimals=choose_score_decimals(cell["mean"] for cell in cells),
            no_op_label=self._baseline_labels["return_still"],
            cells=cells[:MAX_CELL_ROWS],
            run_links=self._get_run_links(),
            learning_figures=learning_figures,
            sections=sections,
            is_truncated=self._is_truncated or len(cells) > MAX_CELL_ROWS,
        )

    def _reserve_file_name(self, description: str, team: str = "") -> str:
        """Return a unique, portable file name. It includes `team` if there are several teams."""
        if len(self._rows_by_team) > 1:
            description = f"{team}-{description}"
        name = re.sub(r"[^a-z0-9_]+", "-", description.lower()).strip("-")[:MAX_FILE_NAME_LENGTH]
        if name in self._file_names:
            name += f"-{len(self._file_names)}"
        self._file_names.add(name)
        return name

    def _embed_figures(self, figures: Sequence[SavedFigure]) -> list[Json]:
        entries, self._remaining_bytes = embed_figures(
            figures, self._directory, self._remaining_bytes
        )
        return entries

    def _split_series[T](
        self, series: Mapping[str, T], file_name: str
    ) -> Iterator[tuple[Path, dict[str, T]]]:
        """Split `series` evenly among figures, and yield each figure's stem and series."""
        if not series:
            return
        part_count = math.ceil(len(series) / MAX_SERIES)
        part_size = math.ceil(len(series) / part_count)
        for number, part in enumerate(batched(series.items(), part_size, strict=False), start=1):
            if number > MAX_FIGURE_PARTS or self._figure_count == MAX_FIGURES:
                self._is_truncated = True
                return
            self._figure_count += 1
            part_name = file_name if number == 1 else f"{file_name}-part-{number}"
            yield self._directory / "figures" / part_name, dict(part)

    def _get_constant_baselines(self, team: str) -> dict[str, float]:
        """Return the baseline returns that are the same in every run, by label."""
        baselines = {}
        for key, label in self._baseline_labels.items():
            values = {row[key] for row in self._rows_by_team[team]}
            if len(values) == 1 and None not in values:
                baselines[label] = values.pop()
        return baselines

    def _get_run_links(self) -> dict[str, dict[int, str]]:
        """Return the relative path of each run's report, or else directory, by cell and seed."""
        links: dict[str, dict[int, str]] = defaultdict(dict)
        for row in self._rows:
            report = RunDirectory(self._directory / row["run"]).report
            link = f"{row['run']}/"
            if report.exists():
                link += report.name
            links[get_cell_name(row, self._varied_keys)][row["seed"]] = link
        return links

    def _create_learning_figures(self) -> Iterator[SavedFigure]:
        for team, rows in self._rows_by_team.items():
            limits = get_limits(rows, "return_mean")
            rows_by_cell = defaultdict[str, list[Row]](list)
            for row in rows:
                if row["eval_fault"] == AS_TRAINED:
                    rows_by_cell[get_cell_name(row, self._varied_keys)].append(row)
            file_name = self._reserve_file_name("learning", team)
            for stem, part in self._split_series(rows_by_cell, file_name):
                curves = {}
                policy_names = set()
                for cell, cell_rows in part.items():
                    result = read_cell_curves(self._directory, cell_rows, limits)
                    if result is not None:
                        policy_name, curves[cell] = result
                        policy_names.add(policy_name)
                if not curves:
                    continue
                y_label = f"Mean return of {' or '.join(sorted(policy_names))}"
                plot_learning_curves(stem, curves, self._get_constant_baselines(team), y_label)
                title = f"Team {team}"
                if len(part) < len(rows_by_cell):
                    title += f", {len(part)} of the {len(rows_by_cell)} cells"
                caption = "Each seed, and the mean with its 95% interval while all seeds train."
                yield SavedFigure(stem, title, caption)

    def _build_section(self, contrast: Contrast) -> Json:
        """Save a contrast's table and figures, and return their template context."""
        description = contrast.measure
        if contrast.setting:
            description += f"-by-{contrast.setting}"
        file_name = self._reserve_file_name(description, contrast.team)
        text_rows, csv_rows = tabulate_contrast(contrast)
        save_table(self._directory / "tables" / file_name, text_rows, csv_rows)
        if len(csv_rows) > MAX_CONTRAST_ROWS:
            self._is_truncated = True
        figures = list(self._create_contrast_figures(contrast, file_name))
        return {
            "team": contrast.team,
            "measure": contrast.label,
            "setting": contrast.axis,
            "file_name": file_name,
            "text_rows": text_rows[: MAX_CONTRAST_ROWS + 1],  # the first is the header
            "figures": self._embed_figures(figures),
        }

    def _create_contrast_figures(self, contrast: Contrast, file_name: str) -> Iterator[SavedFigure]:
        # If nothing is varied, the figure has one point, which is useful only for a task score.
        if not contrast.setting and not contrast.measure.startswith(SCORE_PREFIXES):
            return
        title = contrast.label
        if contrast.setting:
            title += f" against {contrast.axis}"
        baselines = {}
        if contrast.measure == "return_mean":
            baselines = self._get_constant_baselines(contrast.team)
        for stem, part in self._split_series(contrast.series, file_name):
            plot_contrast(stem, contrast._replace(series=part), baselines)
            caption = "Each seed, beside the mean and its 95% interval."
            if len(part) > 1:
                caption += " Series are offset horizontally."
            yield SavedFigure(stem, title, caption)
