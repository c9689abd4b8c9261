"""Measuring what an environment does not declare reliably: its episode limit and generators."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from bitspeak_core.config.schema import EnvSettings
from bitspeak_core.errors import BitspeakError
from env_server.envs.adapters.generators import find_generators, get_generator_state
from env_server.envs.adapters.layers import DEFAULT_MAX_STEPS, get_layers
from env_server.envs.adapters.rollouts import Rollout, RolloutEnv
from env_server.envs.adapters.single_agent import SingleAgentWrapper
from env_server.envs.adapters.sync_vector_env import EnvProfile

SAMPLE_EPISODES = 8
SAMPLE_STEPS = 100
UNLIMITED_STEPS = 10**9
MAX_SEARCH_STEPS = 10_000  # an episode that outlasts this counts as endless
MAX_LIMIT_FACTOR = 100  # and so does one that outlasts its declared limit by this factor


def measure_profile(
    env_name: str, make_env: Callable[[], Any], settings: EnvSettings
) -> EnvProfile:
    """Run a few episodes in one copy, with no step limit and without reseeding its generators."""
    unlimited_settings = settings.model_copy(update={"max_steps": UNLIMITED_STEPS})
    with closing(RolloutEnv(env_name, make_env, unlimited_settings, EnvProfile())) as env:
        generators = find_generators(env.env)
        states = {path: get_generator_state(generator) for path, generator in generators.items()}
        max_steps = None if settings.max_steps == "auto" else settings.max_steps
        profile = _measure_limit(env, max_steps)
        # A generator that never advances may be a template that `reset` copies. It is not reseeded.
        advanced_paths = [
            path for path in states if get_generator_state(generators[path]) != states[path]
        ]
    return replace(profile, generator_paths=tuple(advanced_paths))


def _measure_limit(env: RolloutEnv, max_steps: int | None) -> EnvProfile:
    """Return a profile that corrects the declared limit, if random episodes contradict it."""
    declared_limit = env.declared_limit
    expected_limit = declared_limit or DEFAULT_MAX_STEPS
    is_enforced = declared_limit is not None and _has_only_gymnasium_wrappers(env.env)
    search_steps = min(MAX_LIMIT_FACTOR * expected_limit, max(MAX_SEARCH_STEPS, 2 * expected_limit))
    if is_enforced:
        search_steps = min(expected_limit, SAMPLE_STEPS)
    if max_steps:
        search_steps = min(search_steps, max_steps)

    total_steps = 0
    for seed in range(SAMPLE_EPISODES):
        rollout = _run_past_limit(env, seed, search_steps, expected_limit)
        total_steps += rollout.step_count
        reached_limit = not rollout.is_complete or rollout.step_count >= expected_limit
        if reached_limit or total_steps >= SAMPLE_STEPS:
            break
    if is_enforced or (rollout.is_complete and rollout.step_count == declared_limit):
        return EnvProfile()
    if rollout.is_complete and rollout.step_count > expected_limit:
        next_rollout = _run_past_limit(env, seed + 1, search_steps, expected_limit)
        if next_rollout.is_complete and next_rollout.step_count == rollout.step_count:
            return EnvProfile(limit=rollout.step_count)
        # The length varies. Without a truncation, a random policy may have ended it by chance.
        if rollout.is_truncated or declared_limit:
            return EnvProfile(limit=None, max_steps=max(search_steps, 2 * rollout.step_count))
    if declared_limit and max_steps and max_steps > declared_limit:
        return EnvProfile(limit=None)  # nothing shows that the environment would end sooner
    return EnvProfile()


def _run_past_limit(env: RolloutEnv, seed: int, search_steps: int, limit: int) -> Rollout:
    """Run an episode for up to `search_steps`, keeping no observations."""
    rollout = Rollout(seed)
    try:
        for _ in env.iterate_steps(rollout):
            rollout.observations.clear()
            rollout.values.clear()
            if rollout.step_count >= search_steps:
                break
    except BitspeakError:
        if rollout.step_count < limit:  # past its limit, it may rely on having been stopped
            raise
    return rollout


def _has_only_gymnasium_wrappers(env: Any) -> bool:
    """Return whether no wrapper can prolong an episode: Gymnasium's own pass a truncation on."""
    wrappers = get_layers(env)[1:-1]
    return isinstance(env, SingleAgentWrapper) and all(
        type(wrapper).__module__.startswith("gymnasium.") for wrapper in wrappers
    )
