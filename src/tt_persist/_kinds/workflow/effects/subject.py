"""The base of each group of workflow handlers."""

from contextlib import AbstractAsyncContextManager

from tt_persist._cluster.calls import Handlers, Target
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import WorkflowKey

WorkflowSession = Session[WorkflowRun]

LONG_POLL_SECONDS = 20.0


class Subject:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._deps = engine.deps

    def handlers(self) -> Handlers:
        return {}

    def _open(
        self, target: Target | WorkflowKey, *, allow_stale: bool = False
    ) -> AbstractAsyncContextManager[WorkflowSession]:
        return self._engine.open(WorkflowRun, target, allow_stale=allow_stale)
