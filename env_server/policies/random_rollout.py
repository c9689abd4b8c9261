"""A short rollout of the random policy, which is identical in every run of an environment.

It provides the normalization statistics, the episode limit and the probes' observations.
"""

import time

import numpy as np

from bitspeak_core.arrays import Floats
from env_server.envs.base import ObservationBatch, VectorEnv
from env_server.envs.episodes import EpisodeRunner, EpisodeSeeds, Transition
from env_server.policies.normalizer import RunningNormalizer
from env_server.policies.scripted import create_scripted_policies
from env_server.tick import run_tick

ENV_COUNT = 16
TICK_COUNT = 50
SEEDS = EpisodeSeeds.for_training(0)
# If episodes end only by termination, a good policy's may be this many times longer.
TERMINATING_LIMIT_FACTOR = 4


def estimate_step_times(durations: Floats) -> tuple[float, float]:
    """Return the typical wall time and CPU time of one environment step, in seconds.

    The CPU time is a median, since a first step may load or compile something. The idle time is a
    minimum: an environment that blocks does so at every tick, and any more is CPU contention.

    Args:
        durations: [ticks, 2] the wall time and CPU time per environment at each tick.
    """
    wall_seconds, cpu_seconds = durations.T
    median_cpu_seconds = np.median(cpu_seconds)
    idle_seconds = max((wall_seconds - cpu_seconds).min(), 0)
    return float(median_cpu_seconds + idle_seconds), float(median_cpu_seconds)


class RandomRollout:
    """Runs the random policy for TICK_COUNT ticks, and longer if no episode limit is known by then.

    Args:
        envs: new environments.
        max_steps: `worlds.max_steps`, or None if it is `auto`.

    Attributes:
        ticks: the first TICK_COUNT ticks' transitions, indexed by tick and then by team.
        episode_limit: the declared or estimated maximum episode length, at most `max_steps`.
        env_episode_limit: the environment's own limit, if it declares one or was seen to have one.
        step_seconds: the wall time of one environment step.
        busy_seconds: the CPU time of one environment step.
    """

    def __init__(self, envs: VectorEnv, max_steps: int | None) -> None:
        self._teams = envs.teams
        runner = EpisodeRunner(envs, SEEDS)
        script_names = {team.name: "random" for team in envs.teams}
        policies = list(create_scripted_policies(script_names, envs.teams).values())

        self.ticks: list[list[Transition]] = []
        episode_limit = envs.declared_limit
        clocks = [(time.perf_counter(), time.thread_time())]
        while len(self.ticks) < TICK_COUNT or episode_limit is None:
            transitions, _ = run_tick(runner, policies)
            self.ticks.append(transitions)
            clocks.append((time.perf_counter(), time.thread_time()))
            needs_estimate = episode_limit is None and len(self.ticks) >= TICK_COUNT
            if needs_estimate and len(runner.pop_returns()):
                episode_limit = self._estimate_episode_limit()
        durations = np.diff(clocks, axis=0) / envs.env_count
        self.step_seconds, self.busy_seconds = estimate_step_times(durations)

        self.env_episode_limit = envs.declared_limit or None
        if not self.env_episode_limit and not envs.hit_step_limit:
            self.env_episode_limit = self._detect_truncation_limit()
        if max_steps:
            episode_limit = min(episode_limit, max_steps)
        self.episode_limit = episode_limit or 1
        del self.ticks[TICK_COUNT:]

    def _list_transitions(self) -> list[Transition]:
        return [transition for transitions in self.ticks for transition in transitions]

    def _get_longest_episode_length(self) -> int:
        time_steps = [transition.time_step for transition in self._list_transitions()]
        return 1 + max(int(time_step.episode_steps.max()) for time_step in time_steps)

    def _estimate_episode_limit(self) -> int:
        longest_length = self._get_longest_episode_length()
        if any(transition.result.truncated.any() for transition in self._list_transitions()):
            return longest_length
        return TERMINATING_LIMIT_FACTOR * longest_length

    def _detect_truncation_limit(self) -> int | None:
        """Return the longest episode's length, if every truncation occurred at that length."""
        truncation_steps = np.concatenate(
            [
                transition.time_step.episode_steps[transition.result.truncated]
                for transition in self._list_transitions()
            ]
        )
        longest_length = self._get_longest_episode_length()
        if len(truncation_steps) and truncation_steps.min() + 1 == longest_length:
            return longest_length
        return None

    def is_reproduced_by(self, envs: VectorEnv) -> bool:
        """Return whether the same seeds and actions give the same observations and rewards."""
        runner = EpisodeRunner(envs, SEEDS)
        for expected_transitions in self.ticks:
            actual_transitions = runner.step(
                [expected.actions for expected in expected_transitions]
            )
            for expected, actual in zip(expected_transitions, actual_transitions, strict=True):
                if not expected.time_step.observations.equals(actual.time_step.observations):
                    return False
                if not np.array_equal(expected.result.rewards, actual.result.rewards):
                    return False
        return True

    def compute_episode_count(self, step_budget: int, minimum: int, maximum: int) -> int:
        """Return how many full-length episodes fit in `step_budget`, clipped to the range."""
        return min(max(step_budget // self.episode_limit, minimum), maximum)

    def _get_rewards(self, team_index: int) -> Floats:
        """Return the reward of every step of the team's active agents."""
        team_transitions = [transitions[team_index] for transitions in self.ticks]
        return np.concatenate(
            [
                transition.result.rewards[transition.time_step.alive_rows]
                for transition in team_transitions
            ]
        )

    def get_observations(self, team_index: int) -> ObservationBatch:
        """Return every observation of the team's active agents, without the images."""
        batches = []
        for transitions in self.ticks:
            time_step = transitions[team_index].time_step
            observations = time_step.observations._replace(pixels=None)
            batches.append(observations.select_rows(time_step.alive_rows))
        return ObservationBatch.concatenate(batches)

    def create_normalizer(self, team_index: int, enabled: bool) -> RunningNormalizer:
        """Return a normalizer that is initialized with this rollout's statistics."""
        team = self._teams[team_index]
        source_columns = np.arange(team.vector_size)
        if team.candidate_part:
            # Every candidate uses the first one's statistics, so that its position has no effect.
            view_columns = source_columns[team.make_selector("explorer").vector_columns].copy()
            candidate_columns = view_columns.reshape(team.action_spec.action_count, -1)
            source_columns[candidate_columns] = candidate_columns[0]
        is_categorical = np.array(team.get_attribute_metadata("values"), bool)

        normalizer = RunningNormalizer(is_categorical, enabled, source_columns)
        normalizer.update_moments(self.get_observations(team_index).vectors)
        for transitions in self.ticks:
            normalizer.update_max_pixel(transitions[team_index].time_step.observations.pixels)
        rewards = self._get_rewards(team_index)
        if len(rewards):
            normalizer.reward_scale = float(np.sqrt(np.mean(np.square(rewards))))
        return normalizer
