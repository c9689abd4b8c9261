"""The `bitspeak export` command."""

import json
import re
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from analysis.io import cells
from analysis.io.conversations import CONVERSATION_COLUMNS, LIST_SEPARATOR
from analysis.io.files import open_parquet_dataset
from analysis.io.sources import LogSource, add_path_to_errors
from analysis.record import TeamRecord
from bitspeak_core.csv_format import FORMULA_PREFIXES
from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import shorten_spec
from bitspeak_core.run_directory.layout import PathLike
from bitspeak_core.run_directory.observations import SYMBOLS_METADATA_KEY
from bitspeak_core.run_directory.outputs import check_writable, get_team_file_name
from protos.message_space import END_SYMBOL

FORMAT_BY_SUFFIX = {".csv": "csv", ".jsonl": "elcc"}
CSV_BATCH_SIZE = 2**12
NAME_COLUMNS = ("team", "agent", "speakers")  # hold names that the environment chose
FileWriter = Callable[[BinaryIO], int]  # writes one file, and returns its number of rows


def export(
    run: PathLike, *, out: PathLike, format: str | None = None, ticks: str | None = None
) -> dict[str, Any]:
    """Write a run's greedy evaluation for other tools, and return what `--json` prints.

    Args:
        run: a run directory.
        out: the file to write, which must not exist.
        format: "csv" has every column of the log. "elcc" has a JSON array of the sent symbols for
            each episode, and a metadata file; each of several teams gets a corpus, with the team's
            name before the suffix. If None, `out` must end in .csv or .jsonl.
        ticks: a range of training ticks to write instead, such as "100..200".
    """
    format = (format or FORMAT_BY_SUFFIX.get(Path(out).suffix.lower(), "")).lower()
    if format not in FORMAT_BY_SUFFIX.values():
        problem = f"there is no format '{format}'" if format else f"{out} names no format"
        raise BadInput(f"{problem}. Give --format csv or elcc")
    source = LogSource(run, ticks)
    path = Path(out).expanduser()
    # ELCC keeps each corpus.jsonl in a separate directory. Files with other names may share one.
    metadata_path = path.with_name(f"{path.stem}.metadata.json".removeprefix("corpus."))
    writers: dict[Path, FileWriter]
    if format == "csv":
        if not source.log_path.is_dir():
            raise BadInput(f"{run} is not a run directory, or the --out of an eval")
        writers = {path: partial(_write_csv, source)}
    else:
        writers = _create_elcc_writers(source, path, metadata_path)
    row_counts = _write_files(writers, path.parent)
    row_counts.pop(str(metadata_path), None)
    return {
        "source": str(source.path),
        "format": format,
        "files": row_counts,
        "metadata": str(metadata_path) if format == "elcc" else None,
    }


def _write_files(writers: dict[Path, FileWriter], directory: Path) -> dict[str, int]:
    """Run each writer for its path in `directory`, and return each path's row count."""
    for target in writers:
        if target.exists():
            raise BadInput(f"{target} already exists. Give --out a new name, or another directory")
    directory.mkdir(parents=True, exist_ok=True)
    check_writable(directory, "Give another --out")
    row_counts = {}
    # A partial log would look complete, so the files are renamed only once all are written.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=directory) as staging_directory:
        for target, write_file in writers.items():
            with Path(staging_directory, target.name).open("wb") as file:
                row_counts[str(target)] = write_file(file)
        for target in writers:
            Path(staging_directory, target.name).rename(target)
    return row_counts


def _create_elcc_writers(
    source: LogSource, path: Path, metadata_path: Path
) -> dict[Path, FileWriter]:
    """Return a writer for each team's corpus, and one for the metadata."""
    teams = source.read_sent_messages()
    writers: dict[Path, FileWriter] = {}
    file_names = {}
    for index, (name, record) in enumerate(teams.items()):
        corpus_path = path
        if len(teams) > 1:
            corpus_path = path.with_stem(f"{path.stem}-{get_team_file_name(name, index)}")
        writers[corpus_path] = partial(_write_corpus, record, _get_end_symbol(source, record))
        file_names[name] = corpus_path.name
    metadata_text = json.dumps(_build_metadata(source, teams, file_names), indent=2)
    writers[metadata_path] = lambda file: file.write(metadata_text.encode())
    return writers


def _get_end_symbol(source: LogSource, record: TeamRecord) -> int | None:
    """Return the symbol that follows each message in a corpus, or None if none is needed."""
    message_space = (source.table.schema.metadata or {}).get(SYMBOLS_METADATA_KEY, b"")
    if message_space.startswith(b"up to"):  # the run has variable-length messages
        return END_SYMBOL
    if record.sent.is_fixed_length or record.episodes is None:
        return None
    if END_SYMBOL not in record.sent.table:
        return END_SYMBOL
    return max(int(record.sent.table.max()) + 1, len(record.sent.alphabet))


def _list_observers(source: LogSource, team: str) -> list[int] | None:
    """Return the index of the Observer that sent each line of a population's corpus."""
    if not (source.run or source.summary) or "observer" not in source.table.column_names:
        return None
    message_rows = source.table.filter((pc.field("team") == team) & pc.field("sent").is_valid())
    episodes = message_rows.group_by("episode").aggregate([("observer", "min")]).sort_by("episode")
    return list(episodes["observer_min"].to_pylist())


def _write_corpus(record: TeamRecord, end_symbol: int | None, file: BinaryIO) -> int:
    """Write a line per episode, ordered by step and then agent, or else a line per message."""
    episodes = np.arange(len(record)) if record.episodes is None else record.episodes
    sort_keys = [key for key in (record.agents, record.steps, episodes) if key is not None]
    order = np.lexsort(sort_keys)
    suffix = [] if end_symbol is None else [end_symbol]
    message_texts = [", ".join(map(str, message + suffix)) for message in record.sent.to_lists()]
    episode_starts = np.flatnonzero(np.diff(episodes[order])) + 1
    codes_by_episode = np.split(record.sent.codes[order], episode_starts)
    for codes in codes_by_episode:
        texts = [message_texts[code] for code in codes.tolist()]
        file.write(f"[{', '.join(filter(None, texts))}]\n".encode())
    return len(codes_by_episode)


def _build_metadata(
    source: LogSource, teams: dict[str, TeamRecord], file_names: dict[str, str]
) -> dict[str, Any]:
    corpora = {
        name: {
            "file": file_names[name],
            "line": "message" if record.episodes is None else "episode",
            "messages": len(record),
            "message_length": record.sent.width if record.sent.is_fixed_length else None,
            "alphabet": list(record.sent.alphabet) or None,
            "end_symbol": _get_end_symbol(source, record),
            "observers": _list_observers(source, name),
        }
        for name, record in teams.items()
    }
    # The summary describes the evaluation, not the training.
    team_summaries = {} if source.tick_range else source.summary.get("teams", {})
    returns = {
        name: {"return_mean": team_summaries[name]["return_mean"]}
        for name in teams
        if name in team_summaries
    }
    settings = None
    if source.settings:
        settings = source.settings.model_dump(include={"seed", "preset", "fault", "env_args"})
        settings |= source.settings.message_summary
        settings["env"] = shorten_spec(source.settings.env)
    return {
        "origin": {"by": f"bitspeak {version('bitspeak')}", "read": source.description},
        "settings": settings,
        "corpora": corpora,
        "metrics": {"system": returns},
    }


def _write_csv(source: LogSource, file: BinaryIO) -> int:
    with add_path_to_errors(source.log_path):
        dataset = open_parquet_dataset(source.log_path)
        if not dataset.count_rows(filter=source.tick_filter):
            raise BadInput(f"it has no rows in {source.description}")
    row_count = 0
    for batch in dataset.to_batches(filter=source.tick_filter, batch_size=CSV_BATCH_SIZE):
        options = pyarrow.csv.WriteOptions(include_header=file.tell() == 0)
        pyarrow.csv.write_csv(_format_csv_cells(pa.table(batch)), file, options)
        row_count += len(batch)
    return row_count


def _format_csv_cells(table: pa.Table) -> pa.Table:
    """Return `table` with lists as text, and with names escaped for spreadsheets."""
    formula_pattern = f"^([{re.escape(''.join(FORMULA_PREFIXES))}])"
    columns = {}
    for name in table.column_names:
        column = table[name]
        if name in CONVERSATION_COLUMNS:
            column = pc.binary_join(column.cast(pa.list_(pa.string())), LIST_SEPARATOR)
        elif cells.is_list(column):
            # Teams differ in the length of their observations, so each is one cell, as a JSON list.
            column = cells.format_lists(column.combine_chunks())
        if name in NAME_COLUMNS:
            column = pc.replace_substring_regex(column.cast(pa.string()), formula_pattern, r"'\1")
        columns[name] = column
    return pa.table(columns)
