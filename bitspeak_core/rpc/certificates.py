"""Creation of a private certificate authority, and of the one certificate that its peers share."""

import datetime
import os
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from bitspeak_core.rpc.addresses import TLS_FILES, TLS_NAME

VALIDITY_PERIOD = datetime.timedelta(days=825)
MAX_CLOCK_SKEW = datetime.timedelta(days=1)
CA_NAME = f"{TLS_NAME} authority"
PEM = serialization.Encoding.PEM


def write_certificates(directory: Path) -> datetime.date:
    """Write TLS_FILES into `directory`, and return the date on which they expire.

    The authority's key is discarded, so it signs no other certificate.
    """
    ca_key = ec.generate_private_key(ec.SECP256R1())
    peer_key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)

    ca_builder = _create_builder(CA_NAME, ca_key, now, is_ca=True)
    key_usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    peer_builder = (
        _create_builder(TLS_NAME, peer_key, now, is_ca=False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(TLS_NAME)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(key_usages), critical=False)
    )
    contents = [
        ca_builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM),
        peer_builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM),
        peer_key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    ]
    for name, data in zip(TLS_FILES, contents, strict=True):
        with open(directory / name, "xb", opener=_open_private_file) as file:
            file.write(data)
    return (now + VALIDITY_PERIOD).date()


def _create_builder(
    common_name: str, key: ec.EllipticCurvePrivateKey, now: datetime.datetime, is_ca: bool
) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(
        issuer_name=_create_name(CA_NAME),
        subject_name=_create_name(common_name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - MAX_CLOCK_SKEW,
        not_valid_after=now + VALIDITY_PERIOD,
    )
    return builder.add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)


def _create_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
