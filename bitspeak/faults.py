"""The base classes and helpers for your own channel fault, which `--fault file.py:Class` names."""

from bitspeak_core.faults.arguments import number
from bitspeak_core.faults.kinds import Chance, Fault, Traffic, times

__all__ = ["Chance", "Fault", "Traffic", "number", "times"]
