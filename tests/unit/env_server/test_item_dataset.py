import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from bitspeak_core.config import games
from bitspeak_core.errors import BadInput
from env_server.envs.builtin import item_dataset
from env_server.envs.builtin.games import GameFactory
from env_server.envs.builtin.item_dataset import generate_items, split_items

SEEDS = np.arange(20_000)


def sample_distinct_items(dataset):
    return {tuple(item) for item in dataset.sample_items(SEEDS[:3000], 1)[:, 0].tolist()}


@given(st.integers(2, 3), st.integers(3, 5), st.floats(0.1, 0.3), st.integers(0, 99))
def test_split_items_holds_out_fraction_and_keeps_every_value(attributes, values, fraction, seed):
    game = games.GameSettings(held_out=fraction, split_seed=seed)
    datasets = split_items(
        generate_items(attributes, values), game, minimum_size=1, holds_out_by_default=True
    )
    train, held_out = map(sample_distinct_items, datasets.values())
    assert not train & held_out
    assert len(train | held_out) == values**attributes
    assert len(held_out) == round(fraction * values**attributes)
    assert all(len(set(column)) == values for column in zip(*train, strict=True))


@pytest.mark.parametrize("frequencies", ["uniform", "zipf"])
def test_sample_items_follows_configured_frequencies(frequencies):
    game = games.ReconstructionSettings(attributes=1, values=10, frequencies=frequencies)
    items = GameFactory(game, b"").active_dataset.sample_items(SEEDS, 1)
    counts = np.bincount(items.ravel().astype(int))
    weights = 1 / np.arange(1, 11) if frequencies == "zipf" else np.ones(10)
    assert chisquare(counts, weights / weights.sum() * len(SEEDS)).pvalue > 0.001


@pytest.mark.parametrize("candidate_count", [3, 8])
def test_referential_candidates_are_distinct_and_target_index_and_rank_are_uniform(candidate_count):
    game = games.ReferentialSettings(
        attributes=1, values=8, candidates=candidate_count, frequencies="zipf"
    )
    envs = GameFactory(game, b"").make_vector_env(len(SEEDS))
    envs.reset(SEEDS, SEEDS)
    (observations,) = envs.get_observations()
    target = observations.vectors[:, :1]
    candidates = observations.vectors[:, 1:]
    assert (np.diff(np.sort(candidates)) > 0).all()
    assert ((candidates == target).argmax(1) == observations.labels).all()
    target_ranks = (candidates < target).sum(axis=1)
    for statistic in (observations.labels, target_ranks):
        assert chisquare(np.bincount(statistic)).pvalue > 0.001
    envs.reset(np.array([0]), np.array([77]))
    assert (envs.get_observations()[0].vectors[0] == observations.vectors[77]).all()


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (games.ReferentialSettings(attributes=1, values=4), "number of items, 4, got 5"),
        (games.ReferentialSettings(attributes=2, values=4, held_out=0.2), "leaves 3 in one split"),
        (games.ReconstructionSettings(attributes=1, held_out=0.2), "unseen in training"),
        (games.ReconstructionSettings(attributes=2, values=4, held_out=0.9), "unseen in training"),
        (games.ReconstructionSettings(held_out=0, split="held_out"), "no item is"),
        (games.ReconstructionSettings(attributes=2, shown=2), "shown must be below"),
    ],
)
def test_game_factory_infeasible_settings_are_rejected(game, message):
    with pytest.raises(BadInput, match=message):
        GameFactory(game, b"").make_vector_env(1)


@pytest.mark.parametrize("frequencies", ["uniform", "zipf"])
def test_sample_items_direct_sampling_matches_rejection_distribution(frequencies, monkeypatch):
    monkeypatch.setattr(item_dataset, "MINIMUM_DRAWS", 0)
    game = games.ReferentialSettings(attributes=1, values=4, candidates=3, frequencies=frequencies)
    draws = GameFactory(game, b"").active_dataset.sample_items(SEEDS, 3)[..., 0].astype(int)
    weights = 1 / np.arange(1, 5) if frequencies == "zipf" else np.ones(4)
    orders = list(itertools.permutations(range(4), 3))
    probabilities = [
        np.prod(weights[[*order]] / (weights.sum() - np.cumsum([0, *weights[[*order[:2]]]])))
        for order in orders
    ]
    counts = Counter(map(tuple, draws.tolist()))
    observed = [counts[order] for order in orders]
    assert chisquare(observed, np.multiply(probabilities, len(SEEDS))).pvalue > 0.001


def test_sample_items_all_zipf_items_need_linear_draw_count(monkeypatch):
    draw_counts = []
    hash_counters = item_dataset.hash_counters

    def count_draws(key, seeds, counters):
        draw_counts.append(len(seeds))
        return hash_counters(key, seeds, counters)

    monkeypatch.setattr(item_dataset, "hash_counters", count_draws)
    game = games.ReferentialSettings(attributes=1, values=1000, candidates=1000, frequencies="zipf")
    draws = GameFactory(game, b"").active_dataset.sample_items(SEEDS[:10], 1000)[..., 0]
    assert (np.sort(draws) == np.arange(1000)).all()
    assert sum(draw_counts) <= 10 * 2 * 1024
