"""The ways in which effects apply a transition to a run that may be gone, or lacks some facts."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, TypeVar

from tt_persist._api.errors import NotFound
from tt_persist._kinds.base.engine import Arguments, Engine, ResultT
from tt_persist._kinds.workflow.machine.component import Scratch
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import WorkflowKey

_Fact = TypeVar("_Fact")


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


def knowing(
    known: Scratch[dict[str, _Fact]], facts: Mapping[str, _Fact], transition: Callable[..., ResultT]
) -> Callable[..., ResultT]:
    """Return the transition in a form that finds these facts, from other roles, in `known`."""

    def informed(run: WorkflowRun, *arguments: Any) -> ResultT:
        known.of(run).update(facts)
        return transition(run, *arguments)

    return informed
