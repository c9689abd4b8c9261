"""Commands that train, evaluate and control one run."""

import sys
import time
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option, Typer

from bitspeak.cli import options
from bitspeak.cli.dispatch import run_command
from bitspeak.cli.options import make_option

app = Typer()


@app.command()
def train(
    env: options.Env = None,
    bits: options.BitCount = None,
    symbols: options.VocabSize = None,
    length: options.MessageLength = None,
    preset: options.Preset = None,
    seed: options.Seed = None,
    ticks: options.TickCount = None,
    fault: options.Faults = None,
    script: options.Scripts = None,
    from_run: options.ParentRun = None,
    freeze: options.Freeze = None,
    reset: options.Reset = None,
    device: options.Device = None,
    config: options.ConfigFile = None,
    settings: options.Overrides = None,
    out: options.OutputDirectory = None,
    resume: Annotated[str | None, make_option("RUN", "Resume a run that stopped.")] = None,
    print_config: Annotated[
        bool, Option("--print-config", help="Print each setting and its layer, and train nothing.")
    ] = False,
    pace: Annotated[
        float | None,
        make_option("TICKS_PER_SECOND", "Limit the speed, to watch and inject faults."),
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Serve the console, for a browser.")] = False,
    report: options.Report = True,
    observer: options.ObserverAddress = None,
    explorer: options.ExplorerAddress = None,
    env_server: options.EnvServerAddress = None,
    tls: options.TlsDirectory = None,
    allow: options.AllowedCode = None,
    trust_code: options.TrustCode = False,
    accept_changes: Annotated[
        bool, Option("--accept-changes", help="Resume or repeat a run whose code has changed.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Train an Observer and an Explorer to share a language."""
    result = run_command("train", locals())
    if "url" in result and sys.stdout.isatty():  # a script must not block
        print(f"The console is still at {result['url']}\nPress Ctrl-C to end it.", file=sys.stderr)
        _wait_until_interrupted()


@app.command()
def watch(
    run: options.RunDirectory,
    port: Annotated[
        int | None, make_option("N", "The port on 127.0.0.1.  [default: a free port]")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Watch a run in a browser and inject faults, or replay a finished one."""
    run_command("watch", locals())
    _wait_until_interrupted()


def _wait_until_interrupted() -> None:
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)


@app.command("eval")
def evaluate_run(
    run: options.RunDirectory,
    env: options.EvalEnv = None,
    settings: options.EvalOverrides = None,
    episodes: options.EpisodeCount = None,
    seed: options.EpisodeSeed = 0,
    fault: options.Faults = None,
    script: options.Scripts = None,
    explorer_from: Annotated[
        str | None, make_option("RUN", "Cross-play with this run's Explorer.")
    ] = None,
    checkpoint: Annotated[
        int | None, make_option("TICK", "An earlier checkpoint.  [default: the latest]")
    ] = None,
    device: options.Device = None,
    out: options.OutputDirectory = None,
    baselines: Annotated[
        bool, Option(help="Also evaluate the untrained pair and scripted policies.")
    ] = True,
    observer: options.ObserverAddress = None,
    explorer: options.ExplorerAddress = None,
    env_server: options.EnvServerAddress = None,
    tls: options.TlsDirectory = None,
    allow: options.AllowedCode = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Evaluate a trained pair's greedy policy. The run is not modified."""
    run_command("eval", locals())


@app.command()
def stress(
    run: options.RunDirectory,
    env: options.EvalEnv = None,
    settings: options.EvalOverrides = None,
    episodes: options.EpisodeCount = None,
    seed: options.EpisodeSeed = 0,
    out: options.OutputDirectory = None,
    observer: options.ObserverAddress = None,
    explorer: options.ExplorerAddress = None,
    env_server: options.EnvServerAddress = None,
    tls: options.TlsDirectory = None,
    allow: options.AllowedCode = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Evaluate a trained pair under each fault at increasing strength, and with each bit masked."""
    run_command("stress", locals())


@app.command()
def status(run: options.RunDirectory, as_json: options.AsJson = False) -> None:
    """Show a run's state, tick, faults and services."""
    run_command("status", locals())


@app.command()
def fault(
    run: options.RunDirectory,
    specs: Annotated[
        list[str] | None, Argument(metavar="[SPEC]...", help="Faults to add, such as mask:4-7.")
    ] = None,
    mend: Annotated[
        list[str] | None,
        make_option("SPEC", "Remove this fault, or unmask bits as in mask:4. Repeatable."),
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Remove every fault first.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Add or remove channel faults in a run in progress."""
    run_command("fault", locals())
