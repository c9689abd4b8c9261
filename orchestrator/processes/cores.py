"""Assigning CPU cores to the services, on a machine that has exactly two.

Linux tends to wake a service on the core of the one that called it, although the caller is still
working. With a core for the environment server and one for the agents, a tick is a quarter
shorter. Two runs at once gain as much from a core each. With more cores, the scheduler is left
to find an idle one.
"""

import itertools
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def claim_cores(one_core: bool = False) -> Iterator[dict[str, int]]:
    """Yield each role's core, or {} if the scheduler is to choose.

    No two environment servers get the same core, since a slow environment needs all of it. The
    claim is the name of an abstract socket, which leaves no file and ends with this process.

    Args:
        one_core: put the agents on the environment server's core, and leave the other free.
    """
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) == 2:
        cores = sorted(os.sched_getaffinity(0))
        for server_core, other_core in itertools.permutations(cores):
            with socket.socket(socket.AF_UNIX) as claim:
                try:
                    claim.bind(f"\0bitspeak-core-{server_core}")
                except OSError:
                    continue
                agent_core = server_core if one_core else other_core
                yield {"env": server_core, "observer": agent_core, "explorer": agent_core}
                return
    yield {}
