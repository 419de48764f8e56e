"""History's handlers for workflows. Each locks a run, applies a transition and answers."""

from typing import Any

from tt_persist.execution import Kind
from tt_persist.history.controller import ShardController
from tt_persist.history.environment import RunKind
from tt_persist.history.workflows.chains import Chains
from tt_persist.history.workflows.control import Control
from tt_persist.history.workflows.delivery import Delivery
from tt_persist.history.workflows.outbox import OutboxRequests
from tt_persist.history.workflows.queries import Queries
from tt_persist.history.workflows.reading import Reading
from tt_persist.history.workflows.resets import Resets
from tt_persist.history.workflows.starts import Starts
from tt_persist.history.workflows.stream_records import answer
from tt_persist.history.workflows.updates import Updates
from tt_persist.history.workflows.worker_tasks import WorkerTasks
from tt_persist.proto.workflow_pb2 import WorkflowIntent
from tt_persist.rpc.calls import Handler, Handlers, Method
from tt_persist.workflow.closing import delete, terminate_by_server
from tt_persist.workflow.describe import visibility_record
from tt_persist.workflow.finish import finish
from tt_persist.workflow.run import WorkflowRun
from tt_persist.workflow.wake import wake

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
