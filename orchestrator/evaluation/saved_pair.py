"""A saved run's agents, loaded for evaluation. Nothing here writes to the run directory."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import compress
from typing import Any

import numpy as np

from bitspeak_core.config.env_names import normalize_env_name
from bitspeak_core.config.parsing import apply_overrides, flatten_settings, parse_settings
from bitspeak_core.config.schema import CODE_SETTING_KEYS, DEVICE_KEYS, Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import get_active_specs
from bitspeak_core.plugins.loading import make_spec_absolute, shorten_spec
from bitspeak_core.plugins.source_files import hash_source_files
from bitspeak_core.run_directory.layout import (
    AGENT_ROLES,
    TEAM_CHECKPOINT_PARTS,
    PathLike,
    RunDirectory,
)
from bitspeak_core.run_directory.observations import ObservationPart
from orchestrator.evaluation.baselines import BaselineEvaluator
from orchestrator.processes.services import Services, get_services_context, list_external_roles
from orchestrator.processes.session import SessionClient, open_session
from orchestrator.processes.supervision import run_with_recovery
from orchestrator.progress import Progress
from orchestrator.runs import provenance
from orchestrator.runs.configuration import (
    authorize_code,
    get_step_limit_overrides,
    list_code_specs,
)
from orchestrator.runs.env_changes import (
    ENV_CHANGED_MESSAGE,
    checksums_differ,
    get_expected_checksum,
)
from orchestrator.runs.items import ITEMS_KEY, load_items
from orchestrator.runs.transfer import find_source_team, transfer_weights
from orchestrator.storage import checkpoints
from protos import EXPLORER_SCALE
from protos.control_pb2 import OpenResponse

# The settings that an evaluation may override.
ENV_KEYS = (
    "worlds.max_steps",
    "worlds.backend",
    "worlds.action_masks",
    "worlds.drop_unreadable",
    "worlds.check",
)
RECORD_KEYS = ("record.episodes", "record.baseline_episodes", "record.shuffle_pool")
ENV_PREFIXES = ("env_args.", *ENV_KEYS)
OVERRIDABLE_PREFIXES = (
    *ENV_PREFIXES,
    *RECORD_KEYS,
    "supervision.",
    "worlds.processes",
    *DEVICE_KEYS,
)


class SavedPair:
    """The weights of a run, with the settings under which to evaluate them.

    Args:
        run: the run's directory.
        progress: receives notes, such as what has changed since training.
        overrides: settings of the environment and the evaluation, by dotted key.
        allow: the user code that may be loaded.
        seed: seeds the evaluation's episodes.
        explorer_from: another run, whose Explorer replaces this run's.
        checkpoint: the tick of this run's weights, or None for the latest.
        fault: the specs of faults to evaluate with, whose code the user thereby allows.

    Attributes:
        settings: the run's settings, with the overrides.
        position: the training state of the checkpoint.
        tick: the tick of the checkpoint.
        faults: the faults that were active in the last tick of training.
    """

    def __init__(
        self,
        run: PathLike,
        progress: Progress,
        overrides: Mapping[str, Any],
        allow: Sequence[str],
        seed: int,
        explorer_from: PathLike | None = None,
        checkpoint: int | None = None,
        fault: str | Sequence[str] | None = None,
    ) -> None:
        if not 0 <= seed < 2**63:
            raise BadInput(f"seed must be 0 or more and below 2**63, got {seed}")
        self.run_directory = RunDirectory(run)
        self._progress = progress
        self._seed = seed
        self._fault_code = list_code_specs({"fault": fault})
        self._allowed_code = [*allow, *list_code_specs(overrides), *self._fault_code]

        run_settings = provenance.load_relocated_settings(self.run_directory, self._allowed_code)
        if checkpoint is None:
            self._weights = checkpoints.load_latest_weights(self.run_directory, progress.add_note)
        else:
            self._weights = checkpoints.load_weights_at_tick(self.run_directory, checkpoint)
        self._explorer_weights = self._weights
        self.position = self._weights.training_state
        self.tick = self.position.tick
        self.faults = get_active_specs(run_settings.faults, max(self.tick - 1, 0))
        self.settings = _apply_overrides(run_settings, overrides)
        if fault is not None:  # the run's own faults are not loaded
            self.settings = apply_overrides(self.settings, {"fault": []})

        self._is_training_env = (
            self.settings.task == run_settings.task and self.settings.worlds == run_settings.worlds
        )
        self._is_env_edited = _is_env_code_edited(self.run_directory, run_settings)
        self._overrides_items = ITEMS_KEY in overrides
        self._items = load_items(self.settings, self.run_directory, self._overrides_items, progress)
        self._source_runs = [self.run_directory]
        if explorer_from:
            self._source_runs.append(RunDirectory(explorer_from))
        self._report_provenance_changes(self.run_directory, run_settings)
        if explorer_from is not None:
            self._replace_explorer(run, run_settings, explorer_from)
        self._check_agent_code(overrides)

    def acquire_services(
        self, services: Services | None, trust_code: bool, addresses: Mapping[str, Any]
    ) -> AbstractContextManager[Services]:
        """Return a context that yields `services`, or new ones if that is None.

        Args:
            services: running services to reuse.
            trust_code: whether to load the run's user code even if `allow` does not name it.
            addresses: the addresses of external services, as keyword arguments of `Services`.
        """
        external_roles = list_external_roles(addresses)
        code = authorize_code(
            self.settings, self._allowed_code, trust_code, external_roles, self._fault_code
        )
        return get_services_context(services, "evaluation", allow=code, **addresses)

    def start_session(self, services: Services) -> AbstractContextManager[SessionClient]:
        """Return a context that opens a session. It is untrained until `load_weights`."""
        return open_session(services, self.settings, self._items)

    def run_in_session[T](self, services: Services, work: Callable[[SessionClient], T]) -> T:
        """Return `work(session)` for a new, validated session. It restarts if a service is lost."""

        def run_attempt() -> T:
            with self.start_session(services) as session:
                # The environment of training was accepted then, so its errors are only notes.
                errors = session.opened.validation_errors
                if errors and (self._is_env_edited or not self._is_training_env):
                    raise BadInput(". ".join(errors))
                self._check_held_out_items(session.opened)
                self._report_env_change(session.opened.rollout_checksum)
                result = work(session)
            notes = [*(f"{error}." for error in errors), *session.notes]
            for note in dict.fromkeys(notes):
                self._progress.add_note(note)
            return result

        return run_with_recovery(
            run_attempt, services, self.settings.supervision, self._progress.add_note
        )

    def create_evaluator(
        self, session: SessionClient, scripts: Mapping[str, str] | None = None
    ) -> BaselineEvaluator:
        """Return an evaluator with this pair's seed, in which `scripts` control those teams."""
        return BaselineEvaluator(session, session.opened.episodes, self._seed, scripts)

    def load_weights(self, session: SessionClient) -> None:
        """Load the weights into `session`, or raise `BadInput` if its observations do not fit."""
        self._check_observation_layouts(session.opened)
        transfer_weights(
            session,
            self._weights,
            ["observer", "scale", "critic"],
            strict_roles=TEAM_CHECKPOINT_PARTS,
        )
        transfer_weights(
            session, self._explorer_weights, ["explorer"], strict_roles=TEAM_CHECKPOINT_PARTS
        )
        if self._explorer_weights is not self._weights:
            self._load_explorer_normalizers(session)

    def check_same_split(self, session: SessionClient) -> bool:
        """Return whether the session holds out the same items as training, with a note if not."""
        is_same = all(
            run.read_run_json().get("split") == session.opened.split_checksum
            for run in self._source_runs
        )
        if session.opened.held_out_item_count and not is_same:
            self._progress.add_note(
                "The pair trained on other items, so there is no held-out score."
            )
        return is_same

    def _replace_explorer(
        self, run: PathLike, run_settings: Settings, explorer_from: PathLike
    ) -> None:
        explorer_run = RunDirectory(explorer_from)
        explorer_settings = provenance.load_relocated_settings(explorer_run, self._allowed_code)
        if explorer_settings.message_space != run_settings.message_space:
            raise BadInput(
                f"the Observer of {run} sends {run_settings.message_space}, but the Explorer of "
                f"{explorer_from} expects {explorer_settings.message_space}"
            )
        explorer = explorer_settings.explorer.model_copy(
            update={"loss": "", "device": self.settings.explorer.device}
        )
        self.settings = self.settings.model_copy(update={"explorer": explorer})
        self._explorer_weights = checkpoints.load_latest_weights(
            explorer_run, self._progress.add_note
        )
        self._report_provenance_changes(explorer_run, explorer_settings)

    def _check_agent_code(self, overrides: Mapping[str, Any]) -> None:
        for role in AGENT_ROLES:
            spec = overrides.get(CODE_SETTING_KEYS[role])
            if spec and make_spec_absolute(spec) != self.settings.code_specs.get(role):
                raise BadInput(f"{spec} is not the code of the saved {role.title()}")

    def _check_held_out_items(self, response: OpenResponse) -> None:
        """Raise `BadInput` if items that are evaluated as held out may have been trained on."""
        trained_splits = {run.read_run_json().get("split") for run in self._source_runs}
        train_split = response.train_split_checksum
        if not train_split or self._is_training_env or trained_splits == {train_split}:
            return
        if not self._overrides_items:
            raise BadInput(
                "the pair trained on another split, so these held-out items may be ones that it "
                "saw. Train a run with this env_args.held_out and split_seed"
            )
        self._progress.add_note("The pair trained on other items, and may have seen some of these.")

    def _check_observation_layouts(self, response: OpenResponse) -> None:
        saved_layouts = self.run_directory.read_run_json().get("observations", {})
        if not saved_layouts:
            return
        for team in response.teams:
            if not team.is_trainable:
                continue
            saved_layout = saved_layouts[find_source_team(self._weights, team.name)]
            current_layout = json.loads(response.observation_layouts)[team.name]
            for role in AGENT_ROLES:
                expected = _describe_inputs(saved_layout, role)
                actual = _describe_inputs(current_layout, role)
                if expected != actual:
                    raise BadInput(
                        f"the saved {role.title()} learned on observations of {expected}, "
                        f"and those of the team '{team.name}' here are {actual}. "
                        "To adapt it, use train --from"
                    )

    def _load_explorer_normalizers(self, session: SessionClient) -> None:
        """Load the statistics that normalized the Explorer's views in the run that trained it."""
        parts = {}
        for index, team in enumerate(session.opened.teams):
            if team.is_trainable:
                source_team = find_source_team(self._explorer_weights, team.name)
                source_parts = self._explorer_weights.get_team_parts(source_team)
                parts[f"{EXPLORER_SCALE}.{index}"] = source_parts["scale"]
        session.load_state(parts, weights_only=True)

    def _report_provenance_changes(self, run: RunDirectory, settings: Settings) -> None:
        run_json = run.read_run_json()
        changes = provenance.list_changes(
            provenance.get_recorded_provenance(run_json), provenance.compute_provenance(settings)
        )
        changes = changes + provenance.list_setting_changes(run_json, settings)
        if changes:
            self._progress.add_note(f"Since {run.path} was trained, {'; '.join(changes)}.")

    def _report_env_change(self, checksum: str) -> None:
        for run in self._source_runs:
            if checksums_differ(get_expected_checksum(run, self.settings), checksum):
                self._progress.add_note(f"Since {run.path} was trained, {ENV_CHANGED_MESSAGE}.")


def _is_env_code_edited(run: RunDirectory, settings: Settings) -> bool:
    """Return whether the source files of a user's environment have changed since training."""
    trained_files = run.read_run_json().get("made_by", {}).get("code", {}).get("env")
    if not trained_files:
        return False
    return bool(provenance.format_edited_files(trained_files, hash_source_files(settings.env)))


def _describe_inputs(layout: list[dict[str, Any]], role: str) -> str:
    """Return the properties of a stored observation layout that a role's weights depend on."""
    value_count = 0
    image_shapes = []
    attribute_sizes: list[int] = []
    for fields in layout:
        part = ObservationPart(**fields)
        mask = part.get_visibility_mask(role)
        if not mask.any():
            continue
        if role == "explorer" and part.name.endswith("candidates") and mask.all():
            # The weights fit any number of candidates, so only the first is described.
            mask = np.arange(part.size) < part.size // part.shape[0]
        sizes = part.values if part.one_hot else list(compress(part.values, mask))
        attribute_sizes += [size for size in sizes if size]
        if part.picture:
            image_shapes.append(part.shape)
        elif not part.one_hot:
            value_count += int(mask.sum() - np.count_nonzero(sizes))

    phrases = []
    if value_count:
        phrases.append(f"{value_count:,} numbers")
    phrases += [f"an image of shape {shape}" for shape in image_shapes]
    if attribute_sizes:
        phrases.append(f"attributes with {attribute_sizes} values")
    return " and ".join(phrases) or "nothing"


def _apply_overrides(run_settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return the settings for an evaluation, or raise `BadInput` for an override with no effect."""
    parse_settings(overrides)  # reports unknown keys and invalid values first
    changes = {
        key: value for key, value in overrides.items() if key not in CODE_SETTING_KEYS.values()
    }
    for key in changes:
        if not key.startswith(OVERRIDABLE_PREFIXES):
            raise BadInput(
                f"{key} has no effect on a pair that is already trained. --set takes env_args.KEY, "
                f"{', '.join(ENV_KEYS + RECORD_KEYS)} and supervision.KEY here"
            )
    values = flatten_settings(run_settings)
    env = normalize_env_name(overrides["env"]) if "env" in overrides else run_settings.env
    if shorten_spec(env) != shorten_spec(run_settings.env):
        # The run's environment arguments do not apply to another environment.
        values = {key: value for key, value in values.items() if not key.startswith(ENV_PREFIXES)}
    # No agent learns, so no user loss or metric is loaded.
    values |= {"observer.loss": "", "explorer.loss": "", "record.custom_metrics": ""}
    values |= dict.fromkeys(DEVICE_KEYS, "cpu")  # the machine of training may be another
    settings = parse_settings(values | changes | {"env": env})
    if "worlds.max_steps" in overrides:
        return apply_overrides(settings, get_step_limit_overrides(settings, overrides))
    return settings
