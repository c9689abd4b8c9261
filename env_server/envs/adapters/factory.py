"""Copies of a Gymnasium or PettingZoo environment, adapted as a run's settings require."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium

from bitspeak_core.config.env_names import UnsupportedEnvironmentError
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import is_code_spec
from bitspeak_core.training.global_rng import GLOBAL_RNG_LOCK, seed_global_rngs
from env_server.envs.adapters.layers import get_layers
from env_server.envs.adapters.mpe_channel import remove_mpe_channel
from env_server.envs.adapters.profiling import measure_profile
from env_server.envs.adapters.replayable import ReplayableEnv
from env_server.envs.adapters.rollouts import RolloutEnv
from env_server.envs.adapters.single_agent import SingleAgentWrapper
from env_server.envs.adapters.sync_vector_env import EnvProfile, SyncVectorEnv
from env_server.envs.adapters.validation import validate_environment
from env_server.envs.base import VectorEnv

DRIFT_SAMPLE_COPIES = 8
# Taken before any user's code runs here, since that may register one of these ids again.
ORIGINAL_REGISTRY = dict(gymnasium.registry)


class AdaptedEnvFactory:
    """Creates and validates vector environments from one import of an environment's code."""

    def __init__(
        self, settings: Settings, load_constructor: Callable[[], Callable[[], Any]]
    ) -> None:
        """`load_constructor` imports the code, and returns the function that creates one copy."""
        self.name = settings.env
        self._settings = settings
        self._load_constructor = load_constructor
        self._is_repeatable = True
        self.reload_code()

    def reload_code(self) -> None:
        """Import the environment's code again, which resets its class and module variables."""
        with GLOBAL_RNG_LOCK:
            gymnasium.registry.update(ORIGINAL_REGISTRY)
            seed_global_rngs(0)  # a module may draw random numbers as it is imported
            self._constructor = self._load_constructor()

    @cached_property
    def _profile(self) -> EnvProfile:
        if not is_code_spec(self.name):  # library environments respect their limits and seeds
            return EnvProfile()
        return measure_profile(self.name, self._make_env, self._settings.worlds)

    def make_vector_env(self, env_count: int) -> SyncVectorEnv:
        settings = self._settings.worlds
        return SyncVectorEnv(self.name, self._make_env, env_count, settings, self._profile)

    def make_rollout_env(self, depth: int = 0) -> RolloutEnv:
        """Return a new copy, without its `depth` outermost wrappers."""
        make_env = partial(self._make_env, depth)
        return RolloutEnv(self.name, make_env, self._settings.worlds, self._profile)

    def validate(self) -> list[str]:
        """Return each reason why results in this environment would be wrong."""
        result = validate_environment(self, self._settings)
        self._is_repeatable = result.is_repeatable
        return result.errors

    def has_drifted(self, used_envs: VectorEnv) -> bool:
        """Return whether new copies fail to repeat the episodes in progress in `used_envs`.

        It detects a curriculum that advances too late for `validate`. `used_envs` is not changed.
        """
        if not (self._is_repeatable and isinstance(used_envs, ReplayableEnv)):
            return False
        env_count = min(used_envs.env_count, DRIFT_SAMPLE_COPIES)
        with closing(self.make_vector_env(env_count)) as new_envs:
            new_envs.replay_histories(used_envs.get_histories()[:env_count])
            return not all(
                actual.equals(expected.select_rows(slice(len(actual.vectors))))
                for actual, expected in zip(
                    new_envs.get_observations(), used_envs.get_observations(), strict=True
                )
            )

    def _make_env(self, depth: int = 0) -> Any:
        env = get_layers(self._constructor())[depth]
        if isinstance(env, gymnasium.Env):
            return SingleAgentWrapper(env)
        if hasattr(env, "agent_iter"):
            raise UnsupportedEnvironmentError(self.name)
        if not hasattr(env, "possible_agents"):
            raise BadInput(
                f"{self.name} returned a {type(env).__name__}, "
                "not a PettingZoo parallel environment with possible_agents, or a Gymnasium one"
            )
        if self._settings.worlds.own_channel:
            return env
        return remove_mpe_channel(env, self.name)
