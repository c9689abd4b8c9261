"""A run's provenance: the versions and checksums of all that determines its results."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from bitspeak_core.config.parsing import apply_overrides, flatten_settings, parse_settings
from bitspeak_core.config.schema import (
    CODE_SETTING_KEYS,
    DEVICE_KEYS,
    Settings,
    get_code_setting_key,
)
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import add_faults
from bitspeak_core.plugins.loading import make_spec_absolute, shorten_spec
from bitspeak_core.plugins.source_files import hash_source_files
from bitspeak_core.rpc.client import SERVICE_PACKAGES
from bitspeak_core.run_directory.layout import RunDirectory
from orchestrator.storage.run_writer import get_versions

# It is stored in run.json as `made_by` and `versions`, and has these keys:
#   bitspeak  bitspeak's version
#   source    the checksum of bitspeak's training code
#   versions  the versions of Python and of the libraries
#   code      for each role of user code, the checksum of each source file
#   parent    the checksum of the parent run's weights, or None
#   items     the checksum of a game's items, if it has an items file
#   rollout   the checksum of a seeded rollout of the environment, once that has been opened
Provenance = dict[str, Any]

# The settings that change no result, or only its rounding, as another machine would.
RESULT_NEUTRAL_PREFIXES = (
    "checkpoint.",
    "supervision.",
    "worlds.processes",
    "record.tensorboard",
    "observer.threads",
    "explorer.threads",
    *DEVICE_KEYS,
)
ACCEPT_CHANGES_FLAG = "--accept-changes"
TRAINING_PACKAGES = (
    *SERVICE_PACKAGES.values(),
    "bitspeak_core/training",
    "bitspeak_core/nn",
    "bitspeak_core/faults",
    "protos",
)


@cache
def _hash_training_source() -> str:
    """Return the checksum of the training code, which researchers edit without a new version."""
    project_root = Path(__file__).parents[2]
    checksum = hashlib.sha256()
    for package in TRAINING_PACKAGES:
        for path in sorted((project_root / package).rglob("*.py")):
            checksum.update(path.read_text(encoding="utf-8").encode())
    return checksum.hexdigest()


def compute_provenance(
    settings: Settings, parent: str | None = None, items: bytes = b""
) -> Provenance:
    """Return the provenance of a run that would start now.

    Args:
        settings: the settings that name the user's code.
        parent: the checksum of the parent run's weights.
        items: the game's items as Parquet.
    """
    provenance: Provenance = {
        "bitspeak": metadata.version("bitspeak"),
        "source": _hash_training_source(),
        "versions": get_versions(),
        "code": {role: hash_source_files(spec) for role, spec in settings.code_specs.items()},
        "parent": parent,
    }
    if items:
        provenance["items"] = hashlib.sha256(items).hexdigest()
    return provenance


def get_recorded_provenance(record: Mapping[str, Any]) -> Provenance:
    """Return the provenance in a run.json. Only `bitspeak` and `versions` are always present."""
    versions = record["versions"]
    return {**record.get("made_by", {}), "bitspeak": versions["bitspeak"], "versions": versions}


def list_changes(old: Provenance, new: Provenance) -> list[str]:
    """Return a description of each difference. An entry that either side lacks is not compared."""
    changes = []
    if old["bitspeak"] != new["bitspeak"]:
        changes.append(f"bitspeak was {old['bitspeak']} and is now {new['bitspeak']}")
    elif old.get("source", new["source"]) != new["source"]:
        changes.append("bitspeak's own code has changed")
    changes += _list_version_changes(old.get("versions", {}), new.get("versions", {}))
    for role, new_checksums in new["code"].items():
        old_checksums = old.get("code", {}).get(role)
        if not old_checksums:
            continue
        edited_files = format_edited_files(old_checksums, new_checksums)
        if edited_files:
            changes.append(
                f"the code of {get_code_setting_key(role)} has changed, in {edited_files}"
            )
    if old.get("items") and new.get("items", old["items"]) != old["items"]:
        changes.append("the items have changed")
    if old.get("parent") and new["parent"] and old["parent"] != new["parent"]:
        changes.append("the parent run's weights have changed")
    return changes


def _list_version_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name, version in new.items():
        if name == "bitspeak" or name not in old:
            continue
        if _get_release(name, old[name]) != _get_release(name, version):
            yield f"{name} was {old[name]} and is now {version}"


def _get_release(name: str, version: str) -> str:
    """Return `version` without Python's patch number, or a build label such as `+cpu`."""
    if name == "python":
        return version.rpartition(".")[0]
    return version.partition("+")[0]


def format_edited_files(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Return the names in `new` whose checksums are not in `old`, joined by commas.

    A file that was only moved or renamed is therefore not listed.
    """
    return ", ".join(name for name, checksum in new.items() if checksum not in old.values())


def list_setting_changes(record: Mapping[str, Any], settings: Settings) -> list[str]:
    """Return a description of each setting that differs from its value in a run.json, `record`."""
    if "settings" not in record:  # then only a finished run's length is known
        if record["state"] == "finished" and record["tick"] != settings.ticks:
            return [f"ticks was {record['tick']} and is now {settings.ticks}"]
        return []
    old = _flatten_with_past_faults(parse_settings(record["settings"]), record["tick"])
    new = _flatten_with_past_faults(settings, record["tick"])
    return [
        f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in old | new
        if old.get(key) != new.get(key)
        and key != "parent"
        and not key.startswith(RESULT_NEUTRAL_PREFIXES)
    ]


def _flatten_with_past_faults(settings: Settings, tick: int) -> dict[str, Any]:
    """Return `settings` by dotted key, with the fault schedule cut off at `tick`.

    The schedule after `tick` may change, as it does in an injection.
    """
    past_faults = add_faults(settings.faults, [], clear=True, tick=tick)
    return flatten_without_paths(settings.model_copy(update={"fault": list(map(str, past_faults))}))


def flatten_without_paths(settings: Settings) -> dict[str, Any]:
    """Return `settings` by dotted key, with no directory of user code, which checksums identify."""
    flat_config = flatten_settings(settings)
    for role, key in CODE_SETTING_KEYS.items():
        if role in settings.code_specs:
            flat_config[key] = _get_attribute_name(flat_config[key])
    flat_config["fault"] = [fault.short_spec for fault in settings.faults]
    return flat_config


def _get_attribute_name(spec: str) -> str:
    """Return the `name` of `file.py:name`."""
    return spec.rpartition(":")[2]


def raise_if_changed(changes: Iterable[str], since: str, advice: str) -> None:
    """Raise BadInput("since SINCE, CHANGES. ADVICE") if there are any `changes`."""
    description = "; ".join(changes)
    if description:
        raise BadInput(f"since {since}, {description}. {advice}")


def load_relocated_settings(run: RunDirectory, code_specs: Iterable[str]) -> Settings:
    """Return a run's settings, with each code spec replaced by any moved copy in `code_specs`."""
    settings = run.read_settings()
    recorded_code = get_recorded_provenance(run.read_run_json()).get("code", {})
    new_specs = [make_spec_absolute(spec) for spec in code_specs]
    moved_specs = {}
    for role, old_spec in settings.code_specs.items():
        if old_spec in new_specs:
            continue
        for new_spec in new_specs:
            if _is_moved_copy(new_spec, old_spec, recorded_code.get(role)):
                moved_specs[old_spec] = new_spec
    if not moved_specs:
        return settings
    overrides: dict[str, Any] = {
        key: moved_specs[settings.code_specs[role]]
        for role, key in CODE_SETTING_KEYS.items()
        if settings.code_specs.get(role) in moved_specs
    }
    overrides["fault"] = [
        str(replace(fault, kind=moved_specs.get(fault.kind, fault.kind)))
        for fault in settings.faults
    ]
    return apply_overrides(settings, overrides)


def _is_moved_copy(new_spec: str, old_spec: str, old_checksums: Mapping[str, str] | None) -> bool:
    """Return whether `new_spec` names the same attribute as `old_spec`, in a copy of its files.

    A copy has the recorded checksums. If the original is gone, or no checksums were recorded, a
    file of the same name counts too.
    """
    if _get_attribute_name(new_spec) != _get_attribute_name(old_spec):
        return False
    has_same_name = shorten_spec(new_spec) == shorten_spec(old_spec)
    if not old_checksums:
        return has_same_name
    if sorted(hash_source_files(new_spec).values()) == sorted(old_checksums.values()):
        return True
    return has_same_name and not hash_source_files(old_spec)
