"""The bounds that keep one destination's calls from delaying another's."""

import asyncio
from functools import partial
from string import ascii_letters

import pytest

from tt_persist import Limits
from tt_persist._api.errors import Unavailable
from tt_persist._api.limits import MIB
from tt_persist._outbound import detached
from tt_persist._runtime.clock import SystemClock
from tt_persist._runtime.gate import Gate


class Calls:
    """Calls named like `a1`, whose letter is their destination, and which end when told to."""

    def __init__(self):
        limits = Limits(outbound_calls=4, outbound_calls_per_destination=2)
        self.detached = detached.DetachedCalls(limits, SystemClock(), Gate())
        self.running = {}

    async def start(self, names, size_bytes=0):
        for name in names.split():
            self.detached.start(name[0], name, partial(self._call, name), size_bytes)
        return await self._settled()

    async def end(self, name, error=None):
        self.running.pop(name).set_result(error)
        return await self._settled()

    async def _call(self, name):
        assert name not in self.running
        self.running[name] = asyncio.get_running_loop().create_future()
        if error := await self.running[name]:
            raise error

    async def _settled(self):
        for _ in range(3):
            await asyncio.sleep(0)
        return " ".join(self.running)


@pytest.fixture
async def calls():
    made = Calls()
    yield made
    await made.detached.stop()


async def test_a_destination_has_a_share_and_its_calls_wait_in_order(calls):
    assert await calls.start("a1 a2 a3 a4 b1") == "a1 a2 b1"
    assert await calls.end("a2", Unavailable("a failed call frees its place")) == "a1 b1 a3"


async def test_busy_destinations_leave_room_for_an_idle_one(calls):
    assert await calls.start("a1 a2 b1 b2") == "a1 a2 b1"
    assert await calls.start("c1 d1") == "a1 a2 b1 c1"
    assert await calls.end("a1") == "a2 b1 c1 d1"


async def test_a_key_has_one_call_at_a_time(calls):
    assert await calls.start("a1 a1 a2 a3 a3") == "a1 a2"
    await calls.end("a1")
    assert await calls.end("a3") == "a2"
    assert await calls.start("a1") == "a2 a1"


async def test_calls_beyond_those_that_may_wait_are_dropped(calls, monkeypatch):
    monkeypatch.setattr(detached, "_MAX_WAITING_PER_DESTINATION", 1)
    await calls.start("a1 a2 a3 a4")
    await calls.end("a1")
    assert await calls.end("a2") == "a3"


async def test_one_destinations_waiting_calls_leave_memory_for_anothers(calls):
    await calls.start("a1 a2 b1")
    await calls.start(" ".join(f"a{number}" for number in range(3, 100)), size_bytes=MIB)
    await calls.start("b2", size_bytes=MIB)
    assert await calls.end("b1") == "a1 a2 b2"


async def test_a_call_that_would_hold_too_much_while_it_waits_is_dropped(calls):
    await calls.start("a1 a2")
    assert not calls.detached.start("a", "a3", partial(calls._call, "a3"), 100 * MIB)
    assert await calls.end("a1") == "a2"


async def test_a_full_host_does_not_look_through_every_waiting_destination(calls, monkeypatch):
    await calls.start(" ".join(ascii_letters))
    asked, has_room = [], calls.detached._has_room
    monkeypatch.setattr(calls.detached, "_has_room", lambda to: asked.append(to) or has_room(to))
    assert await calls.end("a") == "b c d e"
    assert asked == ["e"]


async def test_stopping_cancels_the_running_calls_and_starts_no_other(calls):
    await calls.start("a1 a2 a3")
    await calls.detached.stop()
    assert await calls.start("b1") == "a1 a2"
    assert all(each.cancelled() for each in calls.running.values())
