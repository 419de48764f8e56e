"""The relay's pace, in virtual time."""

import asyncio

from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.limits import MIB
from tt_persist._api.outbox_pb2 import OutboxRequest
from tt_persist._roles.housekeeping.relay import Relay
from tt_persist._runtime.gate import Gate
from tt_persist.errors import StoreUnavailable
from tt_persist.outbox import OutboxRow


class Rig:
    """An outbox with one request for each target, and a History that takes any."""

    def __init__(self):
        self.waiting, self.queries, self.is_away = {}, 0, False
        self.running = asyncio.create_task(Relay(self, self.submit, Gate()).run())

    async def list_targets(self, after, limit):
        self.queries += 1
        if self.is_away:
            raise StoreUnavailable("away")
        return sorted(target for target in self.waiting.values() if target > after)[:limit]

    async def read_waiting(self, target):
        id = int(target)
        return [OutboxRow(id, b"")] if id in self.waiting else []

    async def submit(self, call):
        del self.waiting[call.id]
        return True


@in_virtual_time
async def test_an_idle_relay_asks_four_times_a_second_and_is_prompt():
    rig = Rig()
    await asyncio.sleep(59.9)
    assert rig.queries == 240
    rig.waiting = {id: b"%d" % id for id in range(1200)}
    await asyncio.sleep(0.25)
    assert not rig.waiting
    await asyncio.sleep(1)
    rig.queries = 0
    await asyncio.sleep(10)
    assert rig.queries == 40


@in_virtual_time
async def test_an_absent_database_is_reported_once_and_waited_for(caplog):
    rig = Rig()
    rig.waiting, rig.is_away = {1: b"1"}, True
    await asyncio.sleep(60)
    rig.is_away = False
    await asyncio.sleep(0.3)
    assert not rig.waiting and caplog.text.count("The outbox cannot be read") == 1


class SlowRig(Rig):
    """Each request is a large start, which History takes a second to apply."""

    held = most_held = 0
    error = None

    async def read_waiting(self, target):
        start = {"workflow_id": f"order-{int(target)}", "identity": "x" * 1_900_000}
        request = OutboxRequest(start=start).SerializeToString()
        return [row._replace(request=request) for row in await super().read_waiting(target)]

    async def submit(self, call):
        if self.error:
            raise self.error
        self.held += 1
        self.most_held = max(self.most_held, self.held)
        await asyncio.sleep(1)
        self.held -= 1
        return await super().submit(call)


@in_virtual_time
async def test_the_requests_that_a_relay_holds_are_bounded_in_bytes():
    rig = SlowRig()
    rig.waiting = {id: b"%d" % id for id in range(60)}
    await asyncio.sleep(10)
    assert not rig.waiting
    assert 1 < rig.most_held <= 48 * MIB // 1_900_000


@in_virtual_time
async def test_a_request_that_keeps_being_put_off_is_named(caplog):
    rig = SlowRig()
    rig.waiting, rig.error = {7: b"7"}, StoreUnavailable("away")
    await asyncio.sleep(3)
    assert [getattr(record, "workflow_id", None) for record in caplog.records] == ["order-7"]
