"""Detecting that an environment behaves differently, although its code and settings are equal."""

import json

from bitspeak_core.config.parsing import flatten_settings
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import shorten_spec
from bitspeak_core.run_directory.layout import RunDirectory

ROLLOUT_CHECKSUM_KEY = "rollout"  # the checksum's key in a run's `made_by`
ENV_CHANGED_MESSAGE = (
    "the environment has changed: a seeded rollout gives different observations or rewards, "
    "as it does after an edit of a data file that it reads"
)
ROLLOUT_SETTINGS = ("env_args.", "worlds.", "hears", "observer.sees", "explorer.sees")
NON_ROLLOUT_SETTINGS = ("worlds.count", "worlds.processes", "worlds.scale")


class EnvChangedError(BadInput):
    """The environment's rollout checksum differs from that of results it would be mixed with."""


def get_env_key(settings: Settings) -> str:
    """Return a string that is equal for runs whose rollout checksums must be equal."""
    return json.dumps([settings.env, _get_rollout_settings(settings)], sort_keys=True)


def get_rollout_checksum(run: RunDirectory) -> str:
    """Return the run's checksum, which is empty if it recorded none or is not reproducible."""
    return str(run.read_run_json().get("made_by", {}).get(ROLLOUT_CHECKSUM_KEY, ""))


def get_expected_checksum(run: RunDirectory, settings: Settings) -> str:
    """Return the run's checksum if `settings` have its environment, wherever that has moved."""
    run_settings = run.read_settings()
    if shorten_spec(run_settings.env) != shorten_spec(settings.env):
        return ""
    if _get_rollout_settings(run_settings) != _get_rollout_settings(settings):
        return ""
    return get_rollout_checksum(run)


def checksums_differ(expected: str, actual: str) -> bool:
    """Return whether both checksums are known (not empty) and are unequal."""
    return bool(expected and actual and expected != actual)


def _get_rollout_settings(settings: Settings) -> dict[str, object]:
    return {
        key: value
        for key, value in flatten_settings(settings).items()
        if key.startswith(ROLLOUT_SETTINGS) and key not in NON_ROLLOUT_SETTINGS
    }
