"""The effects of a workflow's streams component, and its calls to standalone feeds."""

import contextlib
from collections.abc import AsyncIterator

from google.protobuf.message import DecodeError

from tt_persist._api.errors import DataLoss, FailedPrecondition, NotFound, ServiceError, not_found
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Shard
from tt_persist._kinds.channel.machine.channels import LISTENERS
from tt_persist._kinds.feed_base.api import JOIN, LEAVE
from tt_persist._kinds.feed_base.feed_pb2 import FeedMembership, WakeSubscriberRequest
from tt_persist._kinds.feed_base.machine import FeedRun, within
from tt_persist._kinds.workflow.components.streams import requests, subscriptions
from tt_persist._kinds.workflow.components.streams.commands import Join, Joined
from tt_persist._kinds.workflow.components.streams.component import COMPONENT
from tt_persist._kinds.workflow.components.streams.delivery import ReadBatches
from tt_persist._kinds.workflow.effects import stream_records
from tt_persist._kinds.workflow.effects.component import ComponentEffects
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore, Kind, WorkflowKey, shard_of


async def _join(shard: Shard, run: WorkflowRun, join: Join) -> Joined | ServiceError:
    member = FeedMembership(is_stream=join.is_stream, name=join.name, ticket=shard.deps.new_id())
    member.workflow.workflow_id, member.workflow.run_id = run.key.workflow_id, join.run_id
    feed = Target(run.key.namespace_id, join.name)
    try:
        return member.ticket, await shard.deps.history.call(JOIN, feed, member)
    except NotFound:
        return not_found(f"No stream of the workflow is named {join.name!r}, and none has that ID.")
    except FailedPrecondition as refusal:
        return refusal


async def _leave(engine: Engine, key: WorkflowKey, run_id: str, member: FeedMembership) -> None:
    with contextlib.suppress(NotFound, DataLoss):
        await engine.deps.history.call(LEAVE, Target(key.namespace_id, member.name), member)


async def _rejoin(engine: Engine, key: WorkflowKey, run_id: str, member: FeedMembership) -> None:
    """Make a lost channel again and join it, or have the run find that its stream is gone."""
    wake = None
    if not member.is_stream:
        feed = Target(key.namespace_id, member.name)
        joined = await engine.deps.history.call(JOIN, feed, member)
        wake = WakeSubscriberRequest(run_id=run_id, notification=joined.channel_state)
    with contextlib.suppress(NotFound):
        async with engine.open(WorkflowRun, key, allow_stale=True) as session:
            run = await session.load(run_id)
            if wake is None:
                await session.apply(run, requests.look_for_stream, member)
            else:
                await session.apply(run, requests.wake_subscriber, wake)


async def _lost_feeds(run: WorkflowRun, store: ExecutionStore) -> AsyncIterator[WorkflowIntent]:
    for member in subscriptions.memberships(run):
        if await _has_lost(run, member, store):
            yield WorkflowIntent(rejoin_feed=member)


async def _has_lost(run: WorkflowRun, member: FeedMembership, executions: ExecutionStore) -> bool:
    """Say whether the run waits for a stream or a channel that will never wake it."""
    subscription = subscriptions.TO_STREAMS.of(run).get(member.name)
    if member.is_stream and subscription is not None and subscription.has_more:
        return False
    kind = Kind.STREAM if member.is_stream else Kind.CHANNEL
    key = WorkflowKey(run.key.namespace_id, member.name, kind)
    shard_id = shard_of(key.namespace_id, key.workflow_id, executions.shard_count)
    try:
        if (current := await executions.current_run(shard_id, key)) is None:
            return True
        if (stored := await executions.load_run(shard_id, key, current.run_id)) is None:
            return False  # `db check` reports the dangling pointer separately.
        feed = FeedRun(key, stored.run_id, stored)
    except (CorruptData, DecodeError):
        return False
    return within(member.name, run.run_id) not in LISTENERS.of(feed)


def _task_identity(intent: WorkflowIntent) -> str:
    # A deleted stream gives the same text to its own task of telling this run.
    member = intent.rejoin_feed
    return f"report the loss of {member.name}" if member.is_stream else ""


EFFECTS = ComponentEffects(
    flag=COMPONENT.flag,
    deliveries={"leave_feed": _leave, "rejoin_feed": _rejoin},
    answers={Join: _join, ReadBatches: stream_records.read_batches},
    fill_page=stream_records.fill_slices,
    prepare_reset=stream_records.prepare_reset,
    lost_work=_lost_feeds,
    task_identity=_task_identity,
    record_logs=stream_records.record_logs,
)
