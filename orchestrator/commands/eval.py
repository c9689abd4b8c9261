"""`bitspeak eval`: evaluate a trained pair."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bitspeak_core.config.parsing import parse_settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import parse_untimed_faults
from bitspeak_core.plugins.pickling import EnvArgument, convert_env_to_spec, get_parent_directory
from bitspeak_core.run_directory.atomic_write import StagingDirectory
from bitspeak_core.run_directory.layout import PathLike, RunDirectory
from bitspeak_core.run_directory.outputs import claim_output_directory
from orchestrator.evaluation.saved_pair import SavedPair
from orchestrator.processes.services import Services
from orchestrator.processes.session import SessionClient
from orchestrator.progress import Progress
from orchestrator.runs.configuration import merge_overrides
from orchestrator.storage.log_writer import LogWriter


def eval(
    run: PathLike,
    *,
    env: EnvArgument | None = None,
    settings: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    fault: str | Sequence[str] | None = None,
    script: Mapping[str, str] | None = None,
    explorer_from: PathLike | None = None,
    checkpoint: int | None = None,
    device: str | None = None,
    out: PathLike | None = None,
    baselines: bool = True,
    allow: Sequence[str] = (),
    trust_code: bool = False,
    services: Services | None = None,
    progress: bool = True,
    **addresses: Any,
) -> dict[str, Any]:
    """Evaluate a saved pair's greedy policy. The run is not modified.

    With no options, this repeats the run's final evaluation.

    Args:
        run: the run directory.
        env: another environment to evaluate in: a name, or a class or function that creates one.
        settings: settings to override, by dotted key, such as {"env_args.split": "test"}.
        episodes: the number of episodes. The default is the run's.
        seed: selects the episodes.
        fault: fault specs that replace those active at the run's end. "none" clears them.
        script: by team, the scripted policy that acts for it, such as {"agent": "random"}.
        explorer_from: another run, whose Explorer is paired with this run's Observer.
        checkpoint: the tick of an earlier checkpoint, to evaluate in place of the latest.
        device: the torch device of the networks. The default is "cpu", wherever they were trained.
        out: a new or empty directory for the message log and eval.json.
        baselines: also evaluate the untrained pair and the scripted baselines.
        allow: the user code that may run, each as `file.py:name` or `module:name`. It may also
            give the new location of a run's code.
        trust_code: allow any code that the run names.
        services: running services to reuse. By default, new ones are started.
        progress: print progress to standard error.
        **addresses: `env_server`, `observer`, `explorer` and `tls`, as for `Services`.

    Returns:
        What `--json` prints. `teams` has each team's returns, baselines and verdict, `log` the
        message log's directory if `out` is given, and `notes` any warnings.
    """
    progress_bar = Progress(progress)
    overrides = merge_overrides(
        settings,
        env=convert_env_to_spec(env, get_parent_directory(run)),
        device=device,
        **{"record.episodes": episodes},
    )
    pair = SavedPair(run, progress_bar, overrides, allow, seed, explorer_from, checkpoint, fault)
    if not baselines and "record.baseline_episodes" in overrides:
        raise BadInput("record.baseline_episodes would have no effect with --no-baselines")
    faults = pair.faults
    if fault is not None:
        faults = parse_untimed_faults(fault, pair.settings.message_space.length)
    script_config = {f"script.{team}": name for team, name in (script or {}).items()}
    scripts = parse_settings(script_config).script
    services_context = pair.acquire_services(services, trust_code, addresses)

    def evaluate_teams(log: LogWriter | None, session: SessionClient) -> dict[str, Any]:
        evaluator = pair.create_evaluator(session, scripts)
        if not evaluator.learning_teams and (explorer_from or (fault and faults)):
            raise BadInput("every team is scripted, so a fault or another Explorer changes nothing")
        initial_results = None
        if baselines and evaluator.learning_teams:
            initial_results = evaluator.evaluate_untrained(faults)
        pair.load_weights(session)
        if log:
            log.roll_back(0)  # discards the rows of an attempt that lost a service
        evaluations = evaluator.run_episodes(
            faults, log=log.add_rows if log else None, tick=pair.tick, intervene=baselines
        )
        teams = evaluator.summarize_teams(evaluations, faults, initial_results, pair.position)
        if pair.check_same_split(session):
            evaluator.add_held_out(teams, faults)
        return teams

    with _open_log(out) as log, progress_bar, services_context as active_services:
        progress_bar.update("evaluating", 0, 1)
        result = {
            "run": str(pair.run_directory.path),
            "env": pair.settings.env,
            "env_args": pair.settings.env_args,
            **pair.settings.message_summary,
            "tick": pair.tick,
            "faults": faults,
            "explorer_from": None if explorer_from is None else str(explorer_from),
            "teams": pair.run_in_session(active_services, partial(evaluate_teams, log)),
            "log": None if out is None else str(RunDirectory(out).get_log_directory("eval")),
            "notes": progress_bar.notes,
        }
        if out is not None:
            RunDirectory(out).eval_json.write_text(json.dumps(result, indent=2), encoding="utf-8")
    return result


@contextmanager
def _open_log(out: PathLike | None) -> Iterator[LogWriter | None]:
    """Yield a writer for the message log in the directory `out`, or None if `out` is None."""
    if out is None:
        yield None
        return
    with claim_output_directory(out, Path()) as path:
        output_directory = RunDirectory(path)
        stage = StagingDirectory(output_directory.staging)
        log = LogWriter(output_directory.get_log_directory("eval"), stage)
        yield log
        log.flush()
        stage.remove_staged_files()
