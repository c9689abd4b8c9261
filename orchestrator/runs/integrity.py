"""Checks that a run's code, environment and parent are those that its run.json records."""

from collections.abc import Callable, Mapping

from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from orchestrator.runs.env_changes import (
    ENV_CHANGED_MESSAGE,
    ROLLOUT_CHECKSUM_KEY,
    EnvChangedError,
    checksums_differ,
)
from orchestrator.runs.provenance import (
    ACCEPT_CHANGES_FLAG,
    Provenance,
    compute_provenance,
    list_changes,
    raise_if_changed,
)
from orchestrator.storage.run_writer import RunWriter


class IntegrityChecker:
    """Compares checksums with those in run.json's `made_by`, and records any that it lacks.

    Args:
        writer: the run's writer. Its next update saves what is recorded here.
        provenance: the provenance that was computed when the command began.
        expected_checksum: the rollout checksum of a run that this one repeats or is pooled with.
        accept_changes: whether the first rollout checksum may differ.
        add_note: receives a note on an accepted change.
    """

    def __init__(
        self,
        writer: RunWriter,
        provenance: Provenance,
        expected_checksum: str,
        accept_changes: bool,
        add_note: Callable[[str], None],
    ) -> None:
        self._writer = writer
        self._provenance = provenance
        self._expected_checksum = expected_checksum
        self._accept_changes = accept_changes
        self._add_note = add_note

    def check_code(self, settings: Settings, env_checksums: Mapping[str, str]) -> None:
        """Raise BadInput if the code that the services loaded was edited since the command began.

        Args:
            settings: the settings that name the code.
            env_checksums: the checksum of each file that the environment server loaded.
        """
        current = compute_provenance(settings)
        recorded_code = self._writer.record["made_by"]["code"]
        if env_checksums:
            current["code"]["env"] = dict(env_checksums)
            if not recorded_code.get("env"):
                recorded_code["env"] = dict(sorted(env_checksums.items()))
        # A cluster's worker need not have the library versions of the machine that planned the run.
        expected: Provenance = self._provenance | {"code": recorded_code, "versions": {}}
        raise_if_changed(
            list_changes(expected, current),
            since="the command began",
            advice="Undo that, and run the command again",
        )

    def check_rollout(self, checksum: str) -> None:
        """Record the environment's rollout checksum. Raise EnvChangedError if results would mix."""
        record = self._writer.record
        recorded_checksum = record["made_by"].get(ROLLOUT_CHECKSUM_KEY, "")
        differs_from_recorded = checksums_differ(recorded_checksum, checksum)
        differs_from_expected = checksums_differ(self._expected_checksum, checksum)
        if (differs_from_recorded or differs_from_expected) and not self._accept_changes:
            since = "the run began" if differs_from_recorded else "the original run"
            raise EnvChangedError(
                f"since {since}, {ENV_CHANGED_MESSAGE}. Undo that, or add {ACCEPT_CHANGES_FLAG}"
            )
        if differs_from_recorded:
            self._writer.record_changes([ENV_CHANGED_MESSAGE])
        elif differs_from_expected:
            self._add_note(f"This does not repeat the original run: {ENV_CHANGED_MESSAGE}.")
        if checksum:
            record["made_by"][ROLLOUT_CHECKSUM_KEY] = checksum
        # The user has not accepted a change between now and a later recovery.
        self._expected_checksum = ""
        self._accept_changes = False

    def check_parent(self, parent_path: str, checksum: str) -> None:
        """Record the checksum of the parent's weights. Raise BadInput if it has changed."""
        recorded = self._writer.record["made_by"]
        if not recorded["parent"]:
            recorded["parent"] = checksum
        if recorded["parent"] != checksum:
            raise BadInput(
                f"the weights of the parent run {parent_path} have changed since this run began. "
                "Restore the original parent, or start a new run"
            )
