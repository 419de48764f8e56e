"""Runs races on real connections, and checks each against the subject's model."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Generic

from tt_persist.testing.contract.races.connection import Connection
from tt_persist.testing.contract.races.history import Operation, StateT
from tt_persist.testing.contract.races.plans import Move, Plan, Race
from tt_persist.testing.contract.races.subject import Subject

_POLL_SECONDS = 0.001


class Track(Generic[StateT]):
    """A subject, and the connections on which callers race for it."""

    def __init__(self, subject: Subject[StateT], connections: Sequence[Connection]) -> None:
        self._subject, self._connections = subject, connections
        # A cut is never forgotten: a pool may find a dead connection long afterwards.
        self._cut: set[int] = set()

    async def run(self, plan: Plan) -> None:
        """Run one example, and raise `NotLinearizable` as soon as a race has gone wrong."""
        subject = self._subject
        await subject.begin()
        state = subject.history.check()
        for race in (*plan, [subject.last_move]) if subject.last_move else plan:
            await self._race(race, [subject.plan(move, state) for move in race])
            await self._look()
            state = subject.history.check()

    async def _race(self, race: Race, writes: Sequence[Operation[StateT]]) -> None:
        held = [*dict.fromkeys(self._connections[m.connection] for m in race if m.is_held)]
        calls: dict[asyncio.Task[None], Connection] = {}
        async with asyncio.TaskGroup() as group:
            try:
                for connection in held:
                    await connection.pause()
                for move, write in zip(race, writes, strict=True):
                    call = group.create_task(self._call(move, write))
                    calls[call] = self._connections[move.connection]
                    for _ in range(move.turns):
                        await asyncio.sleep(0)
                    if held:
                        await _until_stopped(call, calls[call])
                    self._inflict(move, call)
                if not held:
                    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
                await self._look_between(calls)
                while len(held) > 1:
                    await held.pop(0).resume()
                    for call, connection in calls.items():
                        await _until_stopped(call, connection)
                    await self._look_between(calls)
            finally:
                for connection in held:
                    await connection.resume()

    async def _call(self, move: Move, write: Operation[StateT]) -> None:
        number = move.connection
        stores, caller = self._connections[number].stores, f"connection {number}"
        await self._subject.history.record(write, stores, caller, lambda: number in self._cut)

    def _inflict(self, move: Move, call: asyncio.Task[None]) -> None:
        if move.fault == "cut" and self._connections[move.connection].cut():
            self._cut.add(move.connection)
        elif move.fault:
            call.cancel()

    async def _look_between(self, calls: Iterable[asyncio.Task[None]]) -> None:
        """Read what a caller finds who has overtaken another, as a new owner must never do."""
        if {call.done() for call in calls} == {True, False}:
            await self._look()

    async def _look(self) -> None:
        subject = self._subject
        record = subject.history.record
        await asyncio.gather(*(record(each, subject.stores, "reader") for each in subject.reads()))


async def _until_stopped(call: asyncio.Task[None], connection: Connection) -> None:
    while not call.done():
        await asyncio.wait([call], timeout=_POLL_SECONDS)
        if not call.done() and await connection.is_waiting():
            return
