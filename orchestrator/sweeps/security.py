"""TLS for the local Dask cluster, with a temporary certificate."""

import ssl
from typing import Any

from distributed import Security


class LocalSecurity(Security):
    """Dask's TLS configuration, made to tolerate a connection that ends without `close_notify`.

    Dask closes its connections that way. OpenSSL would answer with an alert, and if that cannot be
    sent, its error also fails the thread's next reads on other connections. About one start in ten
    then loses a worker. Dask's frames carry their length, so truncation is still detected.
    """

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _ignore_unexpected_eof(Security.get_connection_args(self, role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _ignore_unexpected_eof(Security.get_listen_args(self, role))


def _ignore_unexpected_eof(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].options |= ssl.OP_IGNORE_UNEXPECTED_EOF
    return arguments
