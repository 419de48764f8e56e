"""One History host."""

from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf.empty_pb2 import Empty

from tt_persist._api.limits import Limits
from tt_persist._cluster import history as methods
from tt_persist._cluster.calls import Caller, Handler, Method, Target
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.batch import effects as batches
from tt_persist._kinds.feeds import effects as feeds
from tt_persist._kinds.schedule import effects as schedules
from tt_persist._kinds.workflow import effects as workflows
from tt_persist._kinds.workflow.calls_pb2 import RunReference
from tt_persist._roles.history.controller import ShardController
from tt_persist._roles.history.environment import Environment
from tt_persist._runtime.clock import Clock
from tt_persist.execution import ExecutionStore, Kind, ShardLease
from tt_persist.hosts import HostStore
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.visibility import VisibilityStore

# Each adds its kinds of run to the environment, and returns its handlers.
_SUBJECTS = (workflows.install, schedules.install, batches.install, feeds.install)


class HistoryService:
    def __init__(
        self,
        *,
        address: str,
        executions: ExecutionStore,
        visibility: VisibilityStore,
        hosts: HostStore,
        namespaces: NamespaceRegistry,
        history: Caller,
        matching: Caller,
        clock: Clock,
        limits: Limits,
        new_id: Callable[[], str],
        background: bool = True,
    ) -> None:
        self._shards = ShardController(
            Environment(
                address=address,
                executions=executions,
                visibility=visibility,
                hosts=hosts,
                namespaces=namespaces,
                history=history,
                matching=matching,
                clock=clock,
                limits=limits,
                new_id=new_id,
                background=background,
            )
        )
        self.handlers: dict[Method[Any, Any], Handler] = {methods.PURGE_RUN: self._purge}
        for install in _SUBJECTS:
            self.handlers.update(install(self._shards))

    def assign(self, owner_of: Callable[[int], str | None]) -> None:
        """Take and hand over shards, in the background, as membership now says."""
        self._shards.assign(owner_of)

    def observe(self, leases: Sequence[ShardLease]) -> None:
        """Learn of leases that were taken while this host wrote nothing."""
        self._shards.observe(leases)

    async def ready(self) -> None:
        await self._shards.ready()

    async def step(self) -> int:
        """Without background work: try each due task once, and return how many there were."""
        return await self._shards.step()

    async def stop(self) -> None:
        await self._shards.stop()

    async def _purge(self, target: Target, request: RunReference) -> Empty:
        kind = self._shards.env.kinds[Kind(request.kind)]
        async with self._shards.open(kind, target) as session:
            await session.apply(await session.load(request.run_id), kind.delete or _delete)
        return Empty()


def _delete(run: Run[Any]) -> None:
    run.delete = True
