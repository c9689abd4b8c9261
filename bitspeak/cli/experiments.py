"""Commands that train many runs."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from bitspeak.cli import options
from bitspeak.cli.dispatch import run_command
from bitspeak.cli.options import make_option

app = Typer()

SeedCount = Annotated[int | None, make_option("N", "Seeds for each grid cell.  [default: 5]")]
WorkerCount = Annotated[int | None, make_option("N", "Concurrent runs on this machine.")]
Scheduler = Annotated[
    str | None, make_option("ADDRESS", "A Dask scheduler, on a trusted network or with TLS.")
]
ResumableDirectory = Annotated[
    str | None, make_option("DIR", "A new directory, or this command's earlier one to resume.")
]


@app.command()
def sweep(
    vary: Annotated[
        list[str] | None, make_option("KEY=A,B,C", "Values of any setting. Repeat it for a grid.")
    ] = None,
    seeds: SeedCount = None,
    eval_fault: Annotated[
        list[str] | None,
        make_option("SPEC", "Also evaluate each run under this fault. Repeatable."),
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    out: ResumableDirectory = None,
    env: options.Env = None,
    bits: options.BitCount = None,
    symbols: options.VocabSize = None,
    length: options.MessageLength = None,
    preset: options.Preset = None,
    seed: Annotated[int | None, make_option("N", "The first seed.  [default: 0]")] = None,
    ticks: options.TickCount = None,
    fault: options.Faults = None,
    script: options.Scripts = None,
    from_run: Annotated[
        str | None,
        make_option(
            "RUN", "Start from this run, or from this sweep's run with the same seed.", "--from"
        ),
    ] = None,
    freeze: options.Freeze = None,
    reset: options.Reset = None,
    device: options.Device = None,
    config: options.ConfigFile = None,
    settings: options.Overrides = None,
    report: Annotated[bool, Option(help="Write each run's own report too.")] = False,
    allow: options.AllowedCode = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Train a grid of settings over many seeds, locally or on a cluster."""
    result = run_command("sweep", locals())
    raise Exit(1 if result["failed"] else 0)


@app.command()
def reproduce(
    experiments: Annotated[
        list[str] | None,
        Argument(
            metavar="[EXPERIMENT]...",
            help="The paper's bits, stability, transfer, breakdown, hamming, claim-3 or claim-4; "
            "the classics error-correction, entropy, noise, abbreviation or switch; or a file.py.",
            show_default=False,
        ),
    ] = None,
    preset: Annotated[
        str | None,
        make_option("default|paper", "Run only this preset.  [default: both, for the paper]"),
    ] = None,
    seeds: Annotated[
        int | None, make_option("N", "Seeds for each grid cell.  [default: the experiment's]")
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    out: ResumableDirectory = None,
    scale: Annotated[
        float,
        Option(metavar="FRACTION", help="Shorten every run to this fraction, for a quick test."),
    ] = 1.0,
    settings: options.Overrides = None,
    as_json: options.AsJson = False,
) -> None:
    """Rerun the paper's experiments or classic results, and test their claims."""
    result = run_command("reproduce", locals())
    raise Exit(1 if result["failed"] else 0)
