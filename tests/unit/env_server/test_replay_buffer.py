"""Replay buffer samples, compared with a dictionary of the steps that were added."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitspeak_core.run_directory.observations import ObservationPart
from bitspeak_core.training.serialization import deserialize_state, serialize_state
from env_server.buffers.replay_buffer import ReplayBuffer
from env_server.envs.actions import ActionSpec
from env_server.envs.base import ObservationBatch, StepResult, Team
from env_server.envs.episodes import TimeStep, Transition

LAYOUT = [ObservationPart("id", [1]), ObservationPart("image", [1, 1, 2], picture=True)]
TEAM = Team("agent", ("agent_0",), LAYOUT, ActionSpec((2, 3), (0, 0)), has_action_masks=True)
ROWS_PER_TICK = 3
STORED_TICKS = 10


def make_observations(ids):
    """Return observations whose vector, pixels and action mask each encode the unique id."""
    pixels = np.column_stack(np.divmod(ids, 256)).astype(np.uint8)
    action_mask = (ids[:, None] >> np.arange(5)) % 2 > 0
    return ObservationBatch(ids[:, None].astype(np.float32), pixels, action_mask)


def make_buffer(seed):
    rng = np.random.default_rng(seed)
    return ReplayBuffer(STORED_TICKS * ROWS_PER_TICK, ROWS_PER_TICK, TEAM, rng)


def fill_buffer(tick_count, seed):
    """Return a buffer that was filled, saved and restored, and each step by observation id."""
    rng = np.random.default_rng(seed)
    buffer = make_buffer(seed=0)
    steps = {}
    ids = np.arange(ROWS_PER_TICK)
    agent_steps = np.zeros(ROWS_PER_TICK, int)
    alive = np.ones(ROWS_PER_TICK, bool)
    for tick in range(tick_count):
        next_ids = np.arange(ROWS_PER_TICK) + (2 * tick + 1) * ROWS_PER_TICK
        reset_ids = next_ids + ROWS_PER_TICK
        terminated, truncated, off_policy = rng.random((3, ROWS_PER_TICK)) < [[0.1], [0.1], [0.2]]
        actions = rng.integers(6, size=ROWS_PER_TICK)
        rewards = rng.integers(9, size=ROWS_PER_TICK).astype(float)
        time_step = TimeStep(
            make_observations(ids),
            alive,
            alive_rows=None,
            episode_ids=None,
            episode_steps=None,
            agent_steps=agent_steps,
        )
        result = StepResult(np.where(alive, rewards, 0), terminated, truncated)
        buffer.add(Transition(time_step, actions, result, make_observations(next_ids)), off_policy)
        for row in np.flatnonzero(alive):
            steps[ids[row]] = {
                "tick": tick,
                "action": actions[row],
                "reward": rewards[row],
                "terminated": terminated[row],
                "off_policy": off_policy[row],
                "next_id": next_ids[row],
            }
        continues = alive & ~terminated & ~truncated
        ids = np.where(continues, next_ids, reset_ids)
        agent_steps = np.where(continues, agent_steps + 1, 0)
        alive = continues | (rng.random(ROWS_PER_TICK) < 0.6)
    restored = make_buffer(seed=1)
    with deserialize_state(serialize_state(buffer.state_dict())) as state:
        restored.load_state_dict(state)
    return restored, steps


def get_trajectory(steps, first_id, n_steps):
    """Return up to `n_steps` steps, ending with the episode or before an off-policy action."""
    trajectory = [steps[first_id]]
    while len(trajectory) < n_steps:
        next_step = steps.get(trajectory[-1]["next_id"])
        if next_step is None or next_step["off_policy"]:
            break
        trajectory.append(next_step)
    return trajectory


@settings(max_examples=25)
@given(st.sampled_from([1, 7, 115, 225]), st.integers(1, 6), st.integers(0, 99))
def test_sample_n_step_return_stops_at_episode_end_or_off_policy_action(tick_count, n_steps, seed):
    buffer, steps = fill_buffer(tick_count, seed)
    sample = buffer.sample(400, delay=0, n_steps=n_steps, discount=0.5)
    ids = sample.observations.vectors[:, 0].astype(int)
    first_stored_tick = tick_count - STORED_TICKS
    assert set(ids) == {key for key, step in steps.items() if step["tick"] >= first_stored_tick}
    step_counts = np.broadcast_to(sample.step_counts, 400)
    next_ids = []
    for row, first_id in enumerate(ids):
        trajectory = get_trajectory(steps, first_id, n_steps)
        expected_return = sum(step["reward"] / 2**index for index, step in enumerate(trajectory))
        assert sample.rewards[row] == expected_return
        assert step_counts[row] == len(trajectory)
        assert sample.terminated[row] == trajectory[-1]["terminated"]
        assert tuple(sample.choices[row]) == divmod(trajectory[0]["action"], 3)
        next_ids.append(trajectory[-1]["next_id"])
    assert sample.observations.equals(make_observations(ids))
    assert sample.next_observations.equals(make_observations(np.array(next_ids)))


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_sample_sender_observations_precede_observations_by_delay(delay):
    buffer, steps = fill_buffer(tick_count=225, seed=0)  # The ring buffer wraps twice.
    sample = buffer.sample(400, delay)
    pairs = [
        (sample.sender_observations, sample.observations),
        (sample.next_sender_observations, sample.next_observations),
    ]
    for step_offset, (sender_observations, observations) in enumerate(pairs):
        arrived = sample.agent_steps + step_offset >= delay
        ids = sender_observations.vectors[arrived, 0].astype(int)
        assert len(ids) > 20
        assert sender_observations.select_rows(arrived).equals(make_observations(ids))
        for _ in range(delay):
            ids = np.array([steps[key]["next_id"] for key in ids])
        assert ids.tolist() == observations.vectors[arrived, 0].tolist()
