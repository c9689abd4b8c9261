"""Messages and actions on the fixed probe observations, compared across ticks and across runs."""

from collections import Counter
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from analysis.language.estimates import try_compute
from analysis.language.language import Language
from analysis.language.metric_registry import METRICS
from analysis.messages import PAD
from analysis.record import TeamRecord
from bitspeak_core.arrays import Floats, Ints


def compute_drift(probe: TeamRecord) -> tuple[Ints, dict[str, Floats]]:
    """Return the [probes] ticks, and three [probes] curves of agreement with the last probe.

    The curves, keyed by their labels, are the fractions of equal actions, symbols and messages.
    """
    ticks = np.unique(np.asarray(probe.ticks))
    observations = np.asarray(probe.observations)
    rows_by_tick = [np.flatnonzero(probe.ticks == tick) for tick in ticks]
    # A nondeterministic environment has different probe observations after a resume.
    last_observations = observations[rows_by_tick[-1]]
    is_comparable = [np.array_equal(observations[rows], last_observations) for rows in rows_by_tick]

    rows = np.array(list(compress(rows_by_tick, is_comparable)))  # [probes, observations]
    codes = probe.sent.codes[rows]
    actions = _get_action_labels(probe)[rows]
    symbols = probe.sent.table[codes]  # [probes, observations, length]
    # A position that is padding in both messages does not count as agreement.
    compared_counts = ((symbols != PAD) | (symbols[-1] != PAD)).sum(axis=(1, 2))
    changed_counts = (symbols != symbols[-1]).sum(axis=(1, 2))
    symbol_label = "sent bits" if probe.sent.is_bits else "sent symbols"
    return ticks[is_comparable], {
        "actions": (actions == actions[-1]).mean(axis=1),
        symbol_label: 1 - changed_counts / compared_counts.clip(min=1),
        "whole sent messages": (codes == codes[-1]).mean(axis=1),
    }


def compute_topsim_curve(probe: TeamRecord, language: Language) -> tuple[list[int], list[float]]:
    """Return the ticks of the probes whose topsim is defined, and its values.

    Args:
        probe: the team's rows of the probe log.
        language: gives the seed and the distances.
    """
    ticks = []
    values = []
    for tick in np.unique(np.asarray(probe.ticks)).tolist():
        rows = probe.select_rows(probe.ticks == tick)
        compute_topsim = partial(METRICS["topsim"].compute_value, language.create_baseline(rows))
        value, _ = try_compute(compute_topsim)
        if value is not None:
            ticks.append(tick)
            values.append(value)
    return ticks, values


def compute_action_agreement(first: TeamRecord, second: TeamRecord) -> dict[str, float] | None:
    """Return the fraction of equal actions in two runs' last probes, and its chance level.

    The result is None unless both probes have the same observations.
    """
    first = _select_last_probe(first)
    second = _select_last_probe(second)
    if not np.array_equal(np.asarray(first.observations), np.asarray(second.observations)):
        return None
    first_actions = _get_action_labels(first)
    second_actions = _get_action_labels(second)
    second_counts = Counter(second_actions)
    matching_pair_count = sum(second_counts[action] for action in first_actions)
    return {
        "act_alike": float(np.mean(first_actions == second_actions)),
        "by_chance": float(matching_pair_count / len(first_actions) ** 2),
        "observations": len(first_actions),
    }


def _select_last_probe(probe: TeamRecord) -> TeamRecord:
    return probe.select_rows(probe.ticks == np.max(np.asarray(probe.ticks)))


def _get_action_labels(record: TeamRecord) -> Any:
    """Return the [rows] action labels, which unlike codes are comparable between records."""
    # UNKNOWN_ACTION is −1, so it indexes the empty label.
    return np.array([*record.action_labels, ""])[record.actions]
