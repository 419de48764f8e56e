"""What a History host is made with, and how a kind of run plugs into it."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Caller
from tt_persist._kinds.base.run import Run
from tt_persist._runtime.clock import Clock
from tt_persist.execution import ExecutionStore, Kind, WorkflowKey
from tt_persist.hosts import HostStore
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.visibility import VisibilityRecord, VisibilityStore

RunT = TypeVar("RunT", bound=Run[Any])

_MAXIMUM_STANDSTILL_NS = 5 * 10**9


@dataclass(frozen=True, slots=True)
class RunKind(Generic[RunT]):
    kind: Kind
    run_type: type[RunT]
    wake: Callable[[RunT], None]
    """The transition for the run's timer. It asks anew, with `wake_by`, for the next."""
    intent_type: type[Message]
    deliver: Callable[[WorkflowKey, str, Any], Awaitable[None]]
    """Carries out one of a run's intents. Repeated until it returns, and sometimes after."""
    finish: Callable[[RunT], None] | None = None
    """Ends every transition."""
    visibility_record: Callable[[RunT], VisibilityRecord] | None = None
    answer: Callable[[Any, RunT, Hashable], Awaitable[object]] | None = None
    """Given the shard, finds out what a transition asks with `step.ask`."""
    delete: Callable[[RunT], None] | None = None
    """The transition that removes a run, open or closed, if other runs must hear of that."""
    terminate: Callable[[RunT, str], None] | None = None
    """The transition that closes an open run which cannot go on, given the reason."""


@dataclass(slots=True, kw_only=True)
class Environment:
    address: str
    executions: ExecutionStore
    visibility: VisibilityStore
    hosts: HostStore
    namespaces: NamespaceRegistry
    history: Caller
    matching: Caller
    clock: Clock
    limits: Limits
    new_id: Callable[[], str]
    background: bool
    kinds: dict[Kind, RunKind[Any]] = field(default_factory=dict)
    _last_ns: int = 0

    def now_ns(self) -> int:
        """The clock's time, but later than the last answer unless the clock was set back."""
        now_ns = self.clock.now_ns()
        # Timers fire by the clock itself, so a time that stayed ahead of it would delay them all.
        is_set_back = self._last_ns - now_ns > _MAXIMUM_STANDSTILL_NS
        self._last_ns = now_ns if is_set_back else max(now_ns, self._last_ns + 1)
        return self._last_ns
