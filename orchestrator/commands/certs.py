"""`bitspeak certs`: create certificates for mutual TLS."""

from typing import Any

from bitspeak_core.rpc.certificates import write_certificates
from bitspeak_core.run_directory.layout import PathLike
from bitspeak_core.run_directory.outputs import create_output_directory


def certs(folder: PathLike) -> dict[str, Any]:
    """Write the certificates for mutual TLS that `--tls` reads.

    The certificate authority's private key is discarded, so it can sign no other certificate.

    Args:
        folder: a new or empty output directory.

    Returns:
        A dict with `folder`, that directory's path, and `expires`, the expiry in ISO 8601.
    """
    path = create_output_directory(folder)
    return {"folder": str(path), "expires": write_certificates(path).isoformat()}
