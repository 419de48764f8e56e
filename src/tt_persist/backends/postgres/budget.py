"""How the processes of one command share the connections that Postgres allows."""

import asyncio
import logging

from tt_persist.backends.postgres.connections import DRIVER_ERRORS, Connector
from tt_persist.backends.revisions import as_cannot_open
from tt_persist.backends.urls import MIN_POOL_SIZE, PostgresUrl, parse_url, with_pool_size
from tt_persist.errors import CannotOpen

logger = logging.getLogger(__name__)

_SHARE = 0.75
"""The part of the connections that the processes may take. The rest is for other programs."""

# A superuser is exempt from the limits of roles and databases, and -1 means that there is none.
_ALLOWED = """
SELECT least(
    current_setting('max_connections')::int
        - current_setting('superuser_reserved_connections')::int
        - coalesce(current_setting('reserved_connections', true)::int, 0),
    CASE WHEN NOT rolsuper THEN least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) END)
FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()"""


async def url_for_each(url: str, process_count: int) -> str:
    """Return the URL with a `pool_size` at which so many processes fit, or raise `CannotOpen`.

    Pools that are too large do not fail, but their idle connections keep a new process out.
    """
    server = parse_url(url)
    assert isinstance(server, PostgresUrl)
    allowed = await _allowed_connections(server)
    if allowed is None or process_count * server.pool_size <= allowed * _SHARE:
        return url
    if process_count * MIN_POOL_SIZE > allowed:
        raise CannotOpen(
            f"{process_count} processes need {process_count * MIN_POOL_SIZE} connections, and "
            f"{server} allows {allowed}; run fewer, put PgBouncer in between, or raise "
            "max_connections or the CONNECTION LIMIT of the role or the database"
        )
    pool_size = max(int(allowed * _SHARE) // process_count, MIN_POOL_SIZE)
    extra = {"pool_size": pool_size, "allowed_connections": allowed}
    logger.info("Each process gets a share of the connections that Postgres allows", extra=extra)
    return with_pool_size(url, pool_size)


async def _allowed_connections(url: PostgresUrl) -> int | None:
    """Return how many connections this role may have, or None if a pooler shares them out."""
    connector = Connector(url)
    with as_cannot_open(url, *DRIVER_ERRORS):
        await connector.probe()
        if not connector.is_direct:
            return None
        connection = await connector.connect({})
        try:
            async with asyncio.timeout(url.command_timeout_seconds):
                allowed: int = await connection.fetchval(_ALLOWED)
                await connection.close()
        finally:
            connection.terminate()
    return allowed
