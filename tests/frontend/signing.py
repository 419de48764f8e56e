import json
import time

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

KEY = ec.generate_private_key(ec.SECP256R1())
STRANGERS_KEY = ec.generate_private_key(ec.SECP256R1())
PEM = serialization.Encoding.PEM


def public_pem(key):
    return key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def signed(*permissions, key=KEY, algorithm="ES256", headers=None, **claims):
    """A token that lasts a day. A claim given as None is left out."""
    claims = {"permissions": list(permissions), "exp": int(time.time()) + 86400, **claims}
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, key, algorithm, headers)


def as_caller(*permissions, **options):
    return {"metadata": [("authorization", f"Bearer {signed(*permissions, **options)}")]}


def jwks(**keys):
    to_jwk = jwt.get_algorithm_by_name("ES256").to_jwk
    entries = [{**to_jwk(key.public_key(), as_dict=True), "kid": kid} for kid, key in keys.items()]
    return json.dumps({"keys": [{"kty": "unknown"}, *entries]}).encode()
