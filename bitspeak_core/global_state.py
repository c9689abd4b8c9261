"""Context managers that restore the global state of the program that calls the API."""

import logging
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the state of the `random` module on exit."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@contextmanager
def preserve_environment() -> Iterator[None]:
    """Restore the environment variables on exit."""
    variables = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)


@contextmanager
def preserve_logger(name: str) -> Iterator[logging.Logger]:
    """Yield the logger `name`, and restore its level, handlers and propagation on exit."""
    logger = logging.getLogger(name)
    level = logger.level
    handlers = list(logger.handlers)
    propagate = logger.propagate
    try:
        yield logger
    finally:
        logger.setLevel(level)
        logger.handlers = handlers
        logger.propagate = propagate
