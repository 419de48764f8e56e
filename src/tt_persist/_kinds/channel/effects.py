"""Calls on a channel."""

from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Handler, Handlers, Target
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.feed_base import calls as methods
from tt_persist._kinds.feed_base.effects.holders import FeedSubject, holder, watch
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.stream.machine import standalone
from tt_persist._kinds.workflow.calls_pb2 import RunReference
from tt_persist._kinds.workflow.components.streams import requests as feed_requests
from tt_persist._kinds.workflow.components.streams import state as feed_state
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import Kind

_Request = TypeVar("_Request", bound=Message)
_Transition = Callable[[Any, Any], Message]


class Channels(FeedSubject):
    def handlers(self) -> Handlers:
        return {
            methods.NOTIFY: self._handler(standalone.notify, feed_requests.notify),
            methods.REGISTER: self._handler(channels.register, feed_requests.register),
            methods.UNREGISTER: self._handler(channels.unregister, channels.unregister),
            methods.DESCRIBE_CHANNEL: self._handler(channels.describe, channels.describe),
            methods.POLL: self._poll,
            methods.FIND_OWNER_RUN: self._find_owner_run,
        }

    async def _find_owner_run(self, target: Target, request: RunReference) -> RunReference:
        async with self._open(target, Kind.WORKFLOW) as session:
            return RunReference(run_id=(await session.load(request.run_id)).run_id)

    def _handler(self, standing_alone: _Transition, on_workflow: _Transition) -> Handler:
        async def handle(target: Target, request: Any) -> Message:
            async with self._open(target, Kind.CHANNEL, request.execution) as session:
                run = await holder(session, request.execution.run_id)
                if isinstance(run, WorkflowRun):
                    return await session.apply(run, on_workflow, _naming_owner(request, run))
                return await session.apply(run, standing_alone, request)

        return handle

    async def _poll(
        self, target: Target, request: wire.PollChannelRequest
    ) -> wire.PollChannelResponse:
        async with self._open(target, Kind.CHANNEL, request.execution) as session:
            first = await holder(session, request.execution.run_id)
            after = await session.apply(first, channels.acknowledge, request)
            async for run in watch(session, first, wait=request.wait):
                response = channels.poll(run, request.channel, after, request.max_notifications)
                if response.notifications:
                    break
                if request.wait:
                    _require_more_to_come(run)
            return response


def _naming_owner(request: _Request, run: WorkflowRun) -> _Request:
    named: Any = type(request)()
    named.CopyFrom(request)
    named.execution.CopyFrom(feed_state.as_owner(run))
    return named  # type: ignore[no-any-return]


def _require_more_to_come(run: Holder) -> None:
    if isinstance(run, WorkflowRun):
        run.require_open()
