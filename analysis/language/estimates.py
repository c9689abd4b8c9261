"""The value, interval and baselines of each registered metric."""

from collections.abc import Callable
from functools import partial
from typing import Any

from analysis.language.language import Language
from analysis.language.metric_registry import METRICS, SIGNALLING_METRICS, Metric
from analysis.metrics.half_samples import UNKNOWN_SIZE_REASON
from analysis.metrics.resampling import Undefined

# A value and None, or None and the reason why there is no value.
ValueOrReason = tuple[Any, str | None]


def try_compute(compute: Callable[[], Any]) -> ValueOrReason:
    """Return `(compute(), None)`, or `(None, reason)` if it raises `Undefined`."""
    try:
        return compute(), None
    except Undefined as error:
        return None, str(error)


def compute_metric_values(language: Language) -> dict[str, float | None]:
    """Return the value of each of METRICS, without the intervals and baselines, which are slow."""
    return {
        name: try_compute(partial(metric.compute_value, language))[0]
        for name, metric in METRICS.items()
    }


def compute_metric_limits(language: Language) -> dict[str, tuple[float, float]]:
    """Return the minimum and maximum that each of METRICS can have for this language."""
    return {name: metric.get_limits(language) for name, metric in METRICS.items()}


def estimate_metric(
    name: str, language: Language, untrained: Language | None, shuffled: Language
) -> dict[str, Any]:
    """Return a metric's `value`, `interval`, `plug_in` value, and two baselines.

    The result's `reasons` explains each of them that is None.

    Args:
        name: a key of METRICS or SIGNALLING_METRICS.
        language: the language to measure.
        untrained: the same pair's language before training, if there is a log of it.
        shuffled: the result of `language.create_shuffled_baseline()`.
    """
    metric = (METRICS | SIGNALLING_METRICS)[name]
    fields = _estimate_with_interval(metric, language)

    if untrained is None:
        fields["untrained"] = (None, "there is no log of an untrained pair")
    else:
        fields["untrained"] = try_compute(lambda: metric.compute_value(untrained))

    if language.blocks.weights is not None and not metric.shuffles_meanings:
        fields["shuffled"] = (None, UNKNOWN_SIZE_REASON)
    elif metric.shuffle_invariant:
        fields["shuffled"] = fields["value"]
    else:
        fields["shuffled"] = try_compute(lambda: metric.compute_value(shuffled))

    values = {key: value for key, (value, _) in fields.items()}
    reasons = {key: reason for key, (_, reason) in fields.items() if reason}
    return values | {"uses": "sent", "reasons": reasons}


def _estimate_with_interval(metric: Metric, language: Language) -> dict[str, ValueOrReason]:
    statistic, reason = try_compute(lambda: metric.create_statistic(language))
    if statistic is None:
        return dict.fromkeys(("value", "interval", "plug_in"), (None, reason))
    blocks = language.blocks
    value, reason = try_compute(lambda: blocks.evaluate_statistic(statistic))
    plug_in = try_compute(lambda: blocks.evaluate_statistic(statistic, corrected=False))
    interval: ValueOrReason = (None, reason)
    if value is not None:
        interval = try_compute(
            lambda: metric.interval_method(language, statistic, metric.get_limits(language))
        )
    return {"value": (value, reason), "interval": interval, "plug_in": plug_in}
