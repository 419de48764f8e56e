"""A connection between processes: its order and bounds, and how it meets faults and strangers."""

import asyncio
import contextlib
import gc
import math
import random
import socket
import tracemalloc
import weakref

import grpc
import pytest
import uvloop
from google.protobuf.wrappers_pb2 import BytesValue, StringValue

from tests.rpc.links import (
    ECHO,
    SECRET,
    TARGET,
    Link,
    frame,
    linked,
    logged,
    network_transport,
    proxied,
)
from tests.rpc.waiting import eventually
from tests.server.processes import free_port
from tt_persist._api import errors
from tt_persist._api.limits import MIB, Limits
from tt_persist._cluster.calls import Method, WrongOwner
from tt_persist._cluster.network import PeerEndpoint
from tt_persist._cluster.peer_tls import calling_context, listening_context, tls_from_secret
from tt_persist._cluster.peers import answering, connection, frames, peer
from tt_persist._cluster.peers.messages import pack_call
from tt_persist._cluster.transport import NotDelivered
from tt_persist._grpc import Port
from tt_persist._runtime.deadlines import deadline

TLS = tls_from_secret(SECRET)
GREETING = frames.greeting()
NEXT_GREETING = GREETING[:-2] + (frames.VERSION + 1).to_bytes(2)
CALL_DATA = pack_call(ECHO, TARGET, math.inf, BytesValue())

on_both_loops = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


@pytest.fixture(autouse=True)
def no_callback_fails(caplog):
    yield
    assert [each.message for each in caplog.get_records("call") if each.name == "asyncio"] == []


@pytest.fixture
async def link():
    async with linked(network_transport(), network_transport()) as link:
        yield link


def calling_end(link):
    return link.caller._peers[link.address]._current


def answering_ends(link):
    return link.host._listeners[link.address]._connections


async def nothing_is_held(link):
    calling = link.caller._peers[link.address]._open
    assert not any(end._calls for end in calling)
    await eventually(
        lambda: not any(end._queue or end.closed.done() for end in calling | answering_ends(link))
    )
    await eventually(
        lambda: not any(end._handlers or end.cancelled_handlers for end in answering_ends(link))
    )


async def call_within(link, seconds, data=b""):
    deadline.set(asyncio.get_running_loop().time() + seconds)
    return await link.call(data)


async def call_until_delivered(link, data=b""):
    async def attempt():
        with contextlib.suppress(NotDelivered):
            return [await link.call(data)]

    return (await eventually(attempt))[0]


def recording(link):
    """Make the handler note the first byte of each request, and return the list."""
    started = []

    async def note(request):
        started.append(request.value[0])
        return request

    link.behave = note
    return started


async def test_calls_start_in_the_order_sent_from_before_the_connection_is_made(monkeypatch):
    monkeypatch.setattr(peer, "CONNECT_WAIT_SECONDS", 60)
    async with linked(network_transport(), network_transport(), connect=False) as link:
        started = recording(link)
        sizes = [1, 2 * MIB, 1, 100_000, 1] * 4
        await asyncio.gather(*(link.call(bytes([n]) * size) for n, size in enumerate(sizes)))
    assert started == list(range(len(sizes)))


async def test_the_calls_of_one_turn_share_one_write():
    async with proxied() as (link, proxy):
        pieces = []
        proxy.watch = pieces.append
        await asyncio.gather(*(link.call(b"x") for _ in range(50)))
        assert proxy.connections == 1
    # Each write is one TLS record, which adds 22 bytes. A heartbeat may come on top.
    call = frame(frames.CALL, 1, pack_call(ECHO, TARGET, 1, BytesValue(value=b"x")))
    answer = frame(frames.RESPONSE, 1, BytesValue(value=b"x").SerializeToString())
    assert 2 * 22 <= sum(map(len, pieces)) - 50 * len(call + answer) < 10 * 22


async def test_small_calls_are_answered_while_a_large_answer_travels(link):
    async def answer(request):
        return BytesValue(value=bytes(40 * MIB)) if request.value else request

    link.behave = answer
    large = asyncio.create_task(link.call(b"large"))
    await link.entered.wait()
    await link.call()
    assert not large.done()
    assert len((await large).value) == 40 * MIB


async def test_a_message_over_the_limit_fails_its_own_call_only():
    sizes = ("history", "updates_in_flight", "event_batch", "payload", "state")
    limits = Limits(**{f"{name}_bytes": MIB for name in sizes})
    async with linked(network_transport(limits=limits), network_transport(limits=limits)) as link:
        first = calling_end(link)
        with pytest.raises(errors.Unavailable, match=f"request has .* is {7 * MIB}"):
            await link.call(bytes(7 * MIB))
        assert not link.entered.is_set()

        async def double(request):
            return BytesValue(value=2 * request.value)

        link.behave = double
        with pytest.raises(errors.Unavailable, match=f"response has .* is {7 * MIB}"):
            await link.call(bytes(4 * MIB))
        assert (await link.call(b"x")).value == b"xx"
        assert calling_end(link) is first


async def test_each_call_ends_at_its_own_deadline_and_its_handler_with_it(link):
    link.behave = link.hang
    patient = asyncio.create_task(call_within(link, 1000))
    await link.entered.wait()
    late = [call_within(link, seconds) for seconds in (0.3, 0.1, 0.2, -1)]
    for outcome in await asyncio.gather(*late, return_exceptions=True):
        assert isinstance(outcome, errors.DeadlineExceeded)
    [end] = answering_ends(link)
    await eventually(lambda: len(end._handlers) == 1)
    assert not patient.done()
    patient.cancel()
    await asyncio.wait([patient])
    await nothing_is_held(link)


async def test_a_call_that_is_cancelled_before_it_is_written_is_never_sent(link):
    started = recording(link)
    call = link.call(b"\1")
    call.send(None)
    with pytest.raises(asyncio.CancelledError):
        call.throw(asyncio.CancelledError())
    await link.call(b"\2")
    assert started == [2]


async def test_a_handler_that_its_own_host_cancels_is_answered_for(link):
    link.fail_with(asyncio.CancelledError())
    with pytest.raises(errors.Unavailable, match="gave up"):
        await link.call()


async def test_a_message_that_the_other_end_cannot_parse_fails_its_own_call(link):
    first = calling_end(link)
    as_text = Method("history", "Echo", BytesValue, StringValue)
    with pytest.raises(errors.Internal):
        await link.call(b"\xff", as_text)
    await link.host.serve(link.address, {Method("history", "Echo", StringValue, BytesValue): None})
    with pytest.raises(errors.Internal):
        await link.call(b"\xff")
    assert calling_end(link) is first


async def test_a_stray_call_makes_the_host_read_the_roster():
    strays = []
    host = network_transport(on_stray_call=strays.append)
    async with linked(network_transport(), host) as link:
        link.fail_with(WrongOwner("another"))
        with pytest.raises(WrongOwner):
            await link.call()
    assert strays == ["another"]


async def test_a_host_that_does_not_serve_yet_turns_calls_back():
    caller, host = network_transport(), network_transport()
    link = Link(caller, host, await host.reserve("history"))

    async def is_turned_back():
        with pytest.raises(NotDelivered) as caught:
            await link.call()
        return "starting" in str(caught.value)

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(host.close)
        stack.push_async_callback(caller.close)
        await eventually(is_turned_back)


@pytest.mark.parametrize(("ip", "name"), [("localhost", "localhost"), ("::1", "::1")])
async def test_a_host_is_reached_by_name_and_over_ipv6(ip, name):
    try:
        socket.create_server((ip, 0), family=socket.getaddrinfo(ip, 0)[0][0]).close()
    except OSError:
        pytest.skip(f"this machine cannot listen on {ip}")
    host = network_transport(endpoint=PeerEndpoint(ip, 0, name))
    async with linked(network_transport(), host) as link:
        assert (await link.call(b"x")).value == b"x"


async def test_a_closing_host_finishes_its_calls_and_turns_back_those_that_cross_its_goodbye(
    monkeypatch,
):
    monkeypatch.setattr("tt_persist._cluster.network._DRAIN_SECONDS", 60)
    async with proxied() as (link, proxy):
        may_finish = asyncio.Event()

        async def wait(request):
            await may_finish.wait()
            return request

        link.behave = wait
        begun = asyncio.create_task(link.call(b"begun"))
        await link.entered.wait()
        link.entered.clear()
        proxy.stall("calls")
        crossing = asyncio.create_task(link.call(b"crossing"))
        closing = asyncio.create_task(link.host.close())
        with pytest.raises(NotDelivered):
            await crossing
        proxy.resume()
        may_finish.set()
        assert (await begun).value == b"begun"
        await closing
        assert not link.entered.is_set()


async def test_a_call_to_a_host_that_left_the_roster_may_still_finish(link, monkeypatch):
    monkeypatch.setattr("tt_persist._cluster.network._DRAIN_SECONDS", 60)

    async def leave(request):
        link.caller.keep_only(frozenset())
        await asyncio.sleep(0.05)
        return request

    link.behave = leave
    assert (await link.call(b"x")).value == b"x"
    await eventually(lambda: not answering_ends(link))


@on_both_loops
@pytest.mark.parametrize("turns", range(4))
def test_a_port_that_closes_as_a_caller_connects_logs_no_error(run, turns, caplog):
    async def scenario():
        port = Port(asyncio.Protocol, listening_context(TLS, TLS), share_of_files=0.1)
        number = await port.open("127.0.0.1", 0)
        await asyncio.sleep(0)
        with socket.create_connection(("127.0.0.1", number)):
            for _ in range(turns):
                await asyncio.sleep(0)
            await port.close()

    run(scenario())
    assert caplog.messages == []


async def test_a_closed_transport_makes_no_connection(link):
    await link.caller.close()
    with pytest.raises(NotDelivered):
        await link.call()
    await eventually(lambda: not answering_ends(link))


async def test_a_cut_cancels_the_handler_and_frees_both_ends_and_the_next_call_connects_again():
    async with proxied() as (link, proxy):
        link.behave = link.hang
        call = asyncio.create_task(link.call())
        await link.entered.wait()
        ends = weakref.WeakSet([calling_end(link), *answering_ends(link)])
        proxy.cut()
        assert isinstance(
            (await asyncio.gather(call, return_exceptions=True))[0], errors.Unavailable
        )
        del call
        await link.cancelled.wait()
        while ends:
            await asyncio.sleep(0.01)
            gc.collect()
        link.behave = link.echo
        assert (await call_until_delivered(link, b"x")).value == b"x"


async def test_both_ends_drop_a_connection_that_has_gone_silent(monkeypatch, caplog):
    monkeypatch.setattr(connection, "TICK_SECONDS", 0.05)
    async with proxied() as (link, proxy):
        link.behave = link.hang
        call = asyncio.create_task(link.call())
        await link.entered.wait()
        # Heartbeats keep a quiet call alive for longer than silence may last.
        await asyncio.sleep(3 * connection.SILENT_TICKS * connection.TICK_SECONDS)
        assert not call.done()
        proxy.stall()
        with pytest.raises(errors.Unavailable, match="cut off"):
            await call
        await link.cancelled.wait()
        await logged(caplog, "it has been silent")


async def test_a_quiet_end_sends_a_heartbeat_at_every_tick(link, monkeypatch):
    monkeypatch.setattr(connection, "TICK_SECONDS", 0.1)
    reader, writer = await asyncio.open_connection(
        *link.address.split(":"), ssl=calling_context(TLS, TLS), server_hostname=TLS.server_name
    )
    with contextlib.closing(writer):
        writer.write(GREETING)
        heard = await reader.read()
    assert heard.count(frame(frames.HEARTBEAT, frames.NO_CALL)) >= connection.SILENT_TICKS


async def test_a_connection_gets_no_read_buffer_before_its_handshake(link):
    port = link.host._listeners[link.address]._port
    free, count = port.free_connections, 10
    with contextlib.ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(count):
            stack.enter_context(socket.create_connection(link.address.split(":")))
        await eventually(lambda: port.free_connections == free - count)
        await link.call()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/peers/*")])
    assert 0 < sum(trace.size for trace in ours.traces) < count * frames.FRAME_BYTES / 4


async def test_calls_are_turned_back_when_connecting_fails_in_an_unforeseen_way(caplog):
    # Looking up a name takes a thread, and failing to get one is no `OSError`.
    await asyncio.get_running_loop().shutdown_default_executor()
    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(30):
        link = Link(network_transport(), None, f"localhost:{free_port()}")
        stack.push_async_callback(link.caller.close)
        with pytest.raises(NotDelivered):
            await link.call()
    await logged(caplog, "Executor shutdown")


@on_both_loops
def test_calls_wait_unwritten_for_a_host_that_does_not_read(run):
    async def scenario():
        async with proxied() as (link, proxy):
            started = recording(link)
            proxy.stall("calls")
            calls = [asyncio.create_task(link.call(bytes([n]) * MIB)) for n in range(60)]
            await eventually(lambda: not calling_end(link)._may_write)
            for call in calls[40:50]:
                call.cancel()
            await asyncio.wait(calls[40:50])
            assert 20 * MIB < calling_end(link)._queue.waiting_bytes < 50 * MIB
            proxy.cut()
            proxy.resume()
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            assert isinstance(outcomes[0], errors.Unavailable)
            assert all(isinstance(outcome, NotDelivered) for outcome in outcomes[50:])
            assert started == []

    run(scenario())


@on_both_loops
def test_a_host_stops_reading_while_its_answers_are_not_read(run, monkeypatch):
    monkeypatch.setattr(answering, "BACKLOG_BYTES", MIB)

    async def scenario():
        async with proxied() as (link, proxy):
            started = recording(link)
            [end] = answering_ends(link)
            proxy.stall("answers")
            calls = [asyncio.create_task(link.call(bytes([n]) * MIB)) for n in range(60)]
            await eventually(lambda: not (end._is_reading or end._may_write))
            await asyncio.sleep(0.3)
            assert len(started) < 30
            assert end._queue.waiting_bytes < 4 * MIB
            proxy.resume()
            assert [answer.value[0] for answer in await asyncio.gather(*calls)] == list(range(60))

    run(scenario())


@on_both_loops
def test_two_hosts_that_call_each_other_under_back_pressure_both_finish(run, monkeypatch):
    monkeypatch.setattr(answering, "BACKLOG_BYTES", 0)

    async def scenario():
        one, other = network_transport(), network_transport()
        async with linked(one, other) as there, linked(other, one) as back, asyncio.timeout(60):
            there.behave = lambda request: back.call(request.value)
            calls = [link.call(bytes([n]) * MIB) for n in range(20) for link in (there, back)]
            answers = await asyncio.gather(*calls)
        assert [answer.value[0] for answer in answers] == sorted(2 * list(range(20)))

    run(scenario())


@on_both_loops
@pytest.mark.parametrize("seed", range(5))
def test_outcomes_are_true_on_a_wire_that_is_cut_stalled_and_fragmented(run, seed):
    chance = random.Random(seed)
    started, running, outcomes = [], set(), {}

    async def handle(request):
        started.append(number := int.from_bytes(request.value[:4]))
        running.add(number)
        try:
            await asyncio.sleep(chance.choice((0, 0, 0.002)))
            if number % 10 == 0:
                await asyncio.Event().wait()
            return request
        finally:
            running.remove(number)

    async def call(link, number):
        data = number.to_bytes(4) + chance.randbytes(chance.choice((0, 50, 3000, 3000, 150_000)))
        seconds = 1000
        if number % 5 == 0:
            if chance.random() < 0.5:
                seconds = chance.uniform(0, 0.02)
            else:
                cancel = asyncio.current_task().cancel
                asyncio.get_running_loop().call_later(chance.uniform(0, 0.02), cancel)
        try:
            assert (await call_within(link, seconds, data)).value == data
            outcomes[number] = "answered"
        except (NotDelivered, errors.Unavailable, errors.DeadlineExceeded) as error:
            outcomes[number] = type(error)
        except asyncio.CancelledError:
            outcomes[number] = "cancelled"

    def has_seen_enough():
        seen = list(outcomes.values())
        return seen.count("answered") >= 100 and seen.count(errors.Unavailable) >= 20

    async def scenario():
        async with proxied() as (link, proxy):
            link.behave = handle
            proxy.piece_bytes = lambda: chance.choice((1, 7, 300, 20_000, 65_536))
            calls = []
            while not has_seen_enough():
                if proxy.cuts_after_bytes == math.inf:
                    proxy.cuts_after_bytes = int(2 ** chance.uniform(6, 21))
                if chance.random() < 0.2:
                    proxy.stall(chance.choice(("calls", "answers")))
                for _ in range(chance.randint(1, 8)):
                    calls.append(asyncio.create_task(call(link, len(calls))))
                await asyncio.sleep(chance.uniform(0, 0.01))
                proxy.resume()
                if chance.random() < 0.5:
                    await asyncio.wait(calls)
            await asyncio.gather(*calls)
            await nothing_is_held(link)
            assert not running

    run(scenario())
    assert len(started) == len(set(started))
    assert not [number for number in started if outcomes[number] is NotDelivered]
    answered = [number for number in started if outcomes[number] == "answered"]
    assert answered == sorted(number for number in outcomes if outcomes[number] == "answered")


BAD_STREAMS = {
    "another protocol": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    f"version {frames.VERSION + 1} of the protocol": NEXT_GREETING,
    "a frame has 4294967295 bytes": GREETING + frames.HEADER.pack(frames.CALL, 1, 2**32 - 1),
    "a frame of kind 200": GREETING + frame(200, 1),
    "began before the last one ended": GREETING + frame(frames.PART, 1) + frame(frames.PART, 2),
}
BAD_CALLS = {
    **BAD_STREAMS,
    "a call is malformed": GREETING + frame(frames.CALL, 1, b"short"),
    "ends inside its target": GREETING + frame(frames.CALL, 1, CALL_DATA[:-1]),
    "call 0 came after 0": GREETING + frame(frames.CALL, 0, CALL_DATA),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
async def test_a_host_drops_a_caller_that_breaks_the_protocol(link, caplog, cause):
    reader, writer = await asyncio.open_connection(
        *link.address.split(":"), ssl=calling_context(TLS, TLS), server_hostname=TLS.server_name
    )
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(BAD_CALLS[cause])
        await reader.read()
    await logged(caplog, cause)
    assert not link.entered.is_set()
    assert (await link.call(b"x")).value == b"x"


@contextlib.asynccontextmanager
async def link_to_a_host_that_says(data, *, encrypts=True):
    """Give a link, and an event that is set when the caller hangs up."""
    hung_up = asyncio.Event()

    async def say(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.write(data)
            await reader.read()
        hung_up.set()

    caller, tls = network_transport(), listening_context(TLS, TLS) if encrypts else None
    async with await asyncio.start_server(say, "127.0.0.1", 0, ssl=tls) as server:
        try:
            yield Link(caller, None, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"), hung_up
        finally:
            await caller.close()


@pytest.mark.parametrize("cause", BAD_STREAMS)
async def test_a_caller_drops_a_host_that_breaks_the_protocol(caplog, cause):
    async with link_to_a_host_that_says(BAD_STREAMS[cause]) as (link, hung_up):
        with pytest.raises(NotDelivered):
            await link.call()
        await hung_up.wait()
    await logged(caplog, cause)


@pytest.mark.parametrize("encrypts", [False, True])
async def test_a_caller_gives_up_on_a_host_that_never_greets(monkeypatch, caplog, encrypts):
    monkeypatch.setattr(peer, "CONNECT_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(peer, "HANDSHAKE_SECONDS", 0.5)
    async with link_to_a_host_that_says(b"", encrypts=encrypts) as (link, hung_up):
        with pytest.raises(NotDelivered):
            await link.call()
        await hung_up.wait()
    await logged(caplog, "no answer")


async def test_a_host_drops_a_caller_that_never_greets(link, monkeypatch):
    monkeypatch.setattr(connection, "TICK_SECONDS", 0.02)
    reader, writer = await asyncio.open_connection(
        *link.address.split(":"), ssl=calling_context(TLS, TLS), server_hostname=TLS.server_name
    )
    with contextlib.closing(writer):
        assert await reader.read() == GREETING


@pytest.mark.parametrize("encrypts", [False, True])
async def test_the_log_explains_a_host_of_the_first_release(caplog, encrypts):
    old, caller = grpc.aio.server(), network_transport()
    if encrypts:
        credentials = grpc.ssl_server_credentials([(TLS.private_key, TLS.certificate)])
        port = old.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = old.add_insecure_port("127.0.0.1:0")
    await old.start()
    try:
        with pytest.raises(NotDelivered):
            await Link(caller, None, f"127.0.0.1:{port}").call()
        await logged(caplog, "0.1.0")
    finally:
        await caller.close()
        await old.stop(None)


async def test_the_log_explains_a_caller_of_the_first_release(link, caplog):
    async with grpc.aio.insecure_channel(link.address) as channel:
        call = channel.unary_unary("/tt_persist.v1.history/Echo")(b"")
        assert await call.code() == grpc.StatusCode.UNAVAILABLE
    await logged(caplog, "0.1.0")
