"""History's session: it locks a workflow ID, loads runs, applies transitions and commits."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Concatenate, Generic, Self

from google.protobuf.message import DecodeError

from tt_persist._api import errors
from tt_persist._cluster.calls import WrongOwner
from tt_persist._cluster.endpoints import WHOLE_CLUSTER
from tt_persist._kinds.base.engine import Arguments, ResultT, RunT
from tt_persist._kinds.base.spec import Handover, KindSpec
from tt_persist._kinds.base.step import AnswerNeeded, EventNeeded, NamespaceNeeded, Step
from tt_persist._roles.history.cache import resolve
from tt_persist._roles.history.handovers import hand_over, withdraw
from tt_persist._roles.history.shard import LoadedShard
from tt_persist._runtime.background import uninterrupted
from tt_persist.errors import CorruptData
from tt_persist.execution import EventBatch, TimerKey, WorkflowKey


class LockedSession(Generic[RunT]):
    """The implementation of `_kinds.base.engine.Session`, which documents its methods."""

    def __init__(
        self,
        shard: LoadedShard | Awaitable[LoadedShard],
        kind: KindSpec[RunT],
        key: WorkflowKey,
        *,
        allow_stale: bool = False,
    ) -> None:
        self._shard, self._kind, self.key, self._allow_stale = shard, kind, key, allow_stale
        self._entered = self._locked = self._has_committed = False
        self.consumes: int | None = None

    async def __aenter__(self) -> Self:
        shard = self._shard
        self.shard = shard = shard if isinstance(shard, LoadedShard) else await shard
        shard.lease.require_held()
        slot = self._slot = shard.cache.use(self.key, shard.lease.held)
        self._entered = True
        if slot.is_locked:
            try:
                if slot.users - len(slot.waiters) > shard.deps.limits.requests_per_workflow:
                    raise errors.busy_workflow("Too many requests are waiting for this workflow.")
                await self._lock()
            except BaseException:
                self._leave()
                raise
        slot.is_locked = self._locked = True
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        self._leave()
        # `WrongOwner` says that nothing was done, so it must not follow a commit, or one in doubt.
        if self._has_committed:
            if isinstance(error, WrongOwner):
                raise errors.Unavailable("The shard has moved. The request may have been applied.")
        elif (error is None and not self._allow_stale) or (
            isinstance(error, errors.ServiceError) and not isinstance(error, errors.Unavailable)
        ):
            await self.shard.lease.confirm()

    async def _lock(self) -> None:
        if self._slot.is_locked:
            await self._slot.wait_for_turn()
        self._slot.is_locked = self._locked = True
        self.shard.lease.require_held()

    def _leave(self) -> None:
        if self._locked:
            self._locked = False
            self._slot.unlock()
        if self._entered:
            self._entered = False
            self.shard.cache.release(self.key, self._slot)
            del self._slot

    @property
    def knows_current(self) -> bool:
        return self._slot.knows_current

    async def current(self) -> RunT | None:
        slot = self._slot
        if not slot.knows_current:
            pointer = await self.shard.deps.executions.current_run(self.shard.shard_id, self.key)
            slot.knows_current, slot.current_run_id = True, pointer.run_id if pointer else None
        return await self.find(slot.current_run_id) if slot.current_run_id else None

    async def find(self, run_id: str) -> RunT | None:
        if not run_id:
            return await self.current()
        run: RunT | None = self._slot.runs.get(run_id)  # type: ignore[assignment]
        if run is None:
            shard = self.shard
            stored = await shard.deps.executions.load_run(shard.shard_id, self.key, run_id)
            if stored is None:
                return None
            try:
                run = self._kind.run_type(self.key, run_id, stored)
            except DecodeError as error:
                raise CorruptData(f"the state of run {run_id} cannot be decoded") from error
            if not shard.cache.admit_loaded(self._slot, run):
                raise errors.overloaded(
                    "The large runs that are being worked on have filled their memory."
                )
            self._slot.keep(run)
        return run

    async def load(self, run_id: str = "") -> RunT:
        run = self._slot.runs.get(run_id) or await self.find(run_id)
        if run is not None:
            return run  # type: ignore[return-value]
        what, name = self._kind.run_type.noun, self.key.workflow_id
        if run_id:
            raise errors.not_found(f"{what} execution not found for ID {name} and run ID {run_id}")
        raise errors.not_found(f"{what} not found for ID: {name}")

    def new_run(self, run_id: str = "") -> RunT:
        return self._kind.run_type(self.key, run_id or self.shard.deps.new_id())

    async def apply(
        self,
        run: RunT,
        transition: Callable[Concatenate[RunT, Arguments], ResultT],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> ResultT:
        result = await self.evaluate(run, transition, *args, **kwargs)
        refusal = run.refusal
        await self._commit(run, None)
        if refusal is not None:
            try:
                raise refusal
            finally:
                # The traceback holds this frame, and the cycle would keep the request alive.
                del refusal
        return result

    async def fire(self, run: RunT | None, timer: TimerKey) -> None:
        """Wake the run unless it has a later timer by now, and in any case remove this timer."""
        # The clock is not asked again: if it had stepped back, the run would lose its only timer.
        if run is not None and run.timer and run.timer.fire_at_ns <= timer.fire_at_ns:
            await self.evaluate(run, self._wake)
            await self._commit(run, timer)
        else:
            await uninterrupted(self.shard.commit(self._kind, self.key, self._slot, (), timer))

    def _wake(self, run: RunT) -> None:
        run.wake_at_ns = 0
        self._kind.wake(run)

    async def evaluate(
        self,
        run: RunT,
        transition: Callable[Concatenate[RunT, Arguments], ResultT],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> ResultT:
        deps = self.shard.deps
        namespace = await deps.namespaces.get_by_id(self.key.namespace_id)
        if namespace is None:
            if self.key.namespace_id != WHOLE_CLUSTER.id:
                raise errors.namespace_not_found(self.key.namespace_id)
            namespace = WHOLE_CLUSTER
        step = run.step = Step(deps.now_ns(), namespace, deps.limits, deps.new_id)
        has_lacked = False
        try:
            while True:
                try:
                    result = transition(run, *args, **kwargs)
                    if self._kind.finish is not None:
                        self._kind.finish(run)
                    return result
                except (EventNeeded, AnswerNeeded, NamespaceNeeded) as needed:
                    run.roll_back()
                    has_lacked = True
                    # Its traceback holds what the attempt made, which need not wait for the store.
                    await self._supply(run, needed.with_traceback(None))
                except BaseException:
                    run.roll_back()
                    raise
        finally:
            if has_lacked:
                step.answers = None
                run.events.trim_loaded()

    async def _supply(
        self, run: RunT, needed: EventNeeded | AnswerNeeded | NamespaceNeeded
    ) -> None:
        """Fetch what a transition lacked, so that it can be applied again."""
        step = run.step
        if isinstance(needed, EventNeeded):
            for event_id in needed.event_ids:
                if not run.events.has(event_id):
                    batches = await self.read_events(run, event_id, event_id + 1)
                    run.events.keep_loaded(batches[0], event_id)
        elif isinstance(needed, AnswerNeeded):
            assert self._kind.answer is not None
            answer = await self._kind.answer(self.shard, run, needed.question)
            step.answers = {**(step.answers or {}), needed.question: answer}
        else:
            step.other_namespaces[needed.name] = await self.shard.deps.namespaces.get(needed.name)

    async def _commit(self, run: RunT, fired: TimerKey | None) -> None:
        successor, slot = run.successor, self._slot
        runs = [run] if fired is not None or run.is_changed() else []
        if not runs:
            run.settle(None)
        if successor is not None:
            runs.append(successor)
            # The store compares the pointer, and this run may have been loaded by its ID alone.
            if not slot.knows_current:
                slot.knows_current, slot.current_run_id = True, run.run_id
        if not runs:
            slot.notify()
            return
        consumes = self.consumes if run.refusal is None else None
        handovers: list[Handover] = []
        try:
            deps, start_reserved = self.shard.deps, self._kind.start_reserved
            for each in runs:
                if each.intents and deps.reservers and start_reserved is not None:
                    start_reserved(deps, each, handovers)
        except BaseException as error:
            withdraw(handovers, error)
            run.roll_back()
            raise
        try:
            await uninterrupted(
                self.shard.commit(self._kind, self.key, slot, runs, fired, consumes)
            )
        except BaseException as error:
            withdraw(handovers, error)
            raise
        if consumes is not None:
            self.consumes = None
        self._has_committed = True
        if handovers:
            await hand_over(self, handovers)

    async def wait(self, run: RunT, is_ready: Callable[[], bool], timeout_seconds: float) -> bool:
        if run.discarded or is_ready():
            return not run.discarded
        loop, slot = asyncio.get_running_loop(), self._slot
        if not self.shard.cache.admit_waiting(slot):
            raise errors.overloaded("The runs that calls are waiting on have filled their memory.")
        waiter: asyncio.Future[bool] = loop.create_future()
        slot.waiters[waiter] = lambda: run.discarded or is_ready()
        timeout = loop.call_later(timeout_seconds, resolve, waiter, False)
        self._locked = False
        slot.unlock()
        try:
            was_ready = await waiter
        finally:
            timeout.cancel()
            del slot.waiters[waiter]
        await self._lock()
        return was_ready and not run.discarded

    async def watch(self, run_id: str, timeout_seconds: float, *, until_closed: bool) -> bool:
        self.shard.lease.require_held()
        self._leave()
        if not await self.shard.watchers.wait(run_id, timeout_seconds, until_closed=until_closed):
            return False
        self.shard.lease.require_held()
        # Only a commit that began after this session can have woken it, and that proves the lease.
        self._allow_stale = True
        self._slot, self._entered = self.shard.cache.use(self.key, self.shard.lease.held), True
        await self._lock()
        return True

    async def read_events(
        self,
        run: RunT,
        first_id: int,
        next_id: int,
        max_bytes: int | None = None,
        *,
        from_the_end: bool = False,
    ) -> Sequence[EventBatch]:
        if first_id >= next_id:
            return ()
        batches = run.events.recent(first_id, next_id)
        if batches is not None:
            return batches
        store, shard_id = self.shard.deps.executions, self.shard.shard_id
        batches = await store.read_history(
            shard_id, run.run_id, first_id, next_id, max_bytes, from_the_end
        )
        is_full = max_bytes is not None and sum(len(each.data) for each in batches) >= max_bytes
        if (
            batches
            and (batches[0].first_event_id <= first_id or (is_full and from_the_end))
            and (batches[-1].next_event_id >= next_id or (is_full and not from_the_end))
        ):
            return batches
        if await store.load_run(shard_id, self.key, run.run_id):
            raise CorruptData(f"run {run.run_id} lacks events from {first_id} to {next_id}")
        raise errors.not_found("workflow execution has been deleted")
