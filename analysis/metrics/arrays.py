"""Metrics of users' arrays and columns, which are parsed and estimated as `analyze` does."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from analysis.io.message_cells import parse_codes
from analysis.io.observations import parse_observations
from analysis.messages import PAD, Messages, expand_weights, factorize_values
from analysis.metrics import information, structure
from analysis.metrics.distances import TopsimOptions
from analysis.metrics.features import DiscretizedFeatures
from analysis.metrics.resampling import Blocks, Undefined, parse_weights
from analysis.metrics.screening import select_message_features
from analysis.record import TeamRecord
from bitspeak_core.errors import BadInput


def vocabulary(messages: Any) -> int:
    """Return the number of distinct messages."""
    return int(parse_codes(messages).max(initial=-1)) + 1


def entropy(
    messages: Any, weights: Any = None, *, episodes: Any = None, plug_in: bool = False
) -> float:
    """Return H(M) = −Σ p(m) log₂ p(m), with the bias correction of Chao, Wang and Jost (2013).

    Args:
        messages: [rows] values or [rows, symbols] messages, in any form that `analyze` reads.
        weights: [rows] counts, or probabilities.
        episodes: [rows] episode of each row, where rows of one episode are correlated.
        plug_in: return the entropy of the empirical distribution, with no bias correction.
    """
    record = _create_record(_parse_outcomes(messages), weights, episodes)
    blocks = Blocks.from_record(record, seed=0, resampled=False)
    estimator = information.create_entropy_estimator(record.sent, blocks, exact=plug_in)
    return blocks.evaluate_statistic(estimator)


def mutual_information(
    first: Any, second: Any, weights: Any = None, *, episodes: Any = None, plug_in: bool = False
) -> float:
    """Return I(X; Y) = H(X) + H(Y) − H(X, Y) in bits.

    Args:
        first: [rows] values or [rows, symbols] messages of X.
        second: the same of Y.
        weights, episodes, plug_in: as for `entropy`.
    """
    record = _create_record(_parse_outcomes(first), weights, episodes, actions=parse_codes(second))
    blocks = Blocks.from_record(record, seed=0, resampled=False)
    first_codes = record.sent.codes
    second_codes = np.asarray(record.actions)
    exact = (
        plug_in
        or information.is_enumerated(first_codes, second_codes)
        or information.is_enumerated(second_codes, first_codes)
    )
    estimator = information.create_information_estimator(
        first_codes, second_codes, blocks, exact, maximum=information.get_capacity_bits(record.sent)
    )
    return blocks.evaluate_statistic(estimator)


def topsim(
    messages: Any,
    observations: Any,
    weights: Any = None,
    seed: int = 0,
    *,
    eos: int | str | None = None,
    message_distance: str = "auto",
    observation_distance: str = "auto",
    all_pairs: bool = False,
    episodes: Any = None,
    categorical: Collection[int | str] = (),
    one_hot: bool = True,
) -> float:
    """Return the topographic similarity (Brighton and Kirby 2006).

    It is Spearman's correlation of d(message i, message j) with d(observation i, observation j),
    over pairs of rows i and j.

    Args:
        messages: [rows, symbols], in any form that `analyze` reads.
        observations: [rows, features].
        weights, episodes: as for `entropy`.
        seed: seeds the sample of pairs, where there are too many to use all.
        eos: the end-of-sequence symbol. It and all that follows it are dropped.
        message_distance: auto, hamming, edit or normalised-edit.
        observation_distance: auto, hamming, euclidean, standardised-euclidean or cosine.
        all_pairs: use every pair, including those with identical observations, as EGG does.
        categorical: the indices or names of the features that have no scale.
        one_hot: collapse each group of one-hot columns into one feature.
    """
    options = TopsimOptions.from_names(message_distance, observation_distance, all_pairs)
    sent = Messages.from_values(messages).apply_eos(eos)
    record = _create_observed_record(sent, observations, weights, episodes, categorical, one_hot)
    record = record.sort_canonically()
    blocks = Blocks.create_single(len(record), record.weights)
    features = DiscretizedFeatures(record)
    options = options.resolve_auto(record.sent, features)
    statistic = structure.create_topsim_statistic(record.sent, features, blocks, seed, options)
    return blocks.evaluate_statistic(statistic)


def posdis(
    messages: Any,
    observations: Any,
    weights: Any = None,
    *,
    eos: int | str | None = None,
    episodes: Any = None,
    plug_in: bool = False,
    categorical: Collection[int | str] = (),
    one_hot: bool = True,
) -> float:
    """Return the positional disentanglement (Chaabouni et al. 2020).

    It is the mean of (I(s; a₁) − I(s; a₂)) / H(s) over the positions that vary, where s is the
    symbol at a position, and a₁ and a₂ are the two features with the most information about it.

    Args:
        messages: [rows, symbols], in any form that `analyze` reads.
        observations: [rows, features], with at least two features.
        weights, episodes, plug_in: as for `entropy`.
        eos, categorical, one_hot: as for `topsim`.
    """
    sent = Messages.from_values(messages).apply_eos(eos)
    record = _create_observed_record(sent, observations, weights, episodes, categorical, one_hot)
    return _compute_disentanglement(record.sent, record, plug_in)


def bosdis(
    messages: Any,
    observations: Any,
    weights: Any = None,
    *,
    eos: int | str | None = None,
    cut: bool = True,
    episodes: Any = None,
    plug_in: bool = False,
    categorical: Collection[int | str] = (),
    one_hot: bool = True,
) -> float:
    """Return the bag-of-symbols disentanglement (Chaabouni et al. 2020).

    It is `posdis` with each symbol's count in a message in place of each position's symbol.

    Args:
        messages, observations, weights, episodes, plug_in, categorical, one_hot: as for `posdis`.
        eos: the end-of-sequence symbol, which is not counted.
        cut: do not count the symbols after `eos` either.
    """
    sent = Messages.from_values(messages).apply_eos(eos, cut)
    record = _create_observed_record(sent, observations, weights, episodes, categorical, one_hot)
    return _compute_disentanglement(structure.count_symbols(record.sent), record, plug_in)


def _compute_disentanglement(symbols: Messages, record: TeamRecord, plug_in: bool) -> float:
    blocks = Blocks.from_record(record, seed=0, resampled=False)
    features = DiscretizedFeatures(record)
    exact = plug_in or information.is_enumerated(record.sent.codes, features.enumerated_items)
    selected_features = select_message_features(record.sent, features, seed=0)
    levels = [features.get_levels(feature) for feature in selected_features]
    estimator = structure.create_disentanglement_estimator(symbols, levels, blocks, exact)
    return blocks.evaluate_statistic(estimator)


def _parse_outcomes(values: Any) -> Messages:
    """Parse messages, or other values of which only equality matters, such as real numbers."""
    try:
        return Messages.from_values(values)
    except BadInput:
        codes = parse_codes(values)
        return Messages(codes, np.arange(codes.max() + 1)[:, None], eos=PAD)


def _create_record(sent: Messages, weights: Any, episodes: Any, **columns: Any) -> TeamRecord:
    """Return the rows as a record. An integer weight is a count, so its row is repeated."""
    record = TeamRecord(sent, **columns)
    if episodes is not None:
        record = replace(record, episodes=factorize_values(episodes)[0])
    if weights is not None:
        record = replace(record, weights=parse_weights(weights))
    for name in ("observations", "actions", "episodes", "weights"):
        column = getattr(record, name)
        if column is not None and len(column) != len(record):
            raise ValueError(
                f"the arrays have {len(record)} and {len(column)} rows, and must have equal lengths"
            )
    if record.weights is None:
        return record
    repeated_rows = expand_weights(record.weights)
    if repeated_rows is None:
        return record.select_rows(record.weights > 0)
    return replace(record, weights=None).select_rows(repeated_rows)


def _create_observed_record(
    sent: Messages,
    observations: Any,
    weights: Any,
    episodes: Any,
    categorical: Collection[int | str],
    one_hot: bool,
) -> TeamRecord:
    values, _, attributes = parse_observations(
        observations, categorical=categorical, one_hot=one_hot
    )
    if not values.shape[1]:
        raise Undefined("the observations have no features")
    return _create_record(sent, weights, episodes, observations=values, attributes=attributes)
