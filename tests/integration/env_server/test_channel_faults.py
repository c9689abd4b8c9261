"""Each fault, as logged by training and by evaluation, compared with its definition."""

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from bitspeak_core.errors import BadInput
from tests.conftest import ENVS_FILE
from tests.helpers.commands import parse_bits, read_log
from tests.helpers.rates import assert_rate


@pytest.fixture(scope="module", params=["train", "eval"])
def run_with_fault(request, train, evaluate, tmp_path_factory):
    """Return a function from a fault spec to 5,000 log rows, their sent and received bits."""
    log_name = request.param
    source_run = train()["run"] if log_name == "eval" else None

    def collect_messages(fault):
        if log_name == "train":
            directory = train({"ticks": 50, "worlds.count": 100}, fault=fault)["run"]
        else:
            directory = tmp_path_factory.mktemp("eval")
            evaluate(source_run, episodes=200, fault=fault, out=directory)
        rows = read_log(directory, log_name).sort_values(["episode", "step"])
        assert set(rows.faults) == {fault}
        return rows, parse_bits(rows.sent), parse_bits(rows.received)

    return collect_messages


def test_mask_and_stuck_apply_in_order(run_with_fault):
    _, sent, received = run_with_fault("mask:0-3+stuck:2,5")
    masked = sent * [0, 0, 0, 0, 1, 1, 1, 1]
    np.testing.assert_array_equal(received, masked | [0, 0, 1, 0, 0, 1, 0, 0])


def test_flip_inverts_bits_independently(run_with_fault):
    _, sent, received = run_with_fault("flip:0.2")
    flipped = sent != received
    for value in (0, 1):
        assert_rate(flipped[sent == value], 0.2)
    assert_rate(flipped[:, :2].all(axis=1), 0.04)


def test_erase_clears_only_ones(run_with_fault):
    _, sent, received = run_with_fault("erase:0.3")
    assert not received[sent == 0].any()
    assert_rate(received[sent == 1] == 0, 0.3)


@pytest.mark.parametrize(
    ("fault", "repeat_probability"), [("drop:0.3", 0.3), ("burst:0.3,4", 0.75)]
)
def test_drop_and_burst_lose_entire_messages(run_with_fault, fault, repeat_probability):
    # With bit 0 stuck at 1, only a lost message is all zeros.
    rows, sent, received = run_with_fault(f"stuck:0+{fault}")
    lost = ~received.any(axis=1)
    np.testing.assert_array_equal(received[~lost, 1:], sent[~lost, 1:])
    assert_rate(lost, 0.3, variance_factor=5)
    follows_loss = lost[:-1] & (rows.step.to_numpy()[1:] > 0)
    assert_rate(lost[1:][follows_loss], repeat_probability)


def test_delay_shifts_messages_within_episode(run_with_fault):
    rows, _, _ = run_with_fault("delay:2")
    assert rows.received.equals(rows.groupby("episode").sent.shift(2, fill_value="0" * 8))


@pytest.mark.parametrize("env_count", [1, 8])
def test_shuffle_delivers_messages_of_finished_episodes(train, env_count):
    run = train({"worlds.count": env_count, "ticks": 100}, bits=256, fault="shuffle")["run"]
    rows = read_log(run)
    episode_end_ticks = rows.groupby("episode").tick.transform("max")
    for tick, tick_rows in rows.groupby("tick"):
        pool = set(rows.sent[episode_end_ticks < tick]) or {"0" * 256}
        assert set(tick_rows.received) <= pool
    assert rows.received[rows.tick >= 75].nunique() > 10


def test_shuffle_has_no_information_about_step(train, evaluate):
    settings = {"ticks": 600, "learning.batch": 128, "learning.discount": 0, "record.episodes": 2}
    result = train(settings, env=f"{ENVS_FILE}:Clock")
    assert result["teams"]["agent"]["return_mean"] >= 80
    for episode_count in (2, 50):
        shuffled = evaluate(result["run"], trust_code=True, fault="shuffle", episodes=episode_count)
        standard_error = 3 / np.sqrt(episode_count)
        assert shuffled["teams"]["agent"]["return_mean"] == pytest.approx(
            10, abs=4 * standard_error
        )

    finetuned = train(
        {"ticks": 300, "record.episodes": 2},
        from_run=result["run"],
        fault="shuffle",
        trust_code=True,
    )
    rows = read_log(finetuned["run"]).query("tick >= 100")
    assert mutual_info_score(rows.step // 10, rows.received) < 0.1
    assert mutual_info_score(rows.step // 10, rows.sent) > 1


def test_shuffle_is_independent_of_episode_count(default_run, evaluate, tmp_path):
    def get_first_messages(episode_count):
        directory = tmp_path / str(episode_count)
        evaluate(default_run["run"], fault="shuffle", episodes=episode_count, out=directory)
        return read_log(directory, "eval").query("episode < 100").received.tolist()

    assert get_first_messages(100) == get_first_messages(1000)


def test_shuffle_pool_setting_bounds_distinct_messages(train, evaluate, tmp_path):
    """256-bit messages rarely repeat. One episode in each of 256 envs gives 6,400 of them."""
    run = train(bits=256, ticks=0)["run"]

    def count_distinct_messages(pool_size):
        directory = tmp_path / str(pool_size)
        settings = {"record.shuffle_pool": pool_size}
        evaluate(run, fault="shuffle", episodes=1000, settings=settings, out=directory)
        return read_log(directory, "eval").received.nunique()

    assert count_distinct_messages(100) <= 6400
    assert count_distinct_messages(60_000) > 6400


def test_delay_total_beyond_replay_history_is_rejected(train):
    with pytest.raises(BadInput, match="at most 100 steps, got 150"):
        train(fault="delay:100+delay:50")


def test_fault_window_limits_ticks_and_late_delay_uses_history(train):
    rows = read_log(train(fault=["stuck:0@..40", "delay:2@10..20"])["run"])
    earlier_messages = rows.groupby("episode").sent.shift(2)
    delayed = rows.sent.where(~rows.tick.between(10, 19), earlier_messages)
    assert rows.received.equals(delayed.where(rows.tick >= 40, "1" + delayed.str[1:]))
    expected_labels = ["stuck:0"] * 10 + ["stuck:0+delay:2"] * 10 + ["stuck:0"] * 20 + [""] * 20
    assert rows.groupby("tick").faults.first().tolist() == expected_labels


@pytest.mark.parametrize("fault", ["shuffle", "mask:0-7"])
def test_eval_uninformative_channel_does_not_beat_still_baseline(default_run, evaluate, fault):
    return_mean = evaluate(default_run["run"], fault=fault)["teams"]["agent"]["return_mean"]
    assert return_mean <= default_run["teams"]["agent"]["baselines"]["still"]
