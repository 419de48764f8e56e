"""A History host: `python history.py URL`. Start several, and they share the shards."""

import asyncio
import contextlib
import sys

from tt_persist import Server, open_stores


async def main(url: str) -> None:
    # The stores of any backend would do here, and the program may use them too.
    async with (
        open_stores(url, serving=True) as stores,
        Server(stores, roles=["history"]) as server,
    ):
        print(server.hosts[0].address, flush=True)
        await asyncio.Event().wait()


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(main(sys.argv[1]))
