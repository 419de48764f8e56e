"""Which roles a process runs, and how it meets the other processes on its database."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tt_persist._api.limits import Limits
from tt_persist._cluster.membership import HOST_TTL_SECONDS, HeartbeatMembership, Membership
from tt_persist._cluster.network import GrpcTransport, Listener
from tt_persist._roles.frontend.access import Access, read_file
from tt_persist._runtime.addresses import is_loopback, split_address
from tt_persist._server.errors import StartupError
from tt_persist._server.roles import MEMBER_ROLES, ROLES
from tt_persist.hosts import Host, HostStore
from tt_persist.stores import Stores

if TYPE_CHECKING:
    from tt_persist._cluster.peer_tls import PeerTls

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Topology:
    roles: Sequence[str] = ROLES
    ports: Mapping[str, int] = field(default_factory=dict)
    """Of History and Matching, which otherwise take free ports."""
    advertise_address: str | None = None
    """HOST or HOST:PORT, if peers cannot reach this process where it listens."""
    static_hosts: Sequence[Host] = ()
    """The whole cluster, in place of heartbeats."""
    peer_ca: Path | None = None
    """If set, hosts show their `tls_cert`, and this is the authority that must have issued it."""

    @property
    def member_roles(self) -> list[str]:
        return [role for role in MEMBER_ROLES if role in self.roles]

    def check_fits_one_process(self, store_name: str) -> None:
        if set(self.roles) != set(ROLES):
            raise StartupError(
                f"a {store_name} database serves one process, which must run every role; "
                "separate roles need Postgres"
            )
        if self.ports or self.advertise_address or self.static_hosts or self.peer_ca:
            raise StartupError(
                f"a {store_name} database serves one process, which has no peers; "
                "internal ports and peer addresses need Postgres"
            )

    def listeners(self, ip: str) -> dict[str, Listener]:
        if not self.member_roles:
            return {}
        try:
            host, port = split_address(self.advertise_address or _reachable_at(ip))
        except ValueError as error:
            raise StartupError(f"bad address to advertise: {error}") from None
        if port is not None and len(self.member_roles) > 1:
            raise StartupError(
                "History and Matching each have a port, so advertise a host without one"
            )
        return {role: Listener(ip, self.ports.get(role, 0), host, port) for role in MEMBER_ROLES}

    def peer_tls(self, access: Access) -> "PeerTls | None":
        """The operator's certificates for hosts, or None for those made from the shared secret."""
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
        listeners: Mapping[str, Listener],
        tls: "PeerTls | None",
        limits: Limits,
    ) -> tuple[GrpcTransport, Membership]:
        shard_count = stores.executions.shard_count
        if self.static_hosts:
            membership = Membership(shard_count, self.static_hosts)
        else:
            membership = HeartbeatMembership(stores.hosts, shard_count)
            for host in {listener.advertised_host for listener in listeners.values()}:
                await _remove_dead_neighbours(stores.hosts, host)
        transport = GrpcTransport(
            listeners=listeners,
            secret=await stores.hosts.peer_secret(),
            limits=limits,
            tls=tls,
            on_stray_call=membership.refresh_soon,
        )
        return transport, membership

    def check_listed(self, members: Sequence[Host]) -> None:
        for member in members:
            if self.static_hosts and member not in self.static_hosts:
                raise StartupError(
                    f"this process is {member.role}={member.address}, "
                    "which is not among the static hosts"
                )


def _reachable_at(ip: str) -> str:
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
    """Spare a restart the wait for its own old entries to expire.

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
