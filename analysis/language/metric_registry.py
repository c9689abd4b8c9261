"""The language metrics that `analyze`, the report and sweeps give.

To add one, add a function to this file:

    @register_metric("top_message_fraction", limits=(0, 1))
    def create_top_message_statistic(language: Language) -> Statistic:
        def compute_fraction(block_mask: Floats) -> float:
            counts = language.message_counts @ block_mask  # [distinct messages]
            return float(counts.max() / counts.sum())

        return compute_fraction

It then has a value, a 95% interval, and untrained and shuffled baselines. The interval comes from
half-samples, so the inner function is called many times, with a [blocks] mask that is 1 for the
blocks of episodes to use. `block_mask[language.blocks.row_blocks]` is the same mask for the rows.
Raise `Undefined` with a reason if the log gives the metric no value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from analysis.language.language import NO_ACTIONS_REASON, Language
from analysis.messages import factorize_values
from analysis.metrics import information, structure
from analysis.metrics.entropy_estimation import MIN_REPEATED_OUTCOMES
from analysis.metrics.features import Levels
from analysis.metrics.half_samples import compute_interval
from analysis.metrics.lexicon import NO_MEANING
from analysis.metrics.resampling import Estimator, Statistic, Undefined
from analysis.statistics.intervals import UNLIMITED, Limits
from bitspeak_core.arrays import Floats

RULE_OF_THREE = 3  # the 95% upper limit on the expected count of an event that never occurred

MEANING_SHUFFLE_COUNT = 20
# Meanings are stable if this fraction of the messages has a majority of this z-score.
MIN_STABLE_FRACTION = 0.8
MIN_MAJORITY_Z = 1.5

# `observation_bits` is a maximum over features. Only the best on a subset of rows are resampled.
MAX_RESAMPLED_FEATURES = 16
MAX_RESAMPLED_VALUES = 400_000  # rows times features
MAX_SCREENED_FEATURES = 64
MAX_SCREENED_VALUES = 400_000  # rows times features
MIN_SCREENED_ROWS = 2000

StatisticFactory = Callable[[Language], Statistic]
IntervalMethod = Callable[[Language, Statistic, Limits], tuple[float, float]]


@dataclass(frozen=True)
class Metric:
    """A registered metric. `register_metric` documents the fields."""

    create_statistic: StatisticFactory
    limits: Limits | Callable[[Language], Limits]
    interval_method: IntervalMethod
    shuffle_invariant: bool
    shuffles_meanings: bool

    def get_limits(self, language: Language) -> Limits:
        """Return the minimum and maximum that the metric can have for this language."""
        return self.limits(language) if callable(self.limits) else self.limits

    def compute_value(self, language: Language) -> float:
        """Return the metric's value on the whole log, or raise `Undefined`."""
        return language.blocks.evaluate_statistic(self.create_statistic(language))


METRICS: dict[str, Metric] = {}
# Positive signalling (Lowe et al. 2019): a message depends on what its sender observes or does.
SIGNALLING_METRICS: dict[str, Metric] = {}


def _compute_half_sample_interval(
    language: Language, statistic: Statistic, limits: Limits
) -> tuple[float, float]:
    return compute_interval(statistic, language.blocks, limits)


def register_metric(
    name: str,
    limits: Limits | Callable[[Language], Limits],
    *,
    interval_method: IntervalMethod = _compute_half_sample_interval,
    shuffle_invariant: bool = False,
    shuffles_meanings: bool = False,
    registry: dict[str, Metric] = METRICS,
) -> Callable[[StatisticFactory], StatisticFactory]:
    """Return a decorator that registers a function from a `Language` to its `Statistic`.

    Args:
        name: the metric's key in results. Results are in the order of registration.
        limits: its minimum and maximum, or a function of the language that returns them.
            Intervals are clipped to them.
        interval_method: returns its 95% interval, or raises `Undefined`.
        shuffle_invariant: whether it depends on the messages alone, so that its shuffled baseline
            equals its value.
        shuffles_meanings: whether its shuffled baseline permutes the lexicon and not the rows, and
            so exists for weighted rows too.
        registry: METRICS, or SIGNALLING_METRICS.
    """

    def add_metric(create_statistic: StatisticFactory) -> StatisticFactory:
        registry[name] = Metric(
            create_statistic, limits, interval_method, shuffle_invariant, shuffles_meanings
        )
        return create_statistic

    return add_metric


def _compute_vocabulary_interval(
    language: Language, statistic: Statistic, limits: Limits
) -> tuple[float, float]:
    """Return an interval of zero width, if no message can be missing from the log."""
    size = len(language.sent.table)
    capacity_bits = information.get_capacity_bits(language.sent)
    if language.enumerates_observations or math.log2(size) == capacity_bits:
        return size, size
    raise Undefined("it is a count, and a log does not bound the messages that it lacks")


@register_metric(
    "vocabulary",
    limits=lambda language: (1, language.max_vocabulary_size),
    interval_method=_compute_vocabulary_interval,
    shuffle_invariant=True,
)
def create_vocabulary_statistic(language: Language) -> Statistic:
    """Return the statistic of the number of distinct messages."""

    def count_messages(block_mask: Floats) -> int:
        return int(np.count_nonzero(language.message_counts @ block_mask))

    return count_messages


def _get_entropy_limits(language: Language) -> Limits:
    return 0, language.max_entropy


def _compute_entropy_interval(
    language: Language, statistic: Statistic, limits: Limits
) -> tuple[float, float]:
    low, high = compute_interval(statistic, language.blocks, limits)
    if high == 0:
        # Resamples of a constant log do not vary, but another log may hold a rare message.
        episodes = language.record.episodes
        unit_count = len(language.record) if episodes is None else factorize_values(episodes)[1]
        rare_probability = np.array(RULE_OF_THREE / unit_count)
        high = min(float(information.compute_binary_entropy(rare_probability)), limits[1])
    return low, high


@register_metric(
    "entropy_bits",
    limits=_get_entropy_limits,
    interval_method=_compute_entropy_interval,
    shuffle_invariant=True,
)
def create_entropy_statistic(language: Language) -> Statistic:
    """Return the statistic of H(M) = −Σ p(m) log₂ p(m)."""
    exact = language.enumerates_observations
    return information.create_entropy_estimator(language.sent, language.blocks, exact)


@register_metric(
    "redundancy", limits=lambda language: (0, 1 - 1 / language.sent.width), shuffle_invariant=True
)
def create_redundancy_statistic(language: Language) -> Statistic:
    """Return the statistic of 1 − H(M) / Σ H(bit)."""
    exact = language.is_enumeration
    return information.create_redundancy_estimator(language.sent, language.blocks, exact)


def _get_action_information_limits(language: Language) -> Limits:
    action_count = len(language.record.action_labels)
    max_action_entropy = math.log2(action_count) if action_count else math.inf
    return 0, min(language.max_entropy, max_action_entropy)


@register_metric("action_information_bits", limits=_get_action_information_limits)
def create_action_information_statistic(language: Language) -> Statistic:
    """Return the statistic of I(M; A), where A is the receiver's action."""
    if language.record.actions is None:
        raise Undefined(NO_ACTIONS_REASON)
    return language.create_information_estimator(language.record.actions)


@register_metric("topsim", limits=(-1, 1))
def create_topsim_statistic(language: Language) -> Statistic:
    """Return the statistic of topographic similarity (Brighton and Kirby 2006)."""
    return structure.create_topsim_statistic(
        language.sent,
        language.observed_features,
        language.blocks,
        language.seed,
        language.topsim_options,
    )


@register_metric("posdis", limits=(0, 1))
def create_posdis_statistic(language: Language) -> Statistic:
    """Return the statistic of positional disentanglement (Chaabouni et al. 2020)."""
    return structure.create_disentanglement_estimator(
        language.sent, language.selected_levels, language.blocks, exact=language.is_enumeration
    )


@register_metric("bosdis", limits=(0, 1))
def create_bosdis_statistic(language: Language) -> Statistic:
    """Return the statistic of bag-of-symbols disentanglement (Chaabouni et al. 2020)."""
    features = language.selected_levels
    symbol_counts = structure.count_symbols(language.sent)
    return structure.create_disentanglement_estimator(
        symbol_counts, features, language.blocks, exact=language.is_enumeration
    )


def _has_stable_meanings(language: Language) -> bool:
    """Return whether another log would give the messages the meanings that this one does."""
    meanings, max_probabilities = language.compute_meanings()
    message_codes, _, blocks = language.rows_with_actions
    block_counts = (blocks.count_codes(message_codes, len(meanings)) > 0).sum(axis=1)
    is_deterministic = (max_probabilities[block_counts > 0] == 1).all()
    if is_deterministic:
        is_repeated = block_counts > 1
        return bool(is_repeated.all() or is_repeated.sum() >= MIN_REPEATED_OUTCOMES)
    z_scores = np.abs(2 * max_probabilities - 1) * np.sqrt(block_counts)
    return bool(np.mean(z_scores >= MIN_MAJORITY_Z) >= MIN_STABLE_FRACTION)


def _compute_hamming_effect_interval(
    language: Language, statistic: Statistic, limits: Limits
) -> tuple[float, float]:
    if not _has_stable_meanings(language):
        raise Undefined("too many messages are too rare for their meaning to be certain")
    return compute_interval(statistic, language.blocks, limits)


def _create_shuffled_effect_statistic(language: Language) -> Statistic:
    """Return the statistic of the mean Hamming effect over permutations of the meanings."""
    meanings, _ = language.compute_meanings()
    has_meaning = meanings != NO_MEANING
    rng = np.random.default_rng([language.seed, 2])

    def compute_mean_effect(block_mask: Floats) -> float:
        effects = []
        for _ in range(MEANING_SHUFFLE_COUNT):
            meanings[has_meaning] = rng.permutation(meanings[has_meaning])
            effects.append(language.hamming_groups.compute_effect(meanings))
        return float(np.mean(effects))

    return compute_mean_effect


@register_metric(
    "hamming_effect",
    limits=UNLIMITED,
    interval_method=_compute_hamming_effect_interval,
    shuffles_meanings=True,
)
def create_hamming_effect_statistic(language: Language) -> Statistic:
    """Return the statistic of (between − within) / overall, of messages grouped by meaning."""
    if language.unshuffled is not None:
        # Shuffled rows would leave few messages with any meaning.
        return _create_shuffled_effect_statistic(language.unshuffled)

    def compute_effect(block_mask: Floats) -> float:
        groups = language.hamming_groups
        meanings, _ = language.compute_meanings(block_mask)
        return groups.compute_effect(meanings)

    return compute_effect


def _select_best_features(language: Language) -> list[Levels]:
    """Return the features with the most information about the messages, on a subset of rows."""
    features = language.selected_levels
    row_count = len(language.record)
    selected_count = min(max(MAX_RESAMPLED_VALUES // row_count, 1), MAX_RESAMPLED_FEATURES)
    if len(features) <= selected_count:
        return features
    subset_size = min(max(MAX_SCREENED_VALUES // len(features), MIN_SCREENED_ROWS), row_count)
    rows = np.random.default_rng([language.seed, 6]).choice(row_count, subset_size, replace=False)
    weights = None if language.record.weights is None else language.record.weights[rows]
    message_codes = factorize_values(language.sent.codes[rows])[0]
    if len(features) > MAX_SCREENED_FEATURES:
        scores = [
            information.score_dependence(message_codes, feature.codes[rows], weights)
            for feature in features
        ]
        features = [features[index] for index in np.argsort(scores)[-MAX_SCREENED_FEATURES:]]
    scores = [
        information.compute_information(message_codes, feature.codes[rows], weights)
        for feature in features
    ]
    return [features[index] for index in np.argsort(scores)[-selected_count:]]


@register_metric("observation_bits", limits=_get_entropy_limits, registry=SIGNALLING_METRICS)
def create_observation_information_statistic(language: Language) -> Statistic:
    """Return the statistic of the maximum of I(M; feature) over the observed features."""
    features = _select_best_features(language)
    estimators = [language.create_information_estimator(feature.codes) for feature in features]
    return Estimator.create_maximum(estimators)


@register_metric("own_action_bits", limits=_get_entropy_limits, registry=SIGNALLING_METRICS)
def create_speaker_consistency_statistic(language: Language) -> Statistic:
    """Return the statistic of speaker consistency, I(M; sender's action) (Jaques et al. 2019)."""
    if language.record.sender_actions is None:
        return create_action_information_statistic(language)
    return language.create_information_estimator(language.record.sender_actions)
