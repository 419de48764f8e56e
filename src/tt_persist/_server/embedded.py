"""A whole server, inside the caller's event loop."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from types import TracebackType
from typing import Self

from tt_persist._api.limits import Limits
from tt_persist._cluster.membership import Membership
from tt_persist._cluster.tap import Frame, TappedTransport
from tt_persist._cluster.transport import Transport
from tt_persist._roles.frontend.access import Access, AccessError
from tt_persist._runtime.addresses import is_loopback, join_address
from tt_persist._runtime.clock import Clock, SkippingClock, SystemClock, WorkflowTime
from tt_persist._server.errors import StartupError
from tt_persist._server.ids import new_id
from tt_persist._server.node import Node, NodeDependencies
from tt_persist._server.ports import cannot_listen, check_free, check_ip
from tt_persist._server.provision import DEFAULT_NAMESPACE, attribute_types, ensure_namespace
from tt_persist._server.skipping import SkippingTransport, note_stored_runs
from tt_persist._server.timekeeping import Timekeeper
from tt_persist._server.topology import Topology
from tt_persist.backends.opening import open_stores
from tt_persist.backends.urls import MemoryUrl, PostgresUrl, SqliteUrl, parse_url
from tt_persist.errors import StoreError
from tt_persist.namespaces import NamespaceRegistry

MOST_PARTITIONS = 128
_STORE_NAMES = {MemoryUrl: "memory", SqliteUrl: "sqlite", PostgresUrl: "postgres"}
_RETENTION = timedelta(days=3)
_RETENTION_WHEN_SKIPPING = timedelta(days=100 * 365)
"""So that a test can still look at a workflow after it has skipped ahead."""


class Server:
    """Serves Temporal's gRPC API from the database at `url`, as an async context manager.

        async with Server("sqlite:///app.db") as server:
            client = await Client.connect(server.address)

    Args:
        url: `memory://`, `sqlite:///path.db` or `postgresql://...`. Servers on one Postgres
            database form a cluster.
        ip: Where to listen.
        port: 0 takes a free port.
        http_port: Serve streams and channels over HTTP too. Needs the `http` extra.
        namespaces: Created if they are missing, as is `default`.
        search_attributes: Names and types, such as `{"order_id": "Keyword"}`, added to each of
            those namespaces.
        retention: How long the namespaces created here keep closed workflows: 3 days, or 100
            years when time is skipped.
        limits: Sizes and counts beyond which requests are refused.
        access: TLS, mutual TLS and JWT settings.
        allow_unauthenticated: Listen beyond loopback although `access` authenticates no one.
        shards: The shard count of a new database.
        partitions: Of each task queue.
        time_skipping: Serve Temporal's TestService, with its clock locked at first.

    Raises:
        StartupError: On entry, with a message that names the cause.
    """

    def __init__(
        self,
        url: str,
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
        shards: int | None = None,
        partitions: int = 1,
        time_skipping: bool = False,
    ) -> None:
        if retention is None:
            retention = _RETENTION_WHEN_SKIPPING if time_skipping else _RETENTION
        names = [namespaces] if isinstance(namespaces, str) else namespaces
        self._url = url
        self._ip = ip
        self._port = port
        self._http_port = http_port
        self._namespaces = list(dict.fromkeys([DEFAULT_NAMESPACE, *names]))
        self._search_attributes = dict(search_attributes or {})
        self._retention = retention
        self._limits = limits or Limits()
        self._access = access or Access()
        self._allow_unauthenticated = allow_unauthenticated
        self._shards = shards
        self._partitions = partitions
        self._time_skipping = time_skipping
        # Only the command line sets these three.
        self._topology = Topology()
        self._tap: Callable[[Frame], None] | None = None
        self._starts_locked = True

        self._running: contextlib.AsyncExitStack | None = None
        self._node: Node | None = None
        self._address: str | None = None
        self._http_url: str | None = None

    @property
    def address(self) -> str:
        """HOST:PORT, for `Client.connect`."""
        if self._address is None:
            raise RuntimeError("the server has no address until it is entered with `async with`")
        return self._address

    @property
    def http_url(self) -> str:
        if self._http_url is None:
            raise RuntimeError("the server has no URL until it is entered, with an `http_port`")
        return self._http_url

    async def __aenter__(self) -> Self:
        if self._running is not None:
            raise RuntimeError("the server is already running")
        try:
            async with contextlib.AsyncExitStack() as stack:
                await self._start(stack)
                self._running = stack.pop_all()
        except (StoreError, AccessError) as error:
            raise StartupError(str(error)) from error
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        running, self._running, self._node = self._running, None, None
        if running is not None:
            await running.aclose()

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        topology = self._topology
        store_name = _STORE_NAMES[type(parse_url(self._url))]
        clustered = store_name == "postgres"
        self._check(store_name)
        await _check_access(self._access)
        attributes = attribute_types(self._search_attributes)
        listeners = topology.listeners(self._ip) if clustered else {}
        peer_tls = topology.peer_tls(self._access) if clustered else None

        stores = await stack.enter_async_context(
            open_stores(self._url, shard_count=self._shards, serving=True)
        )
        registry = NamespaceRegistry(stores.namespaces)
        retention_ns = self._retention // timedelta(microseconds=1) * 1000
        for name in self._namespaces:
            await ensure_namespace(registry, name, retention_ns, attributes, new_id)

        transport, membership = Transport(), Membership(stores.executions.shard_count)
        if clustered:
            transport, membership = await topology.connect(
                stores, listeners, peer_tls, self._limits
            )
        stack.push_async_callback(transport.close)
        stack.push_async_callback(membership.stop)
        workflow_time = WorkflowTime()
        if stores.clock is not None:
            timekeeper = Timekeeper(stores.clock, workflow_time, follows_database=clustered)
            await stack.enter_async_context(timekeeper.running())
        clock: Clock = SystemClock(workflow_time)
        if self._time_skipping:
            clock = skipping = SkippingClock(workflow_time, locked=self._starts_locked)
            stack.callback(skipping.close)
            await note_stored_runs(stores.executions, skipping)
            transport = SkippingTransport(transport, skipping)
        if self._tap is not None:
            transport = TappedTransport(transport, self._tap)

        node = self._node = Node(
            NodeDependencies(
                stores=stores,
                namespaces=registry,
                transport=transport,
                membership=membership,
                clock=clock,
                new_id=new_id,
                limits=self._limits,
                partitions=self._partitions,
                access=self._access,
                store_name=store_name,
            )
        )
        stack.push_async_callback(node.stop)
        for role in topology.roles:
            await node.add(role)
        topology.check_listed(node.members)
        for frontend in node.frontends.values():
            try:
                port = await frontend.start(self._ip, self._port)
            except OSError as error:
                raise cannot_listen(self._ip, self._port, error) from error
            reachable_ip = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._ip, self._ip)
            self._address = join_address(reachable_ip, port)
            if self._http_port is not None:
                try:
                    port = await frontend.start_http(self._ip, self._http_port)
                except OSError as error:
                    raise cannot_listen(self._ip, self._http_port, error) from error
                scheme = "https" if self._access.encrypts else "http"
                self._http_url = f"{scheme}://{join_address(reachable_ip, port)}"
        await node.start()

    def _check(self, store_name: str) -> None:
        """Everything that can be refused before the database is opened, or created."""
        check_ip(self._ip)
        is_public = "frontend" in self._topology.roles
        exposed = not is_loopback(self._ip) and is_public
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
        if store_name != "postgres":
            self._topology.check_fits_one_process(store_name)
        elif self._time_skipping:
            raise StartupError("time skipping needs memory or SQLite: a cluster has many clocks")
        if not 1 <= self._partitions <= MOST_PARTITIONS:
            raise StartupError(f"a task queue has 1 to {MOST_PARTITIONS} partitions")
        if not timedelta(0) < self._retention <= _RETENTION_WHEN_SKIPPING:
            raise StartupError("retention must be positive, and at most 100 years")
        for name in self._namespaces:
            most_bytes = self._limits.id_bytes
            if not (name.strip() and name.isprintable() and len(name.encode()) <= most_bytes):
                raise StartupError(
                    f"a namespace's name is 1 to {most_bytes} bytes of printable text"
                )
        public_ports = [self._port] if is_public else []
        if self._http_port is not None:
            if not is_public:
                raise StartupError("an HTTP port is of no use without the frontend service")
            if importlib.util.find_spec("aiohttp") is None:
                raise StartupError("HTTP needs its extra: pip install 'tt-persist[http]'")
            public_ports.append(self._http_port)
        check_free(self._ip, [*public_ports, *self._topology.ports.values()])


async def _check_access(access: Access) -> None:
    """The frontend would find a bad certificate or key too, but only after a database is made."""
    access.ssl_context()
    if access.jwt_keys is not None:
        from tt_persist._roles.frontend.bearer import BearerTokens

        await BearerTokens(access).load()
