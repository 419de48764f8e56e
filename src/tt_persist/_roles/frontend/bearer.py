"""Authentication by JWT bearer tokens."""

import time
from typing import Any

import jwt

from tt_persist._api.errors import Unauthenticated
from tt_persist._roles.frontend.access import Access
from tt_persist._roles.frontend.permissions import Permissions
from tt_persist._roles.frontend.signing_keys import SigningKey
from tt_persist._roles.frontend.trusted_keys import TrustedKeys

_CLOCK_SKEW_SECONDS = 5
_MAX_CACHED_TOKENS = 4096


class BearerTokens:
    """Verifies tokens, and caches each good one until it expires or the keys are read again."""

    def __init__(self, access: Access) -> None:
        assert access.jwt_keys is not None
        self._keys = TrustedKeys(access.jwt_keys)
        self._audience = access.jwt_audience or None
        self._issuer = access.jwt_issuer or None
        self._permissions_claim = access.jwt_permissions_claim or "permissions"
        self._verified: dict[str, tuple[Permissions, int]] = {}
        self._verified_by: list[SigningKey] = []

    async def load(self) -> None:
        """Read the signing keys at start-up. Raises `AccessError`."""
        await self._keys.load()

    async def authenticate(self, authorization: str) -> Permissions:
        keys = await self._keys.current()
        known = self._verified.get(authorization) if keys is self._verified_by else None
        if known is not None and time.time() < known[1]:
            return known[0]

        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated('The request needs the header "authorization: Bearer <JWT>".')
        claims = self._verify(token.strip(), keys)
        if claims is None:
            keys = await self._keys.reloaded()
            claims = self._verify(token.strip(), keys)
        if claims is None:
            raise Unauthenticated("The bearer token is not signed by a key that the server trusts.")

        permissions = Permissions(claims.get(self._permissions_claim))
        if keys is not self._verified_by or len(self._verified) >= _MAX_CACHED_TOKENS:
            self._verified, self._verified_by = {}, keys
        self._verified[authorization] = (permissions, int(claims["exp"]))
        return permissions

    def _verify(self, token: str, keys: list[SigningKey]) -> dict[str, Any] | None:
        """Return the token's claims, or None if none of the keys signed it."""
        try:
            header = jwt.get_unverified_header(token)
            for key in keys:
                if header.get("alg") not in key.algorithms:
                    continue
                if key.id is not None and header.get("kid", key.id) != key.id:
                    continue
                try:
                    return jwt.decode(
                        token,
                        key.key,
                        key.algorithms,
                        # Some issuers number their tokens, and nothing here reads `jti`.
                        options={"require": ["exp"], "verify_jti": False},
                        audience=self._audience,
                        issuer=self._issuer,
                        leeway=_CLOCK_SKEW_SECONDS,
                    )
                except jwt.InvalidSignatureError:
                    continue
        except (jwt.DecodeError, RecursionError) as error:
            # PyJWT before 2.14 lets the recursion error of a deeply nested header through.
            raise Unauthenticated("The bearer token is not a well-formed JWT.") from error
        except jwt.PyJWTError as error:
            cause = str(error)
            if isinstance(error, jwt.InvalidAudienceError) and self._audience is None:
                cause = 'it has an "aud" claim, and the server has no --jwt-audience to match it'
            raise Unauthenticated(f"The bearer token is refused: {cause}.") from error
        return None
