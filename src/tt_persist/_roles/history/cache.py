"""A bounded cache of runs. The shard's lease is what makes it trustworthy."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tt_persist._api.limits import KIB, MIB, Limits
from tt_persist._kinds.base.run import Run
from tt_persist._runtime.byte_budget import ByteBudget
from tt_persist.execution import ShardLease, WorkflowKey

_RUNS_PER_SLOT = 3
_RUN_OVERHEAD_BYTES = 4096
_MAX_LOADED_BYTES = 128 * MIB
"""The memory allowed for large runs that calls and tasks have loaded and are working on."""
_SMALL_RUN_BYTES = 16 * KIB
"""Runs up to this size are not counted: the limits on concurrent calls and tasks bound them."""


@dataclass(slots=True, eq=False)
class Slot:
    """The cache's entry for one workflow ID: its lock, its loaded runs, and who waits on them."""

    lease: ShardLease
    is_locked: bool = False
    turns: deque[asyncio.Future[None]] | None = None
    """Those who wait for the lock, in order. Most slots never have any."""
    runs: dict[str, Run[Any]] = field(default_factory=dict)
    waiters: dict[asyncio.Future[bool], Callable[[], bool]] = field(default_factory=dict)
    knows_current: bool = False
    current_run_id: str | None = None
    users: int = 0
    # What the slot counts against the bounds on idle, loaded and waited-on runs.
    size_bytes: int = 0
    loaded_bytes: int = 0
    waited_bytes: int = 0

    async def wait_for_turn(self) -> None:
        """Wait until the lock, which another holds, has been passed to the caller."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self.turns is None:
            self.turns = deque()
        self.turns.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.unlock()
            elif turn in self.turns:
                self.turns.remove(turn)
            raise

    def unlock(self) -> None:
        """Pass the lock to whoever has waited longest, or else free it."""
        while self.turns:
            if not (turn := self.turns.popleft()).cancelled():
                turn.set_result(None)
                return
        self.is_locked = False

    def keep(self, run: Run[Any]) -> None:
        self.runs[run.run_id] = run
        if len(self.runs) > _RUNS_PER_SLOT:
            closed = (other for other in self.runs.values() if not other.is_open)
            if (oldest := next(closed, run)) is not run:
                # Those who hold it may still read it. Whoever changes it loads it again first.
                del self.runs[oldest.run_id]

    def drop(self, run: Run[Any]) -> None:
        run.discarded = True
        self.runs.pop(run.run_id, None)

    def forget(self) -> None:
        """Discard the runs and wake their waiters, because memory may differ from the store."""
        for run in list(self.runs.values()):
            self.drop(run)
        self.knows_current, self.current_run_id = False, None
        for waiter in self.waiters:
            resolve(waiter, True)

    def notify(self) -> None:
        for waiter, is_ready in self.waiters.items():
            if is_ready():
                resolve(waiter, True)


def resolve(waiter: asyncio.Future[bool], is_ready: bool) -> None:
    if not waiter.done():
        waiter.set_result(is_ready)


class RunCache:
    """The mutable state cache of one History host, which evicts the least recently used slot.

    A slot in use is never evicted. So the slots that calls wait on have a bound of their own, and
    so have the large runs that calls load.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._in_use: dict[WorkflowKey, Slot] = {}
        self._idle: OrderedDict[WorkflowKey, Slot] = OrderedDict()
        self._idle_bytes = self._waited_bytes = 0
        self._loaded = ByteBudget(_MAX_LOADED_BYTES)

    def use(self, key: WorkflowKey, lease: ShardLease) -> Slot:
        slot = self._in_use.get(key)
        if slot is None:
            slot = self._idle.pop(key, None) or Slot(lease)
            self._idle_bytes -= slot.size_bytes
            if slot.lease is not lease:
                slot = Slot(lease)
            self._in_use[key] = slot
        slot.users += 1
        return slot

    def admit_loaded(self, slot: Slot, run: Run[Any]) -> bool:
        """Count a run that was just read from the store. False if that would pass the bound."""
        if run.size_bytes() <= _SMALL_RUN_BYTES:
            return True
        self._uncount_loaded(slot)
        size_bytes = sum(map(Run.held_bytes, slot.runs.values())) + run.held_bytes()
        if self._loaded.try_take(size_bytes):
            slot.loaded_bytes = size_bytes
        return bool(slot.loaded_bytes)

    def _uncount_loaded(self, slot: Slot) -> None:
        self._loaded.give_back(slot.loaded_bytes)
        slot.loaded_bytes = 0

    def admit_waiting(self, slot: Slot) -> bool:
        """Count the slot as one that a call waits on. False if that would pass the bound."""
        self._uncount_loaded(slot)
        counted_before = slot.waited_bytes
        self._count_waited(slot)
        if self._waited_bytes > self._limits.cache_bytes:
            for run in slot.runs.values():
                run.events.forget_committed()
            self._count_waited(slot)
        return bool(counted_before) or self._waited_bytes <= self._limits.waited_runs_bytes

    def _count_waited(self, slot: Slot) -> None:
        self._waited_bytes -= slot.waited_bytes
        slot.waited_bytes = sum(map(Run.held_bytes, slot.runs.values()))
        self._waited_bytes += slot.waited_bytes

    def release(self, key: WorkflowKey, slot: Slot) -> None:
        slot.users -= 1
        if slot.waiters:
            self.admit_waiting(slot)
        elif slot.waited_bytes:
            self._waited_bytes -= slot.waited_bytes
            slot.waited_bytes = 0
        if slot.loaded_bytes and not slot.users:
            self._uncount_loaded(slot)
        if slot.users or self._in_use.get(key) is not slot:
            return
        del self._in_use[key]
        if not slot.runs:
            return
        runs = slot.runs.values()
        slot.size_bytes = sum(map(Run.held_bytes, runs)) + len(runs) * _RUN_OVERHEAD_BYTES
        idle, limits = self._idle, self._limits
        idle[key] = slot
        self._idle_bytes += slot.size_bytes
        # The slot just used stays even if it alone is too large, or each step would reload it.
        while len(idle) > limits.cached_workflows or (
            self._idle_bytes > limits.cache_bytes and len(idle) > 1
        ):
            self._idle_bytes -= idle.popitem(last=False)[1].size_bytes

    def drop_shard(self, lease: ShardLease) -> None:
        """Forget what was learnt under the lease. Its idle slots are never used, and age out."""
        for key in [key for key, slot in self._in_use.items() if slot.lease is lease]:
            self._in_use.pop(key).forget()
