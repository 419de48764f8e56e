"""Streams and channels. Only what they deliver moves these workflows on."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format

from simulation.client import Client
from simulation.flow import Flow
from simulation.workloads.endings import expect_endings
from tests.scenarios import commands
from tt_persist._api.errors import FailedPrecondition, NotFound
from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams import stream_pb2 as wire

_LAST_COUNTER = 100


def issue(flow: Flow, *bodies: object, **command: Any) -> None:
    """Unless the history has the command."""
    name = feed_signals.as_json(wire.StreamCommand(quiet=True, **command))
    sent = flow.events["signal_external_workflow_execution_initiated"]
    if all(each.signal_name != name for _, each in sent):
        arguments = commands.payloads(*bodies)
        signal = commands.signal_external(feed_signals.ADDRESS, signal_name=name, input=arguments)
        flow.commands.append(signal)


def _delivery(signal: Any) -> wire.StreamEvent:
    if not signal.signal_name.startswith(feed_signals.RESERVED_PREFIX):
        return wire.StreamEvent()
    return json_format.Parse(signal.input.payloads[0].data, wire.StreamEvent())


def deliveries(flow: Flow) -> Iterator[tuple[wire.StreamEvent, Any]]:
    for _, signal in flow.events["workflow_execution_signaled"]:
        yield _delivery(signal), signal.input


def relay(flow: Flow) -> None:
    """Copies a stream to its own stream `out`, and may continue as new half way."""
    source, offset, turn_records = flow.argument
    start = {"stream_name_or_id": source, "start_position": {"offset": offset}}
    issue(flow, subscribe_stream=start | {"create": source == "in"})
    position = offset
    for what, arguments in deliveries(flow):
        assert not what.stream_slice.unavailable, f"{flow.workflow_id} was served {what}"
        headers = wire.StreamRecords.FromString(arguments.payloads[1].data).records
        bodies = zip(headers, arguments.payloads[2:], strict=True)
        values = [body.data.decode() for header, body in bodies if not header.kind]
        issue(flow, *values, append_stream_records={"stream_name": "out", "topic": str(position)})
        position = what.stream_slice.range.to_offset
        if what.stream_slice.finished:
            flow.complete()
            return
    if position - offset >= turn_records:
        flow.continue_as_new([source, position, 1000])


async def _produce(client: Client, producer_id: str, address: dict[str, Any]) -> list[str]:
    """Now and then a new attempt takes over, while the last one's batch is still on its way."""

    async def append(attempt: int, first: int, count: int) -> int:
        records = [
            {
                "body": {
                    "metadata": {"encoding": b"binary/plain"},
                    "data": f"{producer_id}{n}".encode(),
                }
            }
            for n in range(first, first + count)
        ]
        fields = {"producer_id": producer_id, "attempt": attempt, "sequence": first}
        try:
            reply = await client.call("AppendStream", records=records, **fields, **address)
        except FailedPrecondition as error:
            assert "shut out" in error.message, error.message
            return 0
        return int(reply.last_sequence)

    attempt, appended = 1, 0
    for _ in range(client.random.randint(1, 4)):
        await client.dawdle()
        sending = append(attempt, appended + 1, client.random.randint(1, 3))
        if client.random.random() < 0.3:
            attempt += 1
            _, appended = await asyncio.gather(sending, append(attempt, 0, 0))
        else:
            appended = await sending
    return [f"{producer_id}{n}" for n in range(1, appended + 1)]


async def _follow(client: Client, address: dict[str, Any]) -> list[bytes]:
    records: list[Any] = []
    while True:
        position = {"offset": len(records)}
        page = await client.call("ReadStream", 10.0, start_position=position, wait=True, **address)
        records += page.records
        if page.info.finished and page.next_offset == page.info.to_offset:
            assert [each.offset for each in records] == list(range(len(records)))
            return [each.body.data.strip(b'"') for each in records if not each.kind]


def workflow_owner(workflow_id: str) -> dict[str, Any]:
    return {"type": "EXECUTION_TYPE_WORKFLOW", "business_id": workflow_id}


async def streams(client: Client, name: str) -> None:
    source: dict[str, Any] = {"stream": "in", "execution": workflow_owner(name)}
    if client.random.random() < 0.5:
        source = {"stream": f"{name}/source"}
        await client.call("CreateStream", **source)
    await client.start(name, "relay", [source["stream"], 0, client.random.choice((2, 1000))])

    async def fill() -> list[list[str]]:
        produced = await asyncio.gather(*(_produce(client, each, source) for each in "ab"))
        try:
            finish = [{"kind": wire.STREAM_RECORD_KIND_FINISH}]
            await client.call("AppendStream", producer_id="end", records=finish, **source)
        except FailedPrecondition as error:
            assert "is finished" in error.message, error.message
        return produced

    produced, followed, relayed = await asyncio.gather(
        fill(),
        _follow(client, source),
        _follow(client, {"stream": "out", "execution": workflow_owner(name)}),
    )
    assert relayed == followed, f"{name} relayed {relayed} of {followed}"
    for producer_id, sent in zip("ab", produced, strict=True):
        read = [each.decode() for each in followed if each.startswith(producer_id.encode())]
        assert read == sent, f"{name} was sent {sent}, and holds {read}"


def await_counter(flow: Flow) -> None:
    if channel := flow.argument:
        issue(flow, subscribe_notification_channel={"channel": channel, "after_counter": 0})
    if any(what.notification.counter == _LAST_COUNTER for what, _ in deliveries(flow)):
        flow.complete()


async def _notify(client: Client, listeners: list[str], counter: int, address: Any) -> int:
    sequence: int = (await client.call("NotifyChannel", counter=counter, **address)).sequence

    def covers(signal: Any) -> bool:
        heard = _delivery(signal).notification
        return heard.sequence >= sequence and heard.counter >= counter

    for listener in listeners:
        client.promise(f"notification {sequence}", listener, "workflow_execution_signaled", covers)
    return sequence


async def _await_heard(client: Client, workflow_id: str, sequence: int) -> None:
    def has_heard(page: Any) -> bool:
        events = filter(None, map(feed_signals.stream_event_of, page.history.events))
        return any(each.notification.sequence >= sequence for each in events)

    execution = {"workflow_id": workflow_id}
    await client.call_until(has_heard, "GetWorkflowExecutionHistoryReverse", execution=execution)


async def channels(client: Client, name: str) -> None:
    """Each burst must wake by itself, though its counters are no higher than those before."""
    address: dict[str, Any] = {"channel": "linked", "execution": workflow_owner(name)}
    listeners, subscribed_to = [name], ""
    if client.random.random() < 0.6:
        subscribed_to = f"{name}/channel"
        address, listeners = {"channel": subscribed_to}, [name, f"{name}/second"]
    for listener in listeners:
        await client.start(listener, "await_counter", subscribed_to)
        expect_endings(client, listener, "COMPLETED")
    for _ in range(client.random.randint(1, 3)):
        counters = [client.random.randint(1, 3) for _ in range(client.random.randint(1, 3))]
        sent = await asyncio.gather(*(_notify(client, listeners, n, address) for n in counters))
        for listener in listeners:
            await _await_heard(client, listener, max(sent))
    # An earlier copy of this request may have ended the workflow already.
    with contextlib.suppress(NotFound):
        await client.call("NotifyChannel", counter=_LAST_COUNTER, **address)


PROGRAMS = (relay, await_counter)
WORKLOADS = (streams, channels)
