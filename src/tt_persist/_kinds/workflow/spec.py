"""The specification of workflows."""

from tt_persist._kinds.base import activity_reports
from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec
from tt_persist._kinds.workflow.api import (
    activity_control,
    histories,
    options,
    pausing,
    starts,
    updates,
    visibility,
    workflow_rules,
    workflow_tasks,
    workflows,
)
from tt_persist._kinds.workflow.components.registry import COMPONENTS
from tt_persist._kinds.workflow.effects import between_runs as run_handlers
from tt_persist._kinds.workflow.effects import (
    delivery,
    dispatch,
    nexus,
    owed,
    queries,
    reading,
    resets,
    versioning,
)
from tt_persist._kinds.workflow.effects import starts as start_handlers
from tt_persist._kinds.workflow.effects import updates as update_handlers
from tt_persist._kinds.workflow.effects import worker_tasks as task_handlers
from tt_persist._kinds.workflow.effects.registry import answer, record_logs
from tt_persist._kinds.workflow.machine import closing, describe, finish, wake
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

WORKFLOW = KindSpec(
    run_type=WorkflowRun,
    collections=COMPONENTS.collections,
    rpcs=[
        *declared_in(Rpc, starts, workflows, updates, histories, visibility),
        *declared_in(Rpc, workflow_tasks, options, activity_reports, activity_control),
        *declared_in(Rpc, pausing, workflow_rules),
    ],
    handlers=[
        *declared_in(KindHandler, start_handlers, update_handlers, queries, reading, resets),
        *declared_in(KindHandler, task_handlers, run_handlers, versioning, nexus),
    ],
    wake=wake.wake,
    finish=finish.finish,
    delete=closing.delete,
    terminate=closing.terminate_by_server,
    intent_type=WorkflowIntent,
    deliver=delivery.deliver,
    start_reserved=dispatch.start_reserved,
    answer=answer,
    visibility_record=describe.visibility_record,
    owed_tasks=owed.owed_tasks,
    task_identity=owed.task_identity,
    also_serves=owed.also_serves,
    record_logs=record_logs,
)
