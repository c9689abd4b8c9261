"""Commands that read message logs."""

from typing import Annotated

from typer import Argument, Option, Typer

from bitspeak.cli import options
from bitspeak.cli.dispatch import run_command
from bitspeak.cli.options import make_option

app = Typer()

LogSource = Annotated[
    str,
    Argument(metavar="RUN_OR_LOG", help="A run directory, or a CSV, JSON Lines or Parquet log."),
]
MessageWidth = Annotated[
    int | None, make_option("N", "Restore leading zeros up to this many bits.")
]
EndSymbol = Annotated[
    str | None, make_option("SYMBOL", "A message ends at this symbol, as 0 does in EGG.")
]
Tokenization = Annotated[
    str | None,
    make_option("characters|words|none", "How to tokenize a message's text.  [default: inferred]"),
]
ObserverIndex = Annotated[
    int | None, make_option("INDEX", "The Observer to analyze, in a population.  [default: 0]")
]
TickRange = Annotated[
    str | None, make_option("START..END", "Read these ticks of training instead.")
]
Columns = Annotated[
    list[str] | None,
    make_option(
        "ROLE=NAME", "The log's column for a role, such as message=word or message=2.", "--column"
    ),
]


@app.command()
def analyze(
    run_or_log: LogSource,
    ticks: TickRange = None,
    observer: ObserverIndex = None,
    bits: MessageWidth = None,
    columns: Columns = None,
    eos: EndSymbol = None,
    cut: Annotated[bool, Option(help="Drop the --eos symbol, and what follows it.")] = True,
    split: Tokenization = None,
    one_hot: Annotated[bool, Option(help="Read one-hot columns as categorical attributes.")] = True,
    categorical: Annotated[
        list[str] | None,
        make_option("COLUMN[,COLUMN]", "Numeric features that are categories or IDs."),
    ] = None,
    pool: Annotated[
        int | None, make_option("N", "Average-pool each observed array to N features, for speed.")
    ] = None,
    message_distance: Annotated[
        str | None, make_option("hamming|edit|normalised-edit", "For topsim.  [default: inferred]")
    ] = None,
    observation_distance: Annotated[
        str | None,
        make_option("NAME", "For topsim: hamming, euclidean, standardised-euclidean or cosine."),
    ] = None,
    all_pairs: Annotated[
        bool,
        Option(
            "--all-pairs", help="Use every pair of rows in topsim, identical ones too, as EGG does."
        ),
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="The seed for resampling and permutations.")] = 0,
    out: options.OutputDirectory = None,
    report: options.Report = True,
    as_json: options.AsJson = False,
) -> None:
    """Measure a language, with baselines and confidence intervals, and write its report."""
    run_command("analyze", locals())


@app.command()
def compare(
    before: LogSource,
    after: LogSource,
    bits: MessageWidth = None,
    columns: Columns = None,
    eos: EndSymbol = None,
    split: Tokenization = None,
    observer: ObserverIndex = None,
    out: options.OutputDirectory = None,
    as_json: options.AsJson = False,
) -> None:
    """Count the messages that two languages share, and those that changed meaning."""
    run_command("compare", locals())


@app.command()
def export(
    run: options.RunDirectory,
    out: Annotated[
        str, make_option("PATH", "The file to write. A .csv or .jsonl needs no --format.")
    ],
    format: Annotated[
        str | None, make_option("csv|elcc", "Every column, or ELCC's corpus of episodes.")
    ] = None,
    ticks: TickRange = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a run's messages for other tools."""
    run_command("export", locals())
