"""`record.custom_metrics`: a user's function of a probe's messages and observations."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, SupportsFloat

from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import CodeAllowlist, add_error_context
from bitspeak_core.training.global_rng import use_global_rngs
from env_server.recording.probe import Probe
from protos.control_pb2 import Metrics

MAX_METRICS = 100
RESERVED_NAMES = frozenset(field.name for field in Metrics.DESCRIPTOR.fields)


class CustomMetrics:
    """Calls the function. Its results for the untrained pairs determine the columns.

    Args:
        spec: `file.py:name` or `module:name` of the function.
        allowlist: the user code that this service may run.
        probes: each trainable team's probe.

    Attributes:
        names: the metrics' names, in the function's order.
    """

    def __init__(self, spec: str, allowlist: CodeAllowlist, probes: Iterable[Probe]) -> None:
        self._spec = spec
        self._function = allowlist.load(spec)
        self.names = list(dict.fromkeys(name for probe in probes for name in self._call(probe)))
        if not 1 <= len(self.names) <= MAX_METRICS:
            raise BadInput(f"{spec} must return 1 to {MAX_METRICS} metrics, got {len(self.names)}")

    def compute_values(self, probe: Probe) -> dict[str, float]:
        """Return the pair's current metrics, without those that are None, NaN or infinite."""
        values = self._call(probe)
        new_names = values.keys() - self.names
        if new_names:
            raise BadInput(
                f"{self._spec} must return the same names in every call, got the new "
                f"'{min(new_names)}'. Return None for a metric that is undefined"
            )
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def _call(self, probe: Probe) -> dict[str, float]:
        messages, observations = probe.collect_messages()
        with add_error_context(self._spec), use_global_rngs(0):
            result = self._function(messages, observations)
        if not isinstance(result, Mapping):
            raise BadInput(
                f"{self._spec} must return a dict of numbers, got a {type(result).__name__}"
            )
        return {self._check_name(name): self._to_float(name, result[name]) for name in result}

    def _check_name(self, name: object) -> str:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise BadInput(f"{self._spec} must name each metric with text, got {name!r}")
        if name in RESERVED_NAMES:
            raise BadInput(f"{self._spec} returned '{name}', a column of metrics.csv. Rename it")
        return name

    def _to_float(self, name: object, value: Any) -> float:
        if value is None:
            return math.nan
        if getattr(value, "ndim", 0) or not isinstance(value, SupportsFloat):
            raise BadInput(
                f"{self._spec} must return one number for '{name}', got a {type(value).__name__}"
            )
        return float(value)
