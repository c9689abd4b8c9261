"""Asking an environment server to describe an environment, before a run's settings are resolved."""

from collections.abc import Iterable
from typing import Self

from bitspeak_core.config.preset_selection import EnvSpec, InspectEnv
from bitspeak_core.config.schema import Settings
from orchestrator.processes.services import Services, SharedServices
from orchestrator.processes.session import request_env_spec
from orchestrator.runs.env_changes import get_env_key


class EnvInspector:
    """Inspects each distinct environment once. It starts an environment server on first use."""

    def __init__(self) -> None:
        self._services = SharedServices(Services(purpose="inspection"))
        self._specs: dict[tuple[str, str], EnvSpec] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._services.stop()

    def bind(self, allowed_code: Iterable[str], items: bytes) -> InspectEnv:
        """Return the argument of `ConfigRequest.resolve`, for a run with this code and items."""

        def inspect_env(settings: Settings) -> EnvSpec:
            key = (get_env_key(settings), repr(settings.script))
            if key not in self._specs:
                services = self._services.start()
                services.allow_code(allowed_code)
                self._specs[key] = request_env_spec(services, settings, items)
            return self._specs[key]

        return inspect_env
