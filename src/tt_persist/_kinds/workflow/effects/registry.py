"""The list of the components that have effects of their own."""

from collections.abc import Hashable, Iterator

from tt_persist._kinds.base.engine import Shard
from tt_persist._kinds.base.spec import RecordLog
from tt_persist._kinds.workflow.effects import streams
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import ExecutionStore

COMPONENT_EFFECTS = (streams.EFFECTS,)

_ANSWERS = {sort: find for each in COMPONENT_EFFECTS for sort, find in each.answers.items()}


async def answer(shard: Shard, run: WorkflowRun, question: Hashable) -> object:
    return await _ANSWERS[type(question)](shard, run, question)


def record_logs(run: WorkflowRun, executions: ExecutionStore, shard_id: int) -> Iterator[RecordLog]:
    for each in COMPONENT_EFFECTS:
        if each.record_logs and getattr(run.state, each.flag):
            yield from each.record_logs(run, executions, shard_id)
