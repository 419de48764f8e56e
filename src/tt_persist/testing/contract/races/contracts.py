"""The classes of the contract suite that race connections against each other."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import pytest_asyncio
from hypothesis import HealthCheck, example, given, seed, settings

from tt_persist.errors import VersionConflict
from tt_persist.stores import Stores
from tt_persist.testing.contract.base import StoreContract, raises
from tt_persist.testing.contract.namespaces import SHOP
from tt_persist.testing.contract.races.connection import Connection
from tt_persist.testing.contract.races.namespaces import Namespaces
from tt_persist.testing.contract.races.plans import CONNECTIONS, Plan, plans
from tt_persist.testing.contract.races.queues import TaskQueue
from tt_persist.testing.contract.races.shards import Shard
from tt_persist.testing.contract.races.subject import Subject
from tt_persist.testing.contract.races.track import Track
from tt_persist.testing.contract.races.visibility import Listing

_EXAMPLE_SECONDS = 60.0


class RaceContract(StoreContract):
    """The base of the races. A subclass overrides `connect`, to give them separate connections."""

    race_settings = settings(
        max_examples=3,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    """Hypothesis's settings for each kind of write. A fixed race for each pair comes first."""

    def connect(self, stores: Stores) -> AbstractAsyncContextManager[Connection]:
        """Open another set of stores on the database of these. By default they are shared."""
        return contextlib.nullcontext(Connection(stores))

    async def add_request(self, stores: Stores) -> int | None:
        """Insert any request into the outbox and return its ID, or None if there is no outbox."""
        if stores.outbox is not None:
            raise NotImplementedError("override add_request(), since the stores have an outbox")
        return None

    @pytest_asyncio.fixture
    async def connections(self, stores: Stores) -> AsyncIterator[list[Connection]]:
        async with contextlib.AsyncExitStack() as opened:
            yield [
                await opened.enter_async_context(self.connect(stores)) for _ in range(CONNECTIONS)
            ]

    async def _race_for(self, subject: Subject[Any], connections: Sequence[Connection]) -> None:
        track, loop = Track(subject, connections), asyncio.get_running_loop()

        # Hypothesis does not await, so it gets a thread, and the stores stay on their own loop.
        def is_linearizable(plan: Plan) -> None:
            running = asyncio.wait_for(track.run(plan), _EXAMPLE_SECONDS)
            asyncio.run_coroutine_threadsafe(running, loop).result(2 * _EXAMPLE_SECONDS)

        for number, action in enumerate(subject.actions):
            test = given(plans(action, subject.rivals, subject.actions))(is_linearizable)
            # The last to be added is the first to run.
            for plan in reversed(subject.fixed_plans if number == 0 else ()):
                test = example(plan)(test)
            if self.race_settings.derandomize:
                test = seed(number)(test)  # Otherwise every action would get the same choices.
            await asyncio.to_thread(self.race_settings(test))


class FencingContract(RaceContract):
    """The races between take-overs and every write that names a lease."""

    async def test_races_for_a_shard_are_linearizable(
        self, stores: Stores, connections: list[Connection]
    ) -> None:
        await self._race_for(Shard(stores, partial(self.add_request, stores)), connections)

    async def test_races_for_a_task_queue_are_linearizable(
        self, stores: Stores, connections: list[Connection]
    ) -> None:
        await self._race_for(TaskQueue(stores), connections)


class VersioningContract(RaceContract):
    """The races between writes that name no lease, and that a version keeps in order."""

    async def test_races_for_a_namespace_are_linearizable(
        self, stores: Stores, connections: list[Connection]
    ) -> None:
        await self._race_for(Namespaces(stores), connections)

    async def test_races_for_a_visibility_record_are_linearizable(
        self, stores: Stores, connections: list[Connection]
    ) -> None:
        await self._race_for(Listing(stores), connections)

    async def test_a_copy_of_a_deleted_namespace_cannot_change_its_successor(
        self, stores: Stores
    ) -> None:
        store = stores.namespaces
        await store.create(SHOP)
        await store.delete(SHOP.id, SHOP.version)
        assert await store.list_after(None, 9) == []
        for _ in ("while it is deleted", "once it is made again"):
            await raises(VersionConflict, store.update(replace(SHOP, version=2, name="stale")))
            await raises(VersionConflict, store.delete(SHOP.id, SHOP.version))
            if await store.get_by_id(SHOP.id) is None:
                await store.create(SHOP)
        assert await store.list_after(None, 9) == [replace(SHOP, version=2)]
