"""Which roles a process runs, and how it meets the other processes on its database."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tt_persist._api.limits import Limits
from tt_persist._cluster.network import NetworkTransport, PeerEndpoint
from tt_persist._roles.frontend.access import Access, read_file
from tt_persist._runtime.addresses import is_loopback, join_address, split_address
from tt_persist._server.errors import StartupError
from tt_persist.hosts import Host, HostStore
from tt_persist.ownership._membership import HOST_TTL_SECONDS, HeartbeatMembership, Membership
from tt_persist.stores import Stores

if TYPE_CHECKING:
    from tt_persist._cluster.peer_tls import PeerTls

logger = logging.getLogger(__name__)

ROLES = ("frontend", "history", "matching", "worker")
MEMBER_ROLES = ("history", "matching")
"""The roles that other hosts call, and that therefore join the roster."""
DEFAULT_PORTS = {"frontend": 7233, "history": 7234, "matching": 7235}


@dataclass(frozen=True, kw_only=True)
class Topology:
    """The arguments of `Server` that say what it runs and how it meets its peers."""

    roles: Sequence[str]
    ports: Mapping[str, int]
    """The ports that were chosen for History and Matching, by role."""
    advertise_address: str | None
    static_hosts: Sequence[tuple[str, str]]
    peer_ca: Path | None

    def check(self, is_clustered: bool, store_name: str) -> None:
        """Refuse roles and settings that make no sense together."""
        if not self.roles or not set(self.roles) <= set(ROLES):
            raise StartupError(f"the roles are one or more of {', '.join(ROLES)}, not {self.roles}")
        for role in ROLES:
            if self.roles.count(role) > 1 and (is_clustered or role not in MEMBER_ROLES):
                raise StartupError(f"this server can run the {role} role only once")
            if role in self.ports and role not in self.roles:
                raise StartupError(f"`{role}_port` is of no use without the {role} role")
        try:
            member_hosts(self.static_hosts)
        except ValueError as error:
            raise StartupError(f"bad static hosts: {error}") from None
        if is_clustered:
            return
        alone, remedy = f"a {store_name} database serves one process", "Postgres"
        if store_name == "custom":
            alone, remedy = "stores that are not clustered serve one process", "clustered=True"
        if set(self.roles) != set(ROLES):
            raise StartupError(f"{alone}, which must run every role; separate roles need {remedy}")
        if self.ports or self.advertise_address or self.static_hosts or self.peer_ca:
            raise StartupError(
                f"{alone}, which has no peers; internal ports and peer addresses need {remedy}"
            )

    def listeners(self, ip: str) -> dict[str, PeerEndpoint]:
        """Return where History and Matching listen, and what they advertise."""
        if not (member_roles := set(self.roles) & set(MEMBER_ROLES)):
            return {}
        try:
            host, port = split_address(self.advertise_address or _reachable_at(ip))
        except ValueError as error:
            raise StartupError(f"bad address to advertise: {error}") from None
        if port is not None and len(member_roles) > 1:
            raise StartupError(
                "History and Matching each have a port, so advertise a host without one"
            )
        return {
            role: PeerEndpoint(ip, self.ports.get(role, 0), host, port) for role in MEMBER_ROLES
        }

    def peer_tls(self, access: Access) -> "PeerTls | None":
        """Read the operator's certificates for hosts, if any replace the automatic ones."""
        if self.peer_ca is None:
            return None
        if access.tls_cert is None or access.tls_key is None:
            raise StartupError("a peer CA is of use only with a TLS certificate and key")
        # Imported late: loading the cryptography library would slow every test server's start.
        from tt_persist._cluster.peer_tls import tls_from_files

        try:
            return tls_from_files(
                read_file(access.tls_cert, "TLS certificate"),
                read_file(access.tls_key, "TLS key"),
                read_file(self.peer_ca, "TLS peer CA"),
            )
        except ValueError as error:
            raise StartupError(f"cannot set up TLS between hosts: {error}") from None

    async def connect(
        self,
        stores: Stores,
        listeners: Mapping[str, PeerEndpoint],
        tls: "PeerTls | None",
        limits: Limits,
    ) -> tuple[NetworkTransport, Membership]:
        """Make the transport and the membership of a server that is one of a cluster."""
        shard_count = stores.executions.shard_count
        if self.static_hosts:
            membership = Membership(shard_count, member_hosts(self.static_hosts))
        else:
            membership = HeartbeatMembership(stores.hosts, shard_count)
            for host in {listener.advertised_host for listener in listeners.values()}:
                await _remove_dead_neighbours(stores.hosts, host)
        transport = NetworkTransport(
            listeners=listeners,
            secret=await stores.hosts.peer_secret(),
            limits=limits,
            tls=tls,
            on_stray_call=membership.refresh_soon,
        )
        return transport, membership

    def check_listed(self, members: Sequence[Host]) -> None:
        """Refuse a host of this process that the static hosts leave out."""
        for member in members:
            if self.static_hosts and member not in member_hosts(self.static_hosts):
                raise StartupError(
                    f"this process is {member.role}={member.address}, "
                    "which is not among the static hosts"
                )


def member_hosts(pairs: Iterable[tuple[str, str]]) -> list[Host]:
    """Read pairs of a role and HOST[:PORT] as a cluster's static hosts, or raise `ValueError`."""
    hosts = []
    for typed_role, address in pairs:
        if (role := typed_role.lower()) not in MEMBER_ROLES:
            raise ValueError(f"the role is history or matching, not {typed_role!r}")
        host, port = split_address(address)
        hosts.append(Host(role, join_address(host, port or DEFAULT_PORTS[role])))
    if hosts and {host.role for host in hosts} != set(MEMBER_ROLES):
        raise ValueError("name at least one History and one Matching host")
    return hosts


def _reachable_at(ip: str) -> str:
    """Return the address that peers are told of, for a process that listens on `ip`."""
    if ip == "localhost" or not ipaddress.ip_address(ip).is_unspecified:
        return ip
    try:
        address = socket.gethostbyname(socket.gethostname())
    except OSError as error:
        raise StartupError(
            f"cannot find this machine's address ({error}); give one with --advertise-address"
        ) from None
    if is_loopback(address):
        logger.warning(
            "The host name resolves to loopback; for other machines, give --advertise-address",
            extra={"address": address},
        )
    return address


async def _remove_dead_neighbours(store: HostStore, own_host: str) -> None:
    """Remove this machine's dead hosts from the roster, so that a restart need not wait for them.

    A host listens for as long as it is in the roster, so one on this machine that refuses a
    connection is dead.
    """
    dead = []
    for neighbour in (await store.heartbeat((), HOST_TTL_SECONDS)).hosts:
        with contextlib.suppress(OSError, ValueError):
            host, port = split_address(neighbour.address)
            if host != own_host:
                continue
            try:
                _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), 0.25)
                writer.close()
            except ConnectionRefusedError:
                dead.append(neighbour)
    if dead:
        await store.leave(dead)
