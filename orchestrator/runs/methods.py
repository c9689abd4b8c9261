"""methods.md: how a run was trained, as text for a paper's methods section."""

from collections.abc import Iterator, Mapping
from typing import Any

from analysis.report.techniques import list_training_techniques
from bitspeak_core.config.algorithms import ALGORITHMS
from bitspeak_core.config.env_names import format_env_name
from bitspeak_core.config.games import ReferentialSettings, parse_game_settings
from bitspeak_core.config.schema import AgentSettings, NetworkSettings, Settings
from bitspeak_core.config.unused import get_unused_settings
from bitspeak_core.plugins.loading import shorten_spec
from protos.control_pb2 import OpenResponse

ACTIVATION_NAMES = {"silu": "SiLU", "relu": "ReLU", "tanh": "tanh", "linear": "identity"}
SCHEDULE_PHRASES = {
    "linear": "Learning rates decayed linearly to 0",
    "quadratic": "Learning rates decayed to 0 in proportion to (1 − progress)²",
    "decay": "Learning rates were constant for half of training, and then decayed linearly to 0",
    "constant": "Learning rates were constant",
}


def format_methods(
    settings: Settings, opened: OpenResponse, summary: Mapping[str, Any], record: Mapping[str, Any]
) -> str:
    """Return the Markdown text of methods.md.

    Args:
        settings: the run's settings.
        opened: the server's description of the teams and their networks.
        summary: the run's final summary.
        record: its run.json, with the versions and the observations' layouts.
    """
    sections = {
        "Task and channel": " ".join(_describe_task(settings)),
        "Networks": "\n".join(_tabulate_networks(settings, opened, record["observations"])),
        "Optimization": " ".join(_describe_optimization(settings)),
        "Samples": " ".join(_describe_samples(settings, opened, summary)),
        "Software": ", ".join(f"{name} {version}" for name, version in record["versions"].items())
        + ". config.toml has every setting.",
    }
    return "# Methods\n" + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _format_code(text: str) -> str:
    """Return a user's text as a code span, in which it cannot act as Markdown or HTML."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "\\|").split()) + "`"


def _describe_task(settings: Settings) -> Iterator[str]:
    yield f"The environment was {_format_code(format_env_name(*settings.task))}."
    game = parse_game_settings(settings)
    if game and not game.items:
        yield f"Its items had {game.attributes} attributes of {game.values:,} values."
    if isinstance(game, ReferentialSettings):
        yield f"Each episode had {game.candidates:,} candidates."
    receivers = "its teammates' Explorers" if settings.hears != "own" else "the Explorer"
    yield f"At each step the Observer (sender) sent {settings.message_space} to {receivers}."
    if settings.fault:
        faults = ", ".join(_format_code(fault.short_spec) for fault in settings.faults)
        yield f"The channel's faults were {faults}."
    else:
        yield "The channel was noiseless."
    for team, script in settings.script.items():
        yield f"The team {_format_code(team)} followed the scripted policy `{script}`."
    population = settings.population
    if population.pair_count > 1:
        yield (
            f"Each team had {population.observers} Observers and {population.explorers} Explorers, "
            "which were paired at random."
        )
    if population.replace_every:
        yield (
            f"Every {population.replace_every:,} ticks the oldest agent was reinitialized, and the "
            f"others' learning rates were multiplied by {population.veteran_rate:g}."
        )
    if settings.parent:
        exception = "" if settings.reset == "none" else f", except the {settings.reset.title()}'s"
        yield f"The initial weights were those of {_format_code(settings.parent)}{exception}."


def _tabulate_networks(
    settings: Settings, opened: OpenResponse, layouts: Mapping[str, list[dict[str, Any]]]
) -> Iterator[str]:
    yield (
        "| Team | Network | Architecture | Parameters | Initial learning rate | Weight decay "
        "| Maximum gradient norm |"
    )
    yield "|---|---|---|---:|---|---:|---:|"
    for team in opened.teams:
        for role in ("observer", "explorer", "critic"):
            if role not in team.weight_counts:
                continue
            network: NetworkSettings = getattr(settings, role)
            architecture = _describe_architecture(role, network, layouts[team.name])
            weight_count = team.weight_counts[role]
            if not weight_count:
                architecture = "an external service"
            cells = [
                _format_code(team.name),
                role.title(),
                architecture,
                f"{weight_count:,}" if weight_count else "unknown",
                "0 (frozen)" if settings.freeze == role else _describe_rate(settings, network),
                f"{network.weight_decay:g}",
                f"{network.max_grad_norm:g}" if network.max_grad_norm else "none",
            ]
            yield f"| {' | '.join(cells)} |"


def _describe_architecture(
    role: str, network: NetworkSettings, layout: list[dict[str, Any]]
) -> str:
    if role == "explorer":
        layout = [part for part in layout if part.get("shown")]
    elif role == "observer":
        layout = [part for part in layout if not (part.get("picture") and part.get("unseen"))]
    stages = []
    if isinstance(network, AgentSettings) and network.memory:
        stages.append(f"GRU of {network.memory} units")
    if isinstance(network, AgentSettings) and network.network:
        stages.append(_format_code(shorten_spec(network.network)))
    else:
        if any(part.get("picture") for part in layout):
            stages.append("two-layer CNN of 16 channels for each image")
        stages.append(_describe_mlp(network))
        if role == "explorer" and len(layout) == 1 and layout[0]["name"].endswith("candidates"):
            stages.append("dot product with each candidate")
    text = ", then ".join(stages)
    if network.precision != "float32":
        text += f", in {network.precision}"
    return text if network.device == "cpu" else f"{text}, on {_format_code(network.device)}"


def _describe_mlp(network: NetworkSettings) -> str:
    if not network.hidden:
        return "linear"
    names = [ACTIVATION_NAMES[name] for name in network.activation[: len(network.hidden)]]
    normalization = "LayerNorm and " if network.layer_norm else ""
    sizes = "-".join(map(str, network.hidden))
    return f"MLP of {sizes} hidden units with {normalization}{', '.join(names)}"


def _describe_rate(settings: Settings, network: NetworkSettings) -> str:
    learning_rate = settings.learning.rate * network.rate_scale
    if isinstance(network, AgentSettings) and network.hidden_rate != 1:
        hidden_rate = learning_rate * network.hidden_rate
        return f"{learning_rate:.4g} in the last layer, {hidden_rate:.4g} in the others"
    return f"{learning_rate:.4g}"


def _describe_optimization(settings: Settings) -> Iterator[str]:
    learning = settings.learning
    yield f"The pair was trained by {ALGORITHMS[learning.method].description}."
    if "learning.discount" not in get_unused_settings(settings):
        yield f"The discount factor was {learning.discount:.4g}."
    yield f"The Observer's gradient estimator was {_describe_estimator(settings)}."
    if learning.lag:
        yield "The Observer applied each gradient one update late."
    if learning.optimiser == "adam":
        yield f"The optimizer was AdamW, with β₁ = {learning.momentum:g} and β₂ = 0.999."
    else:
        yield "The optimizer was SGD with no momentum."
    yield f"{SCHEDULE_PHRASES[learning.schedule]}."
    techniques = [
        _format_code(text) if ".py:" in text else text
        for text in list_training_techniques(settings)
    ]
    yield f"These techniques can shape the language: {'; '.join(techniques) or 'none'}."


def _describe_estimator(settings: Settings) -> str:
    observer = settings.observer
    if observer.estimator == "exact":
        return "the local expectation gradient (Titsias and Lázaro-Gredilla 2015)"
    if observer.estimator == "reinforce":
        return "REINFORCE (Williams 1992), with a leave-one-out baseline"
    surrogate = "sigmoid" if settings.message_space.is_bits else "softmax"
    return (
        f"straight-through (Bengio et al. 2013), with a {surrogate} at temperature "
        f"{1 / observer.sharpness:.3g}"
    )


def _describe_samples(
    settings: Settings, opened: OpenResponse, summary: Mapping[str, Any]
) -> Iterator[str]:
    stopped_early = summary["tick"] < settings.ticks
    yield (
        f"Training took {summary['env_steps']:,} environment steps: {summary['tick']:,} in each of "
        f"{settings.worlds.count:,} parallel environments"
        + (f", having stopped early of {settings.ticks:,}." if stopped_early else ".")
    )
    yield (
        f"Each team made {summary['updates']:,} updates, on batches of up to "
        f"{settings.learning.batch:,} transitions."
    )
    yield f"The greedy policy was evaluated on {opened.episodes:,} episodes."
    if opened.held_out_item_count:
        yield f"It was also evaluated on {opened.held_out_item_count:,} held-out items."
    yield f"The seed was {settings.seed}, and the preset `{settings.preset}`."
