"""`bitspeak train`: start or resume a run."""

import importlib
import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bitspeak_core.config.parsing import apply_overrides, flatten_settings, get_recorded_config
from bitspeak_core.config.preset_selection import EnvSpec
from bitspeak_core.config.resolution import ResolvedConfig
from bitspeak_core.config.schema import Settings
from bitspeak_core.config.unused import check_settings_used, get_unused_settings
from bitspeak_core.errors import BadInput, InterruptedWithResult
from bitspeak_core.plugins.pickling import EnvArgument, convert_env_to_spec, get_parent_directory
from bitspeak_core.run_directory.layout import PathLike, RunDirectory
from bitspeak_core.run_directory.outputs import (
    check_directory_unused,
    create_output_directory,
    get_timestamped_path,
)
from orchestrator.processes.services import (
    Purpose,
    Services,
    SharedServices,
    get_services_context,
    list_external_roles,
)
from orchestrator.processes.session import get_automatic_values, open_session, request_env_spec
from orchestrator.progress import Progress
from orchestrator.runs import provenance
from orchestrator.runs.configuration import (
    RunRequest,
    authorize_code,
    find_config_run,
    list_code_specs,
    list_override_keys,
    list_user_code_specs,
    load_new_run_items,
    merge_overrides,
)
from orchestrator.runs.env_changes import get_expected_checksum
from orchestrator.runs.job import JobSpec
from orchestrator.runs.lifecycle import resume_run, start_run
from orchestrator.runs.provenance import ACCEPT_CHANGES_FLAG, RESULT_NEUTRAL_PREFIXES
from orchestrator.runs.repeatability import check_repeatable, compute_parent_checksum
from orchestrator.runs.reporter import MetricsCallback
from orchestrator.storage.run_writer import format_config

REPORT_MODULES = (
    "analysis.commands.analyze",
    "analysis.report.page",
    "matplotlib.backends.backend_svg",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_agg",
)


def train(
    *,
    env: EnvArgument | None = None,
    bits: int | None = None,
    symbols: int | None = None,
    length: int | None = None,
    preset: str | None = None,
    seed: int | None = None,
    ticks: int | None = None,
    fault: str | Sequence[str] | None = None,
    script: Mapping[str, str] | None = None,
    from_run: PathLike | None = None,
    freeze: str | None = None,
    reset: str | None = None,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    print_config: bool = False,
    pace: float | None = None,
    watch: bool = False,
    callback: MetricsCallback | None = None,
    report: bool = True,
    allow: Sequence[str] = (),
    trust_code: bool = False,
    accept_changes: bool = False,
    services: Services | None = None,
    progress: bool = True,
    **addresses: Any,
) -> dict[str, Any]:
    """Train an Observer and an Explorer, and write the run directory.

    An option that is None takes its value from `settings`, `config`, the parent run or the preset.

    Args:
        env: a game, an mpe2 name, a registered id, `file.py:factory`, or a class or function that
            creates the environment. The default is `simple`.
        bits: the number of bits in a message.
        symbols: the vocabulary size, for messages of symbols in place of bits. Needs `length`.
        length: the number of symbols in a message.
        preset: a named set of hyperparameters, such as `paper`. By default one is selected.
        seed: the seed of all random generators.
        ticks: the training length. Each tick steps every parallel environment once.
        fault: channel fault specs, such as "mask:4-7" or "flip:0.1".
        script: by team, the scripted policy that acts for it: `still`, `random` or `chase`.
        from_run: a parent run, whose weights this run starts from.
        freeze: `observer` or `explorer`, the agent that does not learn.
        reset: with `from_run`, `observer` or `explorer`, the agent that is newly initialized.
        device: the torch device of all networks, such as "cuda". The default is "cpu".
        settings: any settings, by dotted key, as `--set` takes them.
        config: a TOML file of settings. A run's config.toml repeats that run.
        out: a new or empty run directory. By default, one is created under `runs`.
        resume: a stopped run to continue from its latest checkpoint.
        print_config: only resolve the settings. Nothing is trained or written.
        pace: the maximum number of ticks per second.
        watch: serve the browser console until this process exits.
        callback: is called with each row of metrics.csv, as a dict.
        report: write report.html and its figures.
        allow: the user code that may run, each as `file.py:name` or `module:name`. It may also
            give the new location of a run's code.
        trust_code: allow any code that the run names.
        accept_changes: resume or repeat a run although its code, settings or environment changed.
        services: running services to reuse. By default, new ones are started.
        progress: print progress to standard error.
        **addresses: `env_server`, `observer`, `explorer` and `tls`, as for `Services`.

    Returns:
        What `--json` prints. `run` is the run directory's path, `teams` has each team's final
        returns, baselines and verdict, and `notes` any warnings. `report` is the report's path, or
        None. With `watch`, `url` is the console's. With `print_config` it has only `config`: by
        dotted key, each setting's `value`, its `layer`, and why it is `unused`, or None.
    """
    overrides = merge_overrides(
        settings,
        env=convert_env_to_spec(env, get_parent_directory(out or resume)),
        bits=bits,
        symbols=symbols,
        length=length,
        preset=preset,
        seed=seed,
        ticks=ticks,
        fault=fault,
        script=script,
        parent=None if from_run is None else os.fspath(from_run),
        freeze=freeze,
        reset=reset,
        device=device,
    )
    if pace is not None and not 0 < pace < math.inf:
        raise BadInput(f"--pace must be a finite number of ticks per second above 0, got {pace}")
    allowed_specs = [*allow, *list_user_code_specs(overrides, config)]
    request = None
    if resume is None:
        request = RunRequest(overrides, config, allow=allow)
        run_settings = request.settings
        format_config(run_settings)  # raises if they cannot be saved
        if out is not None and not print_config:
            check_directory_unused(Path(out).expanduser())
    elif config or out or print_config:
        raise BadInput(
            "--resume continues a run in place, so it takes no --config, --out or --print-config. "
            "For a new run, use --from"
        )
    else:
        working_directory = RunDirectory(resume).working_directory
        run_settings = _load_resumed_settings(working_directory, overrides, allowed_specs)
    if accept_changes and resume is None and not find_config_run(config):
        raise BadInput(
            f"{ACCEPT_CHANGES_FLAG} is for --resume, and for --config with a run's config.toml"
        )
    external_roles = list_external_roles(addresses)
    code_specs = authorize_code(run_settings, allowed_specs, trust_code, external_roles)
    purpose: Purpose = "evaluation" if print_config else "training"
    services_context = get_services_context(services, purpose, allow=code_specs, **addresses)

    with Progress(progress) as progress_bar, SharedServices(services_context) as shared_services:
        items = b""
        parent_checksum = None
        if request:
            items = load_new_run_items(run_settings, overrides, config, progress_bar)
            parent_checksum = compute_parent_checksum(run_settings)

            def inspect_env(choices: Settings) -> EnvSpec:
                active_services = shared_services.start()
                _preload_modules(report and not print_config)
                return request_env_spec(active_services, choices, items)

            resolved = request.resolve(inspect_env)
            run_settings = resolved.settings
            check_settings_used(list_override_keys(overrides, config), [run_settings])
            if print_config:
                return {"config": _describe_config(resolved, shared_services.start(), items)}
        spec = JobSpec(
            settings=run_settings,
            provenance=provenance.compute_provenance(run_settings, parent_checksum, items),
            start_services=shared_services.start,
            progress=progress_bar,
            pace=pace,
            items=items,
            callback=callback,
            on_startup=partial(_preload_modules, report),
            accept_changes=accept_changes,
        )
        if resume is None:
            check_repeatable(config, run_settings, spec.provenance, accept_changes, progress_bar)
            original_run = find_config_run(config)
            if original_run:
                expected_checksum = get_expected_checksum(original_run, run_settings)
                spec = replace(spec, expected_checksum=expected_checksum)
            out_existed = out is not None and Path(out).expanduser().exists()
            default_path = get_timestamped_path(_format_run_name(run_settings))
            run = RunDirectory(create_output_directory(out, default_path))
            run_to_end = partial(start_run, keep_directory=out_existed)
        else:
            run = RunDirectory(resume)
            run_to_end = partial(resume_run, accept_changes=accept_changes)

        console_url = _start_console(run) if watch else None
        result: dict[str, Any] = {"run": str(run.path), **run_to_end(run, spec)}
        shared_services.stop()
        if console_url:
            result["url"] = console_url
        result["report"] = None
        if report:
            try:
                progress_bar.update("writing the report", result["tick"], result["tick"])
                result["report"] = _write_report(run)
            except KeyboardInterrupt:
                command = shlex.join(["bitspeak", "analyze", str(run.path)])
                raise InterruptedWithResult(
                    result, f"The run is complete. For its report: {command}"
                ) from None
    return result


def _describe_config(resolved: ResolvedConfig, services: Services, items: bytes) -> dict[str, Any]:
    """Return each setting's entry for `print_config`. A session gives the values of `auto`."""
    with open_session(services, resolved.settings, items) as session:
        settings = apply_overrides(resolved.settings, get_automatic_values(session.opened))
    reasons = get_unused_settings(settings)
    return {
        key: {"value": value, "layer": resolved.layer_names[key], "unused": reasons.get(key)}
        for key, value in get_recorded_config(settings).items()
    }


def _load_resumed_settings(
    run: RunDirectory, overrides: Mapping[str, Any], allowed_specs: list[str]
) -> Settings:
    """Return a run's settings, with those `overrides` that a resume permits.

    They may give the new location of the run's code, and settings that change no result.
    """
    settings = provenance.load_relocated_settings(run, allowed_specs)
    neutral_overrides = {}
    for key, value in overrides.items():
        if key.startswith(RESULT_NEUTRAL_PREFIXES):
            neutral_overrides[key] = value
            continue
        code_specs = list_code_specs({key: value})
        if not code_specs or key == "fault":
            raise BadInput(f"--resume keeps a run's settings. To change {key}, use --from")
        run_spec = flatten_settings(settings)[key]
        if code_specs[0] != run_spec:
            raise BadInput(
                f"{code_specs[0]} is not the run's {key}, {run_spec}: its name or its content "
                "differs. To train with other code, use --from"
            )
    return apply_overrides(settings, neutral_overrides)


def _format_run_name(settings: Settings) -> str:
    """Return a name such as `simple-8bit`, or `simple-3of10` for 3 symbols from 10."""
    env_name = re.split(r"[:/]", settings.env)[-1]
    space = settings.message_space
    if space.is_bits:
        return f"{env_name}-{space.length}bit"
    return f"{env_name}-{space.length}of{space.vocab_size}"


def _preload_modules(report: bool) -> None:
    """Import what the final evaluation and the report need, while the services start."""
    importlib.import_module("scipy.special")
    if report:
        for module_name in REPORT_MODULES:
            importlib.import_module(module_name)


def _start_console(run: RunDirectory) -> str:
    from orchestrator.commands.watch import start_console  # slow to import, and rarely needed

    url = start_console(run)
    # Printed even with progress off, because the result comes too late to open it.
    Progress(enabled=True).print_message(f"Console: {url}")
    return url


def _write_report(run: RunDirectory) -> str:
    from analysis.commands.analyze import analyze  # slow to import, so training starts first

    return str(analyze(run.path)["report"])
