"""What History offers to the effects of a kind of run. `_roles.history` implements it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from tt_persist._cluster.calls import Target
from tt_persist._cluster.dependencies import Dependencies
from tt_persist._cluster.reservations import Reserver
from tt_persist._kinds.base.run import Run
from tt_persist._outbound.detached import DetachedCalls
from tt_persist.execution import EventBatch, ExecutionStore, WorkflowKey
from tt_persist.hosts import HostStore
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.visibility import VisibilityStore

RunT = TypeVar("RunT", bound=Run[Any])
Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")

_MAX_STANDSTILL_NS = 5 * 10**9


class UnknownTask(Exception):
    """A task that this host cannot carry out. It stays queued for a host that can."""

    def __init__(self, what: str) -> None:
        super().__init__(f"this host does not know {what}; a newer tt-persist may have written it")


@dataclass(slots=True, kw_only=True)
class HistoryDependencies(Dependencies):
    """What a History host can reach."""

    address: str
    executions: ExecutionStore
    visibility: VisibilityStore
    hosts: HostStore
    namespaces: NamespaceRegistry
    reservers: Sequence[Reserver] = ()
    """The Matching hosts of this process."""
    detached: DetachedCalls = field(init=False)
    _last_ns: int = 0

    def __post_init__(self) -> None:
        self.detached = DetachedCalls(self.limits, self.clock, self.gate)

    def now_ns(self) -> int:
        """Return the clock's time, but later than the last answer unless the clock was set back."""
        now_ns = self.clock.now_ns()
        # Timers fire by the clock itself, so a time that stayed ahead of it would delay them all.
        is_set_back = self._last_ns - now_ns > _MAX_STANDSTILL_NS
        self._last_ns = now_ns if is_set_back else max(now_ns, self._last_ns + 1)
        return self._last_ns


class Shard(Protocol):
    """A shard whose lease this host holds."""

    shard_id: int
    deps: HistoryDependencies

    def last_task_id(self) -> int:
        """Return an ID that no task of any commit so far exceeds."""

    def has_visibility_backlog(self, through_task_id: int) -> bool:
        """Say whether any visibility task with an ID up to this one is unfinished."""


class Session(Protocol[RunT]):
    """The lock on one workflow ID, under which its runs are loaded, changed and waited for.

    No other role is awaited during a session, and no run that may call back, so nothing deadlocks.
    """

    key: WorkflowKey
    consumes: int | None
    """The outbox row that the next commit removes, unless that commit records a refusal."""

    @property
    def shard(self) -> Shard: ...

    @property
    def knows_current(self) -> bool:
        """Say whether the current run is cached. A start need not read it: the store checks."""

    async def current(self) -> RunT | None:
        """Return the ID's current run, open or closed, if it has one."""

    async def find(self, run_id: str) -> RunT | None:
        """Return the run with this ID, if there is one. An empty ID means the current run."""

    async def load(self, run_id: str = "") -> RunT:
        """Return the run as `find` does, or raise `NotFound`."""

    def new_run(self, run_id: str = "") -> RunT:
        """Make an empty run, which becomes current when a transition on it is committed."""

    async def apply(
        self,
        run: RunT,
        transition: Callable[Concatenate[RunT, Arguments], ResultT],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> ResultT:
        """Apply the transition and commit what it changed. If it raises, nothing has changed."""

    async def evaluate(
        self,
        run: RunT,
        function: Callable[Concatenate[RunT, Arguments], ResultT],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> ResultT:
        """Call a function as `apply` would, loading what it needs, but commit nothing yet."""

    async def wait(self, run: RunT, is_ready: Callable[[], bool], timeout_seconds: float) -> bool:
        """Give up the lock until a commit makes `is_ready` true, and say whether one did in time.

        A discarded run gives False at once, since its state may never have been stored.
        """

    async def watch(self, run_id: str, timeout_seconds: float, *, until_closed: bool) -> bool:
        """Give up the lock and the runs until this one has new events or, if asked, has closed.

        For a run with no history, any commit counts as new events. The cache may evict the runs
        meanwhile, so the caller must keep none. After True it loads the run again. After False the
        time is up, and the session is good only for leaving.
        """

    async def read_events(
        self,
        run: RunT,
        first_id: int,
        next_id: int,
        max_bytes: int | None = None,
        *,
        from_the_end: bool = False,
    ) -> Sequence[EventBatch]:
        """Return the committed batches that overlap the range, even after the session has ended.

        They may stop at `max_bytes`, counted from the range's start or else `from_the_end`.
        """


class Engine(Protocol):
    """One History host, which every handler and every delivery is given."""

    deps: HistoryDependencies

    def open(
        self, run_type: type[RunT], target: Target | WorkflowKey, *, allow_stale: bool = False
    ) -> AbstractAsyncContextManager[Session[RunT]]:
        """Lock an ID of this kind. Raises `WrongOwner` unless this host owns its shard.

        A session's commit proves that the cache was current, and so does another's that wakes it
        from `watch`. Any other session confirms the lease with the store before it ends, since a
        deposed owner's answer could lose work.

        `allow_stale` skips that read for an answer that can be out of date but not wrong. A
        refusal is always confirmed.
        """
