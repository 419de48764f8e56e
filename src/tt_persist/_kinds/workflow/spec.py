"""The specification of workflows."""

from tt_persist._cluster.calls import Handlers
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.legacy import legacy_rpcs
from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._kinds.workflow.api import (
    activities,
    activity_control,
    histories,
    starts,
    updates,
    visibility,
    workflow_tasks,
    workflows,
)
from tt_persist._kinds.workflow.components.streams.state import (
    CHANNEL_SUBSCRIPTIONS,
    HOLDINGS,
    STREAM_SUBSCRIPTIONS,
)
from tt_persist._kinds.workflow.effects import owed
from tt_persist._kinds.workflow.effects.chains import Chains
from tt_persist._kinds.workflow.effects.control import Control
from tt_persist._kinds.workflow.effects.delivery import Delivery
from tt_persist._kinds.workflow.effects.outbox import OutboxRequests
from tt_persist._kinds.workflow.effects.queries import Queries
from tt_persist._kinds.workflow.effects.reading import Reading
from tt_persist._kinds.workflow.effects.resets import Resets
from tt_persist._kinds.workflow.effects.starts import Starts
from tt_persist._kinds.workflow.effects.stream_records import answer
from tt_persist._kinds.workflow.effects.updates import Updates
from tt_persist._kinds.workflow.effects.worker_tasks import WorkerTasks
from tt_persist._kinds.workflow.machine import run
from tt_persist._kinds.workflow.machine.closing import delete, terminate_by_server
from tt_persist._kinds.workflow.machine.describe import visibility_record
from tt_persist._kinds.workflow.machine.finish import finish
from tt_persist._kinds.workflow.machine.repeats import APPLIED_REQUESTS
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.machine.wake import wake
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent


def _legacy(engine: Engine) -> Handlers:
    groups = (
        Starts,
        WorkerTasks,
        Control,
        Queries,
        Updates,
        Reading,
        Resets,
        Chains,
        OutboxRequests,
    )
    return {m: h for group in groups for m, h in group(engine).handlers().items()}


WORKFLOW = KindSpec(
    run_type=WorkflowRun,
    collections=(
        *HOLDINGS,
        STREAM_SUBSCRIPTIONS,
        CHANNEL_SUBSCRIPTIONS,
        APPLIED_REQUESTS,
        run.ACTIVITIES,
        run.BUFFERED_EVENTS,
        run.CHILDREN,
        run.ATTACHED_REQUESTS,
        run.PROPERTIES,
        run.RECEIVED_SIGNALS,
        run.OUTGOING_SIGNALS,
        run.OUTGOING_CANCELS,
        run.TIMERS,
        run.UPDATES,
    ),
    rpcs=declared_in(Rpc, visibility)
    + legacy_rpcs(
        activities.ActivityHandlers,
        activity_control.ActivityControlHandlers,
        histories.HistoryHandlers,
        starts.StartHandlers,
        updates.UpdateHandlers,
        workflow_tasks.WorkflowTaskHandlers,
        workflows.WorkflowHandlers,
    ),
    legacy=_legacy,
    wake=wake,
    finish=finish,
    delete=delete,
    terminate=terminate_by_server,
    intent_type=WorkflowIntent,
    deliver=lambda engine, *task: Delivery(engine).deliver(*task),
    answer=answer,
    visibility_record=visibility_record,
    owed_tasks=owed.owed_tasks,
    task_identity=owed.task_identity,
    also_serves=owed.also_serves,
)
