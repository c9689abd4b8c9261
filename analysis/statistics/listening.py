"""The `listening` entry of a team's summary: positive listening (Lowe et al. 2019)."""

import math
from typing import Any

import numpy as np

from analysis.statistics.intervals import UNIT_LIMITS, Limits, compute_t_interval
from bitspeak_core.arrays import Floats

ESTIMATOR = "chao-wang-jost-jackknife"


def summarize_listening(pseudovalues: Floats, action_count: int) -> dict[str, Any]:
    """Return `bits` and `changed`, each with its 95% interval.

    When the Explorer's messages are replaced by others, `bits` is the entropy of its action, and
    `changed` is the fraction of replacements that change the action.

    Args:
        pseudovalues: [groups, 2] jackknife pseudovalues of the two, over groups of episodes.
        action_count: the number of actions, which bounds the entropy.
    """
    summary: dict[str, Any] = {}
    limits_by_name = {"bits": (0.0, math.log2(action_count)), "changed": UNIT_LIMITS}
    for (name, limits), values in zip(limits_by_name.items(), pseudovalues.T, strict=True):
        mean, low, high = compute_t_interval(values)
        summary[name] = _clip_value(mean, limits)
        summary[f"{name}_interval"] = [_clip_value(low, limits), _clip_value(high, limits)]
    return summary | {"estimator": ESTIMATOR}


def _clip_value(value: float | None, limits: Limits) -> float | None:
    return None if value is None else float(np.clip(value, *limits))
