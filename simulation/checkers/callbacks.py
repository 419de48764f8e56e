"""Every completion callback is delivered, and completes its caller exactly once.

A URL may be called again, but only with the same completion: that of its chain's last run. The
history of a workflow that calls a Nexus operation has one end for it.
"""

from collections.abc import AsyncIterator, Iterator

from temporalio.api.common.v1 import Callback
from temporalio.api.enums.v1 import CallbackState

from simulation.checkers.evidence import Evidence
from simulation.flow import by_kind
from simulation.ledger import RecordedRun
from tt_persist._cluster.nexus import (
    CALLBACK_TOKEN_HEADER,
    SYSTEM_CALLBACK_URL,
    read_callback_token,
)
from tt_persist._kinds.workflow.components.callbacks import CALLBACKS
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import shard_of

_OUTCOMES = {
    "workflow_execution_completed_event_attributes": "result",
    "workflow_execution_canceled_event_attributes": "cancellation",
}
_UNDER_WAY = (CallbackState.CALLBACK_STATE_SCHEDULED, CallbackState.CALLBACK_STATE_BACKING_OFF)
_OPERATION_ENDS = [
    f"nexus_operation_{how}" for how in ("completed", "failed", "canceled", "timed_out")
]


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for url, workflow_id in evidence.client.callbacks.items():
        last = evidence.ledger.runs_of(workflow_id)[-1]
        told = {
            (each.content.links[0].workflow_event.run_id, each.content.WhichOneof("outcome"))
            for each in evidence.outside.completions
            if each.url == url
        }
        due = set() if last.is_open else {(last.run_id, _outcome_of(last))}
        if told != due:
            yield f"{url} was told {sorted(told)}, not {sorted(due)}"
    for run in evidence.workflow_runs:
        if not run.is_open and not run.deleted:
            async for fault in _unsettled(evidence, run):
                yield fault
            for fault in _miscounted_operations(evidence, run):
                yield fault


def _outcome_of(run: RecordedRun) -> str:
    return _OUTCOMES.get(run.events[-1].WhichOneof("attributes") or "", "failure")


async def _unsettled(evidence: Evidence, recorded: RecordedRun) -> AsyncIterator[str]:
    """Describe the callbacks that the engine would go on calling, or has forgotten half way."""
    executions, key = evidence.stores.executions, recorded.key
    shard_id = shard_of(key.namespace_id, key.workflow_id, executions.shard_count)
    stored = await executions.load_run(shard_id, key, recorded.run_id)
    for number, callback in CALLBACKS.of(WorkflowRun(key, recorded.run_id, stored)).numbered():
        if callback.info.state in _UNDER_WAY:
            yield f"callback {number} of {key.workflow_id} is still under way"


def _miscounted_operations(evidence: Evidence, handler: RecordedRun) -> Iterator[str]:
    for callback in _callbacks_of(handler):
        if callback.url == SYSTEM_CALLBACK_URL:
            token = read_callback_token(callback.header[CALLBACK_TOKEN_HEADER])
            caller = evidence.ledger.runs[token.run_id]
            # A caller that waits for ever is `liveness`'s to report.
            events = by_kind(() if caller.is_open else caller.events)
            ends = [each for kind in _OPERATION_ENDS for _, each in events[kind]]
            if sum(each.scheduled_event_id == token.scheduled_event_id for each in ends) > 1:
                yield f"{handler.key.workflow_id} has completed {token.workflow_id} again"


def _callbacks_of(run: RecordedRun) -> list[Callback.Nexus]:
    events = by_kind(run.events)
    found = [*events["workflow_execution_started"][0][1].completion_callbacks]
    for _, updated in events["workflow_execution_options_updated"]:
        found += updated.attached_completion_callbacks
    return [callback.nexus for callback in found]
