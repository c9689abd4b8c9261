"""Validating and inspecting a session's environment, and creating its instances."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from bitspeak_core.config.games import parse_game_settings
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import check_fault_agents
from bitspeak_core.rpc.server import ServerOptions
from env_server.envs.adapters.subprocess_vector_env import EnvWorker, SubprocessVectorEnv
from env_server.envs.base import Team, VectorEnv
from env_server.envs.builtin.games import GameFactory
from env_server.envs.registry import choose_process_count, make_env_factory
from env_server.policies.random_rollout import ENV_COUNT, RandomRollout
from env_server.policies.scripted import create_scripted_policies
from env_server.rollout_checksum import compute_rollout_checksum

NONDETERMINISM_NOTE = (
    "The environment is not deterministic given its seeds and actions, so this result is not "
    "reproducible. Derive all of its randomness from reset(seed=...)."
)
BUILTIN_CHANNEL_ERROR = (
    "{env} has its own communication channel between its agents. The bits would not go from its "
    "speaker to its listener, so the return would not measure that language"
)
MAX_STEPS_ERROR = (
    "worlds.max_steps is {max_steps}, but the environment ends its episodes after {limit} steps. "
    "Raise its own limit, in its code or with env_args"
)


class EnvSetup:
    """A session's environment, and what a random rollout shows about it.

    Args:
        settings: the run's settings.
        items: a game's dataset as Parquet, or b"".
        options: the server's code allowlist and CPU cores.
        connections: stops the worker processes. Another thread may close it.
        resources: closes the training environments.

    Attributes:
        make_envs: returns a `VectorEnv` with the given number of environments.
        training_envs: the `worlds.count` environments that training uses.
        game_factory: None unless the environment is a built-in game.
        code_checksums, rollout_checksum, notes, validation_errors: as in `OpenResponse`.
    """

    def __init__(
        self,
        settings: Settings,
        items: bytes,
        options: ServerOptions,
        connections: ExitStack,
        resources: ExitStack,
    ) -> None:
        self._settings = settings
        game_settings = parse_game_settings(settings)
        self.game_factory = GameFactory(game_settings, items) if game_settings else None
        self._env_factory = make_env_factory(settings, options.allowlist, self.game_factory)
        factory_errors = self._env_factory.validate()
        self.code_checksums: dict[str, str] = {}
        if "env" in settings.code_specs:
            self.code_checksums = options.allowlist.hash_files(settings.env)

        max_steps = None if settings.worlds.max_steps == "auto" else settings.worlds.max_steps
        with closing(self._env_factory(ENV_COUNT)) as envs:
            self.teams = envs.teams
            validate_team_settings(settings, self.teams)
            self.random_rollout = RandomRollout(envs, max_steps)

        self.make_envs: Callable[..., VectorEnv] = self._env_factory
        workers = self._start_workers(options, connections)
        if workers:
            self.make_envs = partial(SubprocessVectorEnv, self._env_factory, workers)
        self.training_envs = resources.enter_context(closing(self.make_envs(settings.worlds.count)))
        with closing(self.make_envs(ENV_COUNT)) as envs:
            self.is_deterministic = self.random_rollout.is_reproduced_by(envs)

        self.notes = list(self.training_envs.notes)
        self.rollout_checksum = ""
        if self.is_deterministic:
            self.rollout_checksum = compute_rollout_checksum(self.random_rollout.ticks)
        else:
            self.notes.append(NONDETERMINISM_NOTE)
        if self.game_factory:
            self.notes.extend(self.game_factory.get_notes(settings.message_space))

        self.validation_errors: list[str] = []
        if self.training_envs.has_own_channel:
            self.validation_errors.append(BUILTIN_CHANNEL_ERROR.format(env=settings.env))
        self.validation_errors.extend(factory_errors)
        limit = self.random_rollout.env_episode_limit
        if max_steps and limit and limit < max_steps:
            self.validation_errors.append(MAX_STEPS_ERROR.format(max_steps=max_steps, limit=limit))

    def _start_workers(self, options: ServerOptions, connections: ExitStack) -> list[EnvWorker]:
        """Return the subprocesses that step environments, if a step is slow enough to need any."""
        rollout = self.random_rollout
        core_count = len(options.cores) or os.cpu_count() or 1
        process_count = choose_process_count(
            self._settings, rollout.step_seconds, rollout.busy_seconds, core_count
        )
        workers = []
        for _ in range(process_count - 1):
            worker = EnvWorker(self._settings, options.allowlist, options.cores)
            connections.callback(worker.stop)
            workers.append(worker)
        return workers

    def get_drift_warnings(self) -> list[str]:
        """Return warnings if the training environments no longer behave like new ones."""
        return self._env_factory.get_drift_warnings(self.training_envs)


def validate_team_settings(settings: Settings, teams: list[Team]) -> None:
    """Raise BadInput if `script`, `fault` or `hears` does not fit the environment's teams."""
    create_scripted_policies(settings.script, teams)  # raises for an unknown team or script
    sender_names = [name for team in teams for name in team.sender_names]
    check_fault_agents(settings.faults, sender_names)
    if settings.hears == "teammates" and not sender_names:
        raise BadInput(f"hears is teammates, but no agent of {settings.env} has a teammate")
    if len(settings.script) == len(teams):
        raise BadInput("every team is scripted, so none would be trained. Script them in eval")
