"""The time of a tick, as one setting at a time changes."""

import asyncio
import selectors
import threading
import time
from contextlib import ExitStack, contextmanager

import bitspeak
from benchmarks.common import measure_tick_rate, print_row, run_parts
from examples.harbour import Harbour

DELAY_SECONDS = 0.001
TICK_COUNT = 200
SLOW_ENV = "benchmarks/tick_scaling.py:SlowHarbour"
SEQUENTIAL_DQN = {"worlds.processes": 1, "learning.method": "dqn"}
UNLABELLED_KEYS = ("ticks", *SEQUENTIAL_DQN)
CASES = [
    {},
    {"bits": 1},
    {"bits": 256},
    {"worlds.count": 1},
    {"worlds.count": 4096},
    {"observer.hidden": [512, 512], "critic.hidden": [512, 512]},
    {"env": "simple_tag"},
    {"preset": "paper", "ticks": 2000},
    {"env": SLOW_ENV} | SEQUENTIAL_DQN,
]


class SlowHarbour(Harbour):
    def step(self, actions):
        time.sleep(DELAY_SECONDS)
        return super().step(actions)


@contextmanager
def start_delay_proxy(address):
    """Yield the address of a proxy to the Unix socket `address`. It delays both directions."""

    async def forward_bytes(reader, writer):
        while data := await reader.read(2**20):
            loop.call_later(DELAY_SECONDS, writer.write, data)
        loop.call_later(DELAY_SECONDS, writer.close)

    async def handle_connection(client_reader, client_writer):
        service_reader, service_writer = await asyncio.open_unix_connection(address.host_or_path)
        await asyncio.gather(
            forward_bytes(client_reader, service_writer),
            forward_bytes(service_reader, client_writer),
            return_exceptions=True,
        )

    # epoll would round each timeout up to whole milliseconds.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    server = loop.run_until_complete(asyncio.start_server(handle_connection, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    loop.call_soon_threadsafe(server.close)


def measure_ticks(directory):
    with bitspeak.Services(allow=[SLOW_ENV]) as services, ExitStack() as exit_stack:
        measure_tick_rate(services, directory, {"ticks": 20})  # warm-up
        for settings in CASES:
            label = ", ".join(
                f"`{key}={value}`" for key, value in settings.items() if key not in UNLABELLED_KEYS
            )
            tick_rate = measure_tick_rate(services, directory, {"ticks": TICK_COUNT} | settings)
            print_row(label or "None", f"{1000 / tick_rate:.1f}")

        addresses = services.wait_for_addresses(10)
        tick_rate = measure_tick_rate(
            None,
            directory,
            {"ticks": TICK_COUNT},
            env_server=str(addresses["env"]),
            observer=exit_stack.enter_context(start_delay_proxy(addresses["observer"])),
            explorer=exit_stack.enter_context(start_delay_proxy(addresses["explorer"])),
        )
        print_row("1 ms of latency each way, to each agent", f"{1000 / tick_rate:.1f}")


if __name__ == "__main__":
    run_parts(ticks=measure_ticks)
