"""The layout of a run directory, and how to read one. Only the orchestrator writes it."""

import json
import os
import shlex
import tomllib
from pathlib import Path
from typing import Any

from bitspeak_core.config.parsing import flatten_config, parse_settings
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.migrations import FORMAT_VERSION, migrate_config, migrate_summary

SWEEP_PLAN_FILE = "sweep.json"  # marks the directory of a sweep
REBUILD_DIRECTORY = ".rebuild"
STAGING_DIRECTORY = ".staging"
LOCK_FILE = ".lock"
UNFINISHED_MARKER = ".unfinished"
LOG_NAMES = ("train", "eval", "untrained", "probe")
LOG_PART_GLOB = f"part-{'[0-9]' * 8}.parquet"  # a log is a sequence of files, numbered from 1
AGENT_ROLES = ("observer", "explorer")
# A checkpoint has the files PART.TEAM for each team, where `scale` is the normalizer. All other
# state is in the single part `env`.
TEAM_CHECKPOINT_PARTS = (*AGENT_ROLES, "scale", "critic")

PathLike = str | os.PathLike[str]


class RunDirectory:
    """The paths in a run directory, which need not exist, and readers for its metadata."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.run_json = self.path / "run.json"
        self.metrics = self.path / "metrics.csv"
        self.methods = self.path / "methods.md"
        self.items = self.path / "items.parquet"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.logs = self.path / "logs"
        self.eval_json = self.path / "eval.json"  # only in the output directory of `eval`
        self.report = self.path / "report.html"
        self.lock = self.path / LOCK_FILE
        self.staging = self.path / STAGING_DIRECTORY

    @property
    def rebuild_directory(self) -> RunDirectory:
        """Where a resume that must repeat ticks writes, until it has a complete replacement."""
        return RunDirectory(self.path / REBUILD_DIRECTORY)

    @property
    def working_directory(self) -> RunDirectory:
        """The directory in which the run continues: the rebuild if there is one, or this one."""
        return self.rebuild_directory if self.rebuild_directory.run_json.exists() else self

    @property
    def resume_command(self) -> str:
        """The shell command that resumes this run, with its user code allowed."""
        path = self.path.parent if self.path.name == REBUILD_DIRECTORY else self.path
        arguments = ["bitspeak", "train", "--resume", str(path)]
        for spec in self.read_settings().code_specs.values():
            arguments += ["--allow", spec]
        return shlex.join(arguments)

    def get_log_directory(self, log_name: str) -> Path:
        """Return the directory of a message log. `log_name` is one of LOG_NAMES."""
        return self.path / "messages" / log_name

    def find_missing_part(self, log_name: str, part_count: int) -> Path | None:
        """Return the first of a log's parts 1 to `part_count` that does not exist, or None."""
        log_directory = self.get_log_directory(log_name)
        for part_number in range(1, part_count + 1):
            path = get_part_path(log_directory, part_number)
            if not path.exists():
                return path
        return None

    def has_complete_log(self, log_name: str) -> bool:
        """Return whether a log exists, has no gaps, and has every part that the run recorded."""
        paths = self.get_log_directory(log_name).glob(LOG_PART_GLOB)
        part_numbers = [int(path.stem.removeprefix("part-")) for path in paths]
        if not part_numbers:
            return False
        part_count = max(*part_numbers, self._read_checkpointed_part_count(log_name))
        if log_name == "eval":
            part_count = max(part_count, self.read_run_json().get("eval_parts", 1))
        return self.find_missing_part(log_name, part_count) is None

    def _read_checkpointed_part_count(self, log_name: str) -> int:
        """Return a log's part count at the latest checkpoint, or 0 if it cannot be read."""
        manifest_paths = list(self.checkpoints.glob("*/manifest.json"))
        if not manifest_paths:
            return 0
        try:
            manifest = json.loads(max(manifest_paths).read_bytes())
            return int(manifest["position"]["log_parts"][log_name])
        except OSError, ValueError, LookupError, TypeError:
            return 0  # loading the checkpoint reports the damage

    def read_run_json(self) -> dict[str, Any]:
        """Return the contents of run.json, migrated to the current format."""
        try:
            record: dict[str, Any] = json.loads(self.run_json.read_bytes())
            is_newer_format = record["format_version"] > FORMAT_VERSION
        except FileNotFoundError, NotADirectoryError:
            reason = self._explain_missing_run_json()
            raise BadInput(f"{self.path} is not a run directory: {reason}") from None
        except ValueError, KeyError, TypeError:
            raise BadInput(f"{self.run_json} is damaged") from None
        if is_newer_format:
            raise BadInput(
                f"{self.path} has format {record['format_version']}, from a newer bitspeak. "
                f"This one reads up to format {FORMAT_VERSION}. Upgrade to open it"
            )
        if "settings" in record:
            record["settings"] = migrate_config(record["settings"])
        if "summary" in record:
            migrate_summary(record["summary"])
        return record

    def _explain_missing_run_json(self) -> str:
        if (self.path / SWEEP_PLAN_FILE).exists():
            reason = f"it is a sweep, with its runs in {self.path / 'runs'}"
        else:
            reason = "it has no run.json"
        if self.config.exists() and self.checkpoints.exists():
            command = shlex.join(["bitspeak", "train", "--config", str(self.config)])
            reason += f". To train it again: {command}"
        return reason

    def read_settings(self) -> Settings:
        """Return the settings in config.toml, or their copy in run.json if that file is missing."""
        flat_config = self.read_run_json().get("settings", {})
        if not flat_config or self.config.exists():
            flat_config = read_config(self.config)
        try:
            return parse_settings(flat_config)
        except BadInput as error:
            raise BadInput(f"in {self.config}, {error}") from None


def get_part_path(log_directory: Path, part_number: int) -> Path:
    return log_directory / f"part-{part_number:08d}.parquet"


def read_config(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML file by dotted key, migrated to the current format."""
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f'{path} is not TOML: {error}. Lines look like env = "simple"') from None
    return migrate_config(flatten_config(config))


def get_member_part_name(role: str, member_index: int) -> str:
    """Return the checkpoint part of a population member: `observer`, `observer-1` and so on."""
    return f"{role}-{member_index}" if member_index else role
