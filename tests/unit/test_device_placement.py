"""Without a GPU: the agents and critics use no tensor that is on another device than theirs.

Their device is `meta`, whose tensors have shapes and no data. Like a GPU's, they cannot be mixed
with the CPU's in one operation, or be converted to NumPy without `.cpu()`.
"""

import json
import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from bitspeak_core.config.parsing import parse_settings
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.training import device
from env_server.algorithms.q_critic import QCritic
from env_server.algorithms.value_critic import ValueCritic
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.actions import ActionSpec
from env_server.envs.base import ObservationBatch, Team, make_vector_layout
from explorer_service import service as explorer_service
from explorer_service.agent import Explorer
from observer_service import service as observer_service
from observer_service.agent import Observer
from protos import agents_pb2 as pb
from protos.message_space import MessageSpace
from protos.packing import pack_actions, pack_flags, pack_floats

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")

ROW_COUNT = 4
HIDDEN_SIZE = 3
UPDATE = pb.Update(learning_rate=0.1, target_mix=0.5, entropy_bonus=0.1, length_cost=0.1)
SPACES = [MessageSpace(2), MessageSpace(2, 3, variable_length=True)]
# Adam has no fused kernel for `meta`.
LEARNING = {"optimiser": "sgd"}
CROSS_DEVICE_FUNCTIONS = ("copy_", "_has_compatible_shallow_copy_type")


def iter_tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from iter_tensors(value)


class StrictDeviceMode(TorchFunctionMode):
    """Rejects an operation on two devices, and reads each `meta` tensor as ones."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = list(iter_tensors([*args, *kwargs.values()]))
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or tensor.is_meta}
        if function.__name__ not in CROSS_DEVICE_FUNCTIONS:
            assert len(devices) <= 1, f"{function.__name__} got tensors on {devices}"
        if devices == {"meta"} and function.__name__ in ("item", "__float__"):
            return 1.0
        if devices == {"meta"} and function.__name__ == "cpu":
            return torch.ones(
                args[0].shape, dtype=args[0].dtype, requires_grad=args[0].requires_grad
            )
        return function(*args, **kwargs)


@pytest.fixture(autouse=True)
def meta_device(monkeypatch):
    get_device = device.get_device
    for module in list(sys.modules.values()):
        if vars(module).get("get_device") is get_device:
            monkeypatch.setattr(module, "get_device", lambda _: torch.device("meta"))
    with StrictDeviceMode():
        yield


def make_agent(agent_class, space, estimator="straight_through", settings=None, **terms):
    tables = {agent_class.__name__.lower(): settings or {}, "learning": LEARNING}
    hello = pb.Hello(
        terms=pb.Terms(
            bits=space.length,
            symbols=0 if space.is_bits else space.vocab_size,
            variable_length=space.variable_length,
            observation_size=2,
            view=pb.View(values=[0, 3]),
            **terms,
        ),
        settings=json.dumps(tables),
        estimator=f"ESTIMATOR_{estimator.upper()}",
    )
    agent = agent_class(hello, CodeAllowlist())
    assert agent.learner.device.type == "meta"
    return agent


def pack_zeros(*shape):
    return pack_floats(np.zeros((ROW_COUNT, *shape)))


def pack_zero_messages(space):
    return space.pack_messages(np.zeros((ROW_COUNT, space.length), np.uint8))


def make_context(space):
    flags = pack_flags(np.ones(ROW_COUNT, bool))
    return pb.Context(
        memory=pack_zeros(HIDDEN_SIZE), heard=pack_zero_messages(space), spoke=flags, fresh=flags
    )


def reload_state(learner_owner):
    assert not learner_owner.load_state_dict(learner_owner.state_dict(), False).fresh


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("estimator", ["straight_through", "exact", "reinforce"])
@pytest.mark.parametrize("memory", [0, HIDDEN_SIZE])
def test_observer_acts_learns_and_reloads_on_its_device(space, estimator, memory):
    agent = make_agent(Observer, space, estimator, {"relay": "flips"}, memory=memory)
    context = make_context(space)
    step_count = 2 if memory else 1
    for step in range(step_count):
        batch = pb.Batch(observations=pack_zeros(2), step=step, context=context)
        if not memory:
            batch.next_observations = pack_zeros(2)
        request = pb.ObserverFrame(act=pack_zeros(2), context=context, learn=batch)
        assert observer_service.handle_request(agent, request).learn.messages
    feedback = pb.Feedback(gradient=pack_zeros(*space.shape), losses=pack_zeros(), update=UPDATE)
    for _ in range(step_count):
        observer_service.handle_request(agent, pb.ObserverFrame(feedback=feedback))
    reload_state(agent)


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize(
    ("estimator", "memory"), [("straight_through", HIDDEN_SIZE), ("exact", 0), ("reinforce", 0)]
)
def test_explorer_acts_learns_and_reloads_on_its_device(space, estimator, memory):
    agent = make_agent(Explorer, space, estimator, actions=2, memory=memory)
    messages = pack_zero_messages(space)
    inputs = {"messages": messages, "views": pack_zeros(2), "update": UPDATE}
    context = make_context(space) if memory else pb.Context()
    targets = pb.PolicyLesson(
        **inputs,
        chances=pack_zeros(2),
        legal=pack_flags(np.ones((ROW_COUNT, 2), bool)),
        weights=pack_zeros(),
        context=context,
    )
    requests = [
        pb.ExplorerFrame(act=messages, views=pack_zeros(2), context=context, follow=targets)
    ]
    if not memory:
        transitions = pb.Lesson(
            **inputs,
            next_messages=messages,
            next_views=pack_zeros(2),
            actions=pack_actions(np.zeros(ROW_COUNT, int)),
            rewards=pack_zeros(),
            terminated=pack_flags(np.zeros(ROW_COUNT, bool)),
        )
        requests.append(pb.ExplorerFrame(learn=transitions))
    for request in requests:
        assert explorer_service.handle_request(agent, request).HasField("feedback")
        agent.apply_pending_updates()
    reload_state(agent)


def test_critics_learn_and_reload_on_their_device():
    settings = parse_settings({"critic.normalise": True, "learning.optimiser": "sgd"})
    team = Team("agent", ("agent_0",), make_vector_layout(1), ActionSpec((2,)))
    observations = ObservationBatch(np.ones((ROW_COUNT, 1), np.float32))
    sample = ReplaySample(
        observations=observations,
        next_observations=observations,
        choices=np.zeros((ROW_COUNT, 1), int),
        rewards=np.ones(ROW_COUNT, np.float32),
        terminated=np.zeros(ROW_COUNT, bool),
        step_counts=np.ones(ROW_COUNT),
        agent_steps=None,
        sender_observations=None,
        next_sender_observations=None,
    )
    q_critic = QCritic(settings, team, discount=0.5, seed=0)
    for _ in range(2):
        q_critic.update(q_critic.compute_outputs(observations), sample, UPDATE, curiosity=1)
    assert len(q_critic.select_actions(observations)) == ROW_COUNT
    value_critic = ValueCritic(settings, team, discount=0.5, seed=0)
    value_critic.update(value_critic.estimate_values(sample), sample.rewards, UPDATE)
    for critic in (q_critic, value_critic):
        assert critic.learner.device.type == "meta"
        reload_state(critic)
