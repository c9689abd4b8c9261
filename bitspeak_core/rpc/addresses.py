"""Service addresses, TLS credentials, and the gRPC channels that use them."""

import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import grpc

from bitspeak_core.errors import BadInput

MAX_GRPC_MESSAGE_BYTES = 2**28
MAX_SOCKET_PATH = 103  # in bytes, on macOS. Linux allows 107
MAX_PORT = 65535
# gRPC would read these host names as the scheme of another kind of address.
GRPC_SCHEMES = ("unix-abstract", "dns", "vsock")
# Peers trust one private certificate authority rather than host names, so all share this name.
TLS_NAME = "bitspeak"
TLS_FILES = ("ca.pem", "cert.pem", "key.pem")

GRPC_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", MAX_GRPC_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_GRPC_MESSAGE_BYTES),
]


@dataclass(frozen=True)
class Address:
    """A TCP address `HOST:PORT`, or a Unix socket `unix:PATH`, whose `port` is None."""

    host_or_path: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Address:
        """Return the address in `text`, with a socket path made absolute, or raise BadInput."""
        text = text.strip()
        if text.startswith("unix:") and text != "unix:":
            path = str(Path(re.sub(r"^unix:(//)?", "", text)).absolute())
            byte_count = len(path.encode())
            if byte_count > MAX_SOCKET_PATH:
                raise BadInput(
                    f"a socket path must be at most {MAX_SOCKET_PATH} bytes, "
                    f"got {byte_count}: {path}"
                )
            return cls(path)
        match = re.fullmatch(r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w.-]+):(?P<port>[0-9]{1,5})", text)
        if not match or int(match["port"]) > MAX_PORT or match["host"] in GRPC_SCHEMES:
            raise BadInput(f"'{text}' is not an address. Write HOST:PORT or unix:PATH")
        return cls(match["host"], int(match["port"]))

    def __str__(self) -> str:
        return f"unix:{self.host_or_path}" if self.is_socket else f"{self.host_or_path}:{self.port}"

    @property
    def target(self) -> str:
        """The address as a gRPC target. That is a URI, so a path's `%`, `#` and `?` are quoted."""
        return f"unix:{quote(self.host_or_path)}" if self.is_socket else str(self)

    @property
    def is_socket(self) -> bool:
        return self.port is None

    @property
    def is_local(self) -> bool:
        """Whether this is a Unix socket or a loopback address."""
        if self.is_socket or self.host_or_path.lower() == "localhost":
            return True
        try:
            return ipaddress.ip_address(self.host_or_path.strip("[]")).is_loopback
        except ValueError:
            return False

    def select_tls(self, tls: TlsCredentials | None) -> TlsCredentials | None:
        """Return the credentials to use at this address: `tls`, or None for a Unix socket.

        Raises:
            BadInput: if `tls` is None and the address is not local.
        """
        if tls is None and not self.is_local:
            raise BadInput(
                f"{self} is not a loopback address, so it needs mutual TLS. "
                "Create certificates with 'bitspeak certs DIR', and pass --tls DIR on both sides"
            )
        return None if self.is_socket else tls


@dataclass(frozen=True, repr=False)
class TlsCredentials:
    """The contents of TLS_FILES in `directory`. It has no repr, which would show the key."""

    directory: Path
    ca_certificate: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def load(cls, directory: str | os.PathLike[str] | None) -> TlsCredentials | None:
        """Return the credentials in `directory`, or None if `directory` is None."""
        if directory is None:
            return None
        path = Path(directory).absolute()
        try:
            ca_certificate, certificate, key = ((path / name).read_bytes() for name in TLS_FILES)
        except OSError as error:
            raise BadInput(
                f"cannot read {error.filename}. "
                f"Create certificates with 'bitspeak certs {directory}'"
            ) from None
        return cls(path, ca_certificate, certificate, key)


def open_channel(address: Address, tls: TlsCredentials | None = None) -> grpc.Channel:
    """Return a gRPC channel to `address`, which connects on first use."""
    options = [
        *GRPC_OPTIONS,
        # A shared subchannel would keep its reconnection backoff after a service has restarted.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
    ]
    tls = address.select_tls(tls)
    if tls is None:
        return grpc.insecure_channel(address.target, options)
    credentials = grpc.ssl_channel_credentials(tls.ca_certificate, tls.key, tls.certificate)
    options.append(("grpc.ssl_target_name_override", TLS_NAME))
    return grpc.secure_channel(address.target, credentials, options)
