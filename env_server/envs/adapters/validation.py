"""The checks that an environment must pass before its results can be trusted."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BitspeakError
from env_server.envs.adapters.isolation import (
    MIN_REFERENCE_EPISODES,
    PERSISTENT_STATE_ERROR,
    EnvSource,
    check_isolation,
)
from env_server.envs.adapters.layers import get_layers
from env_server.envs.adapters.rollouts import Rollout, RolloutEnv

# The sample of random rollouts. Its minimum size does not depend on the host's speed.
MIN_STEPS_PER_EPISODE = 32
MIN_STEPS = 128
MAX_STEPS = 2048
CPU_BUDGET_SECONDS = 0.1
WALL_BUDGET_SECONDS = 0.5
MAX_ROUNDING_ERROR = 0.01  # of the cast to float32, as a fraction of a feature's deviation
FLOAT64_NOISE = 1e-13  # a smaller relative variation is the environment's own rounding error
# Independent rewards of two values keep a sum constant this often with a probability of 2^-20.
MIN_CONTESTED_EPISODES = 20
MAX_OPPONENT_EPISODES = 400
CONSTANT_SUM_TOLERANCE = 1e-6  # relative to the largest return
MAX_EXAMPLE_LENGTH = 60  # characters of a value in an error message


@dataclass
class ValidationResult:
    errors: list[str] = field(default_factory=list)  # each reason why results would be wrong
    is_repeatable: bool = True  # False if an episode depended on more than its seed and actions


def validate_environment(source: EnvSource, settings: Settings) -> ValidationResult:
    """Check random rollouts for lost precision, unreadable parts, hidden state and opponents."""
    result = ValidationResult()
    errors = result.errors
    # The run reports an exception if it meets it too. It may not, since it completes each episode.
    with suppress(BitspeakError), closing(source.make_rollout_env()) as env:
        rollouts = _sample_rollouts(env)
        errors.extend(_find_precision_errors(source.name, env, rollouts))
        if settings.observer.sees == "auto" and not settings.worlds.drop_unreadable:
            errors.extend(_find_unreadable_errors(source.name, env))
        error = _find_normalizer_error(source.name, env)
        if error is None:
            result.is_repeatable, error = check_isolation(source, env, rollouts)
        if error is None:
            errors.extend(_find_opponent_errors(source, rollouts))
        else:
            errors.append(error)
    return result


def _sample_rollouts(env: RolloutEnv) -> list[Rollout]:
    cpu_deadline = time.thread_time() + CPU_BUDGET_SECONDS
    wall_deadline = time.perf_counter() + WALL_BUDGET_SECONDS
    rollouts: list[Rollout] = []
    total_steps = 0

    def is_exhausted(step_count: int) -> bool:
        if total_steps + step_count >= MAX_STEPS:
            return True
        return time.thread_time() > cpu_deadline or time.perf_counter() > wall_deadline

    def should_stop(step_count: int) -> bool:
        return step_count >= MIN_STEPS_PER_EPISODE and is_exhausted(step_count)

    while len(rollouts) < MIN_REFERENCE_EPISODES or total_steps < MIN_STEPS or not is_exhausted(0):
        rollouts.append(env.run_until(seed=len(rollouts), should_stop=should_stop))
        total_steps += rollouts[-1].step_count
    return rollouts


def _find_normalizer_error(name: str, env: RolloutEnv) -> str | None:
    """Detect normalizers by type, since random rollouts may have no reward or may not repeat."""
    for layer in get_layers(env.env):
        if isinstance(layer, NormalizeObservation | NormalizeReward) and layer.update_running_mean:
            wrapper = f"the wrapper {type(layer).__name__}"
            return PERSISTENT_STATE_ERROR.format(name=name, layer=wrapper)
    return None


def _find_precision_errors(name: str, env: RolloutEnv, rollouts: list[Rollout]) -> Iterator[str]:
    for index, team in enumerate(env.teams):
        values = np.concatenate(
            [step[index] for rollout in rollouts for step in rollout.observations]
        )
        if not values.size:
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            rounding_error = (values.astype(np.float32) - values).std(axis=0)
        spread = np.ptp(values, axis=0)
        varies = spread > np.minimum(FLOAT64_NOISE * np.abs(values).max(axis=0), 0.5)
        deviation = (values - values[0]).std(axis=0)
        columns = np.flatnonzero(varies & (rounding_error > MAX_ROUNDING_ERROR * deviation))
        if not len(columns):
            continue
        features = [f"{part.name}[{offset}]" for part in team.layout for offset in range(part.size)]
        column = columns[0]
        others = f" (and {len(columns) - 1:,} more)" if len(columns) > 1 else ""
        yield (
            f"{name}: the feature {features[column]}{others} of team '{team.name}' varies by only "
            f"{spread[column]:.3g} around {values[:, column].mean():.9g}, which float32 cannot "
            "represent. Observations are sent and logged as float32. Subtract the offset, or "
            "rescale the feature, in the environment"
        )


def _find_unreadable_errors(name: str, env: RolloutEnv) -> Iterator[str]:
    for part, values in env.unreadable_values.items():
        if len(values) > 1:
            examples = " and ".join(value[:MAX_EXAMPLE_LENGTH] for value in sorted(values))
            yield (
                f"{name}: a network cannot read the part '{part}' of the observation, and it "
                f"varies, as in {examples}. Encode it as a Box, Discrete or MultiDiscrete in a "
                "wrapper, or train without it with --set worlds.drop_unreadable=true"
            )


def _find_opponent_errors(source: EnvSource, rollouts: list[Rollout]) -> Iterator[str]:
    with closing(source.make_rollout_env()) as env:
        for index, team in enumerate(env.teams):
            if len(team.agents) > 1 and _is_constant_sum(env, index, rollouts):
                yield (
                    f"{source.name}: the agents of team '{team.name}' are opponents. Their returns "
                    "vary but always have the same sum, so the team's mean return is constant "
                    "whatever it learns. Agents whose names differ only in a trailing number are "
                    "one team: rename the opponents in a wrapper, such as to left_0 and right_0"
                )


def _is_constant_sum(env: RolloutEnv, team_index: int, rollouts: list[Rollout]) -> bool:
    """Return whether the team's returns vary between episodes while their sum does not."""
    sample_returns = [rollout.returns[team_index] for rollout in rollouts]
    # An incomplete episode has received only part of a nonzero sum.
    complete_returns = [rollout.returns[team_index] for rollout in rollouts if rollout.is_complete]
    if not any(np.ptp(returns) for returns in sample_returns):
        return False
    if not complete_returns and not np.allclose(np.sum(sample_returns, axis=1), 0):
        return False
    for seed in range(len(rollouts), len(rollouts) + MAX_OPPONENT_EPISODES):
        if complete_returns:
            totals = np.sum(complete_returns, axis=1)
            if np.ptp(totals) > CONSTANT_SUM_TOLERANCE * np.abs(complete_returns).max():
                return False
            counts = Counter(returns.tobytes() for returns in complete_returns)
            if len(complete_returns) - max(counts.values()) >= MIN_CONTESTED_EPISODES:
                return True
            if len(counts) == 1 and len(complete_returns) >= MIN_CONTESTED_EPISODES:
                return False
        complete_returns.append(env.run_episode(seed, max_steps=None).returns[team_index])
    return False
