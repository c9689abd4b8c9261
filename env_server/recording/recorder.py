"""The training log, probes and metrics, buffered until the orchestrator fetches them."""

import math
from dataclasses import replace

import pyarrow as pa

from bitspeak_core.config.schema import Settings
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.run_directory.log_schema import CRITIC, GREEDY
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms import schedules
from env_server.envs.episodes import EpisodeRunner, PolicyOutput, Transition
from env_server.policies.pair_policies import TrainingPolicy
from env_server.policies.random_rollout import RandomRollout
from env_server.recording.convergence import ConvergenceTracker, compute_min_ticks
from env_server.recording.custom_metrics import CustomMetrics
from env_server.recording.message_log import MessageLogBuffer, build_log_schema
from env_server.recording.probe import Probe
from env_server.recording.vocabulary import VocabularyCounter
from protos.control_pb2 import Metrics


class TrainingRecorder:
    """Records each tick of training, and decides whether it has converged.

    Attributes:
        log: the rows of the training log.
        probe_tables: the rows of the probe log.
        metrics: the rows of metrics.csv.
        faults: the current fault schedule, which the probes use.
        convergence: by team name, for the trainable teams.
        custom_metrics: the user's, or None.
    """

    def __init__(
        self,
        settings: Settings,
        runner: EpisodeRunner,
        training_policies: dict[str, TrainingPolicy],
        random_rollout: RandomRollout,
        allowlist: CodeAllowlist,
    ) -> None:
        self._settings = settings
        self._runner = runner
        self._training_policies = training_policies
        teams = runner.envs.teams
        self._team_names = [team.name for team in teams]
        self._rollout_modes = next(iter(training_policies.values())).algorithm.rollout_modes

        space = settings.message_space
        schema = build_log_schema(teams, space, is_population=settings.population.pair_count > 1)
        self.log = MessageLogBuffer(teams, space, runner.seeds, schema)

        self.faults = settings.faults
        self.probe_tables: list[pa.Table] = []
        self._probes = {
            name: Probe(random_rollout, teams, policy.pair)
            for name, policy in training_policies.items()
        }
        self.custom_metrics = None
        if settings.record.custom_metrics:
            self.custom_metrics = CustomMetrics(
                settings.record.custom_metrics, allowlist, self._probes.values()
            )
        self._probe_interval = max(math.ceil(settings.ticks / settings.record.probes), 1)

        self.metrics: list[Metrics] = []
        self._vocabularies = {name: VocabularyCounter(space) for name in training_policies}
        # Each algorithm's `update_count` and `td_error_sum` at the team's last row of metrics.
        self._previous_totals = dict.fromkeys(training_policies, (0, 0.0))
        min_ticks = compute_min_ticks(random_rollout.episode_limit)
        self.convergence = {name: ConvergenceTracker(min_ticks) for name in training_policies}

    def record_tick(
        self, tick: int, transitions: list[Transition], policy_outputs: list[PolicyOutput]
    ) -> None:
        """Log the tick, and record the metrics and probes if they are due."""
        self.log.add(tick, transitions, policy_outputs)
        for name, transition, output in zip(
            self._team_names, transitions, policy_outputs, strict=True
        ):
            if output.sent is not None:
                self._vocabularies[name].add(output.sent[transition.time_step.alive_rows])

        completed_ticks = tick + 1
        is_last_tick = completed_ticks == self._settings.ticks
        if is_last_tick or completed_ticks % self._settings.record.metrics_every == 0:
            self._record_metrics(tick)
        is_probe_due = completed_ticks % self._probe_interval == 0
        if is_last_tick or is_probe_due or self.has_converged(completed_ticks):
            self.record_probes(completed_ticks)

    def has_converged(self, completed_ticks: int) -> bool:
        """Return whether to stop early. That happens only directly after a row of metrics."""
        settings = self._settings
        if not settings.learning.stop_early or completed_ticks % settings.record.metrics_every:
            return False
        if any(fault.is_timed for fault in self.faults):  # the pair has yet to adapt to it
            return False
        return all(tracker.has_converged(completed_ticks) for tracker in self.convergence.values())

    def record_probes(self, completed_ticks: int) -> None:
        """Probe every pair, under the faults that were active in the last completed tick."""
        for policy in self._training_policies.values():
            policy.apply_pending_updates()
        last_tick = max(completed_ticks - 1, 0)
        faults = [
            replace(fault, start=0, end=None) for fault in self.faults if fault.is_active(last_tick)
        ]
        probe_index = math.ceil(completed_ticks / self._probe_interval)
        seed_keys = (self._settings.seed, self._settings.generation)
        for probe in self._probes.values():
            table = probe.collect_rows(probe_index, completed_ticks, faults, *seed_keys)
            self.probe_tables.append(table)

    def _record_metrics(self, tick: int) -> None:
        """Append each team's row, for the episodes that have ended since its last row."""
        completed_ticks = tick + 1
        # The columns are the episode id, each team's return, and the environment index.
        finished_episodes = self._runner.pop_returns()
        returns_by_team = finished_episodes[:, 1:-1].T
        modes = self._rollout_modes[finished_episodes[:, -1].astype(int)]

        for name, all_returns in zip(self._team_names, returns_by_team, strict=True):
            pair_returns = all_returns[modes != CRITIC]
            greedy_returns = all_returns[modes == GREEDY]
            row = Metrics(
                tick=completed_ticks,
                team=name,
                return_mean=pair_returns.mean() if len(pair_returns) else None,
                episodes=len(pair_returns),
                greedy_return_mean=greedy_returns.mean() if len(greedy_returns) else None,
                greedy_episodes=len(greedy_returns),
                env_steps=completed_ticks * self._settings.worlds.count,
            )
            if name in self._training_policies:
                self.convergence[name].add_returns(completed_ticks, all_returns, greedy_returns)
                self._add_training_metrics(row, tick)
            self.metrics.append(row)

    def _add_training_metrics(self, row: Metrics, tick: int) -> None:
        """Set the fields that a scripted team lacks, and reset the team's accumulators."""
        policy = self._training_policies[row.team]
        algorithm = policy.algorithm
        previous_update_count, previous_td_error_sum = self._previous_totals[row.team]
        if algorithm.td_error_sum > previous_td_error_sum:
            new_update_count = algorithm.update_count - previous_update_count
            row.td_error = (algorithm.td_error_sum - previous_td_error_sum) / new_update_count
        self._previous_totals[row.team] = (algorithm.update_count, algorithm.td_error_sum)

        row.vocabulary = len(self._vocabularies[row.team].get_distinct_messages())
        self._vocabularies[row.team].reset()

        epsilon = algorithm.compute_epsilon(tick)
        if epsilon is not None:
            row.epsilon = epsilon
        row.learning_rate = schedules.compute_learning_rate(self._settings, tick)
        row.updates = algorithm.update_count
        row.faults = policy.channel.label
        for column, value in policy.pair.update_statistics.pop_values().items():
            setattr(row, column, value)
        if self.custom_metrics:
            policy.apply_pending_updates()
            row.custom.update(self.custom_metrics.compute_values(self._probes[row.team]))

    def state_dict(self, team_name: str) -> StateDict:
        return {
            "vocabulary": self._vocabularies[team_name].get_distinct_messages(),
            "counted": self._previous_totals[team_name],
            "convergence": self.convergence[team_name].state_dict(),
        }

    def load_state_dict(self, team_name: str, state: StateDict) -> None:
        self._vocabularies[team_name].reset(state["vocabulary"])
        self._previous_totals[team_name] = tuple(state["counted"])
        self.convergence[team_name].load_state_dict(state["convergence"])
