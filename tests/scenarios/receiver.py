"""A server on loopback that takes completion callbacks, and answers as a test tells it to."""

import asyncio
import contextlib
import json
from collections import defaultdict
from typing import NamedTuple

from aiohttp import web

LOOPBACK = "http://127.0.0.1:*"
"""The entry of an allow list that admits any receiver."""


class Received(NamedTuple):
    headers: dict[str, str]
    body: object
    """The parsed JSON, or None for an empty body."""

    @property
    def state(self):
        return self.headers["nexus-operation-state"]


class Receiver:
    def __init__(self):
        self.origin = ""
        self.requests = defaultdict(asyncio.Queue)
        """What each path has received and `next` has not taken."""
        self.replies = defaultdict(list)
        """Each path's coming replies, or futures of them. When they run out the status is 200."""

    def callback(self, path="a", **fields):
        return {"nexus": {"url": f"{self.origin}/{path}", **fields}}

    async def next(self, path="a"):
        return await self.requests[path].get()

    def is_idle(self):
        return all(queue.empty() for queue in self.requests.values())

    async def answer(self, request):
        path, body = request.path[1:], await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests[path].put_nowait(Received(headers, json.loads(body) if body else None))
        reply = self.replies[path].pop(0) if self.replies[path] else web.Response()
        return await reply if isinstance(reply, asyncio.Future) else reply


@contextlib.asynccontextmanager
async def receiving():
    receiver = Receiver()
    runner = web.ServerRunner(web.Server(receiver.answer, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        receiver.origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield receiver
    finally:
        await runner.cleanup()
