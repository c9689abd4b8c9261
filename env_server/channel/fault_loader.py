"""Creating the faults that specs name, which may be a user's classes."""

from typing import Any

import numpy as np

from bitspeak_core.arrays import Bits, Floats
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.kinds import FAULT_CLASSES, Fault, PassBack, Traffic
from bitspeak_core.faults.schedule import FaultSpec
from bitspeak_core.plugins.loading import CodeAllowlist, add_error_context
from protos.message_space import MessageSpace


class FaultLoader:
    """Imports each user's class once, so that editing its file cannot change a run in progress."""

    def __init__(self, allowlist: CodeAllowlist) -> None:
        self._allowlist = allowlist
        self._classes: dict[str, type[Fault]] = dict(FAULT_CLASSES)

    def create_fault(self, spec: FaultSpec, space: MessageSpace, rng: np.random.Generator) -> Fault:
        """Return a new fault, or raise BadInput if a user's class or its argument is invalid."""
        if spec.name not in self._classes:
            self._classes[spec.name] = self._load_class(spec.kind)
        fault_class = self._classes[spec.name]
        if not spec.is_custom:
            return fault_class(spec.values, space, rng)
        with add_error_context(spec.name):
            try:
                values = fault_class.read(spec.argument, space.length)
            except ValueError as error:
                raise BadInput(f"bad fault '{spec.untimed_spec}': {error}") from None
            return fault_class(values, space, rng)

    def _load_class(self, code_spec: str) -> type[Fault]:
        fault_class = self._allowlist.load(code_spec)
        if not (isinstance(fault_class, type) and issubclass(fault_class, Fault)):
            raise BadInput(f"the fault {code_spec} must be a subclass of bitspeak.faults.Fault")
        if fault_class.apply is Fault.apply:
            raise BadInput(f"the fault {code_spec} must define apply(self, messages, traffic)")
        return fault_class


def apply_custom_fault(
    fault: Fault, name: str, messages: Bits, traffic: Traffic
) -> tuple[Bits, PassBack]:
    """Return the validated result of a user's `fault.apply`. `name` is for error messages."""
    with add_error_context(name):
        result: Any = fault.apply(messages.copy(), traffic)  # the log keeps the sent messages
    if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
        raise BadInput(
            f"{name}.apply must return the messages and a backward function, "
            f"got a {type(result).__name__}"
        )
    corrupted = np.asarray(result[0])
    _check_shape(f"{name}.apply", corrupted, messages)
    vocab_size = fault.space.vocab_size
    is_symbol = (corrupted >= 0) & (corrupted < vocab_size) & (corrupted % 1 == 0)
    if not is_symbol.all():
        raise BadInput(
            f"{name}.apply must return integers from 0 to {vocab_size - 1}, "
            f"got {corrupted[~is_symbol][0]}"
        )

    def backward(feedback: Floats) -> Floats:
        with add_error_context(name):
            input_feedback = np.asarray(result[1](feedback.copy()), np.float32)
        _check_shape(f"the backward function of {name}", input_feedback, feedback)
        return input_feedback

    return corrupted.astype(messages.dtype), backward


def _check_shape(source: str, actual: Any, expected: Any) -> None:
    if actual.shape != expected.shape:
        raise BadInput(f"{source} must return shape {expected.shape}, got {actual.shape}")
