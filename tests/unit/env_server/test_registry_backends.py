import pytest

from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from env_server.envs.registry import uses_builtin_env


@pytest.mark.parametrize("env_settings", [{"backend": "pettingzoo"}, {"max_steps": 3}])
def test_uses_builtin_env_switch_riddle_needing_adapter_is_refused(env_settings):
    settings = Settings.model_validate({"env": "switch_riddle", "worlds": env_settings})
    with pytest.raises(BadInput, match="only a built-in implementation"):
        uses_builtin_env(settings)
