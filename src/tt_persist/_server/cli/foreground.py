"""A server as a process: its banner, metrics and signals."""

import asyncio
import contextlib
import gc
import importlib.metadata
import logging
import signal
import sys
from collections.abc import Iterator

import click
import prometheus_client

from tt_persist._runtime.addresses import join_address, split_address
from tt_persist._server.embedded import Server
from tt_persist._server.ports import cannot_listen, check_free, check_ip
from tt_persist.backends.urls import MemoryUrl, parse_url
from tt_persist.metrics import REGISTRY

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OPEN_FILES = (65_536, 10_240)
"""Enough for every port's connections, and else the most that older macOS grants."""


async def serve_until_signalled(
    server: Server, *, metrics: tuple[str, int] | None = None, quiet: bool = False
) -> None:
    _raise_open_files_limit()
    loop = asyncio.get_running_loop()
    serving = asyncio.create_task(_serve(server, metrics, quiet))

    def on_signal(*_: object) -> None:
        # A second signal ends the process at once, which loses nothing that was acknowledged.
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(serving.cancel)

    handlers_before = {number: signal.signal(number, on_signal) for number in _STOP_SIGNALS}
    try:
        await serving
    except asyncio.CancelledError:
        logger.info("Stopped")
    finally:
        for number, handler in handlers_before.items():
            signal.signal(number, handler)


def _raise_open_files_limit() -> None:
    """The usual soft limits, 1,024 and 256, would leave room for few clients."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= allowed:
            return
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


async def _serve(server: Server, metrics: tuple[str, int] | None, quiet: bool) -> None:
    with _metrics_endpoint(metrics) as metrics_url:
        async with server:
            # Most objects made from here on die by reference count within one request, so
            # frequent collections would only walk the caches again and again.
            gc.freeze()
            gc.set_threshold(50_000, 20, 20)
            if not quiet:
                click.echo(_banner(server, metrics_url))
            await asyncio.Event().wait()


@contextlib.contextmanager
def _metrics_endpoint(metrics: tuple[str, int] | None) -> Iterator[str | None]:
    if metrics is None:
        yield None
        return
    ip, port = metrics
    check_ip(ip)
    check_free(ip, [port])
    prometheus_client.ProcessCollector(registry=REGISTRY)
    try:
        http, _ = prometheus_client.start_http_server(port, ip, REGISTRY)
    except OSError as error:
        raise cannot_listen(ip, port, error) from error
    yield f"http://{join_address(ip, http.server_port)}/metrics"


def _banner(server: Server, metrics_url: str | None) -> str:
    node = server._node
    assert node is not None
    rows = []
    if node.frontends:
        access = node.deps.access
        guards = [
            *(["mutual TLS"] if access.tls_client_ca else ["TLS"] if access.encrypts else []),
            *(["JWT"] if access.jwt_keys else []),
            *([] if access.authenticates else ["no authentication"]),
        ]
        listening = join_address(server._ip, split_address(server.address)[1] or 0)
        rows.append(("Frontend", f"{listening} ({', '.join(guards)})"))
    if server._http_url:
        rows.append(("HTTP", server._http_url))
    if node.deps.store_name == "postgres":
        rows.extend((host.role.title(), host.address) for host in node.members)
    shards = node.deps.stores.executions.shard_count
    rows.append(("Roles", ", ".join(server._topology.roles)))
    url = parse_url(server._url)
    database = "memory, lost on exit" if isinstance(url, MemoryUrl) else url
    rows.append(("Database", f"{database} ({shards} shards)"))
    rows.append(("Namespaces", ", ".join(server._namespaces)))
    if metrics_url:
        rows.append(("Metrics", metrics_url))
    lines = [f"  {label + ':':<12}{value}" for label, value in rows]
    return "\n".join([f"tt-persist {importlib.metadata.version('tt-persist')} is serving", *lines])
