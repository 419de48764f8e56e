"""Checks JWT bearer tokens, and remembers the good ones for a short while."""

import asyncio
import logging
import time
from typing import Any

import jwt

from tt_persist.api.errors import Unauthenticated
from tt_persist.frontend.access import AccessError
from tt_persist.frontend.permissions import Permissions
from tt_persist.frontend.signing_keys import SigningKey, load_keys

logger = logging.getLogger(__name__)

KEYS_MAX_AGE_SECONDS = 60.0
KEYS_MIN_AGE_SECONDS = 5.0
"""A token that no key verifies causes a reload, but not more often than this."""
_CLOCK_SKEW_SECONDS = 5
_REMEMBERED_TOKENS = 4096


class BearerTokens:
    def __init__(self, keys_source: str, audience: str | None, issuer: str | None) -> None:
        self._keys_source = keys_source
        self._audience = audience or None
        self._issuer = issuer or None
        self._keys: list[SigningKey] = []
        self._loaded_at = 0.0
        self._reloading = asyncio.Lock()
        self._verified: dict[str, tuple[Permissions, float]] = {}

    async def load(self) -> None:
        """Raises `AccessError`."""
        self._loaded_at = asyncio.get_running_loop().time()
        self._keys = await asyncio.to_thread(load_keys, self._keys_source)
        self._verified.clear()

    async def authenticate(self, authorization: str) -> Permissions:
        if self._keys_age_seconds() >= KEYS_MAX_AGE_SECONDS:
            await self._reload()
        known = self._verified.get(authorization)
        if known is not None and time.time() < known[1]:
            return known[0]

        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated('The request needs the header "authorization: Bearer <JWT>".')
        claims = self._verify(token.strip())
        if claims is None:
            await self._reload()
            claims = self._verify(token.strip())
        if claims is None:
            raise Unauthenticated("The bearer token is not signed by a key that the server trusts.")

        permissions = Permissions(claims.get("permissions"))
        if len(self._verified) >= _REMEMBERED_TOKENS:
            self._verified.clear()
        self._verified[authorization] = (permissions, float(claims.get("exp", "inf")))
        return permissions

    def _verify(self, token: str) -> dict[str, Any] | None:
        """The token's claims, or None if no key signed it."""
        try:
            header = jwt.get_unverified_header(token)
            for key in self._keys:
                if header.get("alg") not in key.algorithms:
                    continue
                if key.id is not None and header.get("kid", key.id) != key.id:
                    continue
                try:
                    return jwt.decode(
                        token,
                        key.key,
                        key.algorithms,
                        options={"verify_aud": self._audience is not None},
                        audience=self._audience,
                        issuer=self._issuer,
                        leeway=_CLOCK_SKEW_SECONDS,
                    )
                except jwt.InvalidSignatureError:
                    continue
        except jwt.DecodeError as error:
            raise Unauthenticated("The bearer token is not a well-formed JWT.") from error
        except jwt.PyJWTError as error:
            raise Unauthenticated(f"The bearer token is refused: {error}.") from error
        return None

    async def _reload(self) -> None:
        async with self._reloading:
            if self._keys_age_seconds() >= KEYS_MIN_AGE_SECONDS:
                try:
                    await self.load()
                except AccessError as error:
                    logger.warning("Keeping the JWT keys in use", extra={"cause": str(error)})

    def _keys_age_seconds(self) -> float:
        return asyncio.get_running_loop().time() - self._loaded_at
