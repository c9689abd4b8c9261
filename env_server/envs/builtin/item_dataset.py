"""A game's items: the train and held-out split, and sampling an episode's items from its seed."""

import hashlib
from functools import cached_property

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.config.games import MAX_ITEMS, GameSettings
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.items import ItemTable
from bitspeak_core.run_directory.observations import ObservationPart
from bitspeak_core.seeding import create_rng, hash_counters

DEFAULT_HELD_OUT_FRACTION = 0.1
UNFILLED = -1
MINIMUM_DRAWS = 1024  # for each seed, before direct sampling replaces rejection
ITEM_HASH_KEY = np.uint64(0)


def generate_items(attribute_count: int, value_count: int) -> ItemTable:
    """Return all combinations of values in row-major order, or a fixed sample of MAX_ITEMS."""
    combination_count = value_count**attribute_count
    if combination_count > MAX_ITEMS:
        indices = np.sort(create_rng("items").choice(combination_count, MAX_ITEMS, replace=False))
    else:
        indices = np.arange(combination_count)
    value_counts = [value_count] * attribute_count
    rows = np.array(np.unravel_index(indices, value_counts), np.float32).T
    part = ObservationPart(
        "attribute", [attribute_count], values=value_counts, first=[0] * attribute_count
    )
    return ItemTable(rows, part)


def select_first_distinct(draws: Ints, count: int) -> Ints:
    """Return [rows, count]: the first distinct values of each row, padded with UNFILLED."""
    order = draws.argsort(axis=1, kind="stable")
    sorted_draws = np.take_along_axis(draws, order, axis=1)
    is_first = np.ones(draws.shape, bool)
    np.put_along_axis(is_first, order[:, 1:], sorted_draws[:, 1:] != sorted_draws[:, :-1], axis=1)
    positions = is_first.cumsum(axis=1) - 1
    rows, columns = np.nonzero(is_first & (positions < count))
    selected = np.full((len(draws), count), UNFILLED)
    selected[rows, positions[rows, columns]] = draws[rows, columns]
    return selected


class ItemDataset:
    """One split of a game's items."""

    def __init__(self, items: ItemTable, item_indices: Ints, frequencies: str) -> None:
        """Select the rows `item_indices`. With "zipf", row i has the weight 1 / (i + 1)."""
        self.part = items.part
        self._rows = items.rows
        self._item_indices = item_indices
        self._cumulative_weights = None
        if frequencies == "zipf":
            self._cumulative_weights = np.cumsum(1 / (item_indices + 1))

    def __len__(self) -> int:
        return len(self._item_indices)

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self._rows[self._item_indices].tobytes()).hexdigest()

    def sample_items(self, seeds: Ints, count: int) -> Floats:
        """Return [seeds, count, columns]: `count` items for each seed, without replacement.

        Each seed has an endless sequence of independent draws, and takes its first distinct items.
        Where `count` is near the number of items, the rare ones would come too late in it. So after
        one draw for each item, the remainder is sampled directly, from the same distribution.
        """
        selected = np.full((len(seeds), count), UNFILLED)
        incomplete_rows = np.arange(len(seeds))
        maximum_draws = max(len(self), MINIMUM_DRAWS)
        draw_count = count
        while len(incomplete_rows) and draw_count <= maximum_draws:
            draws = self._sample_with_replacement(seeds[incomplete_rows], draw_count)
            selected[incomplete_rows] = select_first_distinct(draws, count)
            incomplete_rows = incomplete_rows[selected[incomplete_rows, -1] == UNFILLED]
            draw_count *= 2
        for row in incomplete_rows:
            self._fill_remainder(selected[row], int(seeds[row]))
        return self._rows[self._item_indices[selected]]

    def _fill_remainder(self, selected: Ints, seed: int) -> None:
        """Replace each UNFILLED in `selected`, in time linear in the number of items.

        Sorting items by Exponential(1) / weight samples them without replacement (Efraimidis and
        Spirakis 2006).
        """
        keys = np.random.default_rng(seed).standard_exponential(len(self))
        if self._cumulative_weights is not None:
            keys *= self._item_indices + 1
        is_unfilled = selected == UNFILLED
        keys[selected[~is_unfilled]] = np.inf
        missing_count = np.count_nonzero(is_unfilled)
        smallest = np.argpartition(keys, missing_count - 1)[:missing_count]
        selected[is_unfilled] = smallest[keys[smallest].argsort()]

    def _sample_with_replacement(self, seeds: Ints, draw_count: int) -> Ints:
        """Return [seeds, draw_count] indices into this dataset: each seed's first draws."""
        counters = np.tile(np.arange(draw_count), len(seeds))
        hashes = hash_counters(ITEM_HASH_KEY, seeds.repeat(draw_count), counters)
        hashes = hashes.reshape(-1, draw_count)
        if self._cumulative_weights is None:
            return (hashes % len(self)).astype(int)
        total_weight = self._cumulative_weights[-1]
        return np.asarray(self._cumulative_weights.searchsorted(hashes / 2**64 * total_weight))


def split_items(
    items: ItemTable, game: GameSettings, minimum_size: int, holds_out_by_default: bool
) -> dict[str, ItemDataset]:
    """Return the dataset "train", and "held_out" if any item is held out.

    The training set contains every value of every attribute.

    Args:
        items: all the game's items.
        game: its settings.
        minimum_size: the minimum number of items in each dataset.
        holds_out_by_default: whether `held_out=auto` holds out items where it can.
    """
    item_count = len(items.rows)
    if item_count < minimum_size:
        raise BadInput(
            f"env_args.candidates must be at most the number of items, {item_count:,}, "
            f"got {minimum_size:,}"
        )
    order = create_rng("split", game.split_seed).permutation(item_count)
    eligible_indices = order[~_mark_first_occurrences(items, order)]

    if game.held_out != "auto":
        fraction = game.held_out
    elif holds_out_by_default:
        fraction = DEFAULT_HELD_OUT_FRACTION
    else:
        fraction = 0.0
    is_held_out = np.zeros(item_count, bool)
    error = _find_split_error(fraction, item_count, len(eligible_indices), minimum_size)
    if error is None:
        is_held_out[eligible_indices[: round(fraction * item_count)]] = True
    elif game.held_out != "auto":
        raise BadInput(f"env_args.held_out={fraction:g} of {item_count:,} items {error}")

    splits = {"train": np.flatnonzero(~is_held_out), "held_out": np.flatnonzero(is_held_out)}
    if not len(splits[game.split]):
        raise BadInput(
            "env_args.split is held_out, but no item is held out. Train with env_args.held_out"
        )
    return {
        name: ItemDataset(items, item_indices, game.frequencies)
        for name, item_indices in splits.items()
        if len(item_indices)
    }


def _mark_first_occurrences(items: ItemTable, order: Ints) -> Bools:
    """Return whether each item of `order` is the first in it with some value of an attribute."""
    item_count = len(order)
    is_first = np.zeros(item_count, bool)
    for column, value_count in zip(items.rows.T, items.part.values, strict=False):
        if value_count:
            first_positions = np.full(value_count, item_count)
            np.minimum.at(first_positions, column[order].astype(int), np.arange(item_count))
            is_first[first_positions[first_positions < item_count]] = True
    return is_first


def _find_split_error(
    fraction: float, item_count: int, eligible_count: int, minimum_size: int
) -> str | None:
    """Return why `fraction` of the items cannot be held out, or None if they can."""
    held_out_count = round(fraction * item_count)
    if held_out_count > eligible_count:
        error = "would leave a value of an attribute unseen in training"
        if eligible_count:
            error += f". At most {eligible_count / item_count:.0%} can be held out"
        return error
    smaller_size = min(held_out_count, item_count - held_out_count)
    if fraction and smaller_size < minimum_size:
        return (
            f"leaves {smaller_size:,} in one split, and the game needs at least {minimum_size:,} "
            "in each"
        )
    return None
