"""Options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option


def make_option(metavar: str, help_text: str, *flags: str) -> Any:
    """Return an option that takes a value. Typer shows no default, so `help_text` may give one."""
    return Option(*flags, metavar=metavar, help=help_text, show_default=False)


RunDirectory = Annotated[str, Argument(metavar="RUN", help="A run directory.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
OutputDirectory = Annotated[str | None, make_option("DIR", "A new or empty directory to write to.")]

Env = Annotated[
    str | None,
    make_option(
        "NAME", "A game, an mpe2 name, a registered id, or file.py:factory.  [default: simple]"
    ),
]
BitCount = Annotated[int | None, make_option("N", "Bits in a message, 1 to 256.  [default: 8]")]
VocabSize = Annotated[
    int | None,
    make_option("V", "Send symbols from a vocabulary of V, instead of bits. Needs --length."),
]
MessageLength = Annotated[int | None, make_option("L", "Symbols in a message.")]
Preset = Annotated[
    str | None,
    make_option("NAME", "Hyperparameters, such as paper.  [default: by the environment]"),
]
Device = Annotated[str | None, make_option("NAME", "A torch device, such as cuda.  [default: cpu]")]
Seed = Annotated[int | None, make_option("N", "The seed of all randomness.  [default: 0]")]
TickCount = Annotated[
    int | None, make_option("N", "Ticks to train for. Each steps all environments once.")
]
Faults = Annotated[
    list[str] | None,
    make_option("SPEC", "A channel fault, such as flip:0.1 or file.py:Class. Repeatable."),
]
Scripts = Annotated[
    list[str] | None,
    make_option("TEAM=NAME", "A scripted policy for a team: still, random or chase. Repeatable."),
]
ParentRun = Annotated[str | None, make_option("RUN", "Start from this run's weights.", "--from")]
Freeze = Annotated[list[str] | None, make_option("observer|explorer", "This agent does not learn.")]
Reset = Annotated[
    list[str] | None, make_option("observer|explorer", "With --from: reinitialize this agent.")
]
ConfigFile = Annotated[str | None, make_option("FILE.toml", "Settings from a file.")]
Overrides = Annotated[
    list[str] | None,
    make_option("KEY=VALUE", "Any setting in docs/settings.md. Repeatable.", "--set"),
]
EpisodeCount = Annotated[
    int | None, make_option("N", "Episodes to evaluate.  [default: the run's]")
]
EpisodeSeed = Annotated[int, Option(metavar="N", help="The seed of the evaluation episodes.")]

Report = Annotated[bool, Option(help="Write report.html and its figures.")]

AllowedCode = Annotated[
    list[str] | None, make_option("CODE", "Allow this file.py:name or module:name to run.")
]
EvalEnv = Annotated[
    str | None, make_option("NAME", "Evaluate in this environment.  [default: the run's]")
]
EvalOverrides = Annotated[
    list[str] | None, make_option("KEY=VALUE", "Such as env_args.split=test. Repeatable.", "--set")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Allow all code that the run directory names.")
]
ObserverAddress = Annotated[
    str | None, make_option("ADDRESS", "Use an Observer that is already running.")
]
ExplorerAddress = Annotated[
    str | None, make_option("ADDRESS", "Use an Explorer that is already running.")
]
EnvServerAddress = Annotated[
    str | None, make_option("ADDRESS", "Use an environment server that is running.")
]
TlsDirectory = Annotated[
    str | None, make_option("DIR", "Certificates from 'bitspeak certs', for mutual TLS.")
]
