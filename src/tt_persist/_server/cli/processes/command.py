"""What `serve --processes` does from its checks to its end."""

import contextlib
import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

import click
import prometheus_client

from tt_persist._runtime.addresses import split_address
from tt_persist._runtime.background import Background
from tt_persist._server.cli import foreground
from tt_persist._server.cli.processes.dealer import Dealer
from tt_persist._server.cli.processes.messages import Settings
from tt_persist._server.cli.processes.metrics import ChildrenCollector
from tt_persist._server.cli.processes.supervisor import Supervisor
from tt_persist._server.embedded import Server, startup_errors
from tt_persist._server.errors import StartupError
from tt_persist._server.topology import MEMBER_ROLES
from tt_persist.backends.urls import MemoryUrl, SqliteUrl, parse_url

_PUBLIC_PORTS = ("port", "http_port")


async def serve_in_processes(
    count: int, settings: Settings, metrics: tuple[str, int] | None
) -> None:
    """Run `count` servers until SIGINT or SIGTERM, with metrics on an address if one is given."""
    _check_platform_and_database(settings.db)
    _check_flags(settings.arguments)
    await foreground.run_until_signalled(_serve(count, settings, metrics))


def _check_platform_and_database(db: str) -> None:
    if sys.platform != "linux":
        raise StartupError(
            "--processes needs Linux; elsewhere, run several servers, each with its own --port"
        )
    match parse_url(db):
        case SqliteUrl():
            raise StartupError(
                "--processes needs Postgres: SQLite takes one writer at a time, so more processes "
                "would only wait for each other"
            )
        case MemoryUrl():
            raise StartupError("--processes needs Postgres: processes cannot share memory://")


def _check_flags(arguments: Mapping[str, Any]) -> None:
    """Refuse the flags that name an address which only one process can have."""
    reason = "cannot be used with --processes: each process takes free ports of its own"
    for role in MEMBER_ROLES:
        if arguments[f"{role}_port"]:
            raise click.UsageError(f"--{role}-port {reason}.")
    if arguments["static_hosts"]:
        raise click.UsageError(f"--static-host {reason}.")
    with contextlib.suppress(ValueError):  # `Server` reports a malformed address.
        if split_address(arguments["advertise_address"] or "")[1]:
            raise click.UsageError(f"A port in --advertise-address {reason}.")


class _Rehearsal(Server):
    """A server that only checks its settings and sets up its database."""

    async def prepare(self) -> None:
        with startup_errors():
            async with contextlib.AsyncExitStack() as stack:
                await self._check()
                await self._open_database(stack)


async def _serve(count: int, settings: Settings, metrics: tuple[str, int] | None) -> None:
    # Imported late, as every backend is.
    from tt_persist.backends.postgres.budget import url_for_each

    registry = prometheus_client.CollectorRegistry()
    metrics_url = metrics and foreground.serve_metrics(*metrics, registry)
    await _Rehearsal(settings.db, **settings.arguments).prepare()
    ports = {name: settings.arguments.get(name) for name in _PUBLIC_PORTS}
    settings = dataclasses.replace(settings, db=await url_for_each(settings.db, count))
    async with contextlib.AsyncExitStack() as stack:
        dealers = {}
        for name, port in ports.items():
            if port is not None:
                dealers[name] = Dealer(settings.arguments["ip"], port, range(1, count + 1))
                stack.push_async_callback(dealers[name].close)
        supervisor = Supervisor(count, settings, dealers)
        registry.register(ChildrenCollector(supervisor))
        announcing = Background()
        stack.push_async_callback(announcing.stop)
        announcing.start(_announce(supervisor, metrics_url))
        await supervisor.run()


async def _announce(supervisor: Supervisor, metrics_url: str | None) -> None:
    await supervisor.all_serving.wait()
    children = [child for _, child in sorted(supervisor.children.items())]
    # The children differ only in the addresses of their hosts, which are listed.
    rows = {
        label: ", ".join(dict.fromkeys(child.banner_rows[label] for child in children))
        for label in children[0].banner_rows
    }
    pids = ", ".join(str(child.process.pid) for child in children)
    rows["Processes"] = f"{len(children)} (PIDs {pids})"
    click.echo(foreground.banner(rows, metrics_url))
