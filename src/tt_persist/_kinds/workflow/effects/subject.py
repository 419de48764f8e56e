"""The base of each group of workflow handlers."""

from tt_persist._cluster.calls import Handlers, Target
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._roles.history.controller import ShardController
from tt_persist._roles.history.session import Session
from tt_persist.execution import Kind, WorkflowKey

WorkflowSession = Session[WorkflowRun]

LONG_POLL_SECONDS = 20.0


class Subject:
    def __init__(self, shards: ShardController) -> None:
        self._shards = shards
        self._env = shards.env

    def handlers(self) -> Handlers:
        return {}

    def _open(self, target: Target | WorkflowKey, *, trusting: bool = False) -> WorkflowSession:
        return self._shards.open(self._env.kinds[Kind.WORKFLOW], target, trusting=trusting)
