"""Starting the three services, checking their health, and restarting them."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from difflib import get_close_matches
from typing import Any, Literal, Self

from bitspeak_core.config.parsing import SETTING_FIELDS
from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.plugins.source_files import PICKLE_SUFFIX
from bitspeak_core.rpc.addresses import Address, TlsCredentials
from bitspeak_core.rpc.client import (
    SERVICE_PACKAGES,
    SERVICE_TITLES,
    is_reachable,
    wait_for_service,
)
from bitspeak_core.run_directory.layout import PathLike
from orchestrator.processes.children import ServiceProcess, get_log_path, launch_services
from orchestrator.processes.cores import claim_cores
from orchestrator.processes.endpoints import LOOPBACK, PrivateEndpoints

RECONNECT_TIMEOUT_SECONDS = 60  # for an external service that was reachable before
STATUS_TIMEOUT_SECONDS = 1.0
LOG_TAIL_LINES = 15
Purpose = Literal["training", "evaluation", "inspection"]
ALLOW_LIST_NAME = "allowed"
# The options of `Services` that a command accepts.
COMMAND_OPTIONS = {"env_server", "observer", "explorer", "tls", "allow"}


class Services:
    """An environment server, an Observer and an Explorer, for any number of consecutive runs.

    A service that is given an address is external. The others run as child processes for the
    duration of the `with` block. Pass one `Services` to several calls to start them only once.

    Args:
        env_server: the address of a running environment server, as HOST:PORT or unix:PATH.
        observer: the address of a running Observer.
        explorer: the address of a running Explorer.
        tls: the directory of the certificates, as `bitspeak.certs` writes it.
        allow: the user code that the child processes may load, each as `file.py:name`.
        one_core: on a machine with two cores, leave one free for a second `Services`.
        purpose: "evaluation" starts sooner, and trains after a delay. "inspection" starts only the
            environment server.
    """

    def __init__(
        self,
        *,
        env_server: str | None = None,
        observer: str | None = None,
        explorer: str | None = None,
        tls: PathLike | None = None,
        allow: Sequence[str] = (),
        one_core: bool = False,
        purpose: Purpose = "training",
    ) -> None:
        self._purpose = purpose
        self._roles = ["env"] if purpose == "inspection" else list(SERVICE_PACKAGES)
        self.tls = TlsCredentials.load(tls)
        addresses = {"env": env_server, "observer": observer, "explorer": explorer}
        self._external = {role: Address.parse(text) for role, text in addresses.items() if text}
        for address in self._external.values():
            address.select_tls(self.tls)  # raises if the address needs TLS and has none
        env_address = self._external.get("env")
        if env_address and not env_address.is_local and len(self._external) < len(addresses):
            raise BadInput(
                "an environment server on another machine cannot reach agents that start here. "
                "Serve them, and give --observer and --explorer too"
            )
        if isinstance(allow, str) or not all(isinstance(spec, str) for spec in allow):
            raise BadInput(
                f"allow must be a list of names such as 'file.py:factory', got {allow!r}. A class "
                "or function that your script defines needs no entry: pass it as env="
            )
        self._allow = list(allow)
        self._one_core = one_core
        self._children: dict[str, ServiceProcess] = {}
        self._child_options: dict[str, dict[str, Any]] = {}
        # By role: the offset in its log at which it last started, and up to which that was read.
        self._log_start_offsets: dict[str, int] = {}
        self._log_read_offsets: dict[str, int] = {}
        self._has_connected = False
        self._failed_roles: set[str] = set()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._exit_stack = stack
            self.endpoints = PrivateEndpoints()
            self.directory = self.endpoints.directory
            stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
            cores = {} if self._external else stack.enter_context(claim_cores(self._one_core))
            (self.directory / ALLOW_LIST_NAME).touch()
            self._child_options = {
                role: self._get_server_options(role) | {"core": cores.get(role)}
                for role in self._roles
                if role not in self._external
            }
            self._launch_children(list(self._child_options))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def get_tls(self, role: str) -> TlsCredentials | None:
        """Return the certificates of `role`'s service: the user's, or else any temporary ones."""
        if self.tls or "env" in self._external or role in self._external:
            return self.tls
        return self.endpoints.tls

    def _get_server_options(self, role: str) -> dict[str, Any]:
        """Return the arguments of `create_host` for a child process."""
        address = self.endpoints.get_address(role)
        env_address = self._external.get("env")
        if env_address and not env_address.is_socket:  # a server on a port connects only to ports
            address = LOOPBACK
        elif env_address and not address.is_socket and not self.tls:
            raise BadInput(
                f"the {SERVICE_TITLES[role]} cannot listen on a Unix socket in {self.directory}, "
                f"and env_server={env_address} has no certificates for a port. Set a shorter "
                "TMPDIR, or pass --tls on both sides"
            )
        tls = self.get_tls(role)
        return {
            "listen": str(address),
            "allow": self._allow,
            "allow_list": str(self.directory / ALLOW_LIST_NAME),
            "tls": str(tls.directory) if tls else None,
            "plaintext_roles": [] if self.tls else list(self._external),
        }

    def _launch_children(self, roles: list[str]) -> None:
        if not roles:
            return
        for role in roles:
            log_path = get_log_path(self.directory, role)
            log_path.touch()
            self._log_start_offsets[role] = log_path.stat().st_size
        options = {role: self._child_options[role] for role in roles}
        launcher = launch_services(options, self.directory, self._purpose == "training")
        self._children |= self._exit_stack.enter_context(launcher)

    def allow_code(self, specs: Iterable[str]) -> None:
        """Add `specs` to the code that the child processes may load."""
        with (self.directory / ALLOW_LIST_NAME).open("a", encoding="utf-8") as file:
            file.writelines(f"{spec}\n" for spec in specs)

    def wait_for_addresses(self, timeout: float) -> dict[str, Address]:
        """Return each role's address, once all the services are listening.

        Args:
            timeout: the seconds to wait for the first connection to an external service.
        """
        if self._has_connected:
            timeout = RECONNECT_TIMEOUT_SECONDS
        for role, address in self._external.items():
            grpc_error = wait_for_service(address, self.tls, timeout)
            if grpc_error:
                error_type = BitspeakError if self._has_connected else BadInput
                raise error_type(
                    f"no {SERVICE_TITLES[role]} answers at {address}. Start it with "
                    f"'bitspeak serve {role}', and check that both sides have the same --tls, or "
                    f"neither. gRPC says: {grpc_error}"
                )
        self._has_connected = True
        child_addresses = {role: child.wait_until_ready() for role, child in self._children.items()}
        return self._external | child_addresses

    def describe_processes(self) -> dict[str, dict[str, Any]]:
        """Return each role's `pid` and `address`, as run.json stores them. Either may be None."""
        processes: dict[str, dict[str, Any]] = {}
        for role, child in self._children.items():
            pid = child.wait_for_pid()
            processes[role] = {"pid": pid, "address": str(child.address) if child.address else None}
        for role, address in self._external.items():
            processes[role] = {"pid": None, "address": str(address)}
        return processes

    def get_health(self) -> dict[str, str]:
        """Return each role's state: `running`, `starting`, `silent` (unresponsive) or `dead`.

        It is for display. Unlike `find_failure`, it marks no service for a restart.
        """
        return {role: self._get_role_health(role) for role in self._roles}

    def _get_role_health(self, role: str) -> str:
        child = self._children.get(role)
        if child and child.exit_status is not None:
            return "dead"
        if child and child.address is None:
            return "starting"
        return "silent" if self._is_dead(role, STATUS_TIMEOUT_SECONDS) else "running"

    def find_failure(self, timeout: float) -> str | None:
        """Return a message for the first service that is dead, and mark it for `restart_dead`.

        A service is dead if it has exited, or does not pass a health check in `timeout` seconds.
        """
        for role in self._roles:
            if self._is_dead(role, timeout):
                self._failed_roles.add(role)
                return describe_lost_services([role])
        return None

    def _is_dead(self, role: str, timeout: float) -> bool:
        if role in self._external:
            return not is_reachable(self._external[role], self.tls, timeout)
        child = self._children[role]
        if child.exit_status is not None:
            return True
        if child.address is None:  # still starting
            return False
        return not is_reachable(child.address, self.get_tls(role), timeout)

    def restart_dead(self, timeout: float) -> dict[str, str]:
        """Restart each child process that is dead, and return the tail of its log, by role."""
        log_tails = {}
        for role, child in self._children.items():
            if role in self._failed_roles or self._is_dead(role, timeout):
                child.kill()
                child.wait_for_exit()
                log_tails[role] = self._format_log_tail(child)
        self._launch_children(list(log_tails))
        self._failed_roles.clear()
        return log_tails

    def _format_log_tail(self, child: ServiceProcess) -> str:
        output = self._read_log(child.role, self._log_start_offsets[child.role])
        lines = output.decode(errors="replace").splitlines()[-LOG_TAIL_LINES:]
        if child.error:
            lines.append(child.error)
        lines.append(f"(it exited with status {child.exit_status})")
        return "\n".join(lines)

    def read_new_output(self) -> Iterator[tuple[str, bytes]]:
        """Yield each child process's role, and its output since the last call."""
        for role in self._children:
            offset = self._log_read_offsets.get(role, 0)
            output = self._read_log(role, offset)
            self._log_read_offsets[role] = offset + len(output)
            yield role, output

    def _read_log(self, role: str, offset: int) -> bytes:
        with get_log_path(self.directory, role).open("rb") as log:
            log.seek(offset)
            return log.read()


class SharedServices:
    """Enters a context of services on first use, and keeps them until its own `with` block ends."""

    def __init__(self, services_context: AbstractContextManager[Services]) -> None:
        self._services_context = services_context
        self._exit_stack = ExitStack()
        self._services: Services | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Services:
        """Return the services, which the first call starts."""
        if self._services is None:
            self._services = self._exit_stack.enter_context(self._services_context)
        return self._services

    def stop(self) -> None:
        self._exit_stack.close()


def describe_lost_services(roles: Iterable[str]) -> str:
    """Return the cause of a recovery, for messages."""
    titles = " and the ".join(SERVICE_TITLES[role] for role in roles)
    return f"the {titles} died or stopped answering"


def get_services_context(
    services: Services | None, purpose: Purpose, /, **options: Any
) -> AbstractContextManager[Services]:
    """Return a context manager that yields `services`, or else starts `Services(**options)`.

    The options are validated now. No process starts until the context is entered.
    """
    unknown_options = options.keys() - COMMAND_OPTIONS
    if unknown_options:
        name = min(unknown_options)
        raise BadInput(f"this function has no option '{name}'. {_suggest_option(name)}")
    if services is None:
        return Services(**options, purpose=purpose)
    if any(value for name, value in options.items() if name != "allow"):
        raise BadInput("with services=, pass addresses and tls to Services, not to this function")
    # A pickled environment's file did not exist yet when the services started.
    services.allow_code(spec for spec in options.get("allow", ()) if f"{PICKLE_SUFFIX}:" in spec)
    return nullcontext(services)


def _suggest_option(name: str) -> str:
    if name in SETTING_FIELDS:
        return f"A setting goes in settings={{'{name}': ...}}"
    matches = get_close_matches(name, SETTING_FIELDS)
    return f"Did you mean '{matches[0]}'?" if matches else "See its help"


def list_external_roles(addresses: Mapping[str, Any]) -> list[str]:
    """Return the roles for which these options of `Services` give an address."""
    return [name.removesuffix("_server") for name, address in addresses.items() if address]
