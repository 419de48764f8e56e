"""How the delivery of an intent reads and changes a run that may be gone by now."""

import contextlib
from collections.abc import Callable
from typing import Concatenate

from tt_persist._api.errors import NotFound
from tt_persist._kinds.base.engine import Arguments, Engine, ResultT
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import WorkflowKey


async def apply_if_found(
    engine: Engine,
    key: WorkflowKey,
    run_id: str,
    transition: Callable[Concatenate[WorkflowRun, Arguments], ResultT],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> ResultT | None:
    """Apply a transition to the run, or return None if the run is gone."""
    with contextlib.suppress(NotFound):
        # A host that has lost the shard sees old state, but never older than the task itself.
        async with engine.open(WorkflowRun, key, allow_stale=True) as session:
            return await session.apply(await session.load(run_id), transition, *args, **kwargs)
    return None
