"""Faults of the connections between hosts. The hosts live on, and keep their leases."""

import asyncio
import functools

from chaos.cluster import PostgresCluster
from chaos.deployment import Fault, Strike
from chaos.hosts import watch_logs
from tests.rpc.waiting import eventually

_CUTS = 30
_BROKE = "the connection broke"
_SILENT = "it has been silent"


async def cut_connections(cluster: PostgresCluster, strike: Strike) -> str:
    """Cut the connections to one port after another, at any byte."""
    wires = [wire for wires in cluster.wires.values() for wire in wires]
    lost_calls = watch_logs([cluster.frontend], _BROKE)
    before = sum(wire.cuts for wire in wires)
    await strike()
    try:
        while (cuts := sum(wire.cuts for wire in wires) - before) < _CUTS:
            cluster.chance.choice(wires).cuts_after_bytes = cluster.chance.randint(1, 2000)
            await asyncio.sleep(cluster.chance.uniform(0, 0.3))
    finally:
        for wire in wires:
            wire.stop_cutting()
    await lost_calls()
    return f"{cuts} cuts, with calls in flight"


async def stall_connections(cluster: PostgresCluster, strike: Strike, *, for_long: bool) -> str:
    """Hold what travels to and from the ports of one process, and then deliver it late."""
    victim = cluster.chance.choice(cluster.combined)
    wires = cluster.wires[victim]
    # The victim's log is no proof, since a port reports a dropped caller only once a minute.
    gave_up = watch_logs([cluster.frontend], _SILENT)
    await strike()
    for wire in wires:
        wire.stall()
    try:
        await eventually(lambda: all(wire.held_bytes for wire in wires))
        await (gave_up() if for_long else asyncio.sleep(cluster.chance.uniform(1, 5)))
    finally:
        for wire in wires:
            wire.resume()
    ending = "until the frontend gave up" if for_long else "and then delivered"
    return f"the traffic of {victim.name} was held, {ending}"


WIRE_FAULTS: dict[str, Fault] = {
    "cut-connections": cut_connections,
    "stall-connections": functools.partial(stall_connections, for_long=False),
    "silence-connections": functools.partial(stall_connections, for_long=True),
}
