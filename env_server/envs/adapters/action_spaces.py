"""Converting an environment's action space, actions, labels and action masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from bitspeak_core.arrays import Bools
from bitspeak_core.errors import BadInput
from env_server.envs.actions import ActionSpec, check_action_count
from env_server.envs.base import NO_LABEL

ACTION_MASK_KEY = "action_mask"
LABEL_KEY = "answer"
CONTINUOUS_ACTIONS_ERROR = (
    "{env_name} has continuous actions, but an Explorer's actions are discrete. If an argument "
    "makes them discrete, set it with env_args. Otherwise wrap it so that it takes Discrete or "
    "MultiDiscrete actions, and pass the function that wraps it as --env file.py:name. For a "
    "Gymnasium environment, gymnasium.wrappers.DiscretizeAction does that"
)


def read_action_spec(space: Any, env_name: str) -> ActionSpec:
    """Return the spec of a Gymnasium action space. Raise BadInput if it is unsupported."""
    if isinstance(space, spaces.Discrete):
        branch_sizes = [int(space.n)]
        branch_starts = [int(space.start)]
    elif isinstance(space, spaces.MultiDiscrete):
        branch_sizes = space.nvec.ravel().tolist()
        branch_starts = space.start.ravel().tolist()
    elif isinstance(space, spaces.MultiBinary):
        branch_sizes = [2] * spaces.flatdim(space)
        branch_starts = [0] * spaces.flatdim(space)
    elif isinstance(space, spaces.Box):
        raise BadInput(CONTINUOUS_ACTIONS_ERROR.format(env_name=env_name))
    else:
        raise BadInput(
            f"{env_name} has {type(space).__name__} actions. "
            "Wrap it so that it takes Discrete, MultiDiscrete or MultiBinary actions"
        )
    action_spec = ActionSpec(tuple(branch_sizes), tuple(branch_starts))
    check_action_count(action_spec, env_name)
    return action_spec


def to_env_action(action: int, action_spec: ActionSpec, space: Any) -> Any:
    """Return the element of `space` that has the flat index `action`."""
    if not space.shape:
        return action + action_spec.branch_starts[0]
    choices = np.add(np.unravel_index(action, action_spec.branch_sizes), action_spec.branch_starts)
    return choices.astype(space.dtype).reshape(space.shape)


def read_label(info: Any, action_spec: ActionSpec) -> int:
    """Return the flat index of the correct action in `info`, or NO_LABEL if it has none.

    Raises:
        ValueError: if the label is not in the action space.
    """
    if not isinstance(info, Mapping) or info.get(LABEL_KEY) is None:
        return NO_LABEL
    label = np.ravel(info[LABEL_KEY])
    branch_count = len(action_spec.branch_sizes)
    is_numeric = label.dtype.kind in "biuf"
    if not is_numeric or len(label) != branch_count or (label % 1).any():
        raise ValueError(f"a label must be {branch_count} integers")
    choices = label.astype(int)[None] - action_spec.branch_starts
    return int(action_spec.ravel_choices(choices)[0])


def find_action_mask(observation: Any, info: Any) -> Any:
    """Return the mask in `observation` or `info`, as PettingZoo and Gymnasium store it, or None."""
    for container in (observation, info):
        if isinstance(container, Mapping) and container.get(ACTION_MASK_KEY) is not None:
            return container[ACTION_MASK_KEY]
    return None


def parse_action_mask(mask: Any, action_spec: ActionSpec, space: Any) -> Bools:
    """Return [logit_count] flags of the legal choices.

    `mask` is in the format of `space.sample(mask)`, or has one flag per choice.
    """
    values = _flatten_mask(mask)
    if isinstance(space, spaces.MultiBinary) and len(values) == len(action_spec.branch_sizes):
        # 0 and 1 force that value, and 2 allows both.
        return np.column_stack([values != 1, values != 0]).ravel()
    if len(values) != action_spec.logit_count or not ((values == 0) | (values == 1)).all():
        raise ValueError(
            f"its {ACTION_MASK_KEY} must hold a 0 or 1 for each of {action_spec.logit_count} "
            "choices"
        )
    return np.asarray(values == 1)


def _flatten_mask(mask: Any) -> Any:
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flatten_mask(branch_mask) for branch_mask in mask])
    return np.ravel(mask)
