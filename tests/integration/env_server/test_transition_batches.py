"""The transition batches sent to the agents, compared with the log of the same steps."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.conftest import CUSTOM_CODE_FILE
from tests.helpers.commands import load_tensors, read_log
from tests.helpers.recording_proxy import decode_floats, decode_messages


class RecordedUpdate(NamedTuple):
    """The four protobuf messages of one gradient update."""

    observer_batch: object
    observer_reply: object
    explorer_batch: object
    feedback: object


def select_field(messages, field):
    return [getattr(message, field) for message in messages if message.HasField(field)]


@pytest.fixture
def record_updates(train_with_proxies):
    """Return a function that trains, and returns the run directory and each `RecordedUpdate`."""

    def train_and_record(settings):
        recording = train_with_proxies(settings, bits=8)
        updates = map(
            RecordedUpdate,
            select_field(recording.observer.frames, "learn"),
            select_field(recording.observer.replies, "learn"),
            select_field(recording.explorer.frames, "learn"),
            select_field(recording.observer.frames, "feedback"),
            strict=True,
        )
        return recording.run, list(updates)

    return train_and_record


@pytest.mark.parametrize("delay", [0, 2])
def test_transition_batch_holds_normalized_steps_and_received_messages(record_updates, delay):
    run, updates = record_updates(
        {
            "worlds.scale": True,
            "critic.enabled": False,
            "observer.rate_scale": 3,
            "explorer.rate_scale": 1,
            "fault": f"stuck:0+delay:{delay}",
        }
    )
    rows = read_log(run).sort_values(["episode", "step"])
    normalizer = load_tensors(run, "scale.0")
    logged_observations = (np.stack(rows.observation) - normalizer["mean"]) / normalizer[
        "deviation"
    ]
    reward_scales = []
    first_message_count = 0
    for observer_batch, observer_reply, explorer_batch, feedback in updates[30:]:
        explorer_rate = explorer_batch.update.learning_rate
        assert feedback.update.learning_rate == pytest.approx(3 * explorer_rate)

        # Bit 0 is stuck at 1, so it is set exactly where a message has arrived.
        next_received = decode_messages(explorer_batch.next_messages, 1)
        arrived = decode_messages(explorer_batch.messages, 1)[:, 0] > 0
        next_arrived = next_received[:, 0] > 0
        assert (next_arrived >= arrived).all()
        first_message_count += np.count_nonzero(next_arrived & ~arrived)
        next_sent = decode_messages(observer_reply.next_messages, 1)
        np.testing.assert_array_equal(next_received[next_arrived, 1:], next_sent[next_arrived, 1:])

        observations = decode_floats(observer_batch.observations, 4)[arrived]
        log_indices = cdist(observations, logged_observations).argmin(axis=1)
        matches = logged_observations[log_indices]
        np.testing.assert_allclose(observations, matches, atol=1e-5)

        # A stationary agent repeats its observation, and an episode's final one is not logged.
        is_unique = np.count_nonzero(cdist(matches, logged_observations) == 0, axis=1) == 1
        is_checkable = is_unique & (rows.step.to_numpy()[log_indices] < 22)
        log_indices = log_indices[is_checkable]
        batch_indices = np.flatnonzero(arrived)[is_checkable]
        next_observations = decode_floats(observer_batch.next_observations, 4)[batch_indices]
        np.testing.assert_allclose(
            next_observations, logged_observations[log_indices + 1], atol=1e-5
        )

        steps = rows.iloc[log_indices + delay]
        actions = np.frombuffer(explorer_batch.actions, "<i4")[batch_indices]
        np.testing.assert_array_equal(actions, steps.action)
        rewards = decode_floats(explorer_batch.rewards, 1)[batch_indices, 0]
        reward_scales.extend(steps.reward / rewards)
    assert (first_message_count > 0) == (delay > 0)
    assert len(reward_scales) > 300
    assert np.ptp(reward_scales) < 1e-4
    assert reward_scales[0] > 1.2


def test_transition_batch_excludes_terminated_agents(record_updates):
    _, updates = record_updates(
        {"env": f"{CUSTOM_CODE_FILE}:Corridor", "learning.method": "dqn", "critic.enabled": False}
    )
    rewards = [decode_floats(update.explorer_batch.rewards, 1)[:, 0] for update in updates]
    assert set(np.concatenate(rewards)) == {-1}


def test_epsilon_is_probability_of_uniform_random_action(train):
    rows = read_log(train({"epsilon.span": 0, "epsilon.end": 0.4, "worlds.count": 100})["run"])
    exploration_rates = rows.groupby("play", observed=True).explored.mean().to_dict()
    assert exploration_rates == {"exploring": pytest.approx(0.4, abs=0.03), "greedy": 0}
    action_frequencies = np.bincount(rows.action[rows.explored]) / rows.explored.sum()
    assert action_frequencies == pytest.approx([0.2] * 5, abs=0.04)
