import asyncio

import pytest
from google.protobuf.wrappers_pb2 import StringValue

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import Method, Target, WrongOwner
from tt_persist._cluster.router import Router
from tt_persist._cluster.transport import Transport
from tt_persist._runtime.deadlines import deadline
from tt_persist.hosts import Host
from tt_persist.ownership._membership import Membership

NAME = Method("history", "Name", StringValue, StringValue)
TARGET = Target("ns", "workflow")


class Pair:
    """Two hosts. Each raises what its script holds, and then answers with its name."""

    async def start(self):
        self.transport = Transport()
        self.membership = Membership(4, [Host("history", "a"), Host("history", "b")])
        self.router = Router("test", self.transport, self.membership)
        self.owner = self.membership.placement.owner("history", TARGET)
        self.other = "a" if self.owner == "b" else "b"
        self.scripts = {"a": [], "b": []}
        self.asked = []
        for address in self.scripts:
            await self.serve(address)
        return self

    async def serve(self, address):
        async def handler(target, request):
            self.asked.append(address)
            if self.scripts[address]:
                raise self.scripts[address].pop(0)
            return StringValue(value=address)

        await self.transport.serve(address, {NAME: handler})

    async def call(self):
        return (await self.router.call(NAME, TARGET, StringValue())).value


@pytest.fixture
async def pair():
    return await Pair().start()


async def test_a_call_goes_to_the_host_that_the_old_owner_names(pair):
    pair.scripts[pair.owner] = [WrongOwner(pair.other)]
    assert await pair.call() == pair.other
    assert pair.asked == [pair.owner, pair.other]


@pytest.mark.parametrize("named", ["", "not-a-member"])
async def test_an_owner_that_is_no_member_is_not_followed(pair, named):
    pair.scripts[pair.owner] = [WrongOwner(named)] * 3
    assert await pair.call() == pair.owner
    assert pair.asked == [pair.owner] * 4


async def test_hosts_that_name_each_other_are_asked_in_paced_rounds_until_the_deadline(pair):
    pair.scripts = {"a": [WrongOwner("b")] * 1000, "b": [WrongOwner("a")] * 1000}
    deadline.set(asyncio.get_running_loop().time() + 0.1)
    with pytest.raises(Unavailable, match="No history host"):
        await pair.call()
    assert 2 <= len(pair.asked) <= 14


async def test_a_call_that_may_have_been_applied_is_not_repeated(pair):
    pair.scripts[pair.owner] = [Unavailable("the reply was lost")]
    with pytest.raises(Unavailable, match="the reply was lost"):
        await pair.call()
    assert pair.asked == [pair.owner]


async def test_a_call_waits_for_a_host_to_take_over(pair):
    pair.transport.withdraw(pair.owner)
    call = asyncio.create_task(pair.call())
    await asyncio.sleep(0.01)
    assert not call.done()
    await pair.membership.leave([Host("history", pair.owner)])
    assert await call == pair.other


async def test_a_stopping_host_does_not_wait(pair):
    await pair.membership.leave(pair.membership.placement.hosts)
    pair.router.stop_waiting()
    with pytest.raises(Unavailable, match="none is running"):
        await pair.call()
