"""The entry points to streams and channels for clients and activities."""

import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any, Self

from temporalio import activity
from temporalio.api.common.v1 import Execution
from temporalio.api.enums.v1 import ExecutionType
from temporalio.client import Client

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist.streams._channel_handle import ChannelHandle
from tt_persist.streams._connection import Connection
from tt_persist.streams._producer import Producer
from tt_persist.streams._stream_handle import StreamHandle
from tt_persist.streams._values import T


class StreamClient:
    """A client for streams and channels, which is used with `async with`.

    It has the SDK client's server, namespace, credentials and data converter. While the server is
    unreachable or overloaded, a call is retried for as long as `patience`. A call that fails raises
    the SDK's `RPCError`.
    """

    def __init__(self, client: Client, *, patience: timedelta = timedelta(minutes=1)) -> None:
        self._connection = Connection(client, patience)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    def stream(
        self, name: str, value_type: type[T], *, workflow_id: str | None = None, run_id: str = ""
    ) -> StreamHandle[T]:
        """Return a handle to a workflow's stream, or else to the standalone stream with this ID."""
        return StreamHandle(self._connection, name, value_type, _workflow(workflow_id, run_id))

    async def create_stream(
        self,
        stream_id: str,
        value_type: type[T],
        *,
        max_records: int = 0,
        max_age: timedelta | None = None,
    ) -> StreamHandle[T]:
        """Create a standalone stream, or succeed if it exists with the same retention.

        It keeps its last `max_records` records, each for `max_age`. By default it keeps them all.
        """
        request = wire.CreateStreamRequest(stream=stream_id)
        request.retention.max_records = max_records
        if max_age is not None:
            request.retention.max_age.FromTimedelta(max_age)
        await self._connection.call(request, wire.StreamInfo)
        return self.stream(stream_id, value_type)

    def channel(
        self,
        name: str,
        *,
        workflow_id: str | None = None,
        run_id: str = "",
        activity_id: str | None = None,
    ) -> ChannelHandle:
        """Return a handle to a channel, linked to the workflow or the activity if one is named.

        An `activity_id` with no `workflow_id` names a standalone activity, and `run_id` is then
        that activity's. But an activity that gives its own `activity_id` always names itself.
        """
        if activity_id is None:
            return ChannelHandle(self._connection, name, _workflow(workflow_id, run_id))
        if workflow_id is None and activity.in_activity():
            info = activity.info()
            if info.activity_id == activity_id:
                workflow_id = info.workflow_id
                run_id = info.workflow_run_id or info.activity_run_id or ""
        kind = ExecutionType.EXECUTION_TYPE_ACTIVITY
        owner = Execution(type=kind, business_id=activity_id, run_id=run_id)
        return ChannelHandle(self._connection, name, owner, workflow_id or "")

    async def describe_subscriptions(
        self, workflow_id: str, run_id: str = ""
    ) -> wire.DescribeSubscriptionsResponse:
        """Describe a run's streams, subscriptions and linked channels."""
        request = wire.DescribeSubscriptionsRequest(execution=_workflow(workflow_id, run_id))
        return await self._connection.call(request, wire.DescribeSubscriptionsResponse)


@contextlib.asynccontextmanager
async def activity_producer(
    name: str, value_type: type[T], *, resume: bool = False
) -> AsyncIterator[Producer[T]]:
    """Open a producer for this attempt of an async activity, on a stream of its workflow.

    A retry starts again from its first record or, with `resume`, goes on after the last one stored.
    The producer is closed if the block ends without an exception.
    """
    info = activity.info()
    if info.workflow_id is None:
        raise RuntimeError("the activity belongs to no workflow")
    who: dict[str, Any] = {"activity_task_token": info.task_token}
    if info.is_local:
        local = {"activity_id": info.activity_id, "execution_id": info.started_time.isoformat()}
        who = {"local_activity": local, "attempt": info.attempt}
    address = {"stream": name, "execution": _workflow(info.workflow_id, info.workflow_run_id or "")}
    async with StreamClient(activity.client()) as streams:
        producer: Producer[T] = await Producer._open(
            streams._connection, address, resume=resume, **who
        )
        yield producer
        await producer.close()


def _workflow(workflow_id: str | None, run_id: str) -> Execution | None:
    if workflow_id is None:
        if run_id:
            raise ValueError("a run ID needs its workflow ID")
        return None
    kind = ExecutionType.EXECUTION_TYPE_WORKFLOW
    return Execution(type=kind, business_id=workflow_id, run_id=run_id)
