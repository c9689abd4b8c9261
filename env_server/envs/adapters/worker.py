"""The program of an `EnvWorker` process.

It reads pickled requests from standard input, and writes pickled replies to standard output. The
first request holds the arguments of `make_env_factory`. Each later one is a tuple
`(vector_env_id, method, *arguments)`, where `method` is "make" or a method of the vector
environment. "close" has no reply.
"""

import os
import pickle
import queue
import sys
import threading
from contextlib import suppress
from typing import Any, BinaryIO

from bitspeak_core.errors import BitspeakError
from env_server.envs.adapters.subprocess_vector_env import call_env_method
from env_server.envs.base import VectorEnv
from env_server.envs.registry import make_env_factory

STDIN_DESCRIPTOR = 0
STDOUT_DESCRIPTOR = 1


def read_requests(pipe: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """Queue requests until the pipe closes, and then exit the process.

    It runs in a thread, so that the process ends with its parent even while an environment hangs.
    """
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def main() -> None:
    request_pipe = os.fdopen(os.dup(STDIN_DESCRIPTOR), "rb")
    reply_pipe = os.fdopen(os.dup(STDOUT_DESCRIPTOR), "wb")
    # The environment's code must not use the pipes. What it prints goes to the server's log.
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN_DESCRIPTOR)
    os.dup2(sys.stderr.fileno(), STDOUT_DESCRIPTOR)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=read_requests, args=(request_pipe, requests), daemon=True).start()

    make_envs = make_env_factory(*requests.get())
    shards: dict[int, VectorEnv] = {}
    while True:
        vector_env_id, method, *arguments = requests.get()
        if method == "close":
            with suppress(BitspeakError, KeyError):  # the server's shard raises the same error
                shards.pop(vector_env_id).close()
            continue
        reply: Any = None
        try:
            if method == "make":
                shards[vector_env_id] = make_envs(*arguments)
            else:
                reply = call_env_method(shards[vector_env_id], method, arguments)
        except BitspeakError as error:
            reply = error
        pickle.dump(reply, reply_pipe)
        reply_pipe.flush()


if __name__ == "__main__":
    main()
