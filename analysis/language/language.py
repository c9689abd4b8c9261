"""One team's messages, actions and observations, in the forms that the metrics read."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from analysis.messages import factorize_values
from analysis.metrics import information
from analysis.metrics.distances import TopsimOptions
from analysis.metrics.features import DiscretizedFeatures, Levels, is_function_of
from analysis.metrics.hamming import HammingGroups
from analysis.metrics.lexicon import compute_majority_actions
from analysis.metrics.resampling import Blocks, Estimator, JointCounts, Undefined
from analysis.metrics.screening import select_message_features
from analysis.record import UNKNOWN_ACTION, TeamRecord
from bitspeak_core.arrays import Floats, Ints

NO_ACTIONS_REASON = "the log has no actions"
NO_OBSERVATIONS_REASON = "the log has no observations"
MAX_LENGTH_EXPONENT = 64  # 2**64 messages exceed the rows of any log


class Language:
    """A team's greedy rows, with cached tables that several metrics use.

    A member that needs actions or observations raises `Undefined` if the log has none.

    Args:
        record: the rows.
        seed: seeds the blocks, the shuffled baseline and all subsampling.
        resampled: whether intervals are needed. If not, independent rows form a single block.
        distances: the options of topographic similarity.

    Attributes:
        sent: the sent messages. Row i has the message `sent.table[sent.codes[i]]`.
        blocks: the partition of the rows that is resampled for intervals.
        unshuffled: for a shuffled baseline, the language that it was made from. Otherwise None.
    """

    def __init__(
        self,
        record: TeamRecord,
        seed: int,
        resampled: bool = True,
        distances: TopsimOptions | None = None,
    ) -> None:
        if resampled:
            record = record.sort_canonically()
        self.record = record
        self.sent = record.sent
        self.seed = seed
        self.blocks = Blocks.from_record(record, seed, resampled)
        self.unshuffled: Language | None = None
        self._requested_options = distances or TopsimOptions()

    def create_baseline(self, record: TeamRecord) -> Language:
        """Return the language of another record, with this one's seed and distances."""
        options = self._requested_options
        if self.record.observations is not None:
            options = self.topsim_options
        return Language(record, self.seed, resampled=False, distances=options)

    def create_shuffled_baseline(self) -> Language:
        """Return this language with its sent messages permuted over the rows."""
        order = np.random.default_rng([self.seed, 1]).permutation(len(self.record))
        shuffled = self.create_baseline(replace(self.record, sent=self.sent.select_rows(order)))
        shuffled.unshuffled = self
        return shuffled

    @cached_property
    def message_counts(self) -> Any:
        """The [distinct messages, blocks] weights, dense or sparse."""
        return self.blocks.count_codes(self.sent.codes, len(self.sent.table))

    @property
    def max_vocabulary_size(self) -> int:
        """The largest vocabulary that this log could show, with the symbols that it uses."""
        symbol_count = 2 if self.sent.is_bits else factorize_values(self.sent.table.ravel())[1]
        message_count = int(symbol_count ** min(self.sent.width, MAX_LENGTH_EXPONENT))
        return min(len(self.record), message_count)

    @property
    def max_entropy(self) -> float:
        """The upper bound of H(M) in bits, which may be infinite."""
        if self.is_enumeration:
            return math.log2(len(self.sent.table))
        return information.get_capacity_bits(self.sent)

    @cached_property
    def rows_with_actions(self) -> tuple[Ints, Ints, Blocks]:
        """The message codes, action codes and blocks of the rows that have an action."""
        actions = self.record.actions
        if actions is None:
            raise Undefined(NO_ACTIONS_REASON)
        has_action = actions != UNKNOWN_ACTION
        if not has_action.any():
            raise Undefined(NO_ACTIONS_REASON)
        return self.sent.codes[has_action], actions[has_action], self.blocks.select_rows(has_action)

    @cached_property
    def message_action_counts(self) -> JointCounts:
        return JointCounts.from_codes(*self.rows_with_actions)

    def compute_meanings(self, block_mask: Floats | None = None) -> tuple[Ints, Floats]:
        """Return each distinct message's majority action or NO_MEANING, and max_a P(a | message).

        Args:
            block_mask: [blocks] the subsample to use. The default is the whole log.
        """
        if block_mask is None:
            block_mask = self.blocks.full_mask
        message_count = len(self.sent.table)
        return compute_majority_actions(self.message_action_counts, block_mask, message_count)

    @cached_property
    def hamming_groups(self) -> HammingGroups:
        return HammingGroups(self.sent)

    @cached_property
    def observed_features(self) -> DiscretizedFeatures:
        if self.record.observations is None:
            raise Undefined(NO_OBSERVATIONS_REASON)
        if self.unshuffled is not None:
            return self.unshuffled.observed_features
        return DiscretizedFeatures(self.record)

    @property
    def observations(self) -> Floats:
        """The [rows, features] observations."""
        return self.observed_features.values

    @cached_property
    def selected_features(self) -> list[int]:
        """The indices of all features or, for a wide observation, of those that pass screening."""
        return select_message_features(self.sent, self.observed_features, self.seed)

    @property
    def selected_levels(self) -> list[Levels]:
        """The [rows] discrete levels of each of `selected_features`."""
        return [self.observed_features.get_levels(feature) for feature in self.selected_features]

    @property
    def feature_levels(self) -> list[Levels]:
        """The [rows] discrete levels of every feature, which is slow for a wide observation."""
        features = self.observed_features
        return [features.get_levels(feature) for feature in range(features.count)]

    def compute_feature_information(self, rows: Ints, codes: Ints) -> Floats:
        """Return the [features] I(feature; X) in bits, with 0 for features that fail screening.

        Args:
            rows: the indices of the rows to use, each with equal weight.
            codes: [len(rows)] codes of X, which is a function of the message.
        """
        bits = np.zeros(self.observed_features.count)
        for feature, levels in zip(self.selected_features, self.selected_levels, strict=True):
            bits[feature] = information.compute_information(levels.codes[rows], codes)
        return bits

    @cached_property
    def topsim_options(self) -> TopsimOptions:
        """The options of topographic similarity, with each `auto` resolved."""
        return self._requested_options.resolve_auto(self.sent, self.observed_features)

    @cached_property
    def is_enumeration(self) -> bool:
        """Whether the rows are a complete list and no sample, so that plug-in values are exact."""
        return information.is_enumerated(self.sent.codes, self._item_codes)

    @property
    def enumerates_observations(self) -> bool:
        """Whether the rows are a complete list of observations, each with its message."""
        return self.record.observations is not None and self.is_enumeration

    @property
    def _item_codes(self) -> Ints | None:
        """The [rows] codes of what the log may enumerate: its observations, or its messages."""
        if self.record.observations is None:
            return self.sent.codes
        return self.observed_features.enumerated_items

    def create_information_estimator(self, codes: Ints) -> Estimator:
        """Return the estimator of I(M; X), for [rows] codes of X. It skips UNKNOWN_ACTION."""
        is_known = codes != UNKNOWN_ACTION
        if not is_known.any():
            raise Undefined(NO_ACTIONS_REASON)
        rows = slice(None) if is_known.all() else is_known
        exact = self.is_enumeration and is_function_of(codes, np.asarray(self._item_codes))
        return information.create_information_estimator(
            self.sent.codes[rows],
            codes[rows],
            self.blocks.select_rows(rows),
            exact,
            maximum=self.max_entropy,
        )
