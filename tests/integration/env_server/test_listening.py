"""The estimate of listening, on simulated pairs whose true value is known."""

import itertools
import shutil
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import bitspeak
from analysis.statistics.listening import summarize_listening
from bitspeak_core.run_directory.migrations import OUTDATED_LISTENING_NOTE
from bitspeak_core.run_directory.observations import ObservationPart
from env_server.clients.scheduling import PendingReply, run_round_robin
from env_server.envs.actions import ActionSpec
from env_server.envs.base import ObservationBatch, Team
from env_server.envs.episodes import PolicyOutput, TimeStep
from env_server.policies import intervention
from tests.conftest import STORED_RUNS
from tests.helpers.commands import read_run_record


class ScriptedExplorer:
    """Its policy is a function of [rows, slots] messages, and [rows] views and hidden states."""

    def __init__(self, policy):
        self.policy = policy
        self.hidden_states = SimpleNamespace(values=None)

    def copy_for_rollout(self):
        return ScriptedExplorer(self.policy)

    def get_member_indices(self, time_step):
        return np.zeros(len(time_step.episode_ids), int)

    def request_actions(self, received, time_step, batch, targets):
        messages = received.rollout.reshape(len(time_step.episode_ids), -1)
        views = time_step.observations.vectors[:, 0].astype(int)
        actions = self.policy(messages, views, self.hidden_states.values[:, 0].astype(int))
        return PendingReply(lambda: SimpleNamespace(actions=actions))


class ListeningCase(NamedTuple):
    """A simulated pair, in which every sender repeats one message throughout an episode."""

    probabilities: np.ndarray
    policy: Callable
    view_count: int = 1
    hidden_state_count: int = 1
    slot_count: int = 1
    episode_count: int = 1000
    step_count: int = 1


def compute_true_values(case):
    """Return the true `bits` and `changed`, by enumeration."""
    messages = np.array(
        [*itertools.product(range(len(case.probabilities)), repeat=case.slot_count)]
    )
    weights = case.probabilities[messages].prod(axis=1)
    values = []
    for view, hidden_state in np.ndindex(case.view_count, case.hidden_state_count):
        probabilities = np.bincount(case.policy(messages, view, hidden_state), weights)
        values.append((stats.entropy(probabilities, base=2), 1 - np.square(probabilities).sum()))
    return np.mean(values, axis=0)


def simulate_listening(case, rng, monkeypatch):
    action_count = 2 * len(case.probabilities) ** case.slot_count  # so that no estimate is clipped
    layout = (ObservationPart("view", (1,), shown=[(0, 1)]),)
    team = Team("agent", ("agent_0",), layout, ActionSpec((action_count,)))
    explorer = ScriptedExplorer(case.policy)
    pair = SimpleNamespace(team=team, explorer=explorer, space=SimpleNamespace(length=1))
    policy = intervention.InterventionPolicy(pair, None, rng)
    shape = case.episode_count, case.slot_count
    messages = rng.choice(len(case.probabilities), shape, p=case.probabilities)
    hidden_states = rng.integers(case.hidden_state_count, size=(case.episode_count, 1))
    explorer.hidden_states.get_masked = lambda _: hidden_states

    async def exchange_messages(pair, channel, time_step):
        views = time_step.observations.vectors[:, 0].astype(int)
        actions = case.policy(messages, views, hidden_states[:, 0])
        return PolicyOutput(actions, received=messages.reshape(-1, 1))

    monkeypatch.setattr(intervention, "exchange_messages", exchange_messages)
    ones = np.ones(case.episode_count, int)
    for _ in range(case.step_count):
        views = rng.integers(case.view_count, size=(case.episode_count, 1)).astype(np.float32)
        observations = ObservationBatch(views, sender_indices=np.zeros(shape, int))
        time_step = TimeStep(
            observations,
            alive=ones > 0,
            alive_rows=slice(None),
            episode_ids=np.arange(case.episode_count),
            episode_steps=ones,
            agent_steps=ones,
        )
        run_round_robin([policy.select_actions(time_step)])
    list(policy.run_interventions())
    return summarize_listening(policy.pseudovalues, action_count)


def make_zipf_probabilities(count):
    return stats.zipfian.pmf(np.arange(1, count + 1), 1, count)


def repeat_message(messages, views, hidden_states):
    return messages[:, 0]


CASES = {
    "repeated messages": ListeningCase(
        make_zipf_probabilities(5), repeat_message, episode_count=100, step_count=10
    ),
    "many actions": ListeningCase(make_zipf_probabilities(300), repeat_message),
    "more actions than episodes": ListeningCase(np.full(4000, 1 / 4000), repeat_message),
    "views": ListeningCase(
        make_zipf_probabilities(200),
        lambda messages, views, _: messages[:, 0] % (1 + views),
        view_count=60,
    ),
    "memory and teammates": ListeningCase(
        make_zipf_probabilities(8),
        lambda messages, _, hidden_states: (
            messages[:, 0] + 8 * (messages[:, 1] % (1 + hidden_states))
        ),
        hidden_state_count=8,
        slot_count=2,
        episode_count=200,
        step_count=4,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_interventions_known_pair_is_unbiased_and_covers_true_value(name, monkeypatch):
    rng = np.random.default_rng(0)
    results = [simulate_listening(CASES[name], rng, monkeypatch) for _ in range(50)]
    for key, true_value in zip(("bits", "changed"), compute_true_values(CASES[name]), strict=True):
        estimates = [result[key] for result in results]
        intervals = [result[f"{key}_interval"] for result in results]
        assert np.mean(estimates) == pytest.approx(true_value, abs=4 * stats.sem(estimates))
        assert np.mean([low <= true_value <= high for low, high in intervals]) >= 0.85


def test_interventions_one_episode_has_no_interval(monkeypatch):
    case = ListeningCase(make_zipf_probabilities(5), repeat_message, episode_count=1)
    result = simulate_listening(case, np.random.default_rng(0), monkeypatch)
    assert result["bits"] == 0
    assert result["bits_interval"] == [None, None]


def test_analyze_stored_run_omits_biased_listening(tmp_path):
    run = shutil.copytree(STORED_RUNS / "format-2/teammates-memory", tmp_path / "run")
    summary = read_run_record(run)["summary"]
    assert "listening" in summary["teams"]["agent"]
    result = bitspeak.analyze(run, report=False)
    assert "listening" not in result["teams"]["agent"]
    assert OUTDATED_LISTENING_NOTE in result["notes"]
