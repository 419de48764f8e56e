"""Followers that stop reading hold a bounded amount, for a bounded time."""

import asyncio
import contextlib
import socket
import tracemalloc

from tests.rpc.waiting import eventually
from tests.streams.test_http import DEFAULT, events_of, serving
from tt_persist import Server
from tt_persist._api.limits import KIB, MIB
from tt_persist._roles.frontend.http import following

RECORDS = 200


@contextlib.asynccontextmanager
async def stalled_followers(count):
    async with serving(Server("memory://", http_port=0)) as web:
        producer = await (await web.streams.create_stream("s", str)).producer("p")
        await producer.append(*["x" * 50 * KIB] * RECORDS)
        await producer.finish()
        tracemalloc.start()
        with contextlib.ExitStack() as stack:
            stack.callback(tracemalloc.stop)
            sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
            for each in sockets:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
                each.connect(("127.0.0.1", web.session._base_url.port))
                request = f"GET {DEFAULT}/streams/s/follow HTTP/1.1\r\nHost: localhost\r\n\r\n"
                each.sendall(request.encode())
            yield web, sockets


async def count_events(web):
    async with web.session.get(f"{DEFAULT}/streams/s/follow", read_bufsize=MIB) as response:
        return sum([1 async for _ in events_of(response)])


def is_disconnected(follower):
    """Reads what the kernel still had for it. A follower that is still served gets to the end."""
    received = bytearray()
    with contextlib.suppress(ConnectionError):
        while b"event: end" not in received[-200:] and (data := follower.recv(MIB)):
            received += data
    return b"event: end" not in received[-200:]


async def test_followers_that_stop_reading_hold_no_more_than_the_bound(monkeypatch):
    monkeypatch.setattr(following, "UNSENT_BYTES", 4 * MIB)
    async with stalled_followers(12) as (web, _):
        assert await count_events(web) == RECORDS + 1
        assert tracemalloc.get_traced_memory()[0] < 8 * MIB


async def test_a_follower_that_stops_reading_is_disconnected(monkeypatch):
    async def has_let_go():
        handlers = [each for each in asyncio.all_tasks() if "_handle_request" in repr(each)]
        return not handlers

    monkeypatch.setattr(following, "STALL_SECONDS", 0.2)
    async with stalled_followers(1) as (_, [follower]):
        await asyncio.to_thread(follower.recv, 1)
        await eventually(has_let_go, 30)
        assert await asyncio.to_thread(is_disconnected, follower)
