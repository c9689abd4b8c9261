"""Checking that training from a run's config.toml would reproduce that run."""

from pathlib import Path

from bitspeak_core.config.schema import Settings
from bitspeak_core.plugins.loading import shorten_spec
from bitspeak_core.run_directory.layout import PathLike, RunDirectory
from bitspeak_core.run_directory.migrations import has_provenance
from orchestrator.progress import Progress
from orchestrator.runs import provenance
from orchestrator.runs.configuration import find_config_run
from orchestrator.runs.provenance import ACCEPT_CHANGES_FLAG, Provenance
from orchestrator.storage import checkpoints


def compute_parent_checksum(settings: Settings) -> str | None:
    """Return the checksum of the parent run's latest weights, or None if there is no parent."""
    if not settings.parent:
        return None
    parent_run = RunDirectory(settings.parent)
    return checkpoints.load_latest_weights(parent_run, add_note=lambda _: None).checksum


def check_repeatable(
    config: PathLike | None,
    settings: Settings,
    current: Provenance,
    accept_changes: bool,
    progress: Progress,
) -> None:
    """Raise BadInput if `config` is a run's config.toml, and that run's provenance has changed.

    Args:
        config: the command's config file.
        settings: the new run's settings.
        current: the new run's provenance.
        accept_changes: add a note instead of raising.
        progress: receives that note.
    """
    run = find_config_run(config)
    if run is None:
        return
    record = run.read_run_json()
    original_settings = run.read_settings()
    recorded = provenance.get_recorded_provenance(record)

    # Code, items or a parent that the command replaces on purpose make a new experiment, so they
    # are not compared.
    recorded["code"] = {
        role: checksums
        for role, checksums in recorded.get("code", {}).items()
        if _get_code_name(original_settings, role) == _get_code_name(settings, role)
    }
    if settings.env_args.get("items") != original_settings.env_args.get("items"):
        recorded["items"] = None
    if settings.parent != original_settings.parent and Path(original_settings.parent).exists():
        recorded["parent"] = None

    changes = provenance.list_changes(recorded, current)
    if has_provenance(record) and not accept_changes:
        advice = (
            f"Its config would give a different result. Use train {ACCEPT_CHANGES_FLAG}, "
            "or a copy of the file"
        )
        provenance.raise_if_changed(changes, since=f"{run.path} was made", advice=advice)
    if changes:
        progress.add_note(f"This does not repeat {run.path} exactly: {'; '.join(changes)}.")


def _get_code_name(settings: Settings, role: str) -> str:
    return shorten_spec(settings.code_specs.get(role, ""))
