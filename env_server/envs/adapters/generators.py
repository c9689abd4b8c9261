"""Random generators that an environment holds itself, and that its `reset` may not reseed."""

import pickle
import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from bitspeak_core.seeding import derive_seed
from env_server.envs.adapters.attributes import find_attributes


def find_generators(env: Any) -> dict[str, Any]:
    """Return the NumPy, Python and torch generators that `env` references, by path."""
    return find_attributes(env, _is_generator)


def _is_generator(value: Any) -> bool:
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return not isinstance(value, random.SystemRandom)
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Generator)


def get_generator_state(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(generator)
    return bytes(generator.get_state().numpy())


def seed_generators(generators: Mapping[str, Any], seed: int) -> None:
    """Seed each generator in place, with its own stream derived from `seed` and its path."""
    for path, generator in generators.items():
        derived_seed = derive_seed(seed, path) % 2**32
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(derived_seed).state
        elif isinstance(generator, np.random.RandomState | random.Random):
            generator.seed(derived_seed)
        else:
            generator.manual_seed(derived_seed)
