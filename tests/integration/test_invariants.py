"""What each agent may send and receive, checked on the recorded bytes; and determinism."""

import numpy as np
import pytest

from protos import agents_pb2 as pb
from tests.conftest import CUSTOM_CODE_FILE, PROXIED_RUN_BITS, SHORT_CARTPOLE
from tests.helpers.commands import assert_same_run, load_tensors, parse_bits, read_log
from tests.helpers.recording_proxy import decode_floats, decode_messages

MESSAGE_BYTES = 2  # PROXIED_RUN_BITS, padded to whole bytes.
FLOAT_BYTES = 4
OBSERVATION_SIZE = 4
ENV_COUNT = 8
BATCH_SIZE = 32
SETUP_FIELD_PREFIXES = ("hello.", "terms.", "abilities", "save.")


@pytest.fixture(scope="module")
def dqn_recording(train_with_proxies):
    return train_with_proxies({})


def iter_field_names(message, prefix=""):
    for field, value in message.ListFields():
        if field.message_type:
            yield from iter_field_names(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def collect_field_names(messages):
    """Return the dotted name of every field set in `messages`, except handshakes and checkpoints.

    Fails if a message has a field that agents.proto does not declare.
    """
    for message in messages:
        size = message.ByteSize()
        message.DiscardUnknownFields()
        assert message.ByteSize() == size
    names = {name for message in messages for name in iter_field_names(message)}
    return {name for name in names if not name.startswith(SETUP_FIELD_PREFIXES)}


def compute_received_fraction(values, proxy):
    """Return the fraction of float32 `values` that occur in `proxy`'s requests, at any offset."""
    data = b"".join(proxy.raw_frames)
    words = [
        np.frombuffer(data, "<u4", count=(len(data) - offset) // FLOAT_BYTES, offset=offset)
        for offset in range(FLOAT_BYTES)
    ]
    values = np.asarray(values, "<f4")
    # Round values such as 0 and 1 would match by coincidence.
    distinctive_values = values[values != values.round(3)]
    return np.isin(distinctive_values.view("<u4"), np.concatenate(words)).mean()


def read_flat_observations(run):
    return np.concatenate(read_log(run).observation.tolist())


def test_collect_field_names_undeclared_field_fails():
    with pytest.raises(AssertionError):
        collect_field_names([pb.ObserverReply.FromString(b"\x7a\x01x")])


def test_observer_sends_only_packed_messages(dqn_recording):
    requests = dqn_recording.observer.frames
    replies = dqn_recording.observer.replies
    expected_fields = {"weight_count", "act", "learn.id", "learn.messages", "learn.next_messages"}
    assert collect_field_names(replies) == expected_fields

    training_messages = []
    for request, reply in zip(requests, replies, strict=True):
        assert reply.HasField("save") == request.HasField("save")
        act_row_count = len(decode_floats(request.act, OBSERVATION_SIZE))
        learn_row_count = len(decode_floats(request.learn.observations, OBSERVATION_SIZE))
        assert len(reply.act) == MESSAGE_BYTES * act_row_count
        assert len(reply.learn.messages) == MESSAGE_BYTES * learn_row_count
        assert len(reply.learn.next_messages) == MESSAGE_BYTES * learn_row_count
        padded_bits = decode_messages(reply.act + reply.learn.messages + reply.learn.next_messages)
        assert not padded_bits[:, PROXIED_RUN_BITS:].any()
        if act_row_count == ENV_COUNT:
            training_messages.append(decode_messages(reply.act)[:, :PROXIED_RUN_BITS])
    logged_messages = parse_bits(read_log(dqn_recording.run).sent)
    np.testing.assert_array_equal(np.concatenate(training_messages), logged_messages)


def test_explorer_never_receives_observations(dqn_recording):
    assert collect_field_names(dqn_recording.explorer.frames) == {
        "act",
        "learn.id",
        "learn.messages",
        "learn.next_messages",
        "learn.actions",
        "learn.rewards",
        "learn.terminated",
        "learn.update.learning_rate",
        "learn.update.target_mix",
    }
    observations = read_flat_observations(dqn_recording.run)
    assert compute_received_fraction(observations, dqn_recording.observer) == 1
    assert compute_received_fraction(observations, dqn_recording.explorer) < 0.01


def test_observer_receives_only_observations_and_feedback(dqn_recording):
    observer = dqn_recording.observer
    explorer = dqn_recording.explorer
    assert collect_field_names(observer.frames) == {
        "act",
        "learn.id",
        "learn.observations",
        "learn.next_observations",
        "feedback.id",
        "feedback.gradient",
        "feedback.update.learning_rate",
        "feedback.update.target_mix",
    }
    received_gradients = [
        request.feedback.gradient for request in observer.frames if request.HasField("feedback")
    ]
    sent_gradients = [
        reply.feedback.gradient for reply in explorer.replies if reply.HasField("feedback")
    ]
    assert received_gradients == sent_gradients

    shaped_rewards = decode_floats(
        b"".join(request.learn.rewards for request in explorer.frames), 1
    )
    td_errors = decode_floats(b"".join(reply.td_errors for reply in explorer.replies), 1)
    assert compute_received_fraction(shaped_rewards, explorer) == 1
    for values in (read_log(dqn_recording.run).reward, shaped_rewards, td_errors):
        assert compute_received_fraction(values, observer) < 0.01


def test_distillation_isolates_observations_and_targets(train_with_proxies):
    recording = train_with_proxies(SHORT_CARTPOLE | {"worlds.scale": False})
    observer = recording.observer
    explorer = recording.explorer
    expected_fields = {"weight_count", "act", "learn.id", "learn.messages"}
    assert collect_field_names(observer.replies) == expected_fields
    assert collect_field_names(observer.frames) == {
        "act",
        "learn.id",
        "learn.observations",
        "feedback.id",
        "feedback.gradient",
        "feedback.update.learning_rate",
        "feedback.update.target_mix",
    }
    assert collect_field_names(explorer.frames) == {
        "act",
        "follow.id",
        "follow.messages",
        "follow.chances",
        "follow.update.learning_rate",
        "follow.update.target_mix",
    }

    observations = read_flat_observations(recording.run)
    assert compute_received_fraction(observations, observer) == 1
    assert compute_received_fraction(observations, explorer) < 0.01
    targets = decode_floats(b"".join(request.follow.chances for request in explorer.frames), 2)
    assert compute_received_fraction(targets, explorer) == 1
    assert compute_received_fraction(targets, observer) < 0.03


def test_explorer_during_rollout_receives_no_action_mask(train_with_proxies):
    recording = train_with_proxies({"env": f"{CUSTOM_CODE_FILE}:Switches", "env_args.mask": "info"})
    rollout_requests = [
        request for request in recording.explorer.frames if not request.HasField("follow")
    ]
    assert collect_field_names(rollout_requests) == {"act", "score"}


@pytest.mark.parametrize("method", ["answers", "distillation", "dqn"])
def test_each_agent_receives_only_its_view(train_with_proxies, method):
    recording = train_with_proxies(
        {
            "env": f"{CUSTOM_CODE_FILE}:Sums",
            "learning.method": method,
            "worlds.scale": False,
            "observer.sees": "state",
        }
    )
    explorer_view, _, *observer_view = np.stack(read_log(recording.run).observation).T
    assert compute_received_fraction(explorer_view, recording.explorer) == 1
    assert compute_received_fraction(explorer_view, recording.observer) < 0.01
    assert compute_received_fraction(observer_view, recording.observer) == 1
    assert compute_received_fraction(observer_view, recording.explorer) < 0.01

    requests = recording.explorer.frames
    rollout_requests = [request for request in requests if not request.WhichOneof("lesson")]
    assert collect_field_names(rollout_requests) == {"act", "views"}
    for request in requests:
        assert len(request.views) == FLOAT_BYTES * len(request.act) // MESSAGE_BYTES


def test_observer_with_reinforce_receives_one_loss_per_message(train_with_proxies):
    recording = train_with_proxies({"env": "referential", "observer.estimator": "reinforce"})
    requests = recording.observer.frames
    feedbacks = [request.feedback for request in requests if request.HasField("feedback")]
    assert {len(feedback.losses) for feedback in feedbacks} == {FLOAT_BYTES * BATCH_SIZE}
    assert {feedback.gradient for feedback in feedbacks} == {b""}
    assert requests[0].hello.terms.observation_size == 2  # The target, without the candidates.


def test_train_is_determined_by_settings_and_seed(train):
    run = train(seed=3)["run"]
    assert_same_run(run, train(seed=3)["run"])
    assert_same_run(run, train(base={}, config=run / "config.toml")["run"])

    other_seed_run = train(seed=4)["run"]
    assert set(read_log(run).episode_seed).isdisjoint(read_log(other_seed_run).episode_seed)
    weight_name = "weights/layers.0.weight"
    assert not np.array_equal(
        load_tensors(run, "explorer.0", 0)[weight_name],
        load_tensors(other_seed_run, "explorer.0", 0)[weight_name],
    )


@pytest.mark.parametrize("lag", [0, 1])
def test_train_frequent_checkpoints_gives_same_run(train, lag):
    settings = {"learning.lag": lag, "fault": "burst:0.2,3+delay:2"}
    assert_same_run(train(settings)["run"], train(settings | {"checkpoint.ticks": 7})["run"])
