"""Evaluation of a pair and of the baselines that its return is compared with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np

from analysis.statistics.intervals import (
    Interval,
    Limits,
    compute_item_interval,
    compute_mean_interval,
    compute_paired_interval,
    get_return_limits,
    subtract_intervals,
)
from analysis.statistics.listening import summarize_listening
from analysis.statistics.verdict import compute_verdict, diagnose_bottleneck
from bitspeak_core.run_directory.migrations import is_unbiased_listening
from orchestrator.processes.session import RowSink, SessionClient, TeamEvaluation
from orchestrator.storage.checkpoints import TrainingState
from protos import FULL_SIGHT
from protos.control_pb2 import EvaluateRequest, OpenResponse

BLIND_SCRIPTS = ("still", "random")  # scripted policies that ignore observations
MIN_EPISODES = 30  # of a shortened evaluation
CROSS_PLAY_BUDGET = 4  # the whole table uses as many episodes as this many evaluations
PREVIEW_DIVISOR = 6
MAX_PREVIEW_EPISODES = 500


@dataclass(frozen=True)
class BaselineEvaluator:
    """Runs one fixed set of episodes, on which different weights and channels can be compared.

    Attributes:
        session: the session whose agents act greedily.
        episodes: the number of episodes.
        seed: seeds the episodes.
        scripts: by team name, a scripted policy that replaces the team's pair.
        held_out: whether to use the items that are held out from training.
        observer: in a population, the index of the Observer to use in every episode.
        explorer: the same for the Explorer.
    """

    session: SessionClient
    episodes: int
    seed: int = 0
    scripts: Mapping[str, str] | None = None
    held_out: bool = False
    observer: int | None = None
    explorer: int | None = None

    @property
    def learning_teams(self) -> list[str]:
        """The names of the teams that a pair controls, and no script."""
        scripts = self.scripts or {}
        teams = self.session.opened.teams
        return [team.name for team in teams if team.is_trainable and team.name not in scripts]

    def run_episodes(
        self,
        faults: Sequence[str] = (),
        scripts: Mapping[str, str] | None = None,
        team_faults: Mapping[str, str] | None = None,
        log: RowSink | None = None,
        tick: int = 0,
        intervene: bool = False,
    ) -> dict[str, TeamEvaluation]:
        """Run the episodes, and return each team's evaluation.

        Args:
            faults: the faults on every team's channel.
            scripts: scripted policies by team name, in addition to `self.scripts`.
            team_faults: by team name, one more fault on that team's channel.
            log: receives the rows of the message log. With None, nothing is logged.
            tick: the value of those rows' `tick` column.
            intervene: whether to measure listening too, by replacing the Explorer's messages.
        """
        request = EvaluateRequest(
            episodes=self.episodes,
            seed=self.seed,
            faults=faults,
            scripts={**(self.scripts or {}), **(scripts or {})},
            team_faults=team_faults,
            log=log is not None,
            tick=tick,
            held_out=self.held_out,
            observer_index=self.observer,
            explorer_index=self.explorer,
            intervene=intervene,
        )
        return self.session.evaluate(request, log)

    def limit_to_baseline_episodes(self) -> BaselineEvaluator:
        """Return an evaluator of only the first episodes, on which baselines are measured."""
        return self._limit_episodes(self.session.opened.baseline_episodes)

    def evaluate_untrained(
        self, faults: Sequence[str] = (), log: RowSink | None = None
    ) -> dict[str, Any]:
        """Return the `baselines` and `listening` of a session before it trains or loads weights."""
        evaluator = self.limit_to_baseline_episodes()
        evaluations = evaluator.run_episodes(faults, log=log, intervene=True)
        listening = {
            team: self._summarize_listening(team, evaluation)
            for team, evaluation in evaluations.items()
            if len(evaluation.listening)
        }
        return {"baselines": {"untrained": get_mean_returns(evaluations)}, "listening": listening}

    def estimate_scripted_baselines(self) -> dict[str, dict[str, float]]:
        """Return mean returns by blind script and team, on few episodes.

        The console shows them until the run's final evaluation.
        """
        episode_count = max(self.episodes // PREVIEW_DIVISOR, MIN_EPISODES)
        evaluator = self._limit_episodes(min(episode_count, MAX_PREVIEW_EPISODES))
        return {
            script: {
                team: evaluator.run_episodes(scripts={team: script})[team].mean_return
                for team in self.learning_teams
            }
            for script in BLIND_SCRIPTS
        }

    def evaluate_baselines(self, team: str, faults: Sequence[str]) -> dict[str, TeamEvaluation]:
        """Evaluate `team` with shuffled messages and under each script. Others are unchanged."""
        scripts = list(BLIND_SCRIPTS)
        if self._get_team(team).has_full_sight:
            scripts.append(FULL_SIGHT)
        baselines = {"shuffle": self.run_episodes(faults, team_faults={team: "shuffle"})[team]}
        for script in scripts:
            baselines[script] = self.run_episodes(faults, scripts={team: script})[team]
        return baselines

    def evaluate_against_scripts(self, team: str, faults: Sequence[str]) -> dict[str, float]:
        """Return `team`'s mean return against each script that all the other teams can follow."""
        opponents = [other for other in self.session.opened.teams if other.name != team]
        if not opponents:
            return {}
        mean_returns = {}
        for script in opponents[0].scripts:
            if all(script in opponent.scripts for opponent in opponents):
                scripts = {opponent.name: script for opponent in opponents}
                mean_returns[script] = self.run_episodes(faults, scripts)[team].mean_return
        return mean_returns

    def summarize_teams(
        self,
        evaluations: Mapping[str, TeamEvaluation],
        faults: Sequence[str],
        initial_results: Mapping[str, Any] | None,
        training_state: TrainingState,
    ) -> dict[str, Any]:
        """Return the `teams` of a summary. This runs the baselines and any cross-play.

        Args:
            evaluations: the result of `run_episodes`.
            faults: the faults that it had.
            initial_results: the result of `evaluate_untrained`, or None to omit all baselines and
                the verdict.
            training_state: how far the pair has trained.
        """
        return {
            team: self._summarize_team(team, evaluation, faults, initial_results, training_state)
            for team, evaluation in evaluations.items()
        }

    def add_held_out(self, teams: dict[str, Any], faults: Sequence[str]) -> None:
        """Add `held_out` to each summary in `teams`, if any items are held out from training."""
        item_count = self.session.opened.held_out_item_count
        if not item_count:
            return
        evaluations = replace(self, held_out=True).run_episodes(faults)
        for team, evaluation in evaluations.items():
            summary = teams[team]
            train_interval = Interval(summary["return_mean"], *summary["return_interval"])
            held_out_interval = compute_item_interval(evaluation.returns, evaluation.item_indices)
            gap = subtract_intervals(train_interval, held_out_interval)
            summary["held_out"] = _summarize_returns(evaluation, {}, self._get_limits(team)) | {
                "return_interval": [held_out_interval.low, held_out_interval.high],
                "items": item_count,
                "gap": gap.mean,
                "gap_interval": [gap.low, gap.high],
            }

    def _summarize_team(
        self,
        team: str,
        evaluation: TeamEvaluation,
        faults: Sequence[str],
        initial_results: Mapping[str, Any] | None,
        training_state: TrainingState,
    ) -> dict[str, Any]:
        settings = self.session.settings
        is_learning = team in self.learning_teams
        baseline_evaluator = self.limit_to_baseline_episodes()
        baselines = {}
        if is_learning and initial_results is not None:
            baselines = baseline_evaluator.evaluate_baselines(team, faults)
        summary = _summarize_returns(evaluation, baselines, self._get_limits(team))

        if len(evaluation.listening):
            untrained = (initial_results or {}).get("listening", {}).get(team)
            if not is_unbiased_listening(untrained):
                untrained = None
            listening = self._summarize_listening(team, evaluation)
            summary["listening"] = listening | {"untrained": untrained}
        if is_learning and settings.population.pair_count > 1:
            summary["cross_play"] = self._evaluate_cross_play(team, faults)
        if not (is_learning and initial_results):
            return summary

        initial_baselines = {
            name: mean_returns[team] for name, mean_returns in initial_results["baselines"].items()
        }
        summary["baselines"] = initial_baselines | get_mean_returns(baselines)
        summary["baseline_episodes"] = baseline_evaluator.episodes
        summary["verdict"] = compute_verdict(summary, settings.env)
        if FULL_SIGHT in baselines:
            self._add_bottleneck(summary, team, baselines, faults, training_state)
        against_scripts = baseline_evaluator.evaluate_against_scripts(team, faults)
        if against_scripts:
            summary["against"] = against_scripts
        return summary

    def _evaluate_cross_play(self, team: str, faults: Sequence[str]) -> dict[str, Any]:
        """Evaluate each Observer with each Explorer, all on the same first episodes."""
        population = self.session.settings.population
        episodes_per_pair = CROSS_PLAY_BUDGET * self.episodes // population.pair_count
        evaluator = self._limit_episodes(max(episodes_per_pair, MIN_EPISODES))
        limits = self._get_limits(team)
        pairings = list(np.ndindex(population.observers, population.explorers))
        cells = []
        for observer, explorer in pairings:
            pair_evaluator = replace(evaluator, observer=observer, explorer=explorer)
            cells.append(_summarize_returns(pair_evaluator.run_episodes(faults)[team], {}, limits))

        # The minimum of noisy means is biased low, so the worst pair is retested on new episodes.
        worst_index = int(np.argmin([cell["return_mean"] for cell in cells]))
        worst_observer, worst_explorer = pairings[worst_index]
        retest_evaluator = replace(
            self, seed=self.seed + 1, observer=worst_observer, explorer=worst_explorer
        )
        retest = compute_mean_interval(retest_evaluator.run_episodes(faults)[team].returns, limits)

        rows = list(batched(cells, population.explorers, strict=True))
        return {
            "returns": [[cell["return_mean"] for cell in row] for row in rows],
            "intervals": [[cell["return_interval"] for cell in row] for row in rows],
            "worst": cells[worst_index]["return_mean"],
            "worst_retest": {
                "observer": worst_observer,
                "explorer": worst_explorer,
                "return_mean": retest.mean,
                "return_interval": [retest.low, retest.high],
            },
            "episodes": evaluator.episodes,
        }

    def _add_bottleneck(
        self,
        summary: dict[str, Any],
        team: str,
        baselines: Mapping[str, TeamEvaluation],
        faults: Sequence[str],
        training_state: TrainingState,
    ) -> None:
        """Add `limit` and its sentence to the summary's verdict."""
        full_sight_gains = (
            compute_paired_interval(baselines[FULL_SIGHT].returns, baselines[script].returns)
            for script in BLIND_SCRIPTS
        )
        bottleneck, sentence = diagnose_bottleneck(
            summary,
            self.session.settings,
            solved=all(gain.low is not None and gain.low > 0 for gain in full_sight_gains),
            faults=faults,
            action_bits=self._get_team(team).action_bits,
            ticks=training_state.tick,
            late_rise=training_state.late_rises.get(team),
        )
        summary["verdict"]["limit"] = bottleneck
        summary["verdict"]["sentences"].append(sentence)

    def _limit_episodes(self, max_episodes: int) -> BaselineEvaluator:
        return replace(self, episodes=min(self.episodes, max_episodes))

    def _get_team(self, name: str) -> OpenResponse.Team:
        return next(team for team in self.session.opened.teams if team.name == name)

    def _get_limits(self, team: str) -> Limits:
        return get_return_limits(self.session.settings.env, team)

    def _summarize_listening(self, team: str, evaluation: TeamEvaluation) -> dict[str, Any]:
        action_count = math.prod(self._get_team(team).branches)
        return summarize_listening(evaluation.listening, action_count)


def _summarize_returns(
    evaluation: TeamEvaluation, baselines: Mapping[str, TeamEvaluation], limits: Limits
) -> dict[str, Any]:
    """Return the statistics of an evaluation, with its `gains` over any `baselines`."""
    returns = evaluation.returns
    all_returns = np.concatenate([returns, *(baseline.returns for baseline in baselines.values())])
    interval = compute_mean_interval(returns, limits, other_values=all_returns)
    summary: dict[str, Any] = {
        "return_mean": evaluation.mean_return,
        "return_std": float(returns.std()),
        "return_interval": [interval.low, interval.high],
        "return_range": [float(all_returns.min()), float(all_returns.max())],
        "episodes": len(returns),
        "vocabulary": evaluation.vocabulary,
        "info": dict(sorted(evaluation.info.items())),
    }
    if evaluation.length is not None:
        summary["mean_length"] = evaluation.length
    gains = {}
    for name, baseline in baselines.items():
        # A baseline runs the pair's first episodes, so the differences are paired.
        paired_returns = returns[: len(baseline.returns)]
        gains[name] = compute_paired_interval(paired_returns, baseline.returns, limits)._asdict()
    if gains:
        summary["gains"] = gains
    return summary


def get_mean_returns(evaluations: Mapping[str, TeamEvaluation]) -> dict[str, float]:
    """Return the mean return of each evaluation, under the same key."""
    return {name: evaluation.mean_return for name, evaluation in evaluations.items()}
