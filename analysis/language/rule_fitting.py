"""Short rules that predict a message bit from the observation."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bitspeak_core.arrays import Bools, Floats, Ints

MAX_TERMS = 4
MAX_CANDIDATE_FEATURES = 32  # in the first logistic regression for a bit
TERM_PENALTY = 0.03  # a rule must be this much more accurate for each further feature
NEWTON_STEPS = 8
RIDGE_PENALTY = 0.01
THRESHOLD_DIGITS = 3

Terms = tuple[tuple[int, float], ...]  # (feature index, coefficient) pairs


class ThresholdRule(NamedTuple):
    """The bit is 1 where the terms' sum is above the threshold, or below it for a `sign` of −1."""

    terms: Terms
    threshold: float
    sign: int

    def predict_bit(self, observations: Floats) -> Bools:
        """Return the [rows] predictions for [rows, features] observations."""
        is_above = sum_terms(self.terms, observations) > self.threshold
        return is_above if self.sign > 0 else ~is_above


class CategoryRule(NamedTuple):
    """The bit is 1 where the attribute with index `feature` has one of `values`."""

    feature: int
    values: list[int]

    def predict_bit(self, observations: Floats) -> Bools:
        """Return the [rows] predictions for [rows, features] observations."""
        return np.isin(observations[:, self.feature], self.values)


class _Candidate(NamedTuple):
    score: float  # the accuracy above 1/2, minus TERM_PENALTY for each feature
    rule: ThresholdRule | CategoryRule


def sum_terms(terms: Terms, observations: Floats) -> Floats:
    """Return the [rows] linear combination of [rows, features] observations."""
    return np.asarray(sum(coefficient * observations[:, feature] for feature, coefficient in terms))


def fit_rules(
    observations: Floats, bits: Ints, attributes: Collection[int] = ()
) -> list[ThresholdRule | CategoryRule | None]:
    """Return the best rule for each bit, or None where no feature gives one.

    A rule is a threshold on one feature or on a weighted sum of up to MAX_TERMS features, or a
    set of values of one attribute.

    Args:
        observations: [rows, features].
        bits: [rows, bits] of 0 and 1.
        attributes: the indices of the features that have no scale.
    """
    observations = observations.astype(float)
    signs = np.ascontiguousarray(2 * bits.T - 1, np.int32)  # [bits, rows] of ±1
    # Both are [bits, features].
    thresholds, margins = np.stack(
        [_find_best_thresholds(column, signs) for column in observations.T], axis=-1
    )
    margins[:, list(attributes)] = 0
    rules: list[ThresholdRule | CategoryRule | None] = []
    for bit, bit_signs in enumerate(signs):
        candidates = [
            *_fit_threshold_rules(observations, bit_signs, thresholds[bit], margins[bit]),
            *_fit_category_rules(observations, bit_signs, attributes),
        ]
        if candidates:
            rules.append(max(candidates, key=lambda candidate: candidate.score).rule)
        else:
            rules.append(None)
    return rules


def _fit_threshold_rules(
    observations: Floats, signs: Ints, feature_thresholds: Floats, feature_margins: Floats
) -> Iterator[_Candidate]:
    """Yield a rule on the best single feature, and then rules on weighted sums.

    Args:
        observations: [rows, features].
        signs: [rows] the bit as ±1.
        feature_thresholds, feature_margins: [features] the best threshold on each, and its margin.
    """
    features = np.argsort(-np.abs(feature_margins), kind="stable")[:MAX_CANDIDATE_FEATURES]
    features = features[feature_margins[features] != 0]
    if not len(features):
        return

    def create_candidate(terms: Terms, threshold: float, margin: float) -> _Candidate:
        rounded_threshold = _round_threshold(threshold, sum_terms(terms, observations))
        rule = ThresholdRule(terms, rounded_threshold, sign=1 if margin > 0 else -1)
        return _Candidate(abs(margin) / 2 - TERM_PENALTY * len(terms), rule)

    best = int(features[0])
    yield create_candidate(((best, 1.0),), feature_thresholds[best], feature_margins[best])
    for terms in _fit_weighted_sums(observations, signs > 0, features):
        thresholds, margins = _find_best_thresholds(sum_terms(terms, observations), signs[None])
        yield create_candidate(terms, thresholds[0], margins[0])


def _fit_category_rules(
    observations: Floats, signs: Ints, attributes: Collection[int]
) -> Iterator[_Candidate]:
    """Yield a rule for each attribute whose values do not all favor the same value of the bit."""
    for feature in attributes:
        margins = np.bincount(observations[:, feature].astype(int), signs)
        if (margins > 0).any() and (margins < 0).any():
            rule = CategoryRule(feature, np.flatnonzero(margins > 0).tolist())
            yield _Candidate(np.abs(margins).sum() / len(signs) / 2 - TERM_PENALTY, rule)


def _find_best_thresholds(values: Floats, signs: Ints) -> tuple[Floats, Floats]:
    """Return the [bits] best thresholds on one variable (decision stumps), and their margins.

    A margin is the fraction of rows that `value > threshold` predicts correctly, minus the
    fraction that it does not. So it is negative where the 1s lie below the threshold.

    Args:
        values: [rows].
        signs: [bits, rows] each bit as ±1.
    """
    order = values.argsort()
    sorted_values = values[order]
    splits = np.flatnonzero(sorted_values[1:] > sorted_values[:-1])
    if not len(splits):
        return np.zeros(len(signs)), np.zeros(len(signs))
    cumulative_signs = signs.take(order, axis=1).cumsum(axis=1, dtype=np.int32)
    margins = cumulative_signs[:, -1:] - 2 * cumulative_signs.take(splits, axis=1)
    best_indices = np.abs(margins).argmax(axis=1)
    best_splits = splits[best_indices]
    thresholds = (sorted_values[best_splits] + sorted_values[best_splits + 1]) / 2
    return thresholds, margins[np.arange(len(signs)), best_indices] / len(values)


def _fit_weighted_sums(observations: Floats, targets: Bools, features: Ints) -> Iterator[Terms]:
    """Yield sums of MAX_TERMS down to 2 of `features`, by backward elimination.

    Each is a logistic regression on the [rows] `targets`, scaled so that its first coefficient is
    1 and rounded to two significant digits.
    """
    means = observations.mean(axis=0)
    deviations = observations.std(axis=0)
    while len(features) > 1:
        standardized = (observations[:, features] - means[features]) / deviations[features]
        weights = _fit_logistic_regression(standardized, targets)
        order = np.argsort(-np.abs(weights), kind="stable")
        coefficients = (weights / deviations[features])[order]
        if len(features) <= MAX_TERMS and coefficients[0]:
            rounded = [float(f"{value:.2g}") for value in coefficients / coefficients[0]]
            yield tuple(zip(features[order].tolist(), rounded, strict=True))
        features = features[order[: min(MAX_TERMS, len(features) - 1)]]


def _fit_logistic_regression(inputs: Floats, targets: Bools) -> Floats:
    """Return the [features] weights, without the intercept, by Newton's method with L2 penalty."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    weights = np.zeros(inputs.shape[1])
    ridge = RIDGE_PENALTY * np.eye(inputs.shape[1])
    for _ in range(NEWTON_STEPS):
        probabilities = expit(inputs @ weights)
        hessian = (inputs.T * (probabilities * (1 - probabilities))) @ inputs + ridge
        gradient = inputs.T @ (targets - probabilities) - ridge @ weights
        weights += np.linalg.solve(hessian, gradient)
    return weights[:-1]


def _round_threshold(threshold: float, values: Floats) -> float:
    """Round to THRESHOLD_DIGITS significant digits, or more if `values` vary far from 0."""
    scale = values.std() or 1
    extra_digits = int(math.log10(max(abs(threshold) / scale, 1)))
    return float(f"{threshold:.{THRESHOLD_DIGITS + extra_digits}g}")
