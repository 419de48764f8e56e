"""Finding the run that holds a stream or a channel, and waiting for it to change."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from temporalio.api.common.v1 import Execution

from tt_persist._api.errors import not_found
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.feed_base.api import WORKFLOW
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._runtime.deadlines import long_poll_seconds
from tt_persist.execution import Kind


@contextlib.asynccontextmanager
async def open_holder(
    engine: Engine, run_type: type[Holder], target: Target, owner: Execution | None = None
) -> AsyncIterator[tuple[Session[Any], Any]]:
    """Lock and load the feed's holder, which is of `run_type` unless `owner` is a workflow."""
    if owner is not None and owner.type == WORKFLOW:
        run_type = WorkflowRun
    async with engine.open(run_type, target) as session:
        yield session, await _find_holder(session, owner.run_id if owner else "")


async def _find_holder(session: Session[Any], run_id: str) -> Any:
    if session.key.kind == Kind.WORKFLOW:
        run = await session.load(run_id)
        while run.state.feeds_handed_to:
            run = await session.load(run.state.feeds_handed_to)
    elif (run := await session.current()) is None and session.key.kind == Kind.STREAM:
        raise not_found(f"There is no stream {session.key.workflow_id!r}.")
    # A standalone channel exists as soon as it is named.
    return run or session.new_run()


async def watch(session: Session[Any], run: Holder, *, wait: bool) -> AsyncIterator[Any]:
    """Yield the holder now and, with `wait`, after each commit until the long poll must end."""
    now = asyncio.get_running_loop().time
    ends_at = now() + (long_poll_seconds() if wait else 0.0)
    yield run
    while now() < ends_at and await _next_commit(session, run, ends_at - now()):
        run = await _find_holder(session, run.run_id)
        yield run


async def _next_commit(session: Session[Any], run: Holder, wait_seconds: float) -> bool:
    # The session tests the condition once at first, and then after each commit to the ID.
    answers = iter([False])
    return await session.wait(run, lambda: next(answers, True), wait_seconds) or run.discarded
