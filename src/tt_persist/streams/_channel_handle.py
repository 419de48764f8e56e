"""A channel, from outside a workflow: notifying and listening."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from temporalio.api.common.v1 import Execution

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist.streams._connection import Connection
from tt_persist.streams._values import Notification


class ChannelHandle:
    """Made by `StreamClient.channel`."""

    def __init__(
        self, connection: Connection, name: str, owner: Execution | None, workflow_id: str = ""
    ) -> None:
        self._call, self._identity = connection.call, connection.client.identity
        self._address: dict[str, Any] = {
            "channel": name,
            "execution": owner,
            "workflow_id": workflow_id,
        }

    async def notify(self, counter: int, metadata: Mapping[str, str] | None = None) -> None:
        """Once this returns, every listener will be woken."""
        request = wire.NotifyChannelRequest(
            counter=counter, metadata=metadata, identity=self._identity, **self._address
        )
        await self._call("NotifyChannel", request, wire.NotifyChannelResponse)

    async def register(self, listener_id: str) -> None:
        """From now on the server keeps this listener's place, for `listen`."""
        request = wire.RegisterChannelListenerRequest(
            listener_id=listener_id, identity=self._identity, **self._address
        )
        await self._call("RegisterChannelListener", request, wire.ChannelListener)

    async def unregister(self, listener_id: str) -> None:
        request = wire.UnregisterChannelListenerRequest(listener_id=listener_id, **self._address)
        await self._call(
            "UnregisterChannelListener", request, wire.UnregisterChannelListenerResponse
        )

    async def poll(self, after_sequence: int = 0) -> list[Notification]:
        """The retained notifications after this one, without waiting."""
        return await self._poll(after_sequence=after_sequence)

    async def listen(
        self, listener_id: str = "", *, after_sequence: int = 0
    ) -> AsyncIterator[Notification]:
        """Notifications as they come. A listener's place moves on when the next are asked for."""
        while True:
            for notification in await self._poll(
                listener_id=listener_id, after_sequence=after_sequence, wait=True
            ):
                after_sequence = notification.sequence
                yield notification

    async def describe(self) -> wire.DescribeChannelResponse:
        request = wire.DescribeChannelRequest(**self._address)
        return await self._call("DescribeChannel", request, wire.DescribeChannelResponse)

    async def _poll(self, **fields: Any) -> list[Notification]:
        request = wire.PollChannelRequest(**fields, **self._address)
        response = await self._call("PollChannel", request, wire.PollChannelResponse)
        return [Notification._from_wire(each) for each in response.notifications]
