"""One team's results about its senders and receivers, as `analyze` returns them."""

from typing import Any

import pyarrow as pa

from analysis.io.sources import LogSource
from analysis.population.dialects import analyze_dialects
from analysis.population.links import count_links
from analysis.population.resets import analyze_resets
from analysis.statistics.training_curve import TrainingEpisodes
from bitspeak_core.run_directory.migrations import OUTDATED_LISTENING_NOTE

MISSING_RESETS_NOTE = (
    "`newcomers`, the learning speed of each reset agent, needs the log of training episodes. "
    'Train with "train" in record.logs.'
)


def analyze_population(
    source: LogSource, team: str, deliveries: pa.Table | None, training: TrainingEpisodes | None
) -> dict[str, Any]:
    """Return those of `links`, `listening`, `cross_play`, `dialects` and `newcomers` that apply.

    For a range of training ticks it returns only `links`, since the others are of the final pair.

    Args:
        source: the log, with its run if it has one.
        team: the team's name.
        deliveries: a row for each delivered message, where teammates communicate.
        training: the team's training episodes, if there is a log of them.
    """
    results: dict[str, Any] = {}
    if deliveries:
        results["links"] = count_links(deliveries)
    if source.tick_range:
        return results

    summary = source.summary.get("teams", {}).get(team, {})
    results |= {key: summary[key] for key in ("listening", "cross_play") if key in summary}
    if OUTDATED_LISTENING_NOTE in source.summary.get("notes", []):
        source.add_note(OUTDATED_LISTENING_NOTE)

    if source.run and source.settings:
        population = source.settings.population
        if population.observers > 1 and source.run.has_complete_log("probe"):
            results["dialects"] = analyze_dialects(source.run, team, population.observers)
        if population.replace_every and training:
            untrained_return = summary["baselines"]["untrained"]
            results["newcomers"] = analyze_resets(source.settings, training, untrained_return)
        elif population.replace_every:
            source.add_note(MISSING_RESETS_NOTE)
    return results
