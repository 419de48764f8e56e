"""The signing keys that the server trusts, kept in step with their file or URL."""

import asyncio
import logging
import math
from contextvars import Context

from tt_persist._api.errors import Unavailable
from tt_persist._roles.frontend import key_url
from tt_persist._roles.frontend.access import AccessError
from tt_persist._roles.frontend.key_url import KeysUnavailable, describe_source
from tt_persist._roles.frontend.signing_keys import SigningKey, load_keys

_log = logging.getLogger(__name__)

KEYS_MAX_AGE_SECONDS = 60.0
"""The age at which the keys must be asked for again before any token is accepted."""
KEYS_MIN_AGE_SECONDS = 5.0
"""The minimum time between the reloads that tokens of unknown keys cause."""
OUTAGE_GRACE_SECONDS = 3600.0
"""How long keys stay in use while their source cannot say whether they were withdrawn."""


class TrustedKeys:
    """A cache of the signing keys, which reads them again as they age."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._keys: list[SigningKey] = []
        self._asked_at = self._answered_at = -math.inf
        self._reloading: asyncio.Task[None] | None = None

    async def load(self) -> None:
        """Read the keys at start-up. Raises `AccessError`."""
        self._keys = await self._read()
        self._asked_at = self._answered_at = _now()

    async def current(self) -> list[SigningKey]:
        """Return the keys, as the same list until they are read again. Raises `Unavailable`."""
        now = _now()
        age_seconds = now - self._asked_at
        if age_seconds >= KEYS_MAX_AGE_SECONDS or now - self._answered_at > OUTAGE_GRACE_SECONDS:
            return await self.reloaded()
        if age_seconds >= KEYS_MAX_AGE_SECONDS / 2:
            # Ahead of time, so that the calls of a busy server never wait for the source.
            self._start_reload()
        return self._keys

    async def reloaded(self) -> list[SigningKey]:
        """Return the keys, read again unless that was just tried. Raises `Unavailable`."""
        if _now() - self._asked_at >= KEYS_MIN_AGE_SECONDS:
            # A caller that gives up must not take the answer away from the others.
            await asyncio.shield(self._start_reload())
        if self._asked_at - self._answered_at > OUTAGE_GRACE_SECONDS:
            raise Unavailable("The server cannot read the keys that sign tokens. Its log says why.")
        return self._keys

    def _start_reload(self) -> asyncio.Task[None]:
        if self._reloading is None or self._reloading.done():
            self._reloading = asyncio.create_task(self._reload(), context=Context())
        return self._reloading

    async def _reload(self) -> None:
        try:
            self._keys = await self._read()
        except KeysUnavailable as error:
            self._asked_at = _now()
            seconds_left = max(0, round(self._answered_at + OUTAGE_GRACE_SECONDS - self._asked_at))
            extra = {"cause": str(error), "seconds_until_calls_are_refused": seconds_left}
            _log.warning("Cannot read the JWT keys", extra=extra)
            return
        except AccessError as error:
            self._keys = []
            _log.warning("No JWT key is left: every token is refused", extra={"cause": str(error)})
        self._asked_at = self._answered_at = _now()

    async def _read(self) -> list[SigningKey]:
        # The fetch's own timeout is for each read, which a trickling answer would never reach.
        seconds = 2 * key_url.FETCH_TIMEOUT_SECONDS
        try:
            return await asyncio.wait_for(asyncio.to_thread(load_keys, self._source), seconds)
        except TimeoutError:
            shown = describe_source(self._source)
            raise KeysUnavailable(f"The JWT keys {shown} took over {seconds} s to read.") from None


def _now() -> float:
    return asyncio.get_running_loop().time()
