"""Notifying a channel and listening to it from outside a workflow."""

from collections.abc import AsyncIterator, Mapping

from temporalio.api.common.v1 import Execution

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist.streams._connection import Address, Connection
from tt_persist.streams._values import Notification


class ChannelHandle:
    """A handle to one channel, which `StreamClient.channel` returns."""

    def __init__(
        self, connection: Connection, name: str, owner: Execution | None, workflow_id: str = ""
    ) -> None:
        self._call, self._identity = connection.call, connection.client.identity
        self._address: Address = {"channel": name, "execution": owner, "workflow_id": workflow_id}

    async def notify(self, counter: int, metadata: Mapping[str, str] | None = None) -> None:
        """Wake every listener. The notification is durable once this returns.

        `counter` is your own position. A workflow that is behind is given only the notification
        with the highest one.
        """
        request = wire.NotifyChannelRequest(
            counter=counter, metadata=metadata, identity=self._identity, **self._address
        )
        await self._call(request, wire.NotifyChannelResponse)

    async def register(self, listener_id: str) -> None:
        """Have the server keep this listener's position from now on, for `listen`."""
        request = wire.RegisterChannelListenerRequest(
            listener_id=listener_id, identity=self._identity, **self._address
        )
        await self._call(request, wire.ChannelListener)

    async def unregister(self, listener_id: str) -> None:
        """Have the server forget this listener, if it knows it."""
        request = wire.UnregisterChannelListenerRequest(listener_id=listener_id, **self._address)
        await self._call(request, wire.UnregisterChannelListenerResponse)

    async def poll(self, after_sequence: int = 0) -> list[Notification]:
        """Return the retained notifications after this `Notification.sequence`, without waiting."""
        return await self._poll(after_sequence, "", wait=False)

    async def listen(
        self, listener_id: str = "", *, after_sequence: int = 0
    ) -> AsyncIterator[Notification]:
        """Yield notifications as they come, from after this sequence or the listener's position.

        A registered listener's position moves past a notification once later ones are asked for.
        """
        while True:
            for notification in await self._poll(after_sequence, listener_id, wait=True):
                after_sequence = notification.sequence
                yield notification

    async def describe(self) -> wire.DescribeChannelResponse:
        """Describe the channel's folded state, its listeners and its last writer."""
        request = wire.DescribeChannelRequest(**self._address)
        return await self._call(request, wire.DescribeChannelResponse)

    async def _poll(self, after: int, listener_id: str, *, wait: bool) -> list[Notification]:
        request = wire.PollChannelRequest(after_sequence=after, wait=wait, **self._address)
        request.listener_id = listener_id
        response = await self._call(request, wire.PollChannelResponse)
        return [Notification._from_wire(each) for each in response.notifications]
