"""The orchestrator's training loop: one run, from its latest checkpoint to its final evaluation.

Training is requested from the environment server in slices of a fraction of a second. Between two
slices the job handles requests from other processes, and saves a checkpoint if one is due.
"""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from bitspeak_core.config.parsing import apply_overrides
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import get_active_specs
from bitspeak_core.run_directory.layout import RunDirectory
from orchestrator.evaluation.baselines import BaselineEvaluator, get_mean_returns
from orchestrator.processes.services import Services
from orchestrator.processes.session import SessionClient, get_automatic_values, open_session
from orchestrator.processes.signals import defer_stop_signals
from orchestrator.processes.supervision import run_with_recovery
from orchestrator.progress import Progress
from orchestrator.runs.final_evaluation import RunSummary, run_final_evaluation
from orchestrator.runs.integrity import IntegrityChecker
from orchestrator.runs.items import load_items
from orchestrator.runs.live import LiveRunService, update_fault_schedule
from orchestrator.runs.methods import format_methods
from orchestrator.runs.provenance import Provenance, load_relocated_settings
from orchestrator.runs.reporter import MetricsCallback, MetricsReporter
from orchestrator.runs.transfer import resolve_normalization, transfer_parent_weights
from orchestrator.storage import checkpoints
from orchestrator.storage.checkpoints import Checkpoint, TrainingState
from orchestrator.storage.run_writer import RunWriter, get_furthest_tick
from protos.control_pb2 import InjectRequest, InjectResponse, Snapshot, TrainRequest, TrainResponse

# A slice's duration is the longest that an injection waits, unless a single tick takes longer.
SLICE_SECONDS = 0.2
CONSOLE_SLICE_SECONDS = 0.125  # while a console is open


@dataclass(frozen=True)
class JobSpec:
    """The inputs of a job.

    Attributes:
        settings: the run's settings.
        provenance: the versions and checksums at the start of the command.
        start_services: returns the services, which it may first have to start.
        progress: displays progress and collects notes.
        pace: the maximum number of ticks per second.
        parent_copy: a local copy of a parent run that is on another machine.
        items: a game's items as Parquet, for a run that has no copy yet.
        callback: receives each row of metrics.csv.
        on_startup: is called while the services start.
        expected_checksum: the rollout checksum of a run that this one repeats or is pooled with.
        accept_changes: whether the environment's rollout checksum may have changed.
    """

    settings: Settings
    provenance: Provenance
    start_services: Callable[[], Services]
    progress: Progress
    pace: float | None = None
    parent_copy: Path | None = None
    items: bytes = b""
    callback: MetricsCallback | None = None
    on_startup: Callable[[], object] = lambda: None
    expected_checksum: str = ""
    accept_changes: bool = False


class Job:
    """Trains one run, and restores its latest checkpoint whenever a service is lost."""

    def __init__(
        self, writer: RunWriter, spec: JobSpec, services: Services, live_service: LiveRunService
    ) -> None:
        self.settings = spec.settings
        self._writer = writer
        self._services = services
        self._live_service = live_service
        self._progress = spec.progress
        self._pace = spec.pace
        self._parent_run = RunDirectory(spec.parent_copy or self.settings.parent)
        self._reporter = MetricsReporter(spec.progress, spec.callback)
        self._integrity = IntegrityChecker(
            writer, spec.provenance, spec.expected_checksum, spec.accept_changes, self._add_note
        )
        self._state = TrainingState()
        self._has_printed_path = False
        self._saved_tick = checkpoints.NO_CHECKPOINT_TICK
        self._next_slice_time = 0.0  # the `time.monotonic()` that the pace makes it wait for
        self._learning_rate = self.settings.learning.rate
        self._has_new_injection = False
        self._unwritten_slice: tuple[TrainResponse, dict[str, pa.Table]] | None = None

    def run(self) -> RunSummary:
        """Train to the end, evaluate, and return the run's summary."""
        try:
            return run_with_recovery(
                self._run_attempt,
                self._services,
                self.settings.supervision,
                add_note=self._add_note,
                get_saved_tick=lambda: self._saved_tick,
                on_recovery=self._writer.start_recovery,
            )
        finally:
            self._save_service_output()

    def _run_attempt(self) -> RunSummary:
        self._unwritten_slice = None
        self._live_service.recent_rows.clear()
        self._writer.update_record(services=self._services.describe_processes())
        items = load_items(
            self.settings, self._writer.run, is_overridden=False, progress=self._progress
        )
        while True:  # at most twice: a parent's weights may need another `worlds.scale`
            with open_session(self._services, self.settings, items) as session:
                self._integrity.check_code(self.settings, session.opened.code_checksums)
                self._integrity.check_rollout(session.opened.rollout_checksum)
                if self._restore_checkpoint(session) or self._initialize_run(session):
                    return self._train_and_evaluate(session)

    def _train_and_evaluate(self, session: SessionClient) -> RunSummary:
        if not self._has_printed_path:
            self._progress.print_message(f"Run directory: {self._writer.run.path}")
            self._has_printed_path = True
        self._live_service.is_accepting = True
        while self._state.tick < self.settings.ticks and not self._state.converged:
            self._train_until_checkpoint(session)
        self._live_service.is_accepting = False

        self._progress.update("evaluating", self._state.tick, self.settings.ticks)
        summary = run_final_evaluation(
            session, self._services, self.settings, self._state, self._writer, self._add_note
        )
        methods = format_methods(self.settings, session.opened, summary, self._writer.record)
        self._writer.stage.write_file(self._writer.run.methods, methods.encode())
        return summary | {"notes": self._progress.notes}

    def _restore_checkpoint(self, session: SessionClient) -> bool:
        """Roll the run directory back to its latest checkpoint, and load that into `session`.

        Returns:
            False if there is no checkpoint, in which case the directory is rolled back to tick 0.
        """
        checkpoint = checkpoints.load_latest_checkpoint(self._writer.run, self._add_note)
        self._state = checkpoint.training_state if checkpoint else TrainingState()
        self._writer.roll_back(self._state, session.opened.custom_metric_names)
        self._writer.set_tensorboard(self.settings.record.tensorboard)
        self._record_session(session)
        if checkpoint is None:
            self._saved_tick = checkpoints.NO_CHECKPOINT_TICK
            return False
        self._saved_tick = self._state.tick
        for note in session.load_state(checkpoint.parts, weights_only=False).notes:
            self._add_note(note)
        self._add_note(f"Restored the checkpoint of tick {self._state.tick}.")
        return True

    def _record_session(self, session: SessionClient) -> None:
        """Store the environment's description, and the values that the server chose for `auto`."""
        opened = session.opened
        self._writer.update_record(
            tick=self._state.tick,
            services=self._services.describe_processes(),
            observations=json.loads(opened.observation_layouts),
            split=opened.split_checksum or None,
        )
        self._update_settings(get_automatic_values(opened))

    def _initialize_run(self, session: SessionClient) -> bool:
        """Evaluate the untrained pair, load any parent's weights, and save tick 0's checkpoint.

        Returns:
            False, with none of that done, if the parent's weights need other settings.
        """
        settings = self.settings
        if session.opened.validation_errors:
            raise BadInput(". ".join(session.opened.validation_errors))
        parent_weights = None
        if settings.parent:
            parent_weights = checkpoints.load_latest_weights(self._parent_run, self._add_note)
            self._integrity.check_parent(settings.parent, parent_weights.checksum)
            parent = load_relocated_settings(self._parent_run, settings.code_specs.values())
            normalize = resolve_normalization(session, parent_weights, parent)
            if normalize != settings.worlds.scale:
                self._add_note(f"worlds.scale is {normalize}, as for the transferred Observer.")
                self._update_settings({"worlds.scale": normalize})
                return False

        self._progress.update("evaluating the untrained pair", 0, settings.ticks)
        self._state.teams = [team.name for team in session.opened.teams]
        evaluator = BaselineEvaluator(session, session.opened.episodes).limit_to_baseline_episodes()
        log = None
        if "untrained" in settings.record.logs:
            log = self._writer.logs["untrained"].add_rows
        results = evaluator.evaluate_untrained(log=log)
        results["rough"] = evaluator.estimate_scripted_baselines()
        if parent_weights:
            results["carried"] = transfer_parent_weights(session, parent_weights, parent, settings)
            split = session.opened.split_checksum
            results["other_split"] = self._parent_run.read_run_json().get("split", split) != split
            evaluations = evaluator.run_episodes(get_active_specs(settings.faults, 0))
            results["baselines"]["start"] = get_mean_returns(evaluations)
        self._state.opening = results
        self._save_checkpoint(session)
        return True

    def _train_until_checkpoint(self, session: SessionClient) -> None:
        """Train until a checkpoint is due or the user stops the run, and save one."""
        state = self._state
        interval = self.settings.checkpoint
        until_tick = self.settings.ticks
        if interval.ticks:
            next_checkpoint_tick = (state.tick // interval.ticks + 1) * interval.ticks
            until_tick = min(until_tick, next_checkpoint_tick)
        with defer_stop_signals() as received_signals:
            start_time = time.monotonic()
            while state.tick < until_tick and not received_signals and not state.converged:
                self._train_slice(session, until_tick)
                if time.monotonic() - start_time >= interval.seconds:
                    break
            if received_signals:
                self._progress.print_message("Saving. Press Ctrl-C again to stop at once.")
            self._save_checkpoint(session)

    def _train_slice(self, session: SessionClient, until_tick: int) -> None:
        state = self._state
        recent_rows = self._live_service.recent_rows
        handle_request = partial(self._handle_request, session)
        self._live_service.process_requests(handle_request, deadline=self._next_slice_time)

        start_time = time.monotonic()
        if self._pace:
            until_tick = min(until_tick, state.tick + math.ceil(self._pace * SLICE_SECONDS / 2))
        if self._has_new_injection:  # a slice of one tick shows its effect at once
            until_tick = state.tick + 1
            self._has_new_injection = False
        slice_seconds = CONSOLE_SLICE_SECONDS if recent_rows.is_watched else SLICE_SECONDS
        request = TrainRequest(
            until_tick=until_tick,
            seconds=min(slice_seconds, self.settings.checkpoint.seconds),
            faults=self.settings.fault,
        )
        response, log_rows = session.train(request, while_waiting=self._write_last_slice)
        self._unwritten_slice = (response, log_rows)
        recent_rows.add_rows(log_rows["train"], response.tick)

        self._next_slice_time = start_time
        if self._pace:
            self._next_slice_time += (response.tick - state.tick) / self._pace
        state.tick = response.tick
        state.updates = response.updates
        state.converged = response.converged
        state.late_rises = dict(response.late_improvements)
        state.train_seconds += time.monotonic() - start_time
        self._learning_rate = response.learning_rate

    def _write_last_slice(self) -> None:
        """Write the last slice's logs and metrics, usually while the services train the next."""
        if self._unwritten_slice is None:
            return
        response, log_rows = self._unwritten_slice
        self._unwritten_slice = None
        for log_name, rows in log_rows.items():
            if log_name == "probe" or log_name in self.settings.record.logs:
                self._writer.logs[log_name].add_rows(rows)
        metric_rows = [self._writer.convert_metrics(metrics) for metrics in response.metrics]
        self._writer.append_metrics(metric_rows)
        self._writer.update_record(tick=response.tick)
        self._reporter.report_metrics(metric_rows, response.tick, self.settings)

    def _save_checkpoint(self, session: SessionClient) -> None:
        self._write_last_slice()
        if self._state.tick == self._saved_tick:
            return
        checkpoint = Checkpoint(self._state, session.fetch_state())
        self._writer.save_checkpoint(checkpoint, self.settings.checkpoint.keep)
        self._saved_tick = self._state.tick
        self._save_service_output()

    def _handle_request(
        self, session: SessionClient, request: InjectRequest | Snapshot
    ) -> InjectResponse | Snapshot:
        if isinstance(request, InjectRequest):
            return self._inject_faults(session, request)
        self._save_checkpoint(session)
        return request

    def _inject_faults(self, session: SessionClient, request: InjectRequest) -> InjectResponse:
        self._write_last_slice()
        tick = self._state.tick
        faults = update_fault_schedule(
            self.settings,
            request,
            tick=tick,
            furthest_tick=get_furthest_tick(self._writer.record),
            sender_names=[name for team in session.opened.teams for name in team.sender_names],
        )
        self._update_settings({"fault": [str(fault) for fault in faults]})
        self._has_new_injection = True
        active_specs = get_active_specs(faults, tick)
        self._add_note(f"From tick {tick} the channel is {'+'.join(active_specs) or 'clean'}.")
        return InjectResponse(
            tick=tick,
            faults=active_specs,
            remaining_ticks=self.settings.ticks - tick,
            learning_rate=self._learning_rate,
        )

    def _update_settings(self, changes: dict[str, Any]) -> None:
        settings = apply_overrides(self.settings, changes)
        if settings != self.settings:
            self._writer.write_config(settings)
            self.settings = settings

    def _add_note(self, text: str) -> None:
        self._progress.add_note(text)
        self._writer.append_output("orchestrator", f"{time.strftime('%F %T')} {text}\n".encode())

    def _save_service_output(self) -> None:
        for role, output in self._services.read_new_output():
            self._writer.append_output(role, output)
