"""Communication between teammates, and recurrent agents."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

import bitspeak
from bitspeak_core.errors import BadInput
from protos import agents_pb2 as pb
from tests.conftest import CUSTOM_CODE_FILE
from tests.helpers.commands import ROOT, assert_same_run, list_checkpoints, read_log
from tests.helpers.recording_proxy import RecordingProxy

RELAY_ENV = f"{CUSTOM_CODE_FILE}:Relay"
SPELLING_ENV = f"{ROOT}/examples/spelling.py:Spelling"
RECURRENT_SETTINGS = {"observer.memory": 6, "explorer.memory": 5}
SHORT_SETTINGS = {"ticks": 24, "record.probes": 1, "record.episodes": 5}


def expand_links(rows):
    """Return one row for each received message, with its sender's message in the `sent` column."""
    received = rows.explode(["speakers", "heard"]).dropna(subset="speakers")
    sent = rows[["episode", "step", "agent", "sent"]].rename(columns={"agent": "speakers"})
    return received.drop(columns="sent").merge(sent, how="left")


def compute_mutual_information_bits(first_labels, second_labels):
    return mutual_info_score(first_labels, second_labels) / np.log(2)


@pytest.fixture(scope="module")
def relay_run(train):
    settings = {"ticks": 250, "worlds.count": 32, "learning.batch": 96, "record.episodes": 100}
    return train(settings, env=RELAY_ENV, bits=4)


def test_train_relay_routes_messages_as_agents_join_and_leave(relay_run):
    links = expand_links(read_log(relay_run["run"], "eval"))
    assert (links.heard == links.sent).all()
    assert links.received.isna().all()
    first_episode = links[(links.episode == 0) & (links.step != 2)]
    sender_receiver_pairs = first_episode.speakers.str[-1] + first_episode.agent.str[-1]
    assert sender_receiver_pairs.tolist() == ["10", "01", "10", "21", "02", "21", "12"]


def test_train_relay_learns_to_use_messages(relay_run):
    team = relay_run["teams"]["runner"]
    assert team["return_mean"] > 3  # The maximum is 10 / 3.
    assert team["baselines"]["shuffle"] < 1.3


def test_analyze_relay_action_information_uses_receivers_action(relay_run, tmp_path):
    links = expand_links(read_log(relay_run["run"], "eval"))
    expected_bits = compute_mutual_information_bits(links.sent, links.action)
    assert expected_bits > 1.5
    bitspeak.export(relay_run["run"], out=tmp_path / "log.csv")
    for source in (relay_run["run"], tmp_path / "log.csv"):
        analysis = bitspeak.analyze(source, report=False)["teams"]["runner"]
        assert analysis["action_information_bits"] == pytest.approx(expected_bits)


def test_analyze_relay_reports_links_and_signalling(relay_run):
    rows = read_log(relay_run["run"], "eval")
    analysis = bitspeak.analyze(relay_run["run"])["teams"]["runner"]

    message_counts = {
        (link["speaker"], link["listener"]): link["messages"] for link in analysis["links"]
    }
    assert message_counts == expand_links(rows).groupby(["speakers", "agent"]).size().to_dict()

    observation_bits = analysis["signalling"]["observation_bits"]
    action_bits = analysis["signalling"]["own_action_bits"]
    observations = rows.observation.str[0].astype(int)
    for estimate, labels in ((observation_bits, observations), (action_bits, rows.action)):
        expected_bits = compute_mutual_information_bits(rows.sent, labels)
        assert estimate["value"] == pytest.approx(expected_bits)
    assert observation_bits["value"] > 1.9
    assert observation_bits["shuffled"] < 0.1
    assert action_bits["value"] < 0.1

    report = (relay_run["run"] / "report.html").read_text("utf-8")
    assert "Who talks to whom" in report
    assert report.count("<details") == 3


def test_listening_trained_relay_measures_effect_of_other_messages(relay_run):
    listening = relay_run["teams"]["runner"]["listening"]
    assert listening["changed"] == pytest.approx(3 / 4, abs=0.01)
    assert listening["bits"] == pytest.approx(2, abs=0.02)
    assert listening["untrained"]["bits"] < listening["bits_interval"][0]


def test_listening_every_bit_masked_is_zero(relay_run, evaluate):
    result = evaluate(relay_run["run"], fault="mask:0-3", baselines=True, trust_code=True)
    listening = result["teams"]["runner"]["listening"]
    assert listening["bits"] == listening["changed"] == 0


def test_listening_interventions_leave_episodes_unchanged(train, evaluate):
    run = train(SHORT_SETTINGS | RECURRENT_SETTINGS, env=RELAY_ENV, bits=4, fault="flip:0.2")["run"]
    with_interventions = evaluate(run, baselines=True, trust_code=True)["teams"]["runner"]
    without_interventions = evaluate(run, baselines=False, trust_code=True)["teams"]["runner"]
    assert "listening" in with_interventions
    assert "listening" not in without_interventions
    for key in ("return_mean", "return_std", "vocabulary"):
        assert with_interventions[key] == without_interventions[key]


def test_fault_from_and_to_apply_to_one_sender_or_link(train):
    fault = "stuck:0-7/from=Agent_0+mask:0-7/from=agent_1/to=agent_2"
    run = train(SHORT_SETTINGS | {"hears": "teammates"}, env="simple_spread", fault=fault)["run"]
    for log_name in ("train", "eval", "probe"):
        rows = read_log(run, log_name)
        links = expand_links(rows)
        is_masked_link = (links.speakers == "agent_1") & (links.agent == "agent_2")
        expected = links.sent.mask(links.speakers == "agent_0", "1" * 8)
        expected = expected.mask(is_masked_link, "0" * 8)
        assert len(links) == 2 * len(rows)
        assert (links.speakers != links.agent).all()
        assert (links.heard == expected).all()


def test_switch_riddle_logged_episodes_follow_rules(train):
    settings = SHORT_SETTINGS | {"env_args.prisoners": 4, "ticks": 80}
    rows = read_log(train(settings, env="switch_riddle")["run"])
    is_in_room = np.stack(rows.observation)[:, 2] == 1
    assert not rows.action[~is_in_room].any()
    assert not rows.speakers[~is_in_room].map(len).any()

    final_rewards = set()
    for _, visits in rows[is_in_room].groupby("episode"):
        assert visits.step.tolist() == list(range(len(visits)))
        assert len(visits) <= 10
        previous_visitors = [[agent] for agent in visits.agent[:-1]]
        assert [list(senders) for senders in visits.speakers] == [[], *previous_visitors]
        last_visit = visits.iloc[-1]
        assert last_visit.terminated == (last_visit.action == 1 or len(visits) == 10)
        announcement_reward = 1 if visits.agent.nunique() == 4 else -1
        assert visits.reward.sum() == last_visit.action * announcement_reward
        final_rewards.add(last_visit.reward)
    assert final_rewards == {-1, 0, 1}


def test_simple_reference_numpy_backend_matches_mpe2(train):
    settings = SHORT_SETTINGS | {"ticks": 30, "worlds.count": 2, "learning.rate": 0}
    actual, expected = (
        read_log(train(settings | {"worlds.backend": backend}, env="simple_reference")["run"])
        for backend in ("numpy", "pettingzoo")
    )
    assert actual.action.equals(expected.action)
    assert actual.action.nunique() == 5
    np.testing.assert_allclose(actual.reward, expected.reward, atol=1e-6)
    np.testing.assert_allclose(
        np.stack(actual.observation), np.stack(expected.observation), atol=1e-6
    )


def test_train_spelling_with_recurrent_explorer_learns(train):
    settings = {
        "ticks": 500,
        "worlds.count": 16,
        "learning.batch": 512,
        "record.episodes": 200,
        "explorer.memory": 32,
    }
    team = train(settings, env=SPELLING_ENV, bits=1)["teams"]["agent"]
    assert team["return_mean"] > 0.5
    assert team["baselines"]["shuffle"] < 0.15


@pytest.mark.parametrize("estimator", ["straight_through", "reinforce"])
def test_resume_recurrent_teammates_gives_same_run(train, services, estimator):
    settings = SHORT_SETTINGS | RECURRENT_SETTINGS
    settings |= {
        "checkpoint.ticks": 15,
        "learning.window": 3,
        "worlds.count": 3,
        "observer.estimator": estimator,
        "variable_length": True,
    }
    fault = "burst:0.2,2+delay:1/to=runner_1"
    run = train(settings, env=RELAY_ENV, symbols=3, length=2, fault=fault)["run"]
    resumed_run = shutil.copytree(run, run.with_name(f"{run.name}-resumed"))
    shutil.rmtree(list_checkpoints(resumed_run)[-1])
    bitspeak.train(
        resume=resumed_run, services=services, report=False, progress=False, trust_code=True
    )
    assert_same_run(run, resumed_run)


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"hears": "teammates"}, "no agent of simple has a teammate"),
        ({"explorer.memory": 4, "learning.method": "dqn"}, "has memory, but learning.method=dqn"),
        (
            {"env": RELAY_ENV, "observer.estimator": "exact"},
            "from its teammates, but observer.estimator=exact",
        ),
        ({"env": RELAY_ENV, "env_args.names": "strangers"}, "of the receiver's own team"),
        ({"env": RELAY_ENV, "fault": "drop:1/from=runer_1"}, "Did you mean 'runner_1'"),
        ({"fault": "drop:1/from=agent_0"}, "That requires --set hears=teammates"),
        ({"fault": "drop:1/agent_0"}, "from=agent_0/to=agent_1"),
        ({"env": "switch_riddle", "env_args.prisoners": 1}, "from 2 to 100"),
        ({"env": "switch_riddle", "env_args.prisoner": 4}, "Did you mean 'prisoners'"),
    ],
)
def test_train_invalid_conversation_settings_raises(train, settings, expected_error):
    with pytest.raises(BadInput, match=expected_error):
        train(settings)


class LegacyExplorerProxy(RecordingProxy):
    """Remove ABILITY_TEAMMATES and every later ability from the Explorer's handshake."""

    def transform_reply(self, raw_reply):
        reply = pb.ExplorerReply.FromString(raw_reply)
        reply.abilities[:] = [
            ability for ability in reply.abilities if ability < pb.ABILITY_TEAMMATES
        ]
        return reply.SerializeToString()


@pytest.mark.parametrize(
    ("settings", "ability"),
    [(RECURRENT_SETTINGS, "ABILITY_MEMORY"), ({"env": RELAY_ENV}, "ABILITY_TEAMMATES")],
)
def test_train_explorer_without_ability_raises_naming_it(train, addresses, settings, ability):
    with (
        LegacyExplorerProxy("explorer", addresses["explorer"]) as proxy,
        pytest.raises(BadInput, match=f"lacks {ability}"),
    ):
        train(
            settings,
            services=None,
            env_server=addresses["env"],
            observer=addresses["observer"],
            explorer=proxy.address,
        )
