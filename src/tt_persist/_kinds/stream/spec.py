"""The specifications of streams and channels that stand alone."""

from collections.abc import AsyncIterator
from dataclasses import replace

from tt_persist._kinds.base.legacy import legacy_rpcs
from tt_persist._kinds.base.spec import KindSpec, OwedTask
from tt_persist._kinds.channel.effects import Channels
from tt_persist._kinds.channel.machine import channels, subscribers
from tt_persist._kinds.feed_base import api
from tt_persist._kinds.feed_base.effects.subscribers import Subscribers
from tt_persist._kinds.feed_base.feed_pb2 import FeedIntent
from tt_persist._kinds.feed_base.machine import FeedRun
from tt_persist._kinds.stream.effects.handlers import Streams
from tt_persist._kinds.stream.machine import standalone, streams
from tt_persist.execution import ExecutionStore


async def _owed_tasks(run: FeedRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    for intent in subscribers.pending_intents(run):
        yield OwedTask(run, intent)


def _task_identity(intent: FeedIntent) -> str:
    if intent.HasField("report_deletion"):
        return f"report the loss of {intent.report_deletion.wake.notification.channel}"
    return intent.SerializeToString(deterministic=True).hex()


STREAM: KindSpec[FeedRun] = KindSpec(
    run_type=standalone.StreamRun,
    collections=(*streams.COLLECTIONS, *channels.COLLECTIONS),
    rpcs=legacy_rpcs(api.StreamHandlers),
    legacy=lambda engine: {**Streams(engine).handlers(), **Subscribers(engine).handlers()},
    wake=standalone.wake,
    intent_type=FeedIntent,
    deliver=lambda engine, *task: Subscribers(engine).deliver(*task),
    owed_tasks=_owed_tasks,
    task_identity=_task_identity,
    also_serves=lambda intent: intent.report_deletion.wake.run_id,
)
CHANNEL = replace(
    STREAM,
    run_type=standalone.ChannelRun,
    rpcs=legacy_rpcs(api.ChannelHandlers),
    legacy=lambda engine: Channels(engine).handlers(),
    finish=standalone.finish_channel,
)
