"""The settings that say who may connect: TLS, mutual TLS and bearer tokens."""

import codecs
import ssl
from dataclasses import dataclass, field
from pathlib import Path


class AccessError(ValueError):
    """The access settings cannot be used. The message is for the operator."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    """The settings with which a `Server` encrypts its connections and authenticates its callers.

    With nothing set, the frontend speaks plain text and lets every caller do everything.
    """

    tls_cert: Path | None = None
    """The server's PEM certificate, followed by any intermediates."""
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    """A PEM file of authorities. Each client must then show a certificate from one of them."""
    jwt_keys: str | None = field(default=None, repr=False)
    """A PEM file, JWKS file or JWKS URL. Each call then needs a token signed by one of its keys."""
    jwt_audience: str | None = None
    """The name that a token's `aud` must hold. Without it, a token with an `aud` is refused."""
    jwt_issuer: str | None = None
    jwt_permissions_claim: str | None = None
    """The claim that lists a token's `namespace:role` entries, if it is not `permissions`."""
    behind_tls_proxy: bool = False
    """Whether a proxy ends TLS and is the only way to the ports, so tokens may be in plain text."""

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise AccessError("TLS needs both a certificate and its private key.")
        if self.tls_client_ca is not None and self.tls_cert is None:
            raise AccessError("Mutual TLS needs the server's own certificate and private key.")
        if self.jwt_keys == "":
            raise AccessError("The name of the JWT keys is empty: give a file or a URL.")
        if self.jwt_keys is None and (
            self.jwt_audience or self.jwt_issuer or self.jwt_permissions_claim
        ):
            raise AccessError("A JWT audience, issuer or claim needs the keys that sign tokens.")

    @property
    def encrypts(self) -> bool:
        return self.tls_cert is not None

    @property
    def authenticates(self) -> bool:
        """Say whether a caller who can reach the port must also prove who it is."""
        return self.tls_client_ca is not None or self.jwt_keys is not None

    @property
    def exposes_tokens(self) -> bool:
        """Say whether someone on the clients' network could read their tokens."""
        return self.jwt_keys is not None and not (self.encrypts or self.behind_tls_proxy)

    def ssl_context(self) -> ssl.SSLContext | None:
        """Make the TLS settings for one listener, if there are any. Raises `AccessError`."""
        if self.tls_cert is None or self.tls_key is None:
            return None
        _trust(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.tls_cert, "TLS certificate")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if b"ENCRYPTED" in read_file(self.tls_key, "TLS key"):
            raise AccessError(f"The TLS key {self.tls_key} has a passphrase: remove it first.")
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key)
        except ssl.SSLError as error:
            problem = (
                f"does not belong to the certificate {self.tls_cert} ({error.reason})"
                if error.reason
                else "holds no PEM private key"
            )
            raise AccessError(f"The TLS key {self.tls_key} {problem}.") from error
        if self.tls_client_ca is not None:
            _trust(context, self.tls_client_ca, "TLS client CA")
            context.verify_mode = ssl.CERT_REQUIRED
            # Otherwise OpenSSL trusts an intermediate authority only along with its root.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def read_file(path: Path | str, name: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise AccessError(f"Cannot read the {name} {path}: {error.strerror}.") from error


def _trust(context: ssl.SSLContext, path: Path, name: str) -> None:
    read_file(path, name)
    try:
        context.load_verify_locations(cafile=path)
    except ssl.SSLError as error:
        raise AccessError(f"The {name} {path} holds no valid PEM certificate.") from error
