"""Creating a `VectorEnv` from the settings `env`, `env_args` and `worlds`."""

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from bitspeak_core.config.env_names import (
    GAMES,
    SWITCH_RIDDLE,
    get_mpe_modules,
    is_pettingzoo,
    normalize_env_name,
)
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput, format_suggestion
from bitspeak_core.plugins.loading import CodeAllowlist, is_code_spec
from env_server.envs.base import VectorEnv
from env_server.envs.builtin.games import GameFactory
from env_server.envs.builtin.scenarios import (
    ReferenceEnv,
    SimpleEnv,
    SpeakerListenerEnv,
    SpreadEnv,
    TagEnv,
)
from env_server.envs.builtin.switch_riddle import SwitchRiddleEnv
from env_server.envs.routing import assign_message_slots
from env_server.envs.views import assign_views

BUILTIN_ENVS: dict[
    str, type[SimpleEnv | TagEnv | SpreadEnv | SpeakerListenerEnv | ReferenceEnv | SwitchRiddleEnv]
] = {
    "simple": SimpleEnv,
    "simple_tag": TagEnv,
    "simple_spread": SpreadEnv,
    "simple_speaker_listener": SpeakerListenerEnv,
    "simple_reference": ReferenceEnv,
    SWITCH_RIDDLE: SwitchRiddleEnv,
}
MIN_ARGUMENT_VALUES = {"num_obstacles": 0, "prisoners": 2}  # any other argument's is 1
MAX_CYCLES = 10**6
MAX_ENTITY_COUNT = 100  # of each kind, in a built-in environment
SLOW_STEP_SECONDS = 0.0006  # a faster step gains nothing from worker processes
MAX_PROCESSES = 8
DRIFT_WARNING = (
    "The environment changed during training, as under a curriculum: a new copy does not repeat "
    "the last training episodes from their seeds and actions. The evaluation and the baselines "
    "use new copies. To evaluate another level, make it an argument: eval --set env_args.KEY=VALUE."
)
# Box2D has no wheel, and the command that Gymnasium suggests fails: an isolated build cannot run
# swig.
MISSING_BOX2D_ERROR = (
    "Box2D is missing. With a C++ compiler, install it with: "
    "pip install swig && pip install --no-build-isolation box2d-py"
)


def uses_builtin_env(settings: Settings) -> bool:
    """Return whether the run uses a built-in NumPy implementation, and not an adapter."""
    if settings.env in GAMES:
        return True
    is_supported = _has_builtin_implementation(settings) and settings.worlds.max_steps == "auto"
    if settings.env == SWITCH_RIDDLE and (
        not is_supported or settings.worlds.backend == "pettingzoo"
    ):
        raise BadInput(
            f"{SWITCH_RIDDLE} has only a built-in implementation, so worlds.backend must be auto "
            f"or numpy and worlds.max_steps auto, got {settings.worlds.backend} and "
            f"{settings.worlds.max_steps}"
        )
    if settings.worlds.backend == "numpy" and not is_supported:
        supported = "; ".join(
            f"{name} ({', '.join(env_class.OPTIONS)})" for name, env_class in BUILTIN_ENVS.items()
        )
        raise BadInput(
            "worlds.backend=numpy takes no worlds.max_steps, and supports only these environments "
            f"and env_args: {supported}. Use worlds.backend=auto"
        )
    return is_supported and settings.worlds.backend != "pettingzoo"


def _has_builtin_implementation(settings: Settings) -> bool:
    """Return whether a class in BUILTIN_ENVS supports the settings. Raise for invalid values."""
    env_class = BUILTIN_ENVS.get(settings.env)
    if env_class is None:
        return False
    if env_class in (SpeakerListenerEnv, ReferenceEnv) and settings.worlds.own_channel:
        return False
    unknown_keys = [key for key in settings.env_args if key not in env_class.OPTIONS]
    if unknown_keys:
        if env_class is SwitchRiddleEnv:  # there is no library version to take other arguments
            hint = format_suggestion(unknown_keys[0], env_class.OPTIONS)
            raise BadInput(f"{SWITCH_RIDDLE} has no env_args.{unknown_keys[0]}. {hint}")
        return False
    for key, value in settings.env_args.items():
        minimum = MIN_ARGUMENT_VALUES.get(key, 1)
        maximum = MAX_CYCLES if key == "max_cycles" else MAX_ENTITY_COUNT
        if type(value) is not int or not minimum <= value <= maximum:
            raise BadInput(
                f"env_args.{key} must be an integer from {minimum} to {maximum:,}, got {value!r}"
            )
    return True


class VectorEnvFactory:
    """Creates vector environments of any size for one run.

    All use one import of the environment's code, so editing it cannot change a run in progress.
    """

    def __init__(
        self, settings: Settings, allowlist: CodeAllowlist, game_factory: GameFactory | None
    ) -> None:
        self._settings = settings
        self._game_factory = game_factory
        self._adapted_factory = None
        if game_factory is None and not uses_builtin_env(settings):
            # Imported here, since built-in environments start sooner without Gymnasium.
            from env_server.envs.adapters.factory import AdaptedEnvFactory

            load = partial(_load_constructor, settings.env, settings.env_args, allowlist)
            self._adapted_factory = AdaptedEnvFactory(settings, load)

    def validate(self) -> list[str]:
        """Return why results would be wrong. It may import the code again, so call it first."""
        if self._adapted_factory is None or not self._settings.worlds.check:
            return []
        return self._adapted_factory.validate()

    def get_drift_warnings(self, training_envs: VectorEnv) -> list[str]:
        """Return a warning if `training_envs` no longer behave like new copies."""
        if self._adapted_factory is None or not self._adapted_factory.has_drifted(training_envs):
            return []
        return [DRIFT_WARNING]

    def __call__(self, env_count: int, held_out: bool = False) -> VectorEnv:
        """Return `env_count` new environments. `held_out` selects a game's held-out items."""
        settings = self._settings
        env_args: dict[str, Any] = settings.env_args
        envs: VectorEnv
        if self._game_factory is not None:
            envs = self._game_factory.make_vector_env(env_count, held_out)
        elif self._adapted_factory is None:
            envs = BUILTIN_ENVS[settings.env](env_count, **env_args)
        else:
            envs = self._adapted_factory.make_vector_env(env_count)
            if _has_builtin_implementation(settings):
                # Only the built-in teams have the `target_offset_columns` that `chase` needs.
                envs.teams = BUILTIN_ENVS[settings.env](1, **env_args).teams
        envs.teams = [
            assign_message_slots(assign_views(team, settings), settings.hears)
            for team in envs.teams
        ]
        return envs


def make_env_factory(
    settings: Settings, allowlist: CodeAllowlist, game_factory: GameFactory | None = None
) -> VectorEnvFactory:
    return VectorEnvFactory(settings, allowlist, game_factory)


def choose_process_count(
    settings: Settings, step_seconds: float, step_cpu_seconds: float, cores: int
) -> int:
    """Return the number of processes that step environments, including the server.

    Args:
        settings: the run's settings.
        step_seconds: the wall-clock time of one step of one environment.
        step_cpu_seconds: the CPU time of that step.
        cores: the number of available cores.
    """
    if uses_builtin_env(settings):
        return 1
    if settings.worlds.processes != "auto":
        return settings.worlds.processes
    if step_seconds <= SLOW_STEP_SECONDS:
        return 1
    # Environments that mostly wait can share a core.
    saturating_count = round(cores * step_seconds / max(step_cpu_seconds, 1e-9))
    return min(max(saturating_count, cores), MAX_PROCESSES)


def _load_constructor(
    name: str, env_args: dict[str, Any], allowlist: CodeAllowlist
) -> Callable[[], Any]:
    """Import the environment's code, and return a function that creates one copy."""
    if is_code_spec(name):
        constructor = allowlist.load(name)
        _check_arguments(name, inspect.signature(constructor), env_args)
        return partial(constructor, **env_args)
    name = normalize_env_name(name)
    mpe_modules = get_mpe_modules()
    if name in mpe_modules:
        module = importlib.import_module(f"mpe2.{mpe_modules[name]}")
        # `parallel_env` takes any keywords, and passes them to `raw_env`.
        _check_arguments(name, inspect.signature(module.raw_env), env_args)
        return partial(module.parallel_env, **env_args)
    if is_pettingzoo(name):
        return partial(_make_pettingzoo_env, name, env_args)
    return partial(_make_gymnasium_env, name, env_args)


def _check_arguments(name: str, signature: inspect.Signature, env_args: dict[str, Any]) -> None:
    try:
        signature.bind(**env_args)
    except TypeError as error:
        unknown_keys = [key for key in env_args if key not in signature.parameters]
        hint = "Check env_args."
        if unknown_keys and signature.parameters:
            hint = format_suggestion(unknown_keys[0], signature.parameters)
        raise BadInput(f"{name} cannot take these arguments: {error}. {hint}") from None


def _make_gymnasium_env(name: str, env_args: dict[str, Any]) -> Any:
    import gymnasium

    from env_server.envs.adapters.action_spaces import CONTINUOUS_ACTIONS_ERROR

    # Rejected before construction, because MuJoCo would open any file that an argument names.
    if "mujoco" in str(gymnasium.spec(name).entry_point):
        raise BadInput(CONTINUOUS_ACTIONS_ERROR.format(env_name=name))
    try:
        return gymnasium.make(name, **env_args)
    except (TypeError, ImportError, gymnasium.error.DependencyNotInstalled) as error:
        cause = str(error).partition(" was raised")[0]
        if cause.startswith("Box2D is not installed"):
            cause = MISSING_BOX2D_ERROR
        raise BadInput(f"cannot make {name}: {cause}") from None


def _make_pettingzoo_env(name: str, env_args: dict[str, Any]) -> Any:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    try:
        return pettingzoo.make("parallel", name, **env_args)
    except (TypeError, FailedToImport) as error:
        raise BadInput(f"cannot make {name}: {error}") from None
