"""Every completion callback is delivered, and a URL is told of one ending only.

It may be called again, but only with the same completion: that of its chain's last run. That a
callback completes a Nexus operation exactly once is for `operations` to check.
"""

from collections.abc import AsyncIterator

from temporalio.api.enums.v1 import CallbackState

from simulation.checkers.evidence import Evidence
from simulation.ledger import RecordedRun
from tt_persist._kinds.workflow.components.callbacks import CALLBACKS
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import shard_of

_OUTCOMES = {
    "workflow_execution_completed_event_attributes": "result",
    "workflow_execution_canceled_event_attributes": "cancellation",
}
_UNDER_WAY = (CallbackState.CALLBACK_STATE_SCHEDULED, CallbackState.CALLBACK_STATE_BACKING_OFF)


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
