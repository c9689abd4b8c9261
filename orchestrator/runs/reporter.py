"""Reporting training metrics on the progress bar and to the user's callback."""

from collections.abc import Callable, Iterable
from typing import Any

from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BitspeakError
from orchestrator.progress import Progress

MetricsCallback = Callable[[dict[str, Any]], object]


class MetricsReporter:
    """Shows each team's latest return, and passes each row of metrics.csv to `callback` once."""

    def __init__(self, progress: Progress, callback: MetricsCallback | None) -> None:
        self._progress = progress
        self._callback = callback
        self._return_text_by_team: dict[str, str] = {}
        self._last_callback_tick_by_team: dict[str, int] = {}

    def report_metrics(self, rows: Iterable[dict[str, Any]], tick: int, settings: Settings) -> None:
        """Report the new `rows` of metrics.csv, now that training has reached `tick`."""
        all_envs_explore = settings.worlds.count * settings.epsilon.greedy_worlds < 1
        for row in rows:
            team = row["team"]
            if row["greedy_episodes"]:
                self._return_text_by_team[team] = f"return {row['greedy_return_mean']:.2f}"
            elif row["episodes"] and row["vocabulary"] is not None and all_envs_explore:
                self._return_text_by_team[team] = f"return {row['return_mean']:.2f} while exploring"
            self._invoke_callback(row)
        show_team_names = len(self._return_text_by_team) > 1
        detail = "; ".join(
            f"{team} {text}" if show_team_names else text
            for team, text in self._return_text_by_team.items()
        )
        self._progress.update("training", tick, settings.ticks, detail)

    def _invoke_callback(self, row: dict[str, Any]) -> None:
        # A recovery repeats the rows since the last checkpoint.
        is_new = row["tick"] > self._last_callback_tick_by_team.get(row["team"], 0)
        if not self._callback or not is_new:
            return
        self._last_callback_tick_by_team[row["team"]] = row["tick"]
        try:
            self._callback(row)
        except (OSError, BitspeakError) as error:  # these would be taken for the run's own errors
            raise BitspeakError(f"the callback raised {error!r}") from error
