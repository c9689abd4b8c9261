"""The `bitspeak compare` command, which computes the paper's table of language stability."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.io.sources import ColumnMap, LogSource
from analysis.io.text_files import NoteCallback
from analysis.language.estimates import try_compute
from analysis.language.language import Language
from analysis.language.probes import compute_action_agreement
from analysis.messages import PAD
from analysis.record import TeamRecord
from bitspeak_core.csv_format import format_csv_rows, format_csv_table
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import get_active_specs
from bitspeak_core.run_directory.layout import PathLike
from bitspeak_core.run_directory.outputs import check_directory_unused, create_output_directory

COUNT_KEYS = ("before", "after", "common", "new", "missed", "changed")


def compare(
    before: PathLike,
    after: PathLike,
    *,
    bits: int | None = None,
    columns: ColumnMap | None = None,
    eos: int | str | None = None,
    split: str | None = None,
    observer: int | None = None,
    out: PathLike | None = None,
) -> dict[str, Any]:
    """Count the sent messages that two languages share, and those whose meaning changed.

    For two runs of one environment, each team's `probe` says how often the runs choose the same
    action for the same observation. Relabelling the bits does not affect that.

    Args:
        before: a run directory or log.
        after: the run directory or log to compare with it.
        bits: the message width, to which leading zeros are restored.
        columns: the files' column name for a role, as in {"message": "word"}.
        eos: the end-of-sequence symbol.
        split: how a message's text divides into symbols: "characters", "words" or "none".
        observer: in a population, the index of the Observer to compare. The default is the first.
        out: a new directory for stability.csv and changed.csv. If None, nothing is written.
    """
    if out is not None:
        check_directory_unused(Path(out))
    sources = [
        LogSource(path, bits=bits, columns=columns, eos=eos, observer=observer, split=split)
        for path in (before, after)
    ]
    teams = _compare_teams(*sources)
    output_directory = None
    if out is not None:
        output_directory = create_output_directory(out)
        _write_tables(teams, output_directory)

    notes = list(dict.fromkeys(note for source in sources for note in source.notes))
    for source in sources:
        if source.settings and get_active_specs(source.settings.faults, source.settings.final_tick):
            notes.append(f"{source.path} has faults. These are its messages as sent, not received.")
    return {
        "before": str(before),
        "after": str(after),
        "teams": teams,
        "folder": None if output_directory is None else str(output_directory),
        "notes": notes,
    }


def _compare_teams(before: LogSource, after: LogSource) -> dict[str, Any]:
    old_records = before.read_teams()
    new_records = after.read_teams()
    old_probes = before.read_auxiliary_log("probe")
    new_probes = after.read_auxiliary_log("probe")
    teams = {}
    for name, (old_name, new_name) in _match_teams(old_records, new_records).items():
        agreement = None
        if old_name in old_probes and new_name in new_probes:
            agreement = compute_action_agreement(old_probes[old_name], new_probes[new_name])
        results = _compute_stability(old_records[old_name], new_records[new_name], before.add_note)
        results["probe"] = agreement
        if agreement is None:
            results["reasons"]["probe"] = "it needs two runs of one environment"
        teams[name] = results
    return teams


def _match_teams(
    old_names: Collection[str], new_names: Collection[str]
) -> dict[str, tuple[str, str]]:
    """Return the (old, new) team names of each comparison, keyed by its name in the result.

    Teams match by name. A log's only team is compared with each team of the other log.
    """
    if len(old_names) == 1:
        (old_name,) = old_names
        return {name: (old_name, name) for name in new_names}
    if len(new_names) == 1:
        (new_name,) = new_names
        return {name: (name, new_name) for name in old_names}
    matches = {name: (name, name) for name in old_names if name in new_names}
    if not matches:
        raise BadInput(
            f"no team is in both: one has {', '.join(old_names)}, the other {', '.join(new_names)}"
        )
    return matches


def _build_lexicon(record: TeamRecord) -> tuple[dict[str, str | None], bool]:
    """Return each message's meaning (an action label or None), and whether the log has actions."""
    greedy_record = record.select_greedy_rows()
    if not len(greedy_record):
        raise BadInput("ε-greedy chose every step of one log, so it has no language")
    language = Language(greedy_record, seed=0, resampled=False)
    messages = language.sent.to_strings()
    action_codes, _ = try_compute(lambda: language.compute_meanings()[0])
    if action_codes is None:
        return dict.fromkeys(messages), False
    labels = [*greedy_record.action_labels, None]  # UNKNOWN_ACTION, which is −1, selects None
    meanings = [labels[code] for code in action_codes.tolist()]
    return dict(zip(messages, meanings, strict=True)), True


def _compute_stability(old: TeamRecord, new: TeamRecord, add_note: NoteCallback) -> dict[str, Any]:
    if old.sent.is_bits != new.sent.is_bits:
        # Messages with an end symbol are not bits, so both logs then format 01 as [0, 1].
        old = replace(old, sent=replace(old.sent, eos=PAD))
        new = replace(new, sent=replace(new.sent, eos=PAD))
    old_lexicon, old_has_actions = _build_lexicon(old)
    new_lexicon, new_has_actions = _build_lexicon(new)
    if old.sent.is_bits and new.sent.is_bits and old.sent.width != new.sent.width:
        add_note(f"No message of {old.sent.width} bits can be among those of {new.sent.width}.")
    common_messages = sorted(old_lexicon.keys() & new_lexicon.keys())
    has_meanings = old_has_actions and new_has_actions
    changed_messages = [
        {"message": message, "before": old_lexicon[message], "after": new_lexicon[message]}
        for message in common_messages
        if has_meanings and old_lexicon[message] != new_lexicon[message]
    ]
    return {
        "before": len(old_lexicon),
        "after": len(new_lexicon),
        "common": len(common_messages),
        "new": len(new_lexicon) - len(common_messages),
        "missed": len(old_lexicon) - len(common_messages),
        "changed": len(changed_messages) if has_meanings else None,
        "changed_messages": changed_messages,
        "reasons": {} if has_meanings else {"changed": "a log has no actions"},
    }


def _write_tables(teams: dict[str, Any], directory: Path) -> None:
    count_rows = [
        {"team": name} | {key: team[key] for key in COUNT_KEYS} for name, team in teams.items()
    ]
    (directory / "stability.csv").write_text(format_csv_table(count_rows), encoding="utf-8")
    change_rows = [["team", "message", "before", "after"]]
    for name, team in teams.items():
        change_rows += [[name, *change.values()] for change in team["changed_messages"]]
    (directory / "changed.csv").write_text(format_csv_rows(change_rows), encoding="utf-8")
