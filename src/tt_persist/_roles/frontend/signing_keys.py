"""The public keys that bearer tokens are checked against."""

import json
import re
from typing import Any, NamedTuple

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from tt_persist._roles.frontend.access import AccessError, read_file
from tt_persist._roles.frontend.key_url import KeysUnavailable, describe_source, fetch

_PEM_BLOCK = re.compile(
    rb"-----BEGIN (CERTIFICATE|(?:RSA )?PUBLIC KEY)-----.*?-----END \1-----", re.DOTALL
)
_CURVE_ALGORITHMS = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class SigningKey(NamedTuple):
    """A public key, with its JWKS key ID if it has one, and the algorithms that it may verify."""

    id: str | None
    key: Any
    algorithms: list[str]


def load_keys(source: str) -> list[SigningKey]:
    """Read a PEM file, a JWKS file or a JWKS URL. The call blocks.

    It raises `KeysUnavailable` if a URL gives no JWKS or an existing file cannot be read, and
    otherwise `AccessError` if the source holds no key to trust.
    """
    shown, is_url = describe_source(source), "://" in source
    data = fetch(source) if is_url else _read(source)
    try:
        is_pem = not is_url and b"-----BEGIN" in data
        keys = _from_pem(data) if is_pem else _from_jwks(json.loads(data))
    except (ValueError, TypeError, KeyError, RecursionError, UnsupportedAlgorithm) as error:
        if is_url:  # Such as the error page of a proxy.
            raise KeysUnavailable(f"The answer from {shown} is not a JWKS.") from error
        raise AccessError(f"The JWT keys {shown} are neither valid PEM nor a JWKS.") from error
    if usable := [key for key in keys if key.algorithms]:
        return usable
    raise AccessError(f"The JWT keys {shown} hold no RSA, ECDSA or EdDSA public key for signing.")


def _read(path: str) -> bytes:
    try:
        return read_file(path, "JWT keys")
    except AccessError as error:
        message = str(error).replace(path, describe_source(path))
        is_gone = isinstance(error.__cause__, FileNotFoundError)
        raise (AccessError if is_gone else KeysUnavailable)(message) from None


def _from_pem(data: bytes) -> list[SigningKey]:
    keys = [
        x509.load_pem_x509_certificate(block[0]).public_key()
        if block[1] == b"CERTIFICATE"
        else load_pem_public_key(block[0])
        for block in _PEM_BLOCK.finditer(data)
    ]
    return [SigningKey(None, key, _algorithms(key)) for key in keys]


def _from_jwks(document: Any) -> list[SigningKey]:
    if document == {} or document["keys"] is None:
        return []  # Go writes an empty list as null, or leaves it out.
    keys = []
    for entry in document["keys"]:
        try:
            parsed = jwt.PyJWK(dict(entry))
        except (jwt.PyJWTError, KeyError, NotImplementedError):
            continue  # Providers publish their encryption keys in the same set.
        if entry.get("use", "sig") == "sig":
            allowed = [name for name in _algorithms(parsed.key) if entry.get("alg", name) == name]
            keys.append(SigningKey(parsed.key_id, parsed.key, allowed))
    return keys


def _algorithms(key: object) -> list[str]:
    """List the key's algorithms. A token does not choose, so it cannot ask for "none" or HMAC."""
    if isinstance(key, rsa.RSAPublicKey):
        return ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVE_ALGORITHMS:
        return [_CURVE_ALGORITHMS[key.curve.name]]
    if isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
        return ["EdDSA"]
    return []
