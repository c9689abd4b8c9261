"""Constructors and combinators of measures, which compute one number from one seed's runs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from statistics import mean
from typing import Any

import numpy as np

from analysis.metrics import Undefined
from analysis.sweeps.cells import AS_TRAINED
from bitspeak_core.arrays import Ints
from bitspeak_core.errors import BadInput, format_suggestion
from orchestrator.reproduction.building_blocks import Measure, Runs, Stage

SHARE = (0.0, 1.0)  # the limits of a fraction


def returned(stage: Stage, baseline: str = "") -> Measure:
    """Return the measure of a stage's final mean return, or of the named baseline's."""
    return of_team(stage, f"baselines.{baseline}" if baseline else "return_mean")


def of_team(stage: Stage, key: str, evaluation: str = AS_TRAINED) -> Measure:
    """Return the measure of a metric in the team's summary.

    Args:
        stage: the stage whose run is read.
        key: a dotted key, such as `topsim` or `held_out.return_mean`.
        evaluation: a label in `stage.evaluations`. The default is the final evaluation.
    """
    return make_lookup_measure(partial(Runs.team, evaluation=evaluation), stage, key)


def compared(stage: Stage, *keys: str) -> Measure:
    """Return the measure of a value in `compare(parent, stage)`. The first key is the team."""
    return make_lookup_measure(lambda runs, stage: runs.compare(stage), stage, *keys)


def analysed(stage: Stage, *keys: str) -> Measure:
    """Return the measure of a value in `analyze(stage)`. The first key is the team."""
    return make_lookup_measure(lambda runs, stage: runs.analyze(stage), stage, *keys)


def kept(stage: Stage, team: str = "agent") -> Measure:
    """Return the measure of the fraction of the parent's messages whose meaning is retained."""
    unchanged_count = less(compared(stage, team, "common"), compared(stage, team, "changed"))
    return lambda runs: require_defined(unchanged_count(runs)) / runs.compare(stage)[team]["before"]


def codebook(runs: Runs, stage: Stage) -> Ints:
    """Return the [items, length] message for each item of a game, in the items' order."""
    record = runs.log(stage)["agent"]
    _, first_rows = np.unique(np.asarray(record.observations), axis=0, return_index=True)
    return record.sent.table[record.sent.codes[first_rows]]


def less(first: Measure | float, second: Measure | float) -> Measure:
    """Return the measure of the difference `first − second`. Either may be a constant."""
    return lambda runs: _evaluate_operand(first, runs) - _evaluate_operand(second, runs)


def _evaluate_operand(operand: Measure | float, runs: Runs) -> float:
    return require_defined(operand(runs)) if callable(operand) else operand


def log_ratio(first: Measure, second: Measure) -> Measure:
    """Return the measure of log(first / second).

    It suits values of one sign that vary multiplicatively between seeds, as costs do.
    """

    def compute_log_ratio(runs: Runs) -> float:
        numerator = require_defined(first(runs))
        denominator = require_defined(second(runs))
        if numerator * denominator <= 0:
            raise Undefined(f"the log ratio of {numerator} and {denominator} is undefined")
        return math.log(numerator / denominator)

    return compute_log_ratio


def averaged(measures: Iterable[Measure]) -> Measure:
    """Return the measure of the mean of `measures`."""
    measure_list = list(measures)
    return lambda runs: mean(require_defined(measure(runs)) for measure in measure_list)


def make_lookup_measure(
    get_results: Callable[[Runs, Stage], Any], stage: Stage, *keys: str
) -> Measure:
    """Return the measure of the number at the path `keys` in `get_results(runs, stage)`."""
    dotted_key = ".".join(keys)

    def look_up_metric(runs: Runs) -> float:
        metrics = dict(_flatten_metrics(get_results(runs, stage)))
        if dotted_key not in metrics:
            raise BadInput(
                f"the stage '{stage.name}' has no metric '{dotted_key}'. "
                f"{format_suggestion(dotted_key, metrics)} "
                "Once the key is corrected, the same command reuses the runs"
            )
        return require_defined(metrics[dotted_key])

    return look_up_metric


def _flatten_metrics(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf that is a number or None."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten_metrics(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, int | float):
            yield prefix + key, value


def require_defined(value: float | None) -> float:
    """Return `value`, or raise `Undefined` if it is None."""
    if value is None:
        raise Undefined
    return value
