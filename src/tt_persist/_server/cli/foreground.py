"""A server as a process: its banner, metrics and signals."""

import asyncio
import contextlib
import gc
import importlib.metadata
import logging
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import click
import prometheus_client

from tt_persist._cluster.tap import Frame
from tt_persist._runtime.addresses import join_address
from tt_persist._server.embedded import Server
from tt_persist._server.ports import check_free, check_ip, listening_on
from tt_persist.metrics import REGISTRY

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OPEN_FILES = (65_536, 10_240)
"""The limits to try: enough for every port's connections, then the maximum of older macOS."""


async def serve_until_signalled(
    server: Server, *, metrics: tuple[str, int] | None = None, quiet: bool = False
) -> None:
    """Run the server until SIGINT or SIGTERM, with metrics on an IP address and port if given."""
    await run_until_signalled(_serve(server, metrics, quiet))


async def run_until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """Run the work, and cancel it on SIGINT or SIGTERM."""
    _raise_open_files_limit()
    working = asyncio.create_task(work)
    with stop_signals(working.cancel):
        try:
            await working
        except asyncio.CancelledError:
            logger.info("Stopped")


@contextlib.contextmanager
def stop_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Have the event loop call `stop` on the first SIGINT or SIGTERM."""
    loop = asyncio.get_running_loop()

    def on_signal(*_: object) -> None:
        # A second signal ends the process at once, which loses nothing that was acknowledged.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop)

    handlers_before = {number: signal.signal(number, on_signal) for number in STOP_SIGNALS}
    try:
        yield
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
    if metrics:
        prometheus_client.ProcessCollector(registry=REGISTRY)
    metrics_url = metrics and serve_metrics(*metrics, REGISTRY)
    async with server:
        tune_garbage_collector()
        if not quiet:
            click.echo(banner(server.describe(), metrics_url))
        await asyncio.Event().wait()


def tune_garbage_collector() -> None:
    """Make collections rare, once a server has started."""
    # Most objects made from here on die by reference count within one request, so frequent
    # collections would only walk the caches again and again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def print_frame(frame: Frame, prefix: str = "") -> None:
    # A reader that goes away, such as `head`, must not fail the calls.
    with contextlib.suppress(BrokenPipeError):
        click.echo(f"{prefix}{frame}")


def serve_metrics(ip: str, port: int, registry: prometheus_client.CollectorRegistry) -> str:
    """Serve Prometheus metrics from a thread, until the process ends, and return their URL."""
    check_ip(ip)
    check_free(ip, [port])
    with listening_on(ip, port):
        http, _ = prometheus_client.start_http_server(port, ip, registry)
    return f"http://{join_address(ip, http.server_port)}/metrics"


def banner(rows: Mapping[str, str], metrics_url: str | None) -> str:
    rows = dict(rows) | ({"Metrics": metrics_url} if metrics_url else {})
    lines = [f"  {label + ':':<12}{value}" for label, value in rows.items()]
    return "\n".join([f"tt-persist {importlib.metadata.version('tt-persist')} is serving", *lines])
