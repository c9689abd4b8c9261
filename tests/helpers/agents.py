"""An agent with weights that a reader can follow by hand, outside any service."""

import json

import numpy as np

from bitspeak_core.plugins.loading import CodeAllowlist
from protos import agents_pb2 as pb


def make_linear_agent(kind, terms, weight, settings, **hello):
    """It has no hidden layer and no bias to start with, and learns by plain SGD."""
    tables = {kind.__name__.lower(): {"hidden": []} | settings, "learning": {"optimiser": "sgd"}}
    agent = kind(pb.Hello(terms=terms, settings=json.dumps(tables), **hello), CodeAllowlist())
    state = agent.state_dict()
    for copy in ("weights", "target"):
        for name, array in state[copy].items():
            array[...] = weight if name.endswith("weight") else 0
    return agent


def get_first_layer_weight(agent, copy="weights"):
    return np.array(agent.state_dict()[copy]["layers.0.weight"])
