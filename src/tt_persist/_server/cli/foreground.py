"""A server as a process: its banner, metrics and signals."""

import asyncio
import contextlib
import gc
import importlib.metadata
import logging
import signal
import sys

import click
import prometheus_client

from tt_persist._runtime.addresses import join_address
from tt_persist._server.embedded import Server
from tt_persist._server.ports import check_free, check_ip, listening_on
from tt_persist.metrics import REGISTRY

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OPEN_FILES = (65_536, 10_240)
"""The limits to try: enough for every port's connections, then the maximum of older macOS."""


async def serve_until_signalled(
    server: Server, *, metrics: tuple[str, int] | None = None, quiet: bool = False
) -> None:
    """Run the server until SIGINT or SIGTERM, with metrics on an IP address and port if given."""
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
    """Raise the soft limit on open files, since the usual 1,024 or 256 admits few clients."""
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
    metrics_url = metrics and _serve_metrics(*metrics)
    async with server:
        # Most objects made from here on die by reference count within one request, so frequent
        # collections would only walk the caches again and again.
        gc.freeze()
        gc.set_threshold(50_000, 20, 20)
        if not quiet:
            click.echo(_banner(server, metrics_url))
        await asyncio.Event().wait()


def _serve_metrics(ip: str, port: int) -> str:
    """Serve Prometheus metrics from a thread, until the process ends, and return their URL."""
    check_ip(ip)
    check_free(ip, [port])
    prometheus_client.ProcessCollector(registry=REGISTRY)
    with listening_on(ip, port):
        http, _ = prometheus_client.start_http_server(port, ip, REGISTRY)
    return f"http://{join_address(ip, http.server_port)}/metrics"


def _banner(server: Server, metrics_url: str | None) -> str:
    rows = server.describe() | ({"Metrics": metrics_url} if metrics_url else {})
    lines = [f"  {label + ':':<12}{value}" for label, value in rows.items()]
    return "\n".join([f"tt-persist {importlib.metadata.version('tt-persist')} is serving", *lines])
