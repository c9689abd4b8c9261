"""Languages whose true metric values are known, and logs that are sampled from them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist

from analysis.language.estimates import estimate_metric
from analysis.language.language import Language
from analysis.language.metric_registry import METRICS, SIGNALLING_METRICS
from analysis.messages import Messages
from analysis.record import TeamRecord

ACTION_COUNT = 4
NOISE_RATES = {"random": 1.0, "noisy": 0.3}


def compute_entropy(probabilities, *columns):
    table = np.column_stack(columns)
    codes = np.ravel_multi_index(tuple(table.T), tuple(table.max(axis=0) + 1))
    return stats.entropy(np.bincount(codes, probabilities), base=2)


def compute_information(probabilities, first, second):
    marginals = compute_entropy(probabilities, first) + compute_entropy(probabilities, second)
    return marginals - compute_entropy(probabilities, first, second)


def compute_information_gap(probabilities, symbols, features):
    gaps = []
    for column in symbols.T:
        entropy = compute_entropy(probabilities, column)
        if entropy > 1e-9:
            second, best = sorted(
                compute_information(probabilities, column, feature) for feature in features.T
            )
            gaps.append((best - second) / entropy)
    return np.mean(gaps) if gaps else None


def compute_spearman(first, second, weights):
    ranks = []
    for values in (first, second):
        codes = np.unique(values, return_inverse=True)[1]
        totals = np.bincount(codes, weights)
        ranks.append((totals.cumsum() - totals / 2)[codes])
    if min(map(np.ptp, ranks)) == 0:
        return None
    covariance = np.cov(ranks, aweights=weights)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@dataclass(frozen=True)
class SimulatedLanguage:
    """Items have 2 attributes of `2 ** attribute_bits` values. An action follows the first.

    A `compositional` message encodes each attribute in bits, a `holistic` one is an arbitrary code
    for the item, a `random` one is independent of the item, and a `constant` one is all zeros.
    A `noisy` one is compositional in 70% of the rows, and random in the others.
    """

    kind: str
    attribute_bits: int
    zipf: bool = False

    @cached_property
    def items(self):
        return np.array(list(product(range(2**self.attribute_bits), repeat=2)))

    @cached_property
    def probabilities(self):
        ranks = 1 + np.random.default_rng(1).permutation(len(self.items))
        weights = 1 / ranks if self.zipf else np.ones(len(ranks))
        return weights / weights.sum()

    @cached_property
    def code(self):
        bits = np.array(list(product((0, 1), repeat=2 * self.attribute_bits)))
        if self.kind == "holistic":
            return np.random.default_rng(2).permutation(bits)
        return np.zeros_like(bits) if self.kind == "constant" else bits

    @cached_property
    def true_values(self):
        probabilities = self.probabilities
        code = self.code
        items = self.items
        actions = items[:, 0] % ACTION_COUNT
        entropy = compute_entropy(probabilities, code)
        values = {"vocabulary": len(np.unique(code, axis=0)), "entropy_bits": entropy}
        if self.kind != "constant":
            values["redundancy"] = 1 - entropy / sum(
                compute_entropy(probabilities, bit) for bit in code.T
            )
        if self.kind == "random":
            names = ["action_information_bits", "observation_bits", "topsim", "posdis", "bosdis"]
            return values | dict.fromkeys(names, 0.0)
        distances = pdist(code, "cityblock")
        pair_weights = np.outer(probabilities, probabilities)[
            np.triu_indices(len(probabilities), 1)
        ]
        if self.kind != "constant":
            is_same_action = pdist(actions[:, None]) == 0
            gap = distances[~is_same_action].mean() - distances[is_same_action].mean()
            values["hamming_effect"] = gap / distances.mean()
        if self.kind == "noisy":
            joint = NOISE_RATES["noisy"] * np.outer(probabilities, probabilities) + (
                1 - NOISE_RATES["noisy"]
            ) * np.diag(probabilities)
            item_indices, message_indices = np.indices(joint.shape).reshape(2, -1)
            probabilities = joint.ravel()
            code = code[message_indices]
            items = items[item_indices]
            actions = actions[item_indices]
        else:
            values["topsim"] = compute_spearman(pdist(items, "hamming"), distances, pair_weights)
        return values | {
            "action_information_bits": compute_information(probabilities, code, actions),
            "observation_bits": max(
                compute_information(probabilities, code, column) for column in items.T
            ),
            "posdis": compute_information_gap(probabilities, code, items),
            "bosdis": compute_information_gap(
                probabilities, code.sum(axis=1, keepdims=True), items
            ),
        }

    def create_record(self, item_indices, message_indices, episodes=None):
        return TeamRecord(
            Messages.from_values(self.code[message_indices]),
            actions=self.items[item_indices, 0] % ACTION_COUNT,
            action_labels=list(map(str, range(ACTION_COUNT))),
            observations=self.items[item_indices].astype(float),
            feature_names=["first", "second"],
            episodes=episodes,
        )

    def sample_record(self, seed, row_count, episode_length=1):
        """In an episode, a row repeats the one before with probability 0.7."""
        generator = np.random.default_rng(seed)
        rows = np.arange(row_count)
        is_new = (rows % episode_length == 0) | (generator.random(row_count) >= 0.7)
        draws = generator.choice(len(self.items), (2, row_count), p=self.probabilities)
        draws[1] = np.where(
            generator.random(row_count) < NOISE_RATES.get(self.kind, 0), draws[1], draws[0]
        )
        items, messages = draws[:, np.maximum.accumulate(np.where(is_new, rows, 0))]
        episodes = rows // episode_length if episode_length > 1 else None
        return self.create_record(items, messages, episodes)


def estimate_metrics(record, names=(*METRICS, *SIGNALLING_METRICS)):
    language = Language(record, 0)
    shuffled = language.create_shuffled_baseline()
    return {name: estimate_metric(name, language, None, shuffled) for name in names}


def measure_coverage(language, log_count, row_count, episode_length=1, first_seed=0):
    """Return, by metric, whether each interval covers the true value, and each error."""
    true_values = {name: value for name, value in language.true_values.items() if value is not None}
    covered = {name: [] for name in true_values}
    errors = {name: [] for name in true_values}
    for seed in range(first_seed, first_seed + log_count):
        record = language.sample_record(seed, row_count, episode_length)
        for name, estimate in estimate_metrics(record, true_values).items():
            if estimate["value"] is not None:
                errors[name].append(estimate["value"] - true_values[name])
            if estimate["interval"]:
                low, high = estimate["interval"]
                covered[name].append(low - 1e-9 <= true_values[name] <= high + 1e-9)
    return covered, errors
