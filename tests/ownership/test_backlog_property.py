"""Whatever a user does with a backlog's deliveries, a task is stored until it has been finished."""

import asyncio
import contextlib
import itertools

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.matching.rig import KEY, WatchedStore
from tests.ownership.test_backlog import hand_over, take_backlog
from tt_persist._runtime.backoff import Backoff
from tt_persist.backends.opening import open_stores
from tt_persist.errors import OutcomeUnknown
from tt_persist.ownership import WrongOwner, _retries
from tt_persist.ownership._task_queues import keeper
from tt_persist.ownership._task_queues.lanes import Lane

PRIORITIES = (0, 7)
ENDINGS = ("finish", "finish", "finish", "fail", "cancel")
STEPS = st.lists(
    st.one_of(
        st.tuples(st.just("append"), st.sampled_from(PRIORITIES), st.integers(1, 5)),
        st.tuples(st.just("receive"), st.integers(1, 4)),
        st.tuples(st.just("end"), st.integers(0, 5), st.sampled_from(ENDINGS)),
        st.tuples(st.just("end"), st.just(-1), st.just("finish")),
        st.tuples(st.just("drop")),
        st.tuples(st.just("lose_reply"), st.sampled_from(("append", "acknowledge")), st.booleans()),
        st.tuples(st.just("change_owner"), st.booleans()),
    ),
    min_size=8,
    max_size=25,
)


class Trial:
    """One queue, its successive owners, and the tasks that must still be stored."""

    def __init__(self, store, name):
        self.store, self.key = WatchedStore(store), KEY._replace(name=name)
        self.owners, self.workers, self.in_hand = [], [], []
        self.owed = set()
        self._numbers = itertools.count()

    async def run(self, steps):
        try:
            await self.change_owner(False)
            await self.append(0, 3)
            for name, *arguments in steps:
                await getattr(self, name)(*arguments)
                await self.check()
            await self.drain()
        finally:
            for backlog in self.owners:
                await hand_over(backlog)
            for worker in self.workers:
                worker.cancel()
            await asyncio.gather(*self.workers, return_exceptions=True)

    async def append(self, priority, count):
        async def one(data):
            # It counts before the call returns, as a worker may finish it before then.
            self.owed.add(data)
            try:
                await self.owners[-1].append(data, priority=priority)
            except (OutcomeUnknown, WrongOwner):
                self.owed.discard(data)

        await asyncio.gather(*(one(b"%d" % next(self._numbers)) for _ in range(count)))

    async def receive(self, count):
        self.workers += [asyncio.create_task(self._work(self.owners[-1])) for _ in range(count)]

    async def _work(self, backlog):
        async for delivery in backlog.tasks():
            async with delivery as task:
                ending = asyncio.get_running_loop().create_future()
                self.in_hand.append((asyncio.current_task(), ending))
                if await ending == "fail":
                    raise TimeoutError
                self.owed.discard(task.data)
            break

    async def end(self, index, how):
        self.in_hand = [each for each in self.in_hand if not each[1].done()]
        if self.in_hand:
            worker, ending = self.in_hand.pop(index % len(self.in_hand))
            worker.cancel() if how == "cancel" else ending.set_result(how)

    async def drop(self):
        async def leave_unopened(backlog):
            await anext(backlog.tasks(), None)

        self.workers.append(asyncio.create_task(leave_unopened(self.owners[-1])))

    async def lose_reply(self, method, committed):
        async def unknown(write):
            if committed:
                await write()
            raise OutcomeUnknown("connection lost")

        self.store.faults[method].append(unknown)

    async def change_owner(self, is_handed_over):
        if is_handed_over:
            await hand_over(self.owners[-1])
        address = f"host-{len(self.owners)}"
        self.owners.append(await take_backlog(self.store, self.key, address))

    async def check(self):
        # A call of the owner's own follows whatever the step has made it write.
        for _ in range(10):
            await asyncio.sleep(0)
        await self.owners[-1]._deliverer.confirm_lease()
        owed = self.owed.copy()
        pages = [await self.store.real.read(self.key, each, 0, 1000) for each in PRIORITIES]
        lost = (owed & self.owed) - {row.data for page in pages for row in page}
        assert not lost, "unfinished tasks were removed"

    async def drain(self):
        """Have a last owner deliver all that is owed, and leave nothing behind."""
        self.store.faults.clear()
        for backlog in self.owners:
            await hand_over(backlog)
        await self.change_owner(False)
        backlog = self.owners[-1]
        for _ in range(backlog.count):
            async with await anext(backlog.tasks()) as task:
                self.owed.discard(task.data)
        await self.change_owner(True)
        assert (self.owed, self.owners[-1].count) == (set(), 0)


@pytest.fixture(autouse=True)
def cramped_and_quick(monkeypatch):
    monkeypatch.setattr(keeper, "PAGE_TASKS", 2)
    monkeypatch.setattr(keeper, "IDS_PER_RANGE", 8)
    monkeypatch.setattr(keeper, "ACKNOWLEDGE_AFTER_SECONDS", 0)
    monkeypatch.setattr(keeper, "_BACKOFF", Backoff(0, 0))
    monkeypatch.setattr(_retries, "BACKOFF", Backoff(0, 0))


def check_the_property(url):
    names = map("queue-{}".format, itertools.count())
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        stores = runner.run(stack.enter_async_context(open_stores(url)))

        @given(STEPS)
        @settings(
            max_examples=60 if url == "memory://" else 12,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        def no_unfinished_task_is_removed(steps):
            runner.run(Trial(stores.tasks, next(names)).run(steps))

        try:
            no_unfinished_task_is_removed()
        finally:
            runner.run(stack.aclose())


def test_no_unfinished_task_is_removed(db_url):
    check_the_property(db_url)


def highest_finished(lane):
    """Acknowledge through the last finished task, as a reader without a watermark would."""
    task_id = lane.read_level
    while task_id in lane.unfinished:
        task_id -= 1
    return task_id


@pytest.mark.parametrize("level", [highest_finished, lambda lane: lane.read_level])
def test_the_property_fails_without_the_watermark(monkeypatch, level):
    monkeypatch.setattr(Lane, "finished_level", level)
    with pytest.raises(AssertionError, match="unfinished tasks were removed"):
        check_the_property("memory://")
