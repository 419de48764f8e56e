"""The specification of standalone streams."""

from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec, identity_by_bytes
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.feed_base import effects as feed_effects
from tt_persist._kinds.feed_base.feed_pb2 import FeedIntent
from tt_persist._kinds.stream import api, effects
from tt_persist._kinds.stream.machine import standalone, streams


def _task_identity(intent: FeedIntent) -> str:
    # A workflow gives the same text to its own task of looking for the stream.
    if intent.HasField("report_deletion"):
        return f"report the loss of {intent.report_deletion.wake.notification.channel}"
    return identity_by_bytes(intent)


STREAM = KindSpec(
    run_type=standalone.StreamRun,
    collections=(*streams.COLLECTIONS, *channels.COLLECTIONS),
    rpcs=declared_in(Rpc, api),
    handlers=declared_in(KindHandler, effects),
    wake=standalone.wake,
    intent_type=FeedIntent,
    deliver=feed_effects.deliver,
    owed_tasks=feed_effects.owed_tasks,
    task_identity=_task_identity,
    also_serves=lambda intent: intent.report_deletion.wake.run_id,
    record_logs=effects.record_logs,
)
