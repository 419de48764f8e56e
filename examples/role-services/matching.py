"""A Matching host: `python matching.py URL`."""

import asyncio
import contextlib
import sys

from tt_persist import Server


async def main(url: str) -> None:
    async with Server(url, roles=["matching"]) as server:
        print(server.hosts[0].address, flush=True)
        await asyncio.Event().wait()


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(main(sys.argv[1]))
