"""The world beyond the cluster: one HTTP server that takes completions, behind a bad network."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from simulation.world import World
from tt_persist._cluster import nexus_wire
from tt_persist._cluster.nexus_pb2 import CompleteOperationRequest
from tt_persist._outbound.client import CallFailed, HttpReply
from tt_persist._outbound.urls import Url

ORIGIN = "https://receiver.test"


class Completion(NamedTuple):
    """A request that the server has taken."""

    url: str
    content: CompleteOperationRequest


class Outside:
    """The `Sender` of every machine. It opens no socket."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.completions: list[Completion] = []

    async def post(
        self, url: Url, headers: Mapping[str, str], body: bytes, max_reply_bytes: int
    ) -> HttpReply:
        await self._travel("callback")
        if self._world.random.random() < 2 * self._world.rates.failed_operation:
            self._world.fault("callback turned away", url.target)
            return HttpReply(503, {})
        self._world.note("receiver", "takes", url.target)
        content = nexus_wire.read_completion(headers, body)
        self.completions.append(Completion(ORIGIN + url.target, content))
        await self._travel("reply to a callback")
        return HttpReply(200, {})

    async def _travel(self, what: str) -> None:
        world = self._world
        # Slower than the cluster's own network, so that crashes catch calls on their way.
        await asyncio.sleep(world.random.random() ** 2)
        if world.random.random() < 2 * world.rates.lost_message:
            world.fault(f"lost {what}")
            if world.random.random() < 0.5:
                raise CallFailed("the connection was reset")
            await asyncio.Event().wait()
