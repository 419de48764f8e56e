"""The handlers and transfer tasks between a standalone feed and its subscribed workflows.

A workflow calls a feed while it holds its own lock, so a feed never holds its lock during a call.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from tt_persist._api.errors import DataLoss, NotFound
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, UnknownTask
from tt_persist._kinds.base.spec import OwedTask, handles
from tt_persist._kinds.channel.machine import subscribers
from tt_persist._kinds.channel.machine.standalone import ChannelRun
from tt_persist._kinds.feed_base import calls
from tt_persist._kinds.feed_base.api import DESCRIBE_SUBSCRIPTIONS
from tt_persist._kinds.feed_base.effects.holders import open_holder
from tt_persist._kinds.feed_base.feed_pb2 import (
    FeedIntent,
    FeedMembership,
    JoinFeedResponse,
    WakeSubscriberRequest,
)
from tt_persist._kinds.feed_base.machine import FeedRun
from tt_persist._kinds.stream.machine.standalone import StreamRun
from tt_persist._kinds.workflow.components.streams import requests as on_workflow
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import ExecutionStore, Kind, WorkflowKey


def _run_type(*, is_stream: bool) -> type[FeedRun]:
    return StreamRun if is_stream else ChannelRun


@handles(calls.JOIN)
async def join(engine: Engine, target: Target, member: FeedMembership) -> JoinFeedResponse:
    async with open_holder(engine, _run_type(is_stream=member.is_stream), target) as (session, run):
        return await session.apply(run, subscribers.join, member)


@handles(calls.LEAVE)
async def leave(engine: Engine, target: Target, member: FeedMembership) -> Empty:
    async with engine.open(_run_type(is_stream=member.is_stream), target) as session:
        if (run := await session.current()) is not None:
            await session.apply(run, subscribers.leave, member)
    return Empty()


@handles(calls.WAKE_SUBSCRIBER)
async def wake_subscriber(engine: Engine, target: Target, request: WakeSubscriberRequest) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.run_id)
        await session.apply(run, on_workflow.wake_subscriber, request)
    return Empty()


@handles(DESCRIBE_SUBSCRIPTIONS)
async def describe_subscriptions(
    engine: Engine, target: Target, request: wire.DescribeSubscriptionsRequest
) -> wire.DescribeSubscriptionsResponse:
    async with engine.open(WorkflowRun, target) as session:
        return on_workflow.describe_subscriptions(await session.load(request.execution.run_id))


async def owed_tasks(run: FeedRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    for intent in subscribers.pending_intents(run):
        yield OwedTask(run, intent)


async def deliver(engine: Engine, key: WorkflowKey, run_id: str, intent: FeedIntent) -> None:
    """Carry out a feed's transfer task. Nothing is owed once the feed or the workflow is gone."""
    with contextlib.suppress(NotFound):
        if intent.fan_out:
            await _fan_out(engine, key, run_id)
        elif intent.HasField("report_deletion"):
            deletion = intent.report_deletion
            target = Target(key.namespace_id, deletion.workflow_id)
            await engine.deps.history.call(calls.WAKE_SUBSCRIBER, target, deletion.wake)
        else:
            raise UnknownTask("what this task of a feed is for")


async def _fan_out(engine: Engine, key: WorkflowKey, run_id: str) -> None:
    """Wake all the subscribers at once, so that one that fails keeps no other waiting."""
    run_type, gone = _run_type(is_stream=key.kind == Kind.STREAM), []
    async with engine.open(run_type, key) as session:
        due = await session.apply(await session.load(run_id), subscribers.begin_round)
    if due is None:
        return

    async def wake(member: FeedMembership) -> None:
        request = WakeSubscriberRequest(
            run_id=member.workflow.run_id, notification=due.notification, stream_uid=due.stream_uid
        )
        target = Target(key.namespace_id, member.workflow.workflow_id)
        try:
            await engine.deps.history.call(calls.WAKE_SUBSCRIBER, target, request)
        except NotFound:
            gone.append(member)
        except DataLoss:
            pass  # A corrupt run must not stall the feed. Once repaired, it hears the next round.

    for outcome in await asyncio.gather(*map(wake, due.members), return_exceptions=True):
        if outcome is not None:
            raise outcome
    async with engine.open(run_type, key) as session:
        run = await session.load(run_id)
        await session.apply(run, subscribers.end_round, due.notification, gone)
