"""Addresses that other users of this machine cannot use."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from bitspeak_core.rpc.addresses import MAX_SOCKET_PATH, Address, TlsCredentials
from bitspeak_core.rpc.client import SERVICE_PACKAGES

HAS_UNIX_SOCKETS = os.name == "posix"
SHORT_TEMPORARY_DIRECTORY = "/tmp"
LOOPBACK = Address("127.0.0.1", 0)


class PrivateEndpoints:
    """Unix sockets in a new directory that only this user can open.

    Where those are unavailable, the endpoints are loopback ports with mutual TLS.

    Attributes:
        directory: holds the sockets or the certificates. The caller removes it.
        tls: the temporary certificates, or None with Unix sockets.
    """

    def __init__(self) -> None:
        socket_directory = _create_socket_directory() if HAS_UNIX_SOCKETS else None
        self.directory = socket_directory or _create_directory(parent=None)
        self.tls: TlsCredentials | None = None
        if socket_directory is None:
            from bitspeak_core.rpc.certificates import write_certificates  # slow to import

            write_certificates(self.directory)
            self.tls = TlsCredentials.load(self.directory)

    def get_address(self, name: str) -> Address:
        """Return the address to listen on. `name` is no longer than the longest role."""
        return LOOPBACK if self.tls else Address(str(self.directory / name))


def _create_directory(parent: str | None) -> Path:
    return Path(tempfile.mkdtemp(prefix="bitspeak-", dir=parent))


def _create_socket_directory() -> Path | None:
    """Return a new directory whose path leaves room for a socket's name, if there can be one."""
    longest_name = max(SERVICE_PACKAGES, key=len)
    for parent in (tempfile.gettempdir(), SHORT_TEMPORARY_DIRECTORY):
        with suppress(OSError):
            directory = _create_directory(parent)
            if len(os.fsencode(directory / longest_name)) <= MAX_SOCKET_PATH:
                return directory
            directory.rmdir()
    return None
