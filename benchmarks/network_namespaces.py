"""Train over TLS, with each process in a separate network namespace. Needs root and iproute2."""

import os
import subprocess
import sys
from contextlib import ExitStack

from benchmarks.common import create_temporary_directory, print_row
from tests.helpers.commands import BITSPEAK_EXECUTABLE, assert_same_run, run_command, start_service

IP_ADDRESSES = {
    "orchestrator": "192.0.2.1",
    "env": "192.0.2.2",
    "observer": "192.0.2.3",
    "explorer": "192.0.2.4",
}
PORT = 50051
ADDRESS_FLAGS = {"env": "--env-server", "observer": "--observer", "explorer": "--explorer"}
TRAIN_ARGUMENTS = ("train", "--no-report", "--ticks=300", "--fault=flip:0.05")

# Prints whether a service is reachable with a client certificate, and without one.
CLIENT_SCRIPT = """
import sys
from dataclasses import replace

from bitspeak_core.rpc.addresses import Address, TlsCredentials
from bitspeak_core.rpc.client import is_reachable

address = Address.parse(sys.argv[1])
credentials = TlsCredentials.load(sys.argv[2])
for tls in (credentials, replace(credentials, certificate=None, key=None)):
    print(is_reachable(address, tls, timeout=5))
"""


def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def get_namespace(host):
    return f"bitspeak-{os.getpid()}-{host}"


def build_host_command(host, program=BITSPEAK_EXECUTABLE):
    """Return the command that runs `program` in the namespace of `host`."""
    return ["ip", "netns", "exec", get_namespace(host), program]


def create_network(exit_stack):
    """Create a namespace for each host, and a bridge between them. `exit_stack` deletes them."""
    for host in ("switch", *IP_ADDRESSES):
        run_ip(f"netns add {get_namespace(host)}")
        exit_stack.callback(run_ip, f"netns delete {get_namespace(host)}")
    add_link = f"-n {get_namespace('switch')} link add"
    run_ip(f"{add_link} name hub up type bridge")
    for index, (host, ip_address) in enumerate(IP_ADDRESSES.items(), start=1):
        namespace = get_namespace(host)
        run_ip(f"{add_link} port{index} up master hub type veth peer eth0 netns {namespace}")
        run_ip(f"-n {namespace} address add {ip_address}/24 dev eth0")
        run_ip(f"-n {namespace} link set eth0 up")


def main():
    with create_temporary_directory() as directory, ExitStack() as exit_stack:
        create_network(exit_stack)
        tls_directory = directory / "certs"
        run_command("certs", tls_directory)
        tls_flag = f"--tls={tls_directory}"

        address_flags = []
        for role, flag in ADDRESS_FLAGS.items():
            (directory / role).mkdir()
            service = exit_stack.enter_context(
                start_service(
                    "serve",
                    role,
                    f"--listen={IP_ADDRESSES[role]}:{PORT}",
                    tls_flag,
                    program=build_host_command(role),
                    cwd=directory / role,
                )
            )
            address_flags.append(f"{flag}={service.address}")

        remote_run = directory / "remote"
        local_run = directory / "local"
        train_command = [*build_host_command("orchestrator"), *TRAIN_ARGUMENTS, *address_flags]
        subprocess.run(
            [*train_command, tls_flag, "--out", remote_run], check=True, capture_output=True
        )
        run_command(*TRAIN_ARGUMENTS, "--out", local_run)
        assert_same_run(remote_run, local_run)

        python = build_host_command("orchestrator", sys.executable)
        observer_address = f"{IP_ADDRESSES['observer']}:{PORT}"
        output = subprocess.check_output(
            [*python, "-c", CLIENT_SCRIPT, observer_address, tls_directory]
        )
        assert output.split() == [b"True", b"False"]
        print_row(
            "Four network namespaces, over TLS",
            "identical run; a client with no certificate is refused",
        )


if __name__ == "__main__":
    main()
