"""The evaluation that ends a run, and the summary that is built from it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from bitspeak_core.config.schema import Settings
from bitspeak_core.faults.schedule import get_active_specs
from bitspeak_core.run_directory.metrics import read_custom_metrics
from orchestrator.evaluation.baselines import BaselineEvaluator
from orchestrator.processes.services import Services
from orchestrator.processes.session import SessionClient, open_session
from orchestrator.storage.checkpoints import TrainingState
from orchestrator.storage.run_writer import RunWriter

RunSummary = dict[str, Any]


def run_final_evaluation(
    session: SessionClient,
    services: Services,
    settings: Settings,
    state: TrainingState,
    writer: RunWriter,
    add_note: Callable[[str], None],
) -> RunSummary:
    """Evaluate the trained teams and their baselines, and return the summary without its `notes`.

    Args:
        session: the session that holds the trained weights.
        services: used for a second session, if the untrained pair must be evaluated again.
        settings: the run's current settings, with any injected faults.
        state: the state at the end of training.
        writer: receives the evaluation's message log.
        add_note: receives each note for the summary.
    """
    evaluator = BaselineEvaluator(session, session.opened.episodes)
    faults = get_active_specs(settings.faults, _get_last_tick(state))
    log = writer.logs["eval"]
    evaluations = evaluator.run_episodes(faults, log=log.add_rows, tick=state.tick, intervene=True)
    log.flush()

    initial_results = state.opening
    was_changed = "changes" in writer.record
    if faults or was_changed:
        # A baseline differs from the pair in one respect, so it needs the same faults and
        # environment. After a change, the earlier baselines may be of another environment.
        earlier_baselines = {} if was_changed else initial_results["baselines"]
        with open_session(services, settings, session.items) as untrained_session:
            untrained_evaluator = replace(evaluator, session=untrained_session)
            initial_results = untrained_evaluator.evaluate_untrained(faults)
        initial_results["baselines"] = earlier_baselines | initial_results["baselines"]

    teams = evaluator.summarize_teams(evaluations, faults, initial_results, state)
    evaluator.add_held_out(teams, faults)
    for team, transfer_report in state.opening.get("carried", {}).items():
        teams[team]["carried"] = transfer_report
    if settings.record.custom_metrics:
        for team in evaluator.learning_teams:
            curves = read_custom_metrics(writer.run, team)
            teams[team]["custom_metrics"] = {
                name: values[-1]
                for name, (ticks, values) in curves.items()
                if ticks[-1] == state.tick
            }
    for note in _generate_notes(session, settings, state):
        add_note(note)
    for note in dict.fromkeys([*writer.record.get("changes", []), *session.notes]):
        add_note(note)
    return {
        "env": settings.env,
        "env_args": settings.env_args,
        **settings.message_summary,
        "tick": state.tick,
        "faults": faults,
        "freeze": settings.freeze,
        "teams": teams,
        "env_steps": state.tick * settings.worlds.count,
        "updates": state.updates,
        "train_seconds": state.train_seconds,
    }


def _get_last_tick(state: TrainingState) -> int:
    """Return the index of the last tick that was trained."""
    return max(state.tick - 1, 0)


def _generate_notes(
    session: SessionClient, settings: Settings, state: TrainingState
) -> Iterator[str]:
    if state.opening.get("other_split") and session.opened.held_out_item_count:
        yield "The parent trained on other items, so it may have seen the held-out ones."
    last_tick = _get_last_tick(state)
    unapplied_faults = [str(fault) for fault in settings.faults if fault.start > last_tick]
    if unapplied_faults:
        yield (
            f"The run ended at tick {state.tick}, before {' and '.join(unapplied_faults)} started."
        )
    if state.converged:
        yield (
            f"Training stopped at tick {state.tick:,}, because the greedy return had stayed near "
            "the best episode's return. Give --ticks to train for a fixed length."
        )
