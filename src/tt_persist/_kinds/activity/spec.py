"""The specification of standalone activities."""

from tt_persist._cluster.matching import queued_task_identity
from tt_persist._kinds.activity import api, effects
from tt_persist._kinds.activity.activity_pb2 import ActivityIntent
from tt_persist._kinds.activity.machine import attachments, describe, starts, stopping, work
from tt_persist._kinds.activity.machine.run import INPUT, ActivityRun
from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec
from tt_persist._kinds.channel.machine import channels

ACTIVITY = KindSpec(
    run_type=ActivityRun,
    collections=(INPUT, starts.EARLIER_STARTS, attachments.ATTACHMENTS, *channels.COLLECTIONS),
    rpcs=declared_in(Rpc, api),
    handlers=declared_in(KindHandler, effects),
    wake=work.wake,
    terminate=stopping.end_terminated,
    intent_type=ActivityIntent,
    deliver=effects.deliver,
    start_reserved=effects.start_reserved,
    visibility_record=describe.visibility_record,
    owed_tasks=effects.owed_tasks,
    task_identity=lambda intent: queued_task_identity(intent.dispatch),
)
