import pytest

from env_server.algorithms import schedules
from orchestrator.runs.configuration import build_settings

OVERRIDES = {"ticks": 100, "learning.rate": 0.01, "epsilon.span": 0.4, "epsilon.end": 0.1}


def test_compute_epsilon_paper_preset_decays_exponentially():
    settings = build_settings({"preset": "paper"})
    assert schedules.compute_epsilon(settings, 24) == 0.9
    assert schedules.compute_epsilon(settings, 50) == pytest.approx(0.9 * 0.99**2)


def test_schedule_updates_paper_preset_updates_once_per_episode():
    settings = build_settings({"preset": "paper"})
    updates_by_tick = {}
    for tick in range(settings.ticks):
        updates = schedules.schedule_updates(settings, tick)
        if updates:
            updates_by_tick[tick] = updates
    assert len(updates_by_tick) == 300
    assert [update.batch_size for update in updates_by_tick[24]] == [32] * 6 + [8]
    target_sync_episodes = [
        (tick + 1) // 25 for tick, updates in updates_by_tick.items() if updates[-1].target_mix == 1
    ]
    assert target_sync_episodes == list(range(11, 301, 11))
    assert {update.learning_rate for updates in updates_by_tick.values() for update in updates} == {
        0.01
    }


def test_compute_epsilon_default_decays_linearly():
    settings = build_settings(OVERRIDES)
    epsilons = [schedules.compute_epsilon(settings, tick) for tick in (0, 20, 40, 99)]
    assert epsilons == pytest.approx([1, 0.55, 0.1, 0.1])


def test_compute_learning_rate_default_decays_in_second_half():
    settings = build_settings(OVERRIDES)
    learning_rates = [schedules.compute_learning_rate(settings, tick) for tick in (0, 50, 75)]
    assert learning_rates == [0.01, 0.01, 0.005]


def test_compute_learning_rate_constant_schedule_does_not_decay():
    settings = build_settings(OVERRIDES | {"learning.schedule": "constant"})
    assert schedules.compute_learning_rate(settings, 99) == 0.01
