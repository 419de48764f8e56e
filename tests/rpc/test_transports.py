"""What holds of a call, in one process and between two alike."""

import asyncio
import contextlib
import json
import re
import ssl

import pytest
from google.protobuf.any_pb2 import Any
from google.protobuf.wrappers_pb2 import BytesValue

from tests.rpc.certificates import issue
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
from tt_persist._api import errors
from tt_persist._api.limits import MIB
from tt_persist._cluster.calls import Method, WrongOwner
from tt_persist._cluster.peer_tls import (
    PeerTls,
    calling_context,
    listening_context,
    tls_from_secret,
)
from tt_persist._cluster.peers import frames as wire
from tt_persist._cluster.peers.messages import pack_call
from tt_persist._cluster.tap import TappedTransport
from tt_persist._cluster.transport import NotDelivered, Transport
from tt_persist._runtime.deadlines import deadline, seconds_left
from tt_persist.errors import CorruptData, InvalidRequest, OutcomeUnknown


@pytest.fixture
async def remote():
    async with linked(network_transport(), network_transport()) as link:
        yield link


@pytest.fixture(params=["local", "network"])
async def link(request):
    ends = (
        [Transport()] * 2
        if request.param == "local"
        else [network_transport(), network_transport()]
    )
    async with linked(*ends) as link:
        yield link


async def test_a_local_call_passes_the_message_itself():
    transport = Transport()
    async with linked(transport, transport) as link:
        request = BytesValue(value=b"x")
        assert await transport.send("test", link.address, ECHO, TARGET, request) is request


@pytest.mark.parametrize("size", [0, 12 * MIB])
async def test_empty_and_large_messages_arrive(link, size):
    assert len((await link.call(b"x" * size)).value) == size


async def test_an_error_keeps_its_type_message_and_details(link):
    sent = errors.busy_workflow("wait ✋")
    link.fail_with(sent)
    with pytest.raises(errors.ResourceExhausted) as caught:
        await link.call()
    assert (caught.value.message, caught.value.details) == (sent.message, sent.details)


@pytest.mark.parametrize("owner", ["", "10.0.0.2:7234"])
async def test_wrong_owner_names_the_owner(link, owner):
    link.fail_with(WrongOwner(owner))
    with pytest.raises(WrongOwner) as caught:
        await link.call()
    assert caught.value.owner == owner


async def test_a_permanent_refusal_by_a_store_is_no_outage(link):
    link.fail_with(InvalidRequest("the ID is too long"))
    with pytest.raises(errors.InvalidArgument, match="the ID is too long") as caught:
        await link.call()
    assert errors.is_refused_by_store(caught.value)
    assert not errors.is_refused_by_store(errors.InvalidArgument(caught.value.message))


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (OutcomeUnknown("db.internal"), errors.Unavailable),
        (CorruptData("db.internal"), errors.DataLoss),
        (KeyError("db.internal"), errors.Internal),
        # This is not the caller's deadline, and SDKs would not retry `DeadlineExceeded`.
        (TimeoutError("db.internal"), errors.Internal),
    ],
)
async def test_the_cause_of_a_failure_is_logged_and_kept_from_the_caller(
    link, caplog, raised, seen
):
    link.fail_with(raised)
    with pytest.raises(seen) as caught:
        await link.call()
    assert "db.internal" not in caught.value.message
    assert "db.internal" in caplog.records[-1].cause


async def test_an_unknown_method_is_unimplemented(link):
    with pytest.raises(errors.Unimplemented, match="Other"):
        await link.call(method=Method("history", "Other", BytesValue, BytesValue))


async def test_the_deadline_reaches_the_handler(link):
    async def report(request):
        return BytesValue(value=str(seconds_left(1000)).encode())

    link.behave = report
    assert float((await link.call()).value) == 1000
    deadline.set(asyncio.get_running_loop().time() + 100)
    assert 70 < float((await link.call()).value) <= 101


async def test_cancelling_the_caller_cancels_the_handler(link):
    link.behave = link.hang
    call = asyncio.create_task(link.call())
    await link.entered.wait()
    call.cancel()
    await link.cancelled.wait()
    with pytest.raises(asyncio.CancelledError):
        await call


async def test_a_withdrawn_host_turns_calls_away_unseen(link):
    link.host.withdraw(link.address)
    with pytest.raises((NotDelivered, WrongOwner)):
        await link.call()
    assert not link.entered.is_set()


async def test_a_remote_call_ends_at_its_deadline(remote):
    remote.behave = remote.hang
    deadline.set(asyncio.get_running_loop().time() + 0.05)
    with pytest.raises(errors.DeadlineExceeded):
        await remote.call()


async def test_a_call_to_a_host_that_leaves_the_roster_is_abandoned(remote):
    remote.behave = remote.hang
    call = asyncio.create_task(remote.call())
    await remote.entered.wait()
    remote.caller.keep_only(frozenset())
    with pytest.raises(errors.Unavailable, match="left during the call"):
        await call


async def test_a_call_cut_off_may_have_been_applied_and_later_ones_were_not(remote):
    remote.behave = remote.hang
    call = asyncio.create_task(remote.call())
    await remote.entered.wait()
    await remote.host.close()
    with pytest.raises(errors.Unavailable):
        await call
    with pytest.raises(NotDelivered):
        await remote.call()


async def refused(link):
    """Checks that no call gets through, however long the connection is given."""
    for _ in range(3):
        with pytest.raises(NotDelivered):
            await link.call()
    assert not link.entered.is_set()


async def test_a_caller_with_another_secret_reaches_no_handler():
    # Each trusts the other's certificate as a host, so only the secret stands between them.
    certificate, key = issue("cluster.test")
    tls = PeerTls(certificate, key, certificate, "cluster.test")
    for options in ({}, {"tls": tls}):
        ends = network_transport(b"another", **options), network_transport(**options)
        async with linked(*ends, connect=False) as link:
            await refused(link)


async def test_a_caller_needs_a_certificate(remote):
    ours = tls_from_secret(SECRET)
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.load_verify_locations(cadata=ours.trusted.decode())
    call = frame(wire.CALL, 1, pack_call(ECHO, TARGET, 100, BytesValue()))
    answer = wire.greeting() + frame(wire.RESPONSE, 1)

    async def call_with(context):
        reader, writer = await asyncio.open_connection(
            *remote.address.split(":"), ssl=context, server_hostname=ours.server_name
        )
        with contextlib.closing(writer):
            writer.write(wire.greeting() + call)
            return await reader.readexactly(len(answer))

    with pytest.raises((OSError, asyncio.IncompleteReadError)):
        await call_with(anonymous)
    assert not remote.entered.is_set()
    assert await call_with(calling_context(ours, ours)) == answer


@pytest.mark.parametrize("encrypts", [False, True])
async def test_a_server_without_the_secret_hears_no_call_and_forges_no_reply(encrypts):
    heard = bytearray()

    async def forge(reader, writer):
        forged = BytesValue(value=b"forged").SerializeToString()
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.write(wire.greeting() + frame(wire.RESPONSE, 1, forged))
            heard.extend(await reader.read())

    theirs, caller = tls_from_secret(b"another"), network_transport()
    context = listening_context(theirs, theirs)
    context.verify_mode = ssl.CERT_NONE
    tls = context if encrypts else None
    async with await asyncio.start_server(forge, "127.0.0.1", 0, ssl=tls) as stranger:
        try:
            await refused(Link(caller, None, f"127.0.0.1:{stranger.sockets[0].getsockname()[1]}"))
        finally:
            await caller.close()
    assert b"Echo" not in heard


async def test_the_wire_shows_neither_payloads_nor_the_secret():
    seen = bytearray()
    async with proxied() as (link, proxy):
        proxy.watch = seen.extend
        assert (await link.call(b"private" * 1000)).value == b"private" * 1000
    assert len(seen) > 14_000
    assert not any(text in seen for text in (b"private", b"Echo", SECRET))


@pytest.mark.parametrize("trusts", ["the shared certificate", "the CA"])
async def test_hosts_talk_over_tls(trusts):
    authority = issue("authority")
    certificate, key = issue("cluster.test", authority)
    trusted = authority[0] if trusts == "the CA" else certificate
    tls = PeerTls(certificate, key, trusted, "cluster.test")
    async with linked(network_transport(tls=tls), network_transport(tls=tls)) as link:
        assert (await link.call(b"private")).value == b"private"


async def test_a_host_with_an_untrusted_certificate_is_sent_nothing():
    ours, theirs = issue("cluster.test"), issue("cluster.test")
    caller = network_transport(tls=PeerTls(*ours, ours[0], "cluster.test"))
    host = network_transport(tls=PeerTls(*theirs, theirs[0], "cluster.test"))
    async with linked(caller, host, connect=False) as link:
        with pytest.raises(NotDelivered, match="cannot be reached"):
            await link.call()


async def test_the_tap_shows_each_way_that_a_call_ends():
    frames = []
    transport = TappedTransport(Transport(), frames.append)
    async with linked(transport, transport) as link:
        link.fail_with(errors.NotFound("gone"))
        with pytest.raises(errors.NotFound):
            await link.call()
        link.behave = link.hang
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(link.call(), 0.01)
    name = json.dumps(TARGET.name)
    assert [str(frame) for frame in frames] == [
        f'#1 test -> history-1 Echo {name} request "aGVsbG8="',
        f'#1 test <- history-1 Echo {name} response "aGVsbG8="',
        f'#2 test -> history-1 Echo {name} request ""',
        f'#2 test <- history-1 Echo {name} error {{"error": "NotFound", "message": "gone"}}',
        f'#3 test -> history-1 Echo {name} request ""',
        f"#3 test -> history-1 Echo {name} cancel {{}}",
    ]


async def test_the_tap_passes_on_a_message_that_it_cannot_print():
    frames = []
    transport = TappedTransport(Transport(), frames.append)
    async with linked(transport, transport, connect=False) as link:
        request = Any(type_url="type.googleapis.com/not.Known")
        assert await transport.send("test", link.address, ECHO, TARGET, request) is request
    assert "not.Known" in frames[0].body["unprintable"]


async def test_hosts_trust_an_authority_from_a_bundle_with_comments():
    certificate, key = issue("cluster.test", authority := issue("authority"))
    tls = PeerTls(certificate, key, "# Tanúsítvány\n".encode() + authority[0], "cluster.test")
    async with linked(network_transport(tls=tls), network_transport(tls=tls)) as link:
        assert (await link.call(b"private")).value == b"private"


async def test_a_host_whose_certificate_has_another_name_is_sent_nothing(caplog):
    authority = issue("authority")
    caller, host = (
        network_transport(tls=PeerTls(*issue(name, authority), authority[0], name))
        for name in ("cluster.test", "other.test")
    )
    async with linked(caller, host, connect=False) as link:
        await refused(link)
        await logged(caplog, "Hostname mismatch")


@pytest.mark.parametrize("lacks_memfd", [False, True])
def test_the_key_is_locked_while_it_is_in_a_file_and_then_gone(monkeypatch, lacks_memfd):
    seen, load = {}, ssl.SSLContext.load_cert_chain

    def look_and_load(context, path, **options):
        seen[path] = path.read_bytes()
        load(context, path, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", look_and_load)
    if lacks_memfd:
        monkeypatch.delattr("os.memfd_create", raising=False)
    tls = tls_from_secret(SECRET)
    calling_context(tls, tls)
    [(path, content)] = seen.items()
    assert re.findall(rb"BEGIN (.*PRIVATE KEY)", content) == [b"ENCRYPTED PRIVATE KEY"]
    assert not path.exists()
