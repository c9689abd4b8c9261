"""Building a run's settings from a command's options, its config file and its parent run."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bitspeak_core.config.algorithms import ConfigLayer
from bitspeak_core.config.env_names import GAMES, get_episode_limit_argument, normalize_env_name
from bitspeak_core.config.games import parse_game_settings
from bitspeak_core.config.parsing import (
    flatten_config,
    flatten_settings,
    parse_settings,
)
from bitspeak_core.config.preset_selection import InspectEnv
from bitspeak_core.config.presets import AUTOMATIC_PRESET
from bitspeak_core.config.reset_schedule import check_reset_schedule
from bitspeak_core.config.resolution import ConfigRequest, ResolvedConfig
from bitspeak_core.config.schema import CODE_SETTING_KEYS, DEVICE_KEYS, Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import (
    check_start_ticks,
    check_total_delay,
    list_fault_code_specs,
    make_fault_paths_absolute,
)
from bitspeak_core.plugins import loading
from bitspeak_core.plugins.source_files import PICKLE_SUFFIX
from bitspeak_core.run_directory.layout import PathLike, RunDirectory, read_config
from orchestrator.progress import Progress
from orchestrator.runs.inspection import EnvInspector
from orchestrator.runs.items import ITEMS_KEY, load_items
from orchestrator.runs.provenance import load_relocated_settings


class RunRequest:
    """A new run's validated choices. `resolve` completes them, once its code may be run.

    Args:
        options: the settings that the command gives, nested or by dotted key.
        config: a TOML file of settings. `options` override it.
        parent: the parent run's settings, if that run has not been trained yet.
        allow: code specs, which may give the new location of a run's code.

    Attributes:
        settings: those choices alone, as in `ConfigRequest`.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        config: PathLike | None = None,
        parent: Settings | None = None,
        allow: Iterable[str] = (),
    ) -> None:
        options = flatten_config(options)
        self._has_fault_option = "fault" in options
        code_specs = [*allow, *list_code_specs(options)]
        overrides = dict(options)
        if config:
            overrides = _read_config_layer(Path(config), options, code_specs) | options
        names = parse_settings(
            {key: overrides[key] for key in ("env", "parent") if key in overrides}
        )
        if "env" in overrides:
            overrides["env"] = normalize_env_name(names.env)
        if names.parent:
            overrides["parent"] = _make_path_absolute(names.parent)
            if parent is None:
                code_specs += list_code_specs(overrides)
                parent = load_relocated_settings(RunDirectory(names.parent), code_specs)

        settings = ConfigRequest(overrides, parent).settings
        overrides |= _get_absolute_paths(settings, overrides)
        # A run's config.toml has every setting, so its values do not count as the user's.
        overrides |= get_step_limit_overrides(
            settings, options if find_config_run(config) else overrides
        )
        self._request = ConfigRequest(overrides, parent)
        self.settings = self._request.settings
        parse_game_settings(self.settings)  # validates env_args
        check_total_delay(self.settings.faults)

    def resolve(self, inspect_env: InspectEnv, peer_faults: Sequence[str] = ()) -> ResolvedConfig:
        """Return the complete, validated settings, as `ConfigRequest.resolve` does."""
        resolved = self._request.resolve(inspect_env, peer_faults)
        check_reset_schedule(resolved.settings)
        if self._has_fault_option:
            check_start_ticks(resolved.settings.faults, resolved.settings.ticks)
        return resolved


def build_settings(options: Mapping[str, Any], config: PathLike | None = None) -> Settings:
    """Return the settings that `train` would use with these arguments of `RunRequest`."""
    request = RunRequest(options, config)
    allowed_code = authorize_code(request.settings, list_user_code_specs(options, config), False)
    items = load_new_run_items(request.settings, options, config, Progress(enabled=False))
    with EnvInspector() as inspector:
        return request.resolve(inspector.bind(allowed_code, items)).settings


def _read_config_layer(
    config: Path, options: Mapping[str, Any], code_specs: list[str]
) -> ConfigLayer:
    run = find_config_run(config)
    if run is None:
        return read_config(config)
    settings = load_relocated_settings(run, code_specs)
    preset = parse_settings({"preset": options.get("preset", settings.preset)}).preset
    if preset not in (settings.preset, AUTOMATIC_PRESET):
        raise BadInput(
            f"{config} gives every setting, so --preset {preset} would change nothing. "
            "Leave out --config or --preset"
        )
    return flatten_settings(settings)


def _make_path_absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _get_absolute_paths(settings: Settings, overrides: Mapping[str, Any]) -> ConfigLayer:
    """Return those `overrides` that name an items file or user code, with absolute paths."""
    paths: ConfigLayer = {}
    items_path = overrides.get(ITEMS_KEY)
    if settings.env in GAMES and items_path and isinstance(items_path, str):
        paths[ITEMS_KEY] = _make_path_absolute(items_path)
    for key in set(CODE_SETTING_KEYS.values()) - {"env"}:
        if overrides.get(key):
            paths[key] = loading.make_spec_absolute(overrides[key])
    if "fault" in overrides:
        paths["fault"] = make_fault_paths_absolute(settings.faults)
    return paths


def get_step_limit_overrides(settings: Settings, overrides: Mapping[str, Any]) -> ConfigLayer:
    """Return the overrides that move `worlds.max_steps` into a library environment's `env_args`.

    Otherwise that environment's default limit could end episodes sooner.

    Args:
        settings: name the environment and the limit.
        overrides: the user's settings, which must not give a shorter limit in `env_args`.
    """
    argument = get_episode_limit_argument(settings.env)
    max_steps = settings.worlds.max_steps
    if argument is None or max_steps == "auto":
        return {}
    key = f"env_args.{argument}"
    env_limit = overrides.get(key)
    if isinstance(env_limit, int) and env_limit < max_steps:
        raise BadInput(
            f"worlds.max_steps is {max_steps} and {key} is {env_limit}. Give one of them"
        )
    return {key: max_steps, "worlds.max_steps": "auto"}


def find_config_run(config: PathLike | None) -> RunDirectory | None:
    """Return the run whose config.toml is `config`, or None for any other file."""
    if not config:
        return None
    path = Path(config).expanduser().resolve()
    run = RunDirectory(path.parent)
    if path == run.config and run.run_json.exists():
        return run
    return None


def _read_user_config(config: PathLike | None) -> ConfigLayer:
    """Return the settings in `config`, or none if it is a run's config.toml."""
    if config and not find_config_run(config):
        return read_config(Path(config))
    return {}


def merge_overrides(settings: Mapping[str, Any] | None, **options: Any) -> dict[str, Any]:
    """Return a command's `settings` and its keyword `options` as one dict, by dotted key.

    Options that are None are skipped. A key with two different values raises BadInput.
    """
    overrides = flatten_config(settings or {})
    set_options = {name: value for name, value in options.items() if value is not None}
    if "device" in set_options:  # a setting for one network takes precedence
        overrides = dict.fromkeys(DEVICE_KEYS, set_options.pop("device")) | overrides
    for key, value in flatten_config(set_options).items():
        if overrides.setdefault(key, value) != value:
            raise BadInput(f"{key} is given twice, as {value!r} and as {overrides[key]!r}")
    return overrides


def list_override_keys(options: Mapping[str, Any], config: PathLike | None) -> list[str]:
    """Return the keys of the settings that the user chose, in `options` or in `config`.

    A run's config.toml has every key, chosen or not, so it does not count. Nor does a copy of
    one, which is recognized by `generation`, a key that users do not write.
    """
    user_config = _read_user_config(config)
    if "generation" in user_config:
        return list(options)
    return [*options, *user_config]


def load_new_run_items(
    settings: Settings, options: Mapping[str, Any], config: PathLike | None, progress: Progress
) -> bytes:
    """Return a new run's items as Parquet, or b"" if its environment has no items file."""
    source_run = find_config_run(config)
    if source_run is None and settings.parent:
        source_run = RunDirectory(settings.parent)
    is_overridden = ITEMS_KEY in list_override_keys(options, config)
    return load_items(settings, source_run, is_overridden, progress)


def list_code_specs(flat_config: Mapping[str, Any]) -> list[str]:
    """Return the absolute spec (`file.py:name`) of each piece of user code in `flat_config`."""
    values = [flat_config.get(key) for key in CODE_SETTING_KEYS.values()]
    values += list_fault_code_specs(flat_config.get("fault"))
    return [
        loading.make_spec_absolute(value)
        for value in values
        if isinstance(value, str) and loading.is_code_spec(value)
    ]


def list_user_code_specs(options: Mapping[str, Any], config: PathLike | None) -> list[str]:
    """Return the code specs that the user wrote. Those in a run's config.toml are not trusted."""
    return list_code_specs(options) + list_code_specs(_read_user_config(config))


def authorize_code(
    settings: Settings,
    allowed_specs: Iterable[str],
    trust_code: bool,
    external_roles: Iterable[str] = (),
    fault_code: Iterable[str] = (),
) -> list[str]:
    """Return the code specs that the services started by this process must load.

    Args:
        settings: the run's settings.
        allowed_specs: the code that the user named or allowed.
        trust_code: allow any code that `settings` name.
        external_roles: the roles that are served elsewhere, under their own allowlists.
        fault_code: the absolute specs of users' faults that only an evaluation has.

    Raises:
        BadInput: if a spec is not allowed, or its code does not exist.
    """
    allowed = {loading.make_spec_absolute(spec) for spec in allowed_specs}
    required_specs = []
    for code_role, spec in [*settings.code_specs.items(), *(("env", spec) for spec in fault_code)]:
        if code_role.partition(".")[0] in external_roles:
            continue
        if spec not in allowed and not trust_code:
            message = (
                f"the run names user code, {spec}. To run it, add --allow {spec} "
                "(or its new location), or --trust-code"
            )
            if f"{PICKLE_SUFFIX}:" in spec:
                message += ". In Python, pass it again as env="
            raise BadInput(message)
        try:
            loading.check_code_exists(spec)
        except BadInput as error:
            message = str(error)
            if spec not in allowed:
                message += ". If it has moved, give its new location with --allow"
            raise BadInput(message) from None
        required_specs.append(spec)
    return required_specs
