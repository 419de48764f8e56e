"""History's handlers for workflows. Each locks a run, applies a transition and answers."""

from typing import Any

from tt_persist._cluster.calls import Handler, Handlers, Method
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
from tt_persist._kinds.workflow.machine.closing import delete, terminate_by_server
from tt_persist._kinds.workflow.machine.describe import visibility_record
from tt_persist._kinds.workflow.machine.finish import finish
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.machine.wake import wake
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist._roles.history.controller import ShardController
from tt_persist._roles.history.environment import RunKind
from tt_persist.execution import Kind

_SUBJECTS = (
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


def install(shards: ShardController) -> Handlers:
    shards.env.kinds[Kind.WORKFLOW] = RunKind(
        kind=Kind.WORKFLOW,
        run_type=WorkflowRun,
        wake=wake,
        intent_type=WorkflowIntent,
        deliver=Delivery(shards).deliver,
        finish=finish,
        visibility_record=visibility_record,
        answer=answer,
        delete=delete,
        terminate=terminate_by_server,
    )
    handlers: dict[Method[Any, Any], Handler] = {}
    for subject in _SUBJECTS:
        handlers.update(subject(shards).handlers())
    return handlers
