"""Faults of the cluster on Postgres."""

import asyncio
import contextlib
import functools
import signal
from collections.abc import Iterator

import psutil

from chaos.cluster import PostgresCluster
from chaos.deployment import Fault, Strike, off_loop
from chaos.hosts import Host, watch_logs
from chaos.wire_faults import WIRE_FAULTS
from chaos.worker_faults import WORKER_FAULTS
from tt_persist.hosts import Roster
from tt_persist.ownership._membership import HOST_TTL_SECONDS
from tt_persist.testing.postgres import LocalPostgres

_LAPSED = "missed its heartbeats"
_CUT_OFF = "Heartbeats are failing"


async def lose_member(
    cluster: PostgresCluster, strike: Strike, *, role: str, by: signal.Signals
) -> str:
    if role == "matching":
        victim = await cluster.queue_owner()
    else:
        victim = cluster.history if role == "history" else cluster.chance.choice(cluster.combined)
    before = await cluster.roster()
    await strike()
    if by == signal.SIGSTOP:
        victim.send(by)
    else:
        await victim.end(by)
    after = await cluster.roster(lambda roster: not _mentions(roster, victim))
    if by == signal.SIGSTOP:
        lapsed = watch_logs([victim], _LAPSED)
        victim.send(signal.SIGCONT)
        await lapsed()
    else:
        await victim.start()
    lost = "the task queue's root" if role == "matching" else f"{_retaken(before, after)} shards"
    return f"{victim.name} lost {lost}"


async def kill_frontend(cluster: PostgresCluster, strike: Strike) -> str:
    await strike()
    for host in (cluster.frontend, cluster.worker):
        await host.end(signal.SIGKILL)
    for host in (cluster.frontend, cluster.worker):
        await host.start()
    return "the frontend and the worker died"


async def restart_postgres(cluster: PostgresCluster, strike: Strike, *, mode: str) -> str:
    before = await cluster.roster()
    cut_off = watch_logs(cluster.members, _CUT_OFF)
    await strike()
    await off_loop(cluster.primary.stop, mode)
    await cut_off()
    await off_loop(cluster.primary.start)
    return f"4 processes lost the database; {await _doubted(cluster, before)}"


async def promote_standby(cluster: PostgresCluster, strike: Strike, *, silently: bool) -> str:
    """A primary that crashes closes its connections. One whose machine is lost says nothing."""
    before, old = await cluster.roster(), cluster.primary
    await strike()
    if not silently:
        await off_loop(old.stop, "immediate")
    with _frozen(old) if silently else contextlib.nullcontext():
        await off_loop(cluster.standby.promote)
        cluster.primary = cluster.standby
        cluster.pooler.follow(cluster.primary)
        await _heartbeats_reach_primary(cluster)
    if silently:
        await off_loop(old.stop, "immediate")
    await cluster.add_standby(old.port)
    return f"4 processes moved to the standby; {await _doubted(cluster, before)}"


@contextlib.contextmanager
def _frozen(server: LocalPostgres) -> Iterator[None]:
    postmaster = psutil.Process(int((server.directory / "postmaster.pid").read_text().split()[0]))
    postmaster.suspend()
    # A stopped postmaster neither starts nor reaps a child, so this list stays true.
    processes = [postmaster, *postmaster.children()]
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            process.resume()


async def _heartbeats_reach_primary(cluster: PostgresCluster) -> None:
    # Entries that the standby inherited must have expired, or they would prove nothing.
    await asyncio.sleep(HOST_TTL_SECONDS)
    await cluster.settled()


async def kill_pgbouncer(cluster: PostgresCluster, strike: Strike) -> str:
    before = await cluster.roster()
    pooled = cluster.history
    await strike()
    cluster.pooler.kill()
    after = await cluster.roster(lambda roster: not _mentions(roster, pooled))
    await off_loop(cluster.pooler.start)
    return f"{pooled.name} was cut off, and lost {_retaken(before, after)} shards"


async def kill_everything(cluster: PostgresCluster, strike: Strike) -> str:
    before = await cluster.roster()
    await strike()
    for host in cluster.hosts:
        host.send(signal.SIGKILL)
    await off_loop(cluster.primary.stop, "immediate")
    for host in cluster.hosts:
        await host.end(signal.SIGKILL)
    await off_loop(cluster.primary.start)
    await cluster.start_hosts()
    return f"every host and Postgres died; {await _doubted(cluster, before)}"


def _mentions(roster: Roster, host: Host) -> bool:
    named = {member.address for member in roster.hosts} | {lease.owner for lease in roster.leases}
    return not named.isdisjoint(host.members.values())


def _retaken(before: Roster, after: Roster) -> int:
    return len(set(after.leases) - set(before.leases))


async def _doubted(cluster: PostgresCluster, before: Roster) -> str:
    await cluster.settled()
    return f"{_retaken(before, await cluster.roster())} leases were taken again"


CLUSTER_FAULTS: dict[str, Fault] = {
    **{
        f"{verb}-{role}": functools.partial(lose_member, role=role, by=by)
        for verb, by in (
            ("kill", signal.SIGKILL),
            ("pause", signal.SIGSTOP),
            ("stop", signal.SIGTERM),
        )
        for role in ("history", "matching", "combined")
    },
    "kill-frontend": kill_frontend,
    "restart-postgres": functools.partial(restart_postgres, mode="fast"),
    "crash-postgres": functools.partial(restart_postgres, mode="immediate"),
    "promote-standby": functools.partial(promote_standby, silently=False),
    "freeze-postgres": functools.partial(promote_standby, silently=True),
    "kill-pgbouncer": kill_pgbouncer,
    "kill-everything": kill_everything,
    **WIRE_FAULTS,
    **WORKER_FAULTS,
}
