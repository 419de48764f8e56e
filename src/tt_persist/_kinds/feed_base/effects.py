"""What History does alike for streams and channels: finding their runs, and waking subscribers.

A workflow calls a feed while it holds its own lock, so a feed never holds its lock during a call.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from google.protobuf.empty_pb2 import Empty
from temporalio.api.common.v1 import Execution

from tt_persist._api.errors import DataLoss, NotFound, not_found
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Target
from tt_persist._kinds.activity.machine.run import ActivityRun
from tt_persist._kinds.base.engine import Engine, Session, UnknownTask
from tt_persist._kinds.base.spec import OwedTask, handles
from tt_persist._kinds.channel.machine import standalone
from tt_persist._kinds.channel.machine.standalone import ChannelRun
from tt_persist._kinds.feed_base import api, feed_pb2
from tt_persist._kinds.feed_base.feed_pb2 import FeedIntent, FeedMembership, WakeSubscriberRequest
from tt_persist._kinds.feed_base.machine import FeedRun, Holder
from tt_persist._kinds.stream.machine.standalone import StreamRun
from tt_persist._kinds.workflow.components.streams import requests as on_workflow
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._runtime.background import gather_all
from tt_persist._runtime.deadlines import long_poll_seconds
from tt_persist.execution import ExecutionStore, Kind, WorkflowKey


@contextlib.asynccontextmanager
async def open_holder(
    engine: Engine, run_type: type[Holder], target: Target, owner: Execution | None = None
) -> AsyncIterator[tuple[Session[Any], Any]]:
    """Lock and load the feed's holder, which is of `run_type` unless the target is its `owner`."""
    if owner is not None and owner.business_id == target.name:
        run_type = WorkflowRun if owner.type == api.WORKFLOW else ActivityRun
    async with engine.open(run_type, target) as session:
        yield session, await _find_holder(session, owner.run_id if owner else "")


async def _find_holder(session: Session[Any], run_id: str) -> Any:
    if session.key.kind == Kind.WORKFLOW:
        run = await session.load(run_id)
        while run.state.feeds_handed_to:
            run = await session.load(run.state.feeds_handed_to)
    elif session.key.kind == Kind.ACTIVITY:
        if (run := await session.find(run_id)) is None:
            raise not_found(
                f"There is no such run of a standalone activity {session.key.workflow_id!r}. "
                "If it is a workflow's activity, name the activity's workflow too."
            )
    elif (run := await session.current()) is None and session.key.kind == Kind.STREAM:
        raise not_found(f"There is no stream {session.key.workflow_id!r}.")
    # A standalone channel exists as soon as it is named.
    return run or session.new_run()


async def watch(session: Session[Any], run: Holder, *, wait: bool) -> AsyncIterator[Any]:
    """Yield the holder now and, with `wait`, after each commit until the long poll must end."""
    now = asyncio.get_running_loop().time
    ends_at = now() + (long_poll_seconds() if wait else 0.0)
    yield run
    while now() < ends_at and await _next_commit(session, run, ends_at - now()):
        run = await _find_holder(session, run.run_id)
        yield run


async def _next_commit(session: Session[Any], run: Holder, wait_seconds: float) -> bool:
    # The session tests the condition once at first, and then after each commit to the ID.
    answers = iter([False])
    return await session.wait(run, lambda: next(answers, True), wait_seconds) or run.discarded


def _run_type(is_stream: bool) -> type[FeedRun]:
    return StreamRun if is_stream else ChannelRun


@handles(api.JOIN)
async def join(engine: Engine, target: Target, member: FeedMembership) -> feed_pb2.JoinFeedResponse:
    async with open_holder(engine, _run_type(member.is_stream), target) as (session, run):
        return await session.apply(run, standalone.join, member)


@handles(api.LEAVE)
async def leave(engine: Engine, target: Target, member: FeedMembership) -> Empty:
    async with engine.open(_run_type(member.is_stream), target) as session:
        if (run := await session.current()) is not None:
            await session.apply(run, standalone.leave, member)
    return Empty()


@handles(api.WAKE_SUBSCRIBER)
async def wake_subscriber(engine: Engine, target: Target, request: WakeSubscriberRequest) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.run_id)
        await session.apply(run, on_workflow.wake_subscriber, request)
    return Empty()


@handles(api.DESCRIBE_SUBSCRIPTIONS)
async def describe_subscriptions(
    engine: Engine, target: Target, request: wire.DescribeSubscriptionsRequest
) -> wire.DescribeSubscriptionsResponse:
    async with engine.open(WorkflowRun, target) as session:
        return on_workflow.describe_subscriptions(await session.load(request.execution.run_id))


async def owed_tasks(run: FeedRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    for intent in standalone.pending_intents(run):
        yield OwedTask(run, intent)


async def deliver(engine: Engine, key: WorkflowKey, run_id: str, intent: FeedIntent) -> None:
    """Carry out a feed's transfer task. Nothing is owed once the feed or the workflow is gone."""
    with contextlib.suppress(NotFound):
        if intent.fan_out:
            await _fan_out(engine, key, run_id)
        elif intent.HasField("report_deletion"):
            deletion = intent.report_deletion
            target = Target(key.namespace_id, deletion.workflow_id)
            await engine.deps.history.call(api.WAKE_SUBSCRIBER, target, deletion.wake)
        else:
            raise UnknownTask("what this task of a feed is for")


async def _fan_out(engine: Engine, key: WorkflowKey, run_id: str) -> None:
    """Wake all the subscribers at once, so that one that fails keeps no other waiting."""
    run_type, gone = _run_type(key.kind == Kind.STREAM), []
    async with engine.open(run_type, key) as session:
        due = await session.apply(await session.load(run_id), standalone.begin_round)
    if due is None:
        return

    async def wake(member: FeedMembership) -> None:
        request = WakeSubscriberRequest(
            run_id=member.workflow.run_id, notification=due.notification, stream_uid=due.stream_uid
        )
        target = Target(key.namespace_id, member.workflow.workflow_id)
        try:
            await engine.deps.history.call(api.WAKE_SUBSCRIBER, target, request)
        except NotFound:
            gone.append(member)
        except DataLoss:
            pass  # A corrupt run must not stall the feed. Once repaired, it hears the next round.

    await gather_all(map(wake, due.members))
    async with engine.open(run_type, key) as session:
        run = await session.load(run_id)
        await session.apply(run, standalone.end_round, due.notification, gone)
