"""Mutual TLS between hosts, from the secret that they share through the database.

Every process derives the same certificate authority from the secret, and has it certify a key of
the process's own. So a handshake succeeds only between two readers of the database, and neither
the secret nor the authority's key is ever sent.
"""

import contextlib
import datetime
import os
import secrets
import ssl
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_HOST_NAME = "host.tt-persist.invalid"
_AUTHORITY = x509.Name.from_rfc4514_string("CN=tt-persist cluster")
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
# RFC 5280's date for no expiry. Whether two hosts can talk must not depend on their clocks.
_VALID_FROM = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_VALID_UNTIL = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC)


@dataclass(frozen=True, slots=True)
class PeerTls:
    """A host's certificate and key, and the authority that it trusts in its peers', as PEM."""

    certificate: bytes
    private_key: bytes = field(repr=False)
    trusted: bytes
    server_name: str
    """The name that every host's certificate must hold, since hosts dial addresses."""


def tls_from_secret(secret: bytes) -> PeerTls:
    """Return a new identity that every holder of this secret trusts."""
    authority_key = _derive_key(secret)
    key = ec.generate_private_key(ec.SECP256R1())
    authority = _draft(_AUTHORITY, authority_key).add_extension(
        x509.BasicConstraints(ca=True, path_length=0), critical=True
    )
    certificate = _draft(x509.Name.from_rfc4514_string(f"CN={_HOST_NAME}"), key).add_extension(
        x509.SubjectAlternativeName([x509.DNSName(_HOST_NAME)]), critical=False
    )
    pem = serialization.Encoding.PEM
    return PeerTls(
        certificate=certificate.sign(authority_key, hashes.SHA256()).public_bytes(pem),
        private_key=key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
        trusted=authority.sign(authority_key, hashes.SHA256()).public_bytes(pem),
        server_name=_HOST_NAME,
    )


def tls_from_files(certificate: bytes, private_key: bytes, trusted: bytes) -> PeerTls:
    """Return an identity that the operator's own authority issued, or raise `ValueError`."""
    x509.load_pem_x509_certificates(trusted)
    for extension in x509.load_pem_x509_certificate(certificate).extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            for name in extension.value:
                if isinstance(name, x509.DNSName | x509.IPAddress):
                    server_name = str(name.value).replace("*", "peer")
                    return PeerTls(certificate, private_key, trusted, server_name)
    raise ValueError("the certificate has no DNS name or IP address among its alternative names")


def listening_context(own: PeerTls, callers: PeerTls) -> ssl.SSLContext:
    """Return the context of a host that shows `own`, and admits whom `callers` trusts."""
    context = _context(ssl.PROTOCOL_TLS_SERVER, own, callers.trusted)
    context.num_tickets = 0  # No caller resumes a session.
    return context


def calling_context(own: PeerTls, hosts: PeerTls) -> ssl.SSLContext:
    """Return the context of a caller that shows `own`, and calls whom `hosts` trusts."""
    return _context(ssl.PROTOCOL_TLS_CLIENT, own, hosts.trusted)


def _context(protocol: int, own: PeerTls, trusted: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    # What is trusted may be an intermediate authority, or the one certificate that hosts share.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # `ssl` takes PEM only as ASCII, and a bundle's comments may hold other text.
    context.load_verify_locations(cadata=trusted.decode("ascii", errors="ignore"))
    # `ssl` loads a key only from a file, so it is locked with a password that is never stored.
    password = secrets.token_hex().encode()
    locked_key = serialization.load_pem_private_key(own.private_key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with _scratch_file() as path:
        path.write_bytes(locked_key + own.certificate)
        context.load_cert_chain(path, password=password)
    return context


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    """Give a private path, in memory where that is possible, as a disk may be read-only."""
    # A Python that was built for an old glibc, as conda's and many of uv's are, lacks the function.
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("peer-tls")) as file:
            yield Path(f"/proc/self/fd/{file.fileno()}")
    else:
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory, "peer-tls")


def _derive_key(secret: bytes) -> ec.EllipticCurvePrivateKey:
    # As in FIPS 186, 64 extra bits leave no usable bias after the reduction.
    derived = HKDF(hashes.SHA256(), 40, salt=None, info=b"tt-persist peer authority").derive(secret)
    return ec.derive_private_key(int.from_bytes(derived) % (_P256_ORDER - 1) + 1, ec.SECP256R1())


def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_AUTHORITY)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
    )
