"""Finding the run that holds a stream or a channel, and waiting for it to change."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

from temporalio.api.common.v1 import Execution
from temporalio.api.enums.v1 import ExecutionType

from tt_persist._api.errors import not_found
from tt_persist._cluster.calls import Target, seconds_left
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.stream.machine.standalone import ChannelRun, StreamRun
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import Kind, WorkflowKey

FeedSession = Session[Any]

_RUN_TYPES: Any = {each.kind: each for each in (WorkflowRun, StreamRun, ChannelRun)}
_LONG_POLL_SECONDS = 20.0
_ANSWER_MARGIN_SECONDS = 1.0


class FeedSubject:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._deps = engine.deps

    def _open(
        self, target: Target | WorkflowKey, kind: int, owner: Execution | None = None
    ) -> AbstractAsyncContextManager[FeedSession]:
        """`kind` is that of the holder unless a workflow owns the feed."""
        if owner is not None and owner.type == ExecutionType.EXECUTION_TYPE_WORKFLOW:
            kind = Kind.WORKFLOW
        return self._engine.open(_RUN_TYPES[kind], target)


async def holder(session: FeedSession, run_id: str = "") -> Holder:
    """A channel that stands alone exists as soon as it is named."""
    if session.key.kind == Kind.WORKFLOW:
        run: Holder = await session.load(run_id)
        while run.state.feeds_handed_to:
            run = await session.load(run.state.feeds_handed_to)
        return run
    current: Holder | None = await session.current()
    if current is None and session.key.kind == Kind.STREAM:
        raise not_found(f"There is no stream {session.key.workflow_id!r}.")
    return current or cast(Holder, session.new_run())


async def watch(session: FeedSession, run: Holder, *, wait: bool) -> AsyncIterator[Holder]:
    """The holder now and, with `wait`, after each commit until a long poll must be answered."""
    wait_seconds = seconds_left(_LONG_POLL_SECONDS) if wait else 0.0
    wait_seconds = seconds_left(wait_seconds, min(_ANSWER_MARGIN_SECONDS, wait_seconds / 4))
    now = asyncio.get_running_loop().time
    ends_at = now() + wait_seconds
    yield run
    while now() < ends_at and await _next_commit(session, run, ends_at - now()):
        run = await holder(session, run.run_id)
        yield run


async def _next_commit(session: FeedSession, run: Holder, wait_seconds: float) -> bool:
    # The condition is asked once at first, and then after each commit to the ID.
    answers = iter([False])
    return await session.wait(run, lambda: next(answers, True), wait_seconds) or run.discarded
