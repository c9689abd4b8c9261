"""The TLS configuration of a sweep's local Dask cluster."""

import ssl

from orchestrator.sweeps.security import LocalSecurity


def test_local_security_requires_certificates_and_ignores_unexpected_eof():
    security = LocalSecurity.temporary()
    listen_arguments = security.get_listen_args("scheduler")
    connection_arguments = security.get_connection_args("worker")
    for arguments in (listen_arguments, connection_arguments):
        assert arguments["ssl_context"].verify_mode == ssl.CERT_REQUIRED
        assert arguments["ssl_context"].options & ssl.OP_IGNORE_UNEXPECTED_EOF
