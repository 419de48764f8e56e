"""`Server`: a whole server, or some of its roles, inside the caller's event loop."""

import contextlib
import importlib.util
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from tt_persist._api.limits import Limits
from tt_persist._cluster.dependencies import HttpUrls
from tt_persist._cluster.network import PeerEndpoint
from tt_persist._cluster.tap import Frame, TappedTransport
from tt_persist._cluster.transport import Transport
from tt_persist._grpc import SharedPort
from tt_persist._roles.frontend.access import Access, AccessError
from tt_persist._runtime.addresses import is_loopback, join_address, split_address
from tt_persist._runtime.clock import Clock, SkippingClock, SystemClock
from tt_persist._server.authorship import refuse_unmarked_engine
from tt_persist._server.errors import StartupError
from tt_persist._server.node import Node, NodeDependencies
from tt_persist._server.outbound import open_outbound, read_allow_list, read_public_url
from tt_persist._server.ports import check_free, check_ip, listening_on
from tt_persist._server.provision import attribute_types, ensure_namespace
from tt_persist._server.skipping import SkippingTransport, note_stored_runs
from tt_persist._server.topology import ROLES, Topology
from tt_persist.backends.opening import open_stores
from tt_persist.backends.urls import MemoryUrl, PostgresUrl, SqliteUrl, parse_url
from tt_persist.errors import StoreError
from tt_persist.hosts import Host
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.ownership._engines import DEFAULT_NAMESPACE, engine_of
from tt_persist.ownership._membership import Membership
from tt_persist.ownership._timekeeping import kept_time
from tt_persist.stores import Stores

if TYPE_CHECKING:
    from tt_persist._cluster.peer_tls import PeerTls

MAX_PARTITIONS = 128
_STORE_NAMES = {MemoryUrl: "memory", SqliteUrl: "sqlite", PostgresUrl: "postgres"}
_RETENTION = timedelta(days=3)
_RETENTION_WHEN_SKIPPING = timedelta(days=100 * 365)
"""A retention that lets a test look at a workflow after it has skipped far ahead."""
_ON_OPEN_STORES: list["Server"] = []
"""The running servers that were given their stores, and so share the lock on a SQLite file."""


class Server:
    """A server of Temporal's gRPC API, which runs while it is entered with `async with`.

        async with Server("sqlite:///app.db") as server:
            client = await Client.connect(server.address)

    Args:
        url: The database: `memory://`, `sqlite:///path.db` or `postgresql://...`. Or the open
            `Stores` of any backend, which the server uses and leaves open.
        ip: The address to listen on.
        port: The frontend's port. 0 takes a free one.
        http_port: A port on which to serve streams and channels. It needs the `http` extra.
        namespaces: The namespaces to create if they are missing, beside `default`.
        search_attributes: The names and types, such as `{"order_id": "Keyword"}`, to add to each
            of those namespaces.
        retention: How long the namespaces created here keep closed workflows. The default is
            3 days, or 100 years when time is skipped.
        limits: The sizes and counts beyond which requests are refused.
        access: The settings for TLS, mutual TLS and JWT.
        allow_unauthenticated: Whether to listen beyond loopback if `access` authenticates no one.
        allow_outbound: The destinations that completion callbacks and Nexus endpoints may name,
            such as `https://*.example.com` or `http://127.0.0.1:8080`. Without any, no URL is
            called. It needs the `http` extra.
        public_http_url: The base URL at which the handlers behind Nexus endpoints' URLs reach an
            `http_port` of this cluster, to complete their operations.
        shards: The shard count of a new database.
        partitions: How many partitions each task queue has.
        time_skipping: Whether to serve Temporal's TestService. Its clock starts locked, unless
            this is `"unlocked"`.
        roles: Which of `frontend`, `history`, `matching` and `worker` to run. A server that is
            not clustered needs all four, and may repeat the middle two for more hosts.
        clustered: Whether other servers may share open `Stores`, as they may by default. With a
            URL, a server is clustered on Postgres and never otherwise.
        history_port, matching_port: The ports on which other servers call those roles. By
            default they take free ones.
        advertise_address: The HOST or HOST:PORT at which other servers reach this one, if that
            is not `ip`.
        static_hosts: Every History and Matching host of the cluster, as pairs of a role and
            HOST:PORT. Without them, hosts find each other by heartbeats in the database.
        tls_peer_ca: A PEM file of the authority that issued every host's `access.tls_cert`.
            Without it, hosts use certificates that they derive from the database's secret.
        tap: A function that is given a `Frame` for each step of each call to History or Matching.

    Raises:
        StartupError: On entry, with a message that names the cause.
    """

    def __init__(
        self,
        url: str | Stores,
        *,
        ip: str = "127.0.0.1",
        port: int = 0,
        http_port: int | None = None,
        namespaces: Iterable[str] = (),
        search_attributes: Mapping[str, str] | None = None,
        retention: timedelta | None = None,
        limits: Limits | None = None,
        access: Access | None = None,
        allow_unauthenticated: bool = False,
        allow_outbound: Iterable[str] = (),
        public_http_url: str | None = None,
        shards: int | None = None,
        partitions: int = 1,
        time_skipping: bool | Literal["unlocked"] = False,
        roles: Iterable[str] = ROLES,
        clustered: bool | None = None,
        history_port: int | None = None,
        matching_port: int | None = None,
        advertise_address: str | None = None,
        static_hosts: Iterable[tuple[str, str]] = (),
        tls_peer_ca: str | os.PathLike[str] | None = None,
        tap: Callable[[Frame], None] | None = None,
    ) -> None:
        if retention is None:
            retention = _RETENTION_WHEN_SKIPPING if time_skipping else _RETENTION
        self._database, self._shards, self._clustered = url, shards, clustered
        self._ip, self._port, self._http_port = ip, port, http_port
        self._namespaces = list(dict.fromkeys([DEFAULT_NAMESPACE, *as_names(namespaces)]))
        self._search_attributes, self._retention = dict(search_attributes or {}), retention
        self._limits, self._partitions = limits or Limits(), partitions
        self._access, self._allow_unauthenticated = access or Access(), allow_unauthenticated
        self._allow_outbound = as_names(allow_outbound)
        self._public_http_url = public_http_url
        self._time_skipping, self._tap = time_skipping, tap
        ports = {"history": history_port, "matching": matching_port}
        self._topology = Topology(
            roles=as_names(roles),
            ports={role: number for role, number in ports.items() if number is not None},
            advertise_address=advertise_address,
            static_hosts=list(static_hosts),
            peer_ca=None if tls_peer_ca is None else Path(tls_peer_ca),
        )
        self._shared_ports: Mapping[str, SharedPort] = {}
        """The ports that another process holds for this one, by the name of their argument."""
        self._running = contextlib.AsyncExitStack()
        self._node: Node | None = None
        self._address: str | None = None
        self._http_url: str | None = None

    @property
    def address(self) -> str:
        """The frontend's HOST:PORT, for `Client.connect`."""
        if "frontend" not in self._topology.roles:
            raise RuntimeError("a server without the frontend role has no address for clients")
        if self._address is None:
            raise RuntimeError("the server has no address until it is entered with `async with`")
        return self._address

    @property
    def http_url(self) -> str:
        """The base URL of the streams, channels and Nexus routes that `http_port` serves."""
        if self._http_url is None:
            raise RuntimeError("the server has no URL until it is entered, with an `http_port`")
        return self._http_url

    @property
    def hosts(self) -> list[Host]:
        """The History and Matching hosts that run here, under the addresses that they advertise."""
        return [] if self._node is None else self._node.members

    def describe(self) -> dict[str, str]:
        """Return what a running server serves, and where, as the banner of `serve` shows it."""
        if self._node is None:
            raise RuntimeError("the server is not running")
        rows, access = {}, self._access
        if self._node.frontends:
            guards = [
                *(["mutual TLS"] if access.tls_client_ca else ["TLS"] if access.encrypts else []),
                *(["JWT"] if access.jwt_keys else []),
                *([] if access.authenticates else ["no authentication"]),
            ]
            listening = join_address(self._ip, split_address(self.address)[1] or 0)
            rows["Frontend"] = f"{listening} ({', '.join(guards)})"
        if self._http_url:
            rows["HTTP"] = self._http_url
        if self._allow_outbound:
            rows["Outbound"] = ", ".join(self._allow_outbound)
        if self._is_clustered:
            rows |= {host.role.title(): host.address for host in self.hosts}
        url = parse_url(self._database) if isinstance(self._database, str) else "open stores"
        database = "memory, lost on exit" if isinstance(url, MemoryUrl) else url
        return rows | {
            "Roles": ", ".join(self._topology.roles),
            "Database": f"{database} ({self._node.deps.stores.executions.shard_count} shards)",
            "Namespaces": ", ".join(self._namespaces),
        }

    async def __aenter__(self) -> Self:
        if self._node is not None:
            raise RuntimeError("the server is already running")
        with startup_errors():
            async with contextlib.AsyncExitStack() as stack:
                self._node = await self._start(stack)
                self._running = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._node = None
        await self._running.aclose()

    @property
    def _store_name(self) -> str:
        database = self._database
        return _STORE_NAMES[type(parse_url(database))] if isinstance(database, str) else "custom"

    @property
    def _is_clustered(self) -> bool:
        by_default = self._store_name in ("postgres", "custom")
        return by_default if self._clustered is None else self._clustered

    async def _check(self) -> tuple[Mapping[str, PeerEndpoint], "PeerTls | None"]:
        """Refuse bad settings, certificates and keys. Return where and how peers are served."""
        self._check_database()
        self._check_settings()
        read_allow_list(self._allow_outbound)
        read_public_url(self._public_http_url)
        self._access.ssl_context()
        if self._access.jwt_keys is not None:
            from tt_persist._roles.frontend.bearer import BearerTokens

            await BearerTokens(self._access).load()
        listeners = self._topology.listeners(self._ip) if self._is_clustered else {}
        return listeners, self._topology.peer_tls(self._access)

    async def _open_database(
        self, stack: contextlib.AsyncExitStack
    ) -> tuple[Stores, NamespaceRegistry]:
        """Open the stores, and create the schema and the namespaces if they are missing."""
        attributes = attribute_types(self._search_attributes)
        stores = self._database
        if isinstance(stores, str):
            opening = open_stores(stores, shard_count=self._shards, serving=True)
            stores = await stack.enter_async_context(opening)
        else:
            others = [other._is_clustered for other in _ON_OPEN_STORES if other._database is stores]
            if others and not (self._is_clustered and all(others)):
                raise StartupError("a server with clustered=False must be alone on its stores")
            _ON_OPEN_STORES.append(self)
            stack.callback(_ON_OPEN_STORES.remove, self)
        await _refuse_an_engines_database(stores)
        await refuse_unmarked_engine(stores)
        registry = NamespaceRegistry(stores.namespaces)
        for name in self._namespaces:
            await ensure_namespace(registry, name, self._retention, attributes)
        return stores, registry

    async def _start(self, stack: contextlib.AsyncExitStack) -> Node:
        topology, clustered = self._topology, self._is_clustered
        # A mistake is refused before a database is opened, or created.
        listeners, tls = await self._check()
        stores, registry = await self._open_database(stack)

        transport, membership = Transport(), Membership(stores.executions.shard_count)
        if clustered:
            transport, membership = await topology.connect(stores, listeners, tls, self._limits)
        stack.push_async_callback(transport.close)
        stack.push_async_callback(membership.stop)
        time = await stack.enter_async_context(kept_time(stores.clock, follows_database=clustered))
        clock: Clock = SystemClock(time)
        if self._time_skipping:
            clock = skipping = SkippingClock(time, locked=self._time_skipping != "unlocked")
            stack.callback(skipping.close)
            await note_stored_runs(stores.executions, skipping)
            transport = SkippingTransport(transport, skipping)
        if self._tap is not None:
            transport = TappedTransport(transport, self._tap)

        deps = NodeDependencies(
            stores=stores,
            namespaces=registry,
            transport=transport,
            membership=membership,
            clock=clock,
            limits=self._limits,
            partitions=self._partitions,
            outbound=await stack.enter_async_context(open_outbound(self._allow_outbound)),
            http_urls=HttpUrls(public=read_public_url(self._public_http_url)),
            access=self._access,
            store_name=self._store_name,
        )
        node = Node(deps)
        stack.push_async_callback(node.stop)
        for role in topology.roles:
            await node.add(role)
        topology.check_listed(node.members)
        for frontend in node.frontends.values():
            self._address = await self._listen(frontend.start, "port", self._port)
            if self._http_port is not None:
                address = await self._listen(frontend.start_http, "http_port", self._http_port)
                self._http_url = f"{'https' if self._access.encrypts else 'http'}://{address}"
                deps.http_urls.local = self._http_url
        await self._join(node)
        # An engine that started meanwhile could not yet see this server.
        await _refuse_an_engines_database(stores)
        return node

    async def _join(self, node: Node) -> None:
        """Take the last step of starting, for which a supervised server waits for the others."""
        await node.start()

    async def _listen(
        self, start: Callable[[str, int | SharedPort], Awaitable[int]], name: str, port: int
    ) -> str:
        """Open a port of the frontend, and return the address at which this machine reaches it."""
        with listening_on(self._ip, port):
            port = await start(self._ip, self._shared_ports.get(name, port))
        return join_address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._ip, self._ip), port)

    def _check_database(self) -> None:
        """Refuse settings that do not suit the database."""
        database = self._database
        if isinstance(database, Stores):
            if not database.may_be_served:
                raise StartupError("open the stores with serving=True, to keep other servers out")
            if self._shards not in (None, count := database.executions.shard_count):
                raise StartupError(f"the stores have {count} shards, not {self._shards}")
            if self._time_skipping and self._is_clustered:
                raise StartupError("time skipping needs clustered=False: a cluster has many clocks")
        elif not isinstance(database, str):
            raise StartupError(f"the database is a URL or open Stores, not {type(database)}")
        elif self._clustered is not None:
            raise StartupError("`clustered` is for open stores; a URL decides it by its backend")
        elif self._time_skipping and self._is_clustered:
            raise StartupError("time skipping needs memory or SQLite: a cluster has many clocks")
        self._topology.check(self._is_clustered, self._store_name)

    def _check_settings(self) -> None:
        has_frontend = "frontend" in self._topology.roles
        check_ip(self._ip)
        exposed = has_frontend and not is_loopback(self._ip)
        if exposed and not (self._access.authenticates or self._allow_unauthenticated):
            raise StartupError(
                f"anyone who can reach {self._ip} could read and change every workflow; set up "
                "JWT or mutual TLS, or pass --allow-unauthenticated (allow_unauthenticated=True)"
            )
        if exposed and self._access.exposes_tokens:
            raise StartupError(
                f"bearer tokens would reach {self._ip} in plain text; set up TLS with --tls-cert "
                "and --tls-key, or if a proxy ends TLS, pass --behind-tls-proxy "
                "(Access(behind_tls_proxy=True))"
            )
        if not 1 <= self._partitions <= MAX_PARTITIONS:
            raise StartupError(f"a task queue has 1 to {MAX_PARTITIONS} partitions")
        if not timedelta(0) < self._retention <= _RETENTION_WHEN_SKIPPING:
            raise StartupError("retention must be positive, and at most 100 years")
        max_bytes = self._limits.id_bytes
        for name in self._namespaces:
            if not (name.strip() and name.isprintable() and len(name.encode()) <= max_bytes):
                raise StartupError(
                    f"a namespace's name is 1 to {max_bytes} bytes of printable text"
                )
        if self._port and not has_frontend:
            raise StartupError("`port` is the frontend's; give `history_port` or `matching_port`")
        ports = [self._port] if has_frontend else []
        if self._http_port is not None:
            if not has_frontend:
                raise StartupError("an HTTP port is of no use without the frontend service")
            if importlib.util.find_spec("aiohttp") is None:
                raise StartupError("HTTP needs its extra: pip install 'tt-persist[http]'")
            ports.append(self._http_port)
        if not self._shared_ports:
            check_free(self._ip, [*ports, *self._topology.ports.values()])


@contextlib.contextmanager
def startup_errors() -> Iterator[None]:
    """Turn the errors of the stores and of the access settings into a `StartupError`."""
    try:
        yield
    except (StoreError, AccessError) as error:
        raise StartupError(str(error)) from error


async def _refuse_an_engines_database(stores: Stores) -> None:
    if (engine := await engine_of(stores.namespaces)) is not None:
        raise StartupError(
            f"this database belongs to the engine {engine!r}; a server needs one of its own"
        )


def as_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
