"""The global random number generators of Python, NumPy and torch.

Modules draw their initial weights from them, and many environments use them.
"""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# Held from seeding until the last draw, since a service runs each stream in its own thread.
GLOBAL_RNG_LOCK = threading.RLock()


def seed_global_rngs(seed: int) -> None:
    """Seed Python's and NumPy's global generators, and torch's if torch is already imported."""
    # A process that only steps environments starts faster without importing torch.
    torch = sys.modules.get("torch")
    if torch:
        torch.default_generator.manual_seed(seed)
    random.seed(seed)
    # With the same seed, NumPy would draw the same sequence as torch.
    np.random.seed(~seed % 2**32)  # noqa: NPY002


@contextmanager
def use_global_rngs(seed: int, device: Any = None) -> Iterator[None]:
    """Return a context in which this thread has the global generators, seeded with `seed`.

    Args:
        seed: a stream derives it from its own state, so other streams do not affect its draws.
        device: a torch device whose generator is seeded too.
    """
    with GLOBAL_RNG_LOCK:
        seed_global_rngs(seed)
        if device is not None and device.type != "cpu":
            sys.modules["torch"].manual_seed(seed)
        yield
