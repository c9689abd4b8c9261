"""How fast each reinitialized member of a population learns, compared with the initial members."""

from typing import Any

import numpy as np

from analysis.statistics.training_curve import TrainingEpisodes
from bitspeak_core.config.reset_schedule import (
    ResetEvent,
    count_reset_events,
    get_reset_event,
    get_reset_interval,
)
from bitspeak_core.config.schema import Settings
from bitspeak_core.run_directory.log_schema import CRITIC, GREEDY, PLAY_MODES

CURVE_POINTS = 20
GOAL_FRACTION = 0.9
MIN_GREEDY_EPISODES = 100  # per reset period. With fewer, exploratory episodes count too.


def analyze_resets(
    settings: Settings, episodes: TrainingEpisodes, untrained_return: float
) -> dict[str, Any]:
    """Return the `newcomers` results: learning curves, each with its `ticks_to_learn`.

    `founders` is the curve of the initial members until the first reset, and `each` has one curve
    for each reset. A member has learned when its mean return reaches `goal`, which is
    GOAL_FRACTION of the way from `untrained_return` to the initial members' last mean return.
    """
    period = settings.population.replace_every
    reset_count = count_reset_events(settings)
    selected = episodes.select_rows(episodes.rollout_modes == PLAY_MODES[GREEDY])
    if len(selected.returns) < MIN_GREEDY_EPISODES * (reset_count + 1):
        selected = episodes.select_rows(episodes.rollout_modes != PLAY_MODES[CRITIC])

    initial_curve = _compute_curve(selected.select_ticks((0, period)), start_tick=0, period=period)
    initial_returns = initial_curve["returns"]
    final_return = initial_returns[-1] if initial_returns else untrained_return
    goal = untrained_return + GOAL_FRACTION * (final_return - untrained_return)

    def add_ticks_to_learn(curve: dict[str, Any]) -> dict[str, Any]:
        if goal > untrained_return:
            for tick, mean_return in zip(curve["ticks"], curve["returns"], strict=True):
                if mean_return >= goal:
                    return curve | {"ticks_to_learn": tick}
        return curve | {"ticks_to_learn": None}

    reset_results = []
    for index in range(reset_count):
        event = get_reset_event(settings, period * (index + 1))
        if event:
            member_episodes = _select_member_episodes(settings, selected, event)
            curve = _compute_curve(member_episodes, event.tick, period)
            event_fields = {"tick": event.tick, "role": event.role, "place": event.member_index}
            reset_results.append(event_fields | add_ticks_to_learn(curve))
    return {"goal": goal, "founders": add_ticks_to_learn(initial_curve), "each": reset_results}


def _select_member_episodes(
    settings: Settings, episodes: TrainingEpisodes, event: ResetEvent
) -> TrainingEpisodes:
    """Return the episodes of the member that `event` resets, until the next reset."""
    ticks = get_reset_interval(settings, event.tick)
    episodes = episodes.select_ticks((ticks.start, ticks.stop))
    indices = episodes.observer_indices if event.role == "observer" else episodes.explorer_indices
    return episodes.select_rows(indices == event.member_index)


def _compute_curve(episodes: TrainingEpisodes, start_tick: int, period: int) -> dict[str, Any]:
    """Return the mean return in each bin of ticks, by the bin's end relative to `start_tick`."""
    bin_width = max(period // CURVE_POINTS, 1)
    bins, bin_codes, counts = np.unique(
        (episodes.start_ticks - start_tick) // bin_width, return_inverse=True, return_counts=True
    )
    mean_returns = np.bincount(bin_codes, episodes.returns) / counts
    return {"ticks": ((bins + 1) * bin_width).tolist(), "returns": mean_returns.tolist()}
