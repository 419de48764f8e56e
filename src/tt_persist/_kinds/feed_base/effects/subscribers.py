"""Between a feed that stands alone and the workflows that subscribe to it.

A workflow calls a feed while it holds its lock, so a feed never holds its own during a call.
"""

import asyncio
import contextlib
from contextlib import AbstractAsyncContextManager

from google.protobuf.empty_pb2 import Empty

from tt_persist._api.errors import DataLoss, NotFound
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Handlers, Target
from tt_persist._kinds.channel.machine import subscribers
from tt_persist._kinds.feed_base import calls as methods
from tt_persist._kinds.feed_base import feed_pb2 as internal
from tt_persist._kinds.feed_base.effects.holders import FeedSession, FeedSubject, holder
from tt_persist._kinds.workflow.components.streams import requests as feed_requests
from tt_persist._runtime.background import UnknownTask
from tt_persist.execution import Kind, WorkflowKey


class Subscribers(FeedSubject):
    def handlers(self) -> Handlers:
        return {
            methods.JOIN: self._join,
            methods.LEAVE: self._leave,
            methods.WAKE_SUBSCRIBER: self._wake,
            methods.DESCRIBE_SUBSCRIPTIONS: self._describe,
        }

    def _open_feed(
        self, target: Target, member: internal.FeedMembership
    ) -> AbstractAsyncContextManager[FeedSession]:
        return self._open(target, Kind.STREAM if member.is_stream else Kind.CHANNEL)

    async def _join(
        self, target: Target, member: internal.FeedMembership
    ) -> internal.JoinFeedResponse:
        async with self._open_feed(target, member) as session:
            return await session.apply(await holder(session), subscribers.join, member)

    async def _leave(self, target: Target, member: internal.FeedMembership) -> Empty:
        async with self._open_feed(target, member) as session:
            if (run := await session.current()) is not None:
                await session.apply(run, subscribers.leave, member)
        return Empty()

    async def _wake(self, target: Target, request: internal.WakeSubscriberRequest) -> Empty:
        async with self._open(target, Kind.WORKFLOW) as session:
            run = await session.load(request.run_id)
            await session.apply(run, feed_requests.wake_subscriber, request)
        return Empty()

    async def _describe(
        self, target: Target, request: wire.DescribeSubscriptionsRequest
    ) -> wire.DescribeSubscriptionsResponse:
        async with self._open(target, Kind.WORKFLOW) as session:
            run = await session.load(request.execution.run_id)
            return feed_requests.describe_subscriptions(run)

    async def deliver(self, key: WorkflowKey, run_id: str, intent: internal.FeedIntent) -> None:
        if intent.fan_out:
            await self._fan_out(key, run_id)
        elif intent.HasField("report_deletion"):
            deletion = intent.report_deletion
            target = Target(key.namespace_id, deletion.workflow_id)
            with contextlib.suppress(NotFound):
                await self._deps.history.call(methods.WAKE_SUBSCRIBER, target, deletion.wake)
        else:
            raise UnknownTask("what this task of a feed is for")

    async def _fan_out(self, key: WorkflowKey, run_id: str) -> None:
        # The feed has been deleted.
        with contextlib.suppress(NotFound):
            async with self._open(key, key.kind) as session:
                due = await session.apply(await session.load(run_id), subscribers.begin_round)
            if due is None:
                return
            gone = await self._wake_all(key.namespace_id, due)
            async with self._open(key, key.kind) as session:
                run = await session.load(run_id)
                await session.apply(run, subscribers.end_round, due.notification, gone)

    async def _wake_all(
        self, namespace_id: str, due: subscribers.Round
    ) -> list[internal.FeedMembership]:
        """Returns those that are subscribed no more. One that fails keeps no other waiting."""
        gone = []

        async def wake(member: internal.FeedMembership) -> None:
            request = internal.WakeSubscriberRequest(
                run_id=member.workflow.run_id,
                notification=due.notification,
                stream_uid=due.stream_uid,
            )
            target = Target(namespace_id, member.workflow.workflow_id)
            try:
                await self._deps.history.call(methods.WAKE_SUBSCRIBER, target, request)
            except NotFound:
                gone.append(member)
            except DataLoss:
                pass  # A corrupt run must not stall the feed. Mended, it hears the next round.

        for outcome in await asyncio.gather(*map(wake, due.members), return_exceptions=True):
            if outcome is not None:
                raise outcome
        return gone
