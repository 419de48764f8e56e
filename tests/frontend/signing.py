import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

KEY = ec.generate_private_key(ec.SECP256R1())
PEM = serialization.Encoding.PEM


def public_pem(key):
    return key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def signed(*permissions, key=KEY, algorithm="ES256", headers=None, **claims):
    return jwt.encode({"permissions": list(permissions), **claims}, key, algorithm, headers)
