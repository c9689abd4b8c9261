"""Compositionality metrics: whether the form of messages mirrors the observations.

Topographic similarity is Brighton and Kirby's (2006). Positional and bag-of-symbols
disentanglement are those of Chaabouni et al. (2020).
"""

from typing import Any

import numpy as np
from scipy import sparse

from analysis.messages import PAD, Messages, encode_one_hot, factorize_values
from analysis.metrics.distances import (
    TopsimOptions,
    compute_message_distances,
    compute_observation_distances,
)
from analysis.metrics.entropy_estimation import ENTROPY_TOLERANCE, Distributions
from analysis.metrics.features import DiscretizedFeatures, Levels
from analysis.metrics.resampling import Blocks, Estimator, Statistic, Undefined, count_cells
from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.errors import BadInput

MAX_EXHAUSTIVE_ROWS = 1000  # with more rows, pairs are sampled
MAX_ALL_PAIRS_ROWS = 10_000  # the limit under `all_pairs`, which never samples
MAX_SAMPLED_PAIRS = 200_000
MIN_SAMPLED_PAIRS = 1000
MIN_CORRELATED_PAIRS = 3
MAX_EDIT_COST = 10**11  # pairs times the squared message length: a few seconds of edit distance
MAX_FEATURE_COST = 2 * 10**8  # pairs times features
MAX_DISTANCE_CELLS = 2**16  # of the table of integer distances, which uint16 indexes

MAX_JOINT_CELLS = 2**25  # of the table of symbols and feature levels
MAX_RESAMPLED_CELLS = 2**23  # of that table for all blocks
MAX_SYMBOL_COUNT_CELLS = 2**26  # distinct messages times distinct symbols


def create_topsim_statistic(
    messages: Messages,
    features: DiscretizedFeatures,
    blocks: Blocks,
    seed: int,
    options: TopsimOptions,
) -> Statistic:
    """Return the statistic of topographic similarity.

    It is Spearman's correlation of d(message i, message j) with d(observation i, observation j),
    over pairs of rows i and j. A subsample uses the ranks of the whole log.

    Args:
        messages: the message of each row.
        features: the [rows, features] observations.
        blocks: the rows' blocks and weights.
        seed: seeds the sample of pairs, where there are too many to use all.
        options: resolved options, in which neither distance is `auto`.
    """
    observations = features.values
    first_rows, second_rows, pair_mask = _select_pairs(
        messages, observations, blocks, seed, options.all_pairs
    )
    if np.count_nonzero(pair_mask) < MIN_CORRELATED_PAIRS:
        raise Undefined(
            f"it needs at least {MIN_CORRELATED_PAIRS} pairs of rows with different observations"
        )
    # x is a pair's observation distance, and y is its message distance.
    y = compute_message_distances(options.messages, messages, first_rows, second_rows)[pair_mask]
    x = compute_observation_distances(
        options.observations, observations, features.record.attributes, first_rows, second_rows
    )[pair_mask]
    pair_cells, x, y = _group_equal_distances(x, y)

    block_pair_count = blocks.count**2
    row_blocks = blocks.row_blocks.astype(np.min_scalar_type(block_pair_count))
    block_pairs = (row_blocks[first_rows] * blocks.count + row_blocks[second_rows])[pair_mask]
    counts = count_cells(block_pairs, pair_cells, (block_pair_count, len(x)), weights=None)
    cell_totals = counts.sum(axis=0)
    x = _compute_centered_ranks(x, cell_totals)
    y = _compute_centered_ranks(y, cell_totals)
    # [6, blocks, blocks]: the six sums of a correlation, for the pairs that join every two blocks.
    terms = (np.ones(len(x)), x, y, x * x, y * y, x * y)
    sums = np.stack([counts @ term for term in terms]).reshape(-1, blocks.count, blocks.count)

    def compute_correlation(block_mask: Floats) -> float:
        count, sum_x, sum_y, sum_xx, sum_yy, sum_xy = sums @ block_mask @ block_mask
        variance_product = (count * sum_xx - sum_x**2) * (count * sum_yy - sum_y**2)
        if variance_product <= 0:
            raise Undefined(
                "in pairs of different observations, the messages or the observations are all "
                "equally far apart"
            )
        covariance = count * sum_xy - sum_x * sum_y
        return float(np.clip(covariance / np.sqrt(variance_product), -1, 1))

    return compute_correlation


def _select_pairs(
    messages: Messages, observations: Floats, blocks: Blocks, seed: int, all_pairs: bool
) -> tuple[Ints, Ints, Bools]:
    """Return two arrays of row indices that broadcast, and the mask of the pairs to use."""
    row_count = len(blocks.row_blocks)
    weights = blocks.weights
    is_uniform = weights is None or np.ptp(weights) == 0
    if all_pairs and (row_count > MAX_ALL_PAIRS_ROWS or not is_uniform):
        raise BadInput(
            f"--all-pairs takes up to {MAX_ALL_PAIRS_ROWS:,} rows with integer weights or none, "
            f"and there are {row_count:,}. Omit it to use a sample of the pairs"
        )
    mean_length = np.count_nonzero(messages.table != PAD) / len(messages.table)
    max_pairs = min(
        int(MAX_EDIT_COST / (mean_length + 1) ** 2), MAX_FEATURE_COST // observations.shape[1]
    )
    max_pairs = max(max_pairs, MIN_SAMPLED_PAIRS)
    is_small = row_count <= MAX_EXHAUSTIVE_ROWS and row_count**2 <= 2 * max_pairs
    if all_pairs or (is_uniform and is_small):
        second_rows: Ints = np.arange(row_count)
        first_rows: Ints = second_rows[:, None]
        mask = np.tri(row_count, k=-1, dtype=bool)
        if not all_pairs:
            mask &= _compare_observations(observations, first_rows, second_rows)
        return first_rows, second_rows, mask

    rng = np.random.default_rng(seed)
    pair_count = min(MAX_SAMPLED_PAIRS, max_pairs)
    probabilities = None if weights is None else weights / weights.sum()
    first_rows, second_rows = rng.choice(row_count, (2, pair_count), p=probabilities)
    mask = _compare_observations(observations, first_rows, second_rows)
    if mask.mean() < 0.5:  # rejection would discard most of the sample
        first_rows, second_rows = _sample_different_pairs(observations, weights, pair_count, rng)
        mask = np.ones(pair_count, bool)
    return first_rows, second_rows, mask


def _compare_observations(observations: Floats, first_rows: Ints, second_rows: Ints) -> Bools:
    """Return for each pair of rows whether their observations differ."""
    first_rows, second_rows = np.broadcast_arrays(first_rows, second_rows)
    differs = np.ones(first_rows.shape, bool)
    equal_pairs = np.arange(first_rows.size)
    first_rows = first_rows.ravel()
    second_rows = second_rows.ravel()
    for column in observations.T:
        is_equal = column[first_rows[equal_pairs]] == column[second_rows[equal_pairs]]
        equal_pairs = equal_pairs[is_equal]
    differs.flat[equal_pairs] = False
    return differs


def _sample_different_pairs(
    observations: Floats, weights: Floats | None, pair_count: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Sample pairs of rows, conditional on their observations differing, without rejection."""
    items, item_count = factorize_values(observations)
    if item_count < 2:
        raise Undefined("every observation is the same")
    if weights is None:
        weights = np.ones(len(items))
    item_weights = np.bincount(items, weights)
    other_weights = item_weights.sum() - item_weights[items]
    first_weights = weights * other_weights
    first_rows = rng.choice(len(items), pair_count, p=first_weights / first_weights.sum())

    # Draw a point on the rows' cumulative weight, sorted by item, and skip the first row's item.
    first_items = items[first_rows]
    points = rng.random(pair_count) * other_weights[first_rows]
    item_starts = item_weights.cumsum() - item_weights
    points += np.where(points >= item_starts[first_items], item_weights[first_items], 0)
    order = items.argsort(kind="stable")
    second_rows = order[np.searchsorted(weights[order].cumsum()[:-1], points, side="right")]
    return first_rows, second_rows


def _group_equal_distances(x: Any, y: Any) -> tuple[Ints, Any, Any]:
    """Return the [pairs] cell of each pair of rows, and the two [cells] distances of each cell.

    Where the distances are small integers, pairs with equal distances use one cell, which avoids
    sorting the pairs. Otherwise each pair has a cell.
    """
    if x.dtype.kind != "f" and y.dtype.kind != "f":
        y_size = int(y.max()) + 1
        cell_count = (int(x.max()) + 1) * y_size
        if cell_count < MAX_DISTANCE_CELLS:
            pair_cells = x.astype(np.uint16) * y_size + y.astype(np.uint16)
            cell_x, cell_y = np.divmod(np.arange(cell_count), y_size)
            return pair_cells, cell_x, cell_y
    return np.arange(len(x)), x, y


def _compute_centered_ranks(values: Any, counts: Floats) -> Floats:
    """Return the zero-mean ranks of `values` that occur `counts` times. Ties get their mean."""
    codes, _ = factorize_values(values)
    totals = np.bincount(codes, counts)
    return np.asarray((totals.cumsum() - (totals + totals.sum()) / 2)[codes])


def count_symbols(messages: Messages) -> Messages:
    """Return each message as a bag of symbols: the count of every symbol except `eos`."""
    ignored_symbols = [PAD] if messages.eos is None else [PAD, messages.eos]
    rows, positions = np.nonzero(~np.isin(messages.table, ignored_symbols))
    symbols, symbol_count = factorize_values(messages.table[rows, positions])
    message_count = len(messages.table)
    cell_count = message_count * symbol_count
    if not 0 < cell_count <= MAX_SYMBOL_COUNT_CELLS:
        raise Undefined(
            f"there are {symbol_count:,} distinct symbols in {message_count:,} distinct messages, "
            f"and their product must be 1 to {MAX_SYMBOL_COUNT_CELLS:,}"
        )
    counts = np.bincount(rows * symbol_count + symbols, minlength=cell_count)
    return Messages(messages.codes, counts.reshape(-1, symbol_count)).merge_duplicates()


def create_disentanglement_estimator(
    messages: Messages, features: list[Levels], blocks: Blocks, exact: bool
) -> Estimator:
    """Return the estimator of posdis, or of bosdis if `messages` is from `count_symbols`.

    It is the mean of (I(s; a₁) − I(s; a₂)) / H(s) over the positions that vary, where s is the
    symbol at a position, and a₁ and a₂ are the two features with the most information about it.

    Args:
        messages: the message of each row.
        features: the [rows] levels of each observed feature.
        blocks: the rows' blocks and weights.
        exact: whether the rows are the whole distribution, so that no bias correction applies.
    """
    feature_count = len(features)
    if feature_count < 2:
        raise Undefined("it needs at least 2 observed features")
    one_hot, position_starts = encode_one_hot(messages.table)
    length = messages.width
    column_count = one_hot.shape[1]
    column_positions = np.repeat(np.arange(length), np.diff([*position_starts, column_count]))

    cell_count = sum(levels.size for levels in features) * column_count
    max_nonzero_count = len(messages.codes) * feature_count * length
    if min(cell_count, max_nonzero_count) > MAX_JOINT_CELLS:
        raise Undefined("there are too many symbols and feature levels to tabulate")
    can_resample = min(cell_count * blocks.count, max_nonzero_count) <= MAX_RESAMPLED_CELLS
    interval_error = None
    if not can_resample:
        blocks = Blocks.create_single(len(messages.codes), blocks.weights)
        interval_error = "there are too many symbols and feature levels to resample"
    if column_count <= 2 * length and cell_count * blocks.count <= MAX_JOINT_CELLS:
        one_hot = one_hot.toarray()
    distributions = _tabulate_distributions(messages, one_hot, column_positions, features, blocks)

    def compute_value(block_mask: Floats, corrected: bool) -> float:
        if not can_resample:
            block_mask = blocks.full_mask
        entropies = distributions.compute_entropies(block_mask, corrected)
        position_entropies, feature_entropies, joint_entropies = np.split(
            entropies, [length, length + feature_count]
        )
        is_varying = position_entropies > ENTROPY_TOLERANCE
        if not is_varying.any():
            raise Undefined("no symbol ever changes")
        # [features, positions]
        information = (
            feature_entropies[:, None] + position_entropies - joint_entropies.reshape(-1, length)
        )
        max_information = np.minimum(feature_entropies[:, None], position_entropies)
        information = information.clip(0, max_information)
        second_highest, highest = np.sort(information[:, is_varying], axis=0)[-2:]
        return float(np.mean((highest - second_highest) / position_entropies[is_varying]))

    return Estimator(
        compute_value,
        is_corrected=blocks.is_sample and not exact,
        maximum=1.0,
        unseen_mass=distributions.measure_coverage().unseen_mass,
        interval_error=interval_error,
    )


def _tabulate_distributions(
    messages: Messages, one_hot: Any, column_positions: Ints, features: list[Levels], blocks: Blocks
) -> Distributions:
    """Return the distribution of each position, then of each feature, then of each pair of them.

    Args:
        one_hot: [distinct messages, columns], with a column for each symbol at each position.
        column_positions: [columns] the position of each.
    """
    length = messages.width
    first_joint_group = length + len(features)
    tables = [one_hot.T @ blocks.count_codes(messages.codes, len(messages.table))]
    groups = [column_positions]
    for index, levels in enumerate(features):
        joint_counts, columns = _count_levels_and_symbols(messages, one_hot, levels, blocks)
        tables.append(blocks.count_codes(levels.codes, levels.size))
        groups.append(np.full(levels.size, length + index))
        tables.append(joint_counts)
        groups.append(first_joint_group + index * length + column_positions[columns])
    return Distributions(_stack_tables(tables), blocks, np.concatenate(groups))


def _count_levels_and_symbols(
    messages: Messages, one_hot: Any, levels: Levels, blocks: Blocks
) -> tuple[Any, Ints]:
    """Return the counts of the (level, symbol) cells that occur.

    Returns:
        The [cells, blocks] counts, and the [cells] column of `one_hot` that each cell has.
    """
    column_count = one_hot.shape[1]
    block_levels = blocks.row_blocks.astype(np.int64) * levels.size + levels.codes
    shape = (blocks.count * levels.size, len(messages.table))
    counts = count_cells(block_levels, messages.codes, shape, blocks.weights) @ one_hot
    if sparse.issparse(counts):
        entries = counts.tocoo()
        block_indices, level_indices = np.divmod(entries.row.astype(np.int64), levels.size)
        cells, indices = np.unique(level_indices * column_count + entries.col, return_inverse=True)
        table = count_cells(indices, block_indices, (len(cells), blocks.count), entries.data)
    else:
        table = counts.reshape(blocks.count, -1).T
        cells = np.flatnonzero(table.any(axis=1))
        table = table[cells]
    return table, cells % column_count


def _stack_tables(tables: list[Any]) -> Any:
    if any(map(sparse.issparse, tables)):
        return sparse.vstack([sparse.csr_array(table) for table in tables], format="csr")
    return np.vstack(tables)
