"""For each message bit: its frequency, a rule that predicts it, and the action that it favors."""

from dataclasses import replace
from typing import Any

import numpy as np

from analysis.language.language import Language
from analysis.language.rule_fitting import CategoryRule, ThresholdRule, fit_rules, sum_terms
from analysis.metrics.information import compute_bit_redundancy
from analysis.metrics.resampling import Blocks, JointCounts
from analysis.metrics.screening import MAX_SCORED_ROWS, is_wide, select_informative_features
from analysis.record import UNKNOWN_ACTION, TeamRecord
from bitspeak_core.arrays import Floats, Ints

MAX_TRAIN_ROWS = 3000
MAX_TEST_ROWS = 20_000
MAX_LISTED_VALUES = 6
# A rule on coordinates is described as a direction if its threshold is within this many standard
# deviations of 0. An axis is named if its coefficient's magnitude is over the minimum.
MAX_DIRECTION_THRESHOLD = 0.15
MIN_DIRECTION_COEFFICIENT = 0.4
# By the axis, and whether the bit is 1 on its positive side.
DIRECTIONS = {("x", True): "right", ("x", False): "left", ("y", True): "up", ("y", False): "down"}
OPTIONAL_KEYS = ("redundancy", "twin", "rule", "accuracy", "guessing", "pushes", "lift")


def describe_bits(language: Language) -> list[dict[str, Any]]:
    """Return the `by_bit` results. A constant bit has None for all but `bit` and `ones`.

    Returns:
        For each bit, a dict with these keys:
            bit: its index.
            ones: the fraction of messages in which it is 1.
            redundancy, twin: the largest I(bit; other bit) / H(bit), and that other bit.
            rule, accuracy: a rule that predicts it from the observation, and its test accuracy.
            guessing: the test accuracy of always predicting its commoner value.
            pushes, lift: the action with the largest P(action | 1) − P(action | 0), and that value.
    """
    table = language.sent.table
    counts = language.message_counts @ language.blocks.full_mask
    set_fractions = counts @ table / counts.sum()
    redundancies, closest_bits = compute_bit_redundancy(table, counts)
    rules = _fit_and_test_rules(language)
    action_lifts = _compute_action_lifts(language.record)
    descriptions = []
    for bit, (rule, action_lift) in enumerate(zip(rules, action_lifts, strict=True)):
        description: dict[str, Any] = {"bit": bit, "ones": float(set_fractions[bit])}
        description |= dict.fromkeys(OPTIONAL_KEYS)
        if not np.isnan(redundancies[bit]):
            description["redundancy"] = float(redundancies[bit])
            description["twin"] = int(closest_bits[bit])
        descriptions.append(description | rule | action_lift)
    return descriptions


def _fit_and_test_rules(language: Language) -> list[dict[str, Any]]:
    """Return each bit's `rule`, `accuracy` and `guessing`, or an empty dict if it has no rule.

    Rules are fitted on the even blocks, and tested on the odd ones.
    """
    record = language.record
    if record.observations is None or language.blocks.count < 2:
        return [{} for _ in range(record.sent.width)]
    rng = np.random.default_rng([language.seed, 4])

    def sample_rows(block_parity: int, max_rows: int) -> Ints:
        rows = np.flatnonzero(language.blocks.row_blocks % 2 == block_parity)
        if record.weights is not None:
            weights = record.weights[rows]
            rows = rng.choice(rows, max_rows, p=weights / weights.sum())
        return rng.choice(rows, min(max_rows, len(rows)), replace=False)

    train_rows = sample_rows(block_parity=0, max_rows=MAX_TRAIN_ROWS)
    test_rows = sample_rows(block_parity=1, max_rows=MAX_TEST_ROWS)
    if is_wide(record.observations):
        # `language.selected_features` depends on the test rows, which would inflate the accuracy.
        record = _screen_record(record, train_rows[:MAX_SCORED_ROWS])
    observations = np.asarray(record.observations)
    train_bits = record.sent.table[record.sent.codes[train_rows]]
    test_bits = record.sent.table[record.sent.codes[test_rows]]
    test_observations = observations[test_rows].astype(float)
    rules = fit_rules(observations[train_rows], train_bits, record.attributes)
    results: list[dict[str, Any]] = []
    for rule, train_bit, test_bit in zip(rules, train_bits.T, test_bits.T, strict=True):
        if rule is None or train_bit.min() == train_bit.max():
            results.append({})
            continue
        if isinstance(rule, CategoryRule):
            name = record.feature_names[rule.feature]
            text = format_category_rule(rule, name, record.attributes[rule.feature])
        else:
            text = format_threshold_rule(rule, record.feature_names, test_observations)
        accuracy = float(np.mean(rule.predict_bit(test_observations) == test_bit))
        majority_value = train_bit.mean() > 0.5
        majority_accuracy = float(np.mean(test_bit == majority_value))
        results.append({"rule": text, "accuracy": accuracy, "guessing": majority_accuracy})
    return results


def _screen_record(record: TeamRecord, rows: Ints) -> TeamRecord:
    """Return the record with only the features that are most informative about a bit in `rows`."""
    observations = np.asarray(record.observations)
    bits = record.sent.table[record.sent.codes[rows]]
    features = select_informative_features(observations, rows, list(bits.T), record.attributes)
    return replace(
        record,
        observations=observations[:, features],
        feature_names=[record.feature_names[feature] for feature in features],
        attributes={
            index: record.attributes[feature]
            for index, feature in enumerate(features)
            if feature in record.attributes
        },
    )


def _compute_action_lifts(record: TeamRecord) -> list[dict[str, Any]]:
    """Return each received bit's `pushes` and `lift`, or an empty dict if it has none."""
    received = record.received or record.sent
    results: list[dict[str, Any]] = [{} for _ in range(record.sent.width)]
    if record.actions is None or not received.is_bits or received.width != record.sent.width:
        return results
    has_action = record.actions != UNKNOWN_ACTION
    if not has_action.any():
        return results
    blocks = Blocks.create_single(len(record), record.weights).select_rows(has_action)
    pairs = JointCounts.from_codes(received.codes[has_action], record.actions[has_action], blocks)
    pair_weights = pairs.counts @ blocks.full_mask
    for bit, column in enumerate(received.table.T):
        is_set = column[pairs.first] > 0
        if is_set.all() or not is_set.any():
            continue
        # Summed by action, these terms give P(action | 1) − P(action | 0).
        factors = np.where(is_set, 1 / (pair_weights @ is_set), -1 / (pair_weights @ ~is_set))
        lifts = np.bincount(pairs.second, pair_weights * factors)
        results[bit] = {"pushes": record.action_names[lifts.argmax()], "lift": float(lifts.max())}
    return results


def format_category_rule(rule: CategoryRule, name: str, labels: list[str]) -> str:
    """Return a rule as text, such as "colour is red or blue".

    Args:
        rule: the rule.
        name: the name of its attribute.
        labels: the label of each of the attribute's values.
    """
    other_values = [value for value in range(len(labels)) if value not in rule.values]
    is_negated = len(rule.values) > 2 and len(other_values) < len(rule.values)
    listed_values = other_values if is_negated else rule.values
    if len(listed_values) > MAX_LISTED_VALUES:
        return f"{name} is one of {len(rule.values):,} of its {len(labels):,} values"
    *leading_labels, last_label = (labels[value] for value in listed_values)
    alternatives = " or ".join(filter(None, [", ".join(leading_labels), last_label]))
    verb = "is not" if is_negated else "is"
    return f"{name} {verb} {alternatives}"


def format_threshold_rule(rule: ThresholdRule, names: list[str], observations: Floats) -> str:
    """Return a rule as an inequality, preceded by its direction if it is on x and y coordinates.

    Args:
        rule: the rule.
        names: the name of each feature. A coordinate's is like "landmark x".
        observations: [rows, features], which give the scale of the threshold.
    """
    inequality = _format_inequality(rule, names)
    first_feature, _ = rule.terms[0]
    entity, _, axis = names[first_feature].rpartition(" ")
    deviation = sum_terms(rule.terms, observations).std()
    is_near_zero = abs(rule.threshold) < MAX_DIRECTION_THRESHOLD * deviation
    if not (entity and axis in ("x", "y") and is_near_zero):
        return inequality

    axis_terms = [
        (names[feature][-1], coefficient)
        for feature, coefficient in rule.terms
        if names[feature][:-1] == f"{entity} "
    ]
    # y comes before x, as in "up-left".
    directions = [
        DIRECTIONS[axis, coefficient * rule.sign > 0]
        for axis, coefficient in sorted(axis_terms, reverse=True)
        if abs(coefficient) > MIN_DIRECTION_COEFFICIENT
    ]
    verb = "points" if "velocity" in entity else "lies"
    qualifier = "" if len(directions) == len(rule.terms) else ", roughly"
    return f"the {entity} {verb} {'-'.join(directions)}{qualifier} ({inequality})"


def _format_inequality(rule: ThresholdRule, names: list[str]) -> str:
    first_feature, _ = rule.terms[0]  # its coefficient is 1
    text = names[first_feature]
    for feature, coefficient in rule.terms[1:]:
        operator = "+" if coefficient > 0 else "−"
        multiplier = "" if abs(coefficient) == 1 else f"{abs(coefficient):g} × "
        text += f" {operator} {multiplier}{names[feature]}"
    comparison = ">" if rule.sign > 0 else "<"
    return text + f" {comparison} {rule.threshold:.12g}".replace(" -", " −")
