"""Writing the report of a run or a log: its page, figures and lexicons."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from analysis.io.files import open_parquet_dataset
from analysis.io.sources import LogSource
from analysis.language.analysis_results import TeamAnalysis
from analysis.language.language import Language
from analysis.population.links import build_transcript
from analysis.population.report_figures import plot_population_figures
from analysis.population.summary_text import describe_population
from analysis.record import TeamRecord
from analysis.report.labels import METRIC_LABELS
from analysis.report.lexicons import LEXICON_COLUMNS, tabulate_lexicon
from analysis.report.rendering import embed_figures, render_template, take_within_budget
from analysis.report.report_figures import create_language_figures, create_training_figures
from analysis.report.summary_text import describe_language
from analysis.report.techniques import list_training_techniques
from analysis.report.viewer.episodes import (
    StepEncoder,
    encode_record_episodes,
    encode_run_episodes,
    select_episodes,
)
from bitspeak_core.csv_format import format_csv_rows
from bitspeak_core.run_directory.outputs import get_team_file_name

Json = dict[str, Any]

# Limits for all teams together, which keep the page under 3 MB.
MAX_LEXICON_BYTES = 400_000
MAX_VIEWER_BYTES = 500_000
MAX_FIGURE_BYTES = 1_500_000
LEXICON_FILE_NAMES = {"sent": "lexicon.csv", "received": "lexicon-received.csv"}
RECOVERY_NOTE_PREFIXES = ("Restored", "Recovering")


def write_report(
    source: LogSource, teams: Mapping[str, TeamAnalysis], page_path: Path, files_directory: Path
) -> None:
    """Write the HTML page, and each team's figures and complete lexicons.

    Args:
        source: the run or log that was analyzed.
        teams: each team's analysis, by name.
        page_path: the HTML file to write.
        files_directory: gets a subdirectory per team. It must be under the page's directory.
    """
    probes = source.read_auxiliary_log("probe")
    remaining_bytes = MAX_FIGURE_BYTES
    sections = []
    for index, (name, team) in enumerate(teams.items()):
        directory = files_directory / get_team_file_name(name, index)
        directory.mkdir(exist_ok=True)
        figures = [
            *create_training_figures(
                directory, source, name, team.training, probes.get(name), team.language
            ),
            *plot_population_figures(directory, team.results),
            *create_language_figures(directory, team),
        ]
        figure_entries, remaining_bytes = embed_figures(figures, page_path.parent, remaining_bytes)
        script_data = {
            "lexicons": _write_lexicons(team, directory, MAX_LEXICON_BYTES // len(teams)),
            "viewer": _encode_episodes(source, name, team.record, MAX_VIEWER_BYTES // len(teams)),
        }
        sections.append(
            {
                "name": name,
                "summary": [
                    *team.results["play"],
                    *describe_population(team.results),
                    *describe_language(team.results),
                ],
                "figures": figure_entries,
                "results": team.results,
                "transcript": build_transcript(team.deliveries) if team.deliveries else [],
                "action_words": team.record.action_words,
                "script_data": script_data,
                "episode_count": _count_episodes(team.record),
                "directory": directory.relative_to(page_path.parent).as_posix(),
            }
        )
    html = render_template(
        "report.html",
        source=source,
        teams=sections,
        techniques=list_training_techniques(source.settings) if source.settings else None,
        notes=_collect_notes(source),
        metric_labels=METRIC_LABELS,
    )
    page_path.write_text(html, encoding="utf-8")


def _collect_notes(source: LogSource) -> list[str]:
    # A crash recovery changes none of the run's results. Its other notes may bear on them.
    run_notes = [
        note
        for note in source.summary.get("notes", [])
        if not note.startswith(RECOVERY_NOTE_PREFIXES)
    ]
    return list(dict.fromkeys([*source.notes, *run_notes]))


def _count_episodes(record: TeamRecord) -> int:
    return 0 if record.episodes is None else len(np.unique(record.episodes))


def _write_lexicons(team: TeamAnalysis, directory: Path, max_bytes: int) -> dict[str, Json]:
    """Write the lexicon of sent messages as CSV, and that of received ones if they may differ.

    Returns:
        For each lexicon, the `rows` that fit in the page, the `total` row count and its `file`.
    """
    languages = {"sent": team.language}
    record = team.language.record
    channel = team.results["channel"] or {}
    error_rates = channel.get("error_rates")
    may_differ = not error_rates or any(error_rates)
    if record.received and may_differ:
        received_record = replace(record, sent=record.received)
        languages["received"] = Language(received_record, team.language.seed, resampled=False)
    lexicons: dict[str, Json] = {}
    for name, language in languages.items():
        rows = tabulate_lexicon(language)
        file_name = LEXICON_FILE_NAMES[name]
        csv_text = format_csv_rows([LEXICON_COLUMNS, *rows])
        (directory / file_name).write_text(csv_text, encoding="utf-8")
        lexicons[name] = {
            "rows": take_within_budget(rows, max_bytes // len(languages)),
            "total": len(rows),
            "file": file_name,
        }
    return lexicons


def _encode_episodes(source: LogSource, team: str, record: TeamRecord, max_bytes: int) -> Json:
    """Return the episode viewer's data. A bitspeak log has more detail than `record` holds."""
    is_bitspeak_log = bool(source.run or source.summary)
    if not is_bitspeak_log or record.episodes is None:
        episodes = encode_record_episodes(record, max_bytes)
        return {"is_bits": record.sent.is_bits, "episodes": list(episodes)}
    row_filter = (pc.field("team") == team) & pc.field("episode").isin(select_episodes(record))
    if source.tick_range:
        row_filter &= source.tick_filter
    rows = open_parquet_dataset(source.log_path).to_table(filter=row_filter)
    encoder = StepEncoder(rows.schema, team, source.settings)
    is_training = bool(source.run and source.tick_range)
    episodes = encode_run_episodes(rows, encoder, max_bytes, is_training=is_training)
    return {"is_bits": encoder.is_bits, "episodes": list(episodes)}
