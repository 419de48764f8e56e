"""docs/compatibility.md against the real table of handlers."""

import re
from pathlib import Path

from grpc import StatusCode

from tests.frontend.harness import running
from tt_persist._kinds.base.rpcs import Permission, Scope
from tt_persist._roles.frontend.unserved import Unserved
from tt_persist._runtime.clock import SkippingClock

PAGE = (Path(__file__).parents[2] / "docs" / "compatibility.md").read_text()
ROLE_NAMES = {Permission.READER: "read", Permission.WRITER: "write", Permission.ADMIN: "admin"}


def rows(heading):
    """Each RPC in the first column of the tables under the heading, with its second column."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = [
        (rpc, second.strip())
        for first, second in re.findall(r"^\|([^|]*)\|([^|]*)\|", section, re.MULTILINE)
        for rpc in re.findall(r"`(\w+)`", first)
    ]
    assert len(dict(found)) == len(found), "an RPC is listed twice"
    return dict(found)


def permission(route):
    if route.permission is Permission.NONE:
        return "any"
    return ("system " if route.scope is Scope.CLUSTER else "") + ROLE_NAMES[route.permission]


async def test_the_page_lists_every_rpc_as_it_is_served():
    async with running(test_clock=SkippingClock()) as frontend:
        routes = frontend.routes
    assert len(routes) == len(frontend.service.dispatcher.rpcs), "two services share a name"
    refused = {rpc for rpc, route in routes.items() if isinstance(route.serve, Unserved)}
    assert rows("Served") == {rpc: permission(routes[rpc]) for rpc in routes.keys() - refused}
    assert rows("Not served").keys() == refused


async def test_what_is_not_served_says_so(frontend):
    for rpc in rows("Not served"):
        error = await frontend.refusal(rpc)
        assert error.code() == StatusCode.UNIMPLEMENTED
        assert error.details().startswith(f"{rpc} is not served by tt-persist")


async def test_nothing_that_is_left_out_is_advertised(frontend):
    system = (await frontend.call("GetSystemInfo")).capabilities
    namespace = (await frontend.call("DescribeNamespace")).namespace_info.capabilities
    advertised = {field.name for each in (system, namespace) for field, _ in each.ListFields()}
    section = PAGE.split("\n## Capabilities\n")[1].split("\n## ")[0]
    assert advertised == set(re.findall(r"`([a-z_]+)`", section))
