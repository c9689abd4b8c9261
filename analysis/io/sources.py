"""The input of an analysis command: a run directory, a directory of Parquet files, or a file."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from analysis.io import env_labels
from analysis.io.columns import ColumnResolver
from analysis.io.conversations import CONVERSATION_COLUMNS, SENDER_ACTION_COLUMN
from analysis.io.feature_blocks import FeatureMatrix
from analysis.io.files import read_parquet, read_table
from analysis.io.message_cells import SPLIT_MODES
from analysis.io.observations import check_categorical, mark_categorical
from analysis.io.records import ReadOptions, build_team_records, get_record_fields
from analysis.io.text_files import NoteCallback, ignore_note
from analysis.messages import MAX_BITS
from analysis.record import TeamRecord
from bitspeak_core.config.env_names import format_env_name
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.run_directory.layout import (
    SWEEP_PLAN_FILE,
    UNFINISHED_MARKER,
    PathLike,
    RunDirectory,
)
from bitspeak_core.run_directory.log_schema import (
    MEMBER_INDEX_FIELDS,
    MESSAGE_LOG_SCHEMA,
    OPTIONAL_FIELDS,
)
from bitspeak_core.run_directory.migrations import migrate_summary
from protos.message_space import MessageSpace

UNBOUNDED_TICK = 2**62  # the end of a range such as 100..
ColumnMap = Mapping[str, str | Sequence[str]]  # the file's column names for each role


class LogSource:
    """A log to analyze. The arguments are those of `bitspeak.analyze`, which documents them.

    Attributes:
        path: the path that the user specified.
        log_path: the file or directory that holds the rows.
        run: the run directory, or None for any other log.
        settings: the run's settings, or None.
        summary: the summary of the run or evaluation, or an empty dict.
        tick_range: (start, end) of the training ticks to read, with `end` excluded, or None.
        notes: remarks for the user on how the log was read.
        table: the rows of the last `read_teams` or `read_sent_messages`.
    """

    def __init__(
        self,
        path: PathLike,
        ticks: str | None = None,
        bits: int | None = None,
        columns: ColumnMap | None = None,
        eos: int | str | None = None,
        cut: bool = True,
        one_hot: bool = True,
        observer: int | None = None,
        categorical: str | Sequence[str] = (),
        split: str | None = None,
        pool: int | None = None,
    ) -> None:
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise BadInput(f"there is no file or directory {self.path}")
        if (self.path / UNFINISHED_MARKER).exists():
            raise BadInput(f"{self.path} is only part of a result: its command has not finished")
        _check_options(bits=bits, eos=eos, cut=cut, split=split, pool=pool)
        self.tick_range = None if ticks is None else _parse_tick_range(ticks)
        self._observer = observer
        self._options = ReadOptions(
            columns=ColumnResolver(columns),
            bits=bits,
            eos=eos,
            cut=cut,
            one_hot=one_hot,
            categorical=_split_names(categorical),
            split=split,
            pool=pool,
        )
        self.table: pa.Table
        self.notes: list[str] = []
        flags = _format_flags(self._options, columns or {})
        if flags:
            self.add_note(f"The log is read with {flags}.")

        self.run: RunDirectory | None = None
        self.settings: Settings | None = None
        self.summary: dict[str, Any] = {}
        self.log_path = self.path
        directory = RunDirectory(self.path)
        # A sweep counts as a run here, so that reading its settings raises the error that says so.
        if directory.run_json.exists() or (self.path / SWEEP_PLAN_FILE).exists():
            self.run = directory
            self.settings = directory.read_settings()
            self.summary = directory.read_run_json().get("summary", {})
            self.log_path = directory.get_log_directory("train" if self.tick_range else "eval")
        else:  # it may be the --out directory of `bitspeak eval`
            if directory.eval_json.is_file():
                self.summary = json.loads(directory.eval_json.read_bytes())
                migrate_summary(self.summary)
            if directory.get_log_directory("eval").is_dir():
                self.log_path = directory.get_log_directory("eval")

        if self.summary and eos is not None:
            raise BadInput(
                f"the log of {self.path} has cut each message at its end. Leave out --eos"
            )
        if self.run and self.settings:
            self._check_run(self.run, self.settings)

    def _check_run(self, run: RunDirectory, settings: Settings) -> None:
        bits = self._options.bits
        if bits is not None and settings.message_space != MessageSpace(bits):
            raise BadInput(
                f"{self.path} has {settings.message_space}, not {bits}. Leave out --bits"
            )
        if not self.tick_range and run.read_run_json()["state"] != "finished":
            raise BadInput(
                f"{self.path} has not finished, so it has no greedy evaluation. Read its training "
                f"with --ticks 0.., or finish it with: {run.resume_command}"
            )
        if self.tick_range and "train" not in settings.record.logs:
            raise BadInput(f"{self.path} kept no log of its training, since record.logs lacks it")
        if not run.has_complete_log(self.log_path.name):
            raise BadInput(
                f"all or part of {self.log_path} is missing. Rebuild it with: {run.resume_command}"
            )

    @property
    def description(self) -> str:
        """Which rows are read, as a phrase such as "the greedy evaluation"."""
        if self.tick_range:
            start, end = self.tick_range
            end_text = "" if end == UNBOUNDED_TICK else str(end)
            return f"training ticks {start}..{end_text}"
        return "the log" if self.log_path == self.path else "the greedy evaluation"

    @property
    def setup_description(self) -> str:
        """A sentence on the environment and the channel, or "" if the log does not name them."""
        settings = self.settings
        if settings:
            env_name = format_env_name(*settings.task)
            faults = [fault.short_spec for fault in settings.faults]
            text = (
                f"{env_name}, {settings.message_space}, {settings.preset} preset, "
                f"seed {settings.seed}"
            )
        elif self.summary:
            env_name = format_env_name(self.summary["env"], self.summary["env_args"])
            faults = self.summary["faults"]
            text = f"The pair of {self.summary['run']} in {env_name}"
        else:
            return ""
        return f"{text}, faults ({' '.join(faults)})." if faults else f"{text}."

    @property
    def tick_filter(self) -> Any:
        """An Arrow expression that selects the rows in `tick_range`, or None if there is none."""
        if self.tick_range is None:
            return None
        start, end = self.tick_range
        return (pc.field("tick") >= start) & (pc.field("tick") < end)

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def read_teams(self) -> dict[str, TeamRecord]:
        """Return each team's record. Of a population, only one Observer's rows are read."""
        with add_path_to_errors(self.log_path):
            self.table = self._select_observer(self._read_table())
            teams = self._build_labelled_records(self.table, self._options, self.add_note)
            feature_names = [name for record in teams.values() for name in record.feature_names]
            check_categorical(self._options.categorical, list(dict.fromkeys(feature_names)))
            if self.run:
                return teams
            self._note_unused_columns()
            return self._select_ticks(teams)

    def read_sent_messages(self) -> dict[str, TeamRecord]:
        """Return every message that each team sent: by all Observers, whether received or not."""
        with add_path_to_errors(self.log_path):
            self.table = self._read_table()
            unneeded_names = {*CONVERSATION_COLUMNS, "observation", "received"}
            table = self.table.drop_columns(list(unneeded_names & set(self.table.column_names)))
            return self._select_ticks(build_team_records(table, self._options, self.add_note))

    def read_auxiliary_log(self, log: str) -> dict[str, TeamRecord]:
        """Return each team's record in the run's "untrained" or "probe" log, if it has one."""
        if self.run is None:
            return {}
        if not self.run.has_complete_log(log):
            self.add_note(f"The {log} log is missing. Rebuild it with: {self.run.resume_command}")
            return {}
        # Probes are matched across runs, so their observations stay as they were logged.
        options = ReadOptions(one_hot=False) if log == "probe" else self._options
        log_directory = self.run.get_log_directory(log)
        with add_path_to_errors(log_directory):
            table = self._select_observer(read_parquet(log_directory, options.columns))
            if not len(table):
                return {}
            return self._build_labelled_records(table, options, ignore_note)

    def _read_table(self) -> pa.Table:
        if not self.run:
            return read_table(self.log_path, self._options.columns, self.add_note)
        table = read_parquet(self.log_path, self._options.columns, self.tick_filter)
        if self.tick_range and not len(table):
            raise BadInput(f"it has no rows in {self.description}")
        return table

    def _note_unused_columns(self) -> None:
        bitspeak_names = {field.name for field in (*MESSAGE_LOG_SCHEMA, *OPTIONAL_FIELDS)}
        bitspeak_names.add(SENDER_ACTION_COLUMN)
        names = [name for name in self._options.columns.unused_names if name not in bitspeak_names]
        if names:
            self.add_note(
                f"These columns are not used: {', '.join(names)[:200]}. To give one a role, "
                "write --column weight=NAME for a count, or --column observation=NAME."
            )

    def _select_observer(self, table: pa.Table) -> pa.Table:
        """Return one Observer's rows of a population's log, or any other log unchanged.

        Each Observer has a dialect, and a mixture of them is not the language of any.
        """
        index_names = [field.name for field in MEMBER_INDEX_FIELDS]
        if not set(index_names) <= set(table.column_names):
            if self._observer:
                raise BadInput("it is not the log of a population. Leave out --observer")
            return table
        observer_column = table[index_names[0]].cast(pa.string())
        observers = pc.unique(observer_column).drop_null().to_pylist()
        if not observers or not all(map(str.isdecimal, observers)):
            return table
        observer = min(observers, key=int) if self._observer is None else str(self._observer)
        if observer not in observers:
            raise BadInput(
                f"Observer {observer} sent no message in it. Try --observer {observers[0]}"
            )
        if len(observers) > 1:
            self.add_note(
                f"The language is that of Observer {observer}. For another's, use --observer."
            )
        return table.filter(pc.equal(observer_column, observer))

    def _select_ticks(self, teams: dict[str, TeamRecord]) -> dict[str, TeamRecord]:
        """Return the rows in `tick_range`, of the teams that have any."""
        if self.tick_range is None:
            return teams
        start, end = self.tick_range
        selected = {}
        for name, record in teams.items():
            if record.ticks is None:
                raise BadInput("it has no tick column for --ticks to choose from")
            row_mask = (start <= record.ticks) & (record.ticks < end)
            if row_mask.any():
                selected[name] = record.select_rows(row_mask)
        if not selected:
            raise BadInput(f"it has no rows in {self.description}")
        return selected

    def _build_labelled_records(
        self, table: pa.Table, options: ReadOptions, add_note: NoteCallback
    ) -> dict[str, TeamRecord]:
        """Build the records, with the environment's names for features and actions if known."""
        teams = {}
        for name, record in build_team_records(table, options, add_note).items():
            if self.settings:
                record = _apply_env_labels(record, self.settings, name)
            # This comes second, so that `categorical` may use the environment's names too.
            if record.observations is not None:
                features = FeatureMatrix(
                    record.observations, record.feature_names, record.attributes
                )
                features = mark_categorical(features, self._options.categorical)
                record = replace(record, **get_record_fields(features))
            teams[name] = record
        return teams


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Re-raise each BadInput, Arrow error or OSError as BadInput("cannot read PATH: ...")."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"cannot read {path}: {error}") from None
    except (pa.ArrowException, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0][:400]
        if re.search("parquet|thrift", cause, re.IGNORECASE):
            cause = f"a file is damaged or truncated. {cause}"
        raise BadInput(f"cannot read {path}: {cause}") from None


def _apply_env_labels(record: TeamRecord, settings: Settings, team: str) -> TeamRecord:
    feature_names = env_labels.get_feature_names(settings, team)
    if len(feature_names) != len(record.feature_names):
        feature_names = record.feature_names
    action_words = env_labels.get_action_words(settings) or record.action_words
    return replace(record, action_words=action_words, feature_names=feature_names)


def _check_options(
    *, bits: int | None, eos: int | str | None, cut: bool, split: str | None, pool: int | None
) -> None:
    if bits is not None and not 1 <= bits <= MAX_BITS:
        raise BadInput(f"--bits must be from 1 to {MAX_BITS:,}, got {bits}")
    if not cut and eos is None:
        raise BadInput("--no-cut keeps what follows the symbol that --eos names. Give both")
    if split is not None and split not in SPLIT_MODES:
        raise BadInput(f"--split cannot be '{split}'. {format_suggestion(split, SPLIT_MODES)}")
    if pool is not None and pool < 1:
        raise BadInput(f"--pool must be at least 1, got {pool}")


def _format_flags(options: ReadOptions, columns: ColumnMap) -> str:
    """Return the command-line flags for the options that change how a log is interpreted."""
    flags = [f"--column {role}={name}" for role, name in columns.items()]
    if options.eos is not None:
        flags.append(f"--eos {options.eos}")
    if not options.cut:
        flags.append("--no-cut")
    if options.categorical:
        flags.append(f"--categorical {','.join(options.categorical)}")
    if options.split:
        flags.append(f"--split {options.split}")
    if options.pool:
        flags.append(f"--pool {options.pool}")
    if not options.one_hot:
        flags.append("--no-one-hot")
    return " ".join(flags)


def _split_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Split at each comma outside brackets, so that `observation[0, 1]` stays one name."""
    entries = [names] if isinstance(names, str) else names
    parts = [part for entry in entries for part in re.split(r",(?![^\[]*\])", str(entry))]
    return tuple(part.strip() for part in parts if part.strip())


def _parse_tick_range(text: str) -> tuple[int, int]:
    """Return (start, end) for "START..END", in which either bound may be omitted."""
    match = re.fullmatch(r"([0-9]{0,12})\.\.([0-9]{0,12})", "".join(str(text).split()))
    if match:
        start = int(match[1] or 0)
        end = int(match[2] or UNBOUNDED_TICK)
        if start < end:
            return start, end
    raise BadInput(f"'{text}' is not a range of ticks. Write START..END, such as 100..200 or 0..")
