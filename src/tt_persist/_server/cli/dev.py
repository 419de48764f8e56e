"""The command lines with which Temporal's SDKs start their test servers."""

import importlib.util
import logging
import urllib.parse
from datetime import timedelta

import click

from tt_persist._server.cli import logs
from tt_persist._server.cli.common import run
from tt_persist._server.cli.dynamic_config import read_dynamic_config
from tt_persist._server.cli.foreground import serve_until_signalled
from tt_persist._server.cli.settings import (
    PORT,
    outbound_option,
    pairs_option,
    port_option,
)
from tt_persist._server.embedded import Server

logger = logging.getLogger(__name__)

_UI_FLAGS = ("ui-port", "ui-ip", "ui-public-path", "ui-asset-path", "ui-codec-endpoint")
_NO_UI = "there is no built-in web UI; run Temporal's UI and point it at this server"
_NO_HTTP = "HTTP needs its extra: pip install 'tt-persist[http]'"
_WITHOUT_EFFECT = {
    **dict.fromkeys(_UI_FLAGS, _NO_UI),
    "sqlite-pragma": "SQLite always runs with journal_mode=WAL and synchronous=FULL",
}


@click.group()
def server() -> None:
    """Stand in for `temporal server`, for tools that spawn a development server."""


@server.command("start-dev")
@click.option("--ip", default="127.0.0.1", show_default=True, help="The address to listen on.")
@port_option("--port", "-p", default=7233, show_default=True)
@port_option("--http-port", help="Serve Nexus and streams, but not Temporal's HTTP API.")
@click.option("--db-filename", "-f", metavar="FILE", help="A SQLite file. Without it, memory.")
@click.option("--namespace", "-n", multiple=True, metavar="NAME", help="Created with `default`.")
@pairs_option("--search-attribute", metavar="NAME=TYPE")
@pairs_option(
    "--dynamic-config-value",
    metavar="KEY=VALUE",
    help="Temporal's keys for limits, partitions and callback addresses apply. "
    "Others are logged as unused.",
)
@click.option("--headless", is_flag=True, expose_value=False, help="There is no UI in any case.")
@port_option("--metrics-port", help="Serve Prometheus metrics.")
@click.option("--allow-unauthenticated", is_flag=True, help="Listen beyond loopback.")
@outbound_option
@click.option("--log-level", type=logs.LEVEL, default="warn", show_default=True)
@click.option("--log-format", type=logs.FORMAT, default="pretty", show_default=True)
def start_dev(
    *,
    ip: str,
    port: int,
    http_port: int | None,
    db_filename: str | None,
    namespace: tuple[str, ...],
    search_attribute: list[tuple[str, str]],
    dynamic_config_value: list[tuple[str, str]],
    metrics_port: int | None,
    allow_unauthenticated: bool,
    allow_outbound: tuple[str, ...],
    log_level: str,
    log_format: str,
    **unused_flags: tuple[str, ...],
) -> None:
    """Run a development server, with the flags of `temporal server start-dev`.

    \b
    This is what a Python test runs when it calls:
      WorkflowEnvironment.start_local(dev_server_existing_path=shutil.which("tt-persist"))
    """
    logs.configure_logs(log_level, log_format)
    for flag, reason in _WITHOUT_EFFECT.items():
        if unused_flags[flag.replace("-", "_")]:
            _warn_of_no_effect(f"--{flag}", reason)
    limits, partitions, destinations = read_dynamic_config(dynamic_config_value)
    # Test harnesses pass these two whether or not their tests use HTTP.
    if importlib.util.find_spec("aiohttp") is None:
        if http_port is not None:
            _warn_of_no_effect("--http-port", _NO_HTTP)
        if destinations:
            _warn_of_no_effect("--dynamic-config-value allowedAddresses", _NO_HTTP)
        http_port, destinations = None, []
    development_server = Server(
        f"sqlite:///{urllib.parse.quote(db_filename)}" if db_filename else "memory://",
        ip=ip,
        port=port,
        http_port=http_port,
        namespaces=namespace,
        search_attributes=dict(search_attribute),
        retention=timedelta(days=1),
        limits=limits,
        allow_unauthenticated=allow_unauthenticated,
        allow_outbound=[*allow_outbound, *destinations],
        partitions=partitions,
    )
    metrics = None if metrics_port is None else (ip, metrics_port)
    run(serve_until_signalled(development_server, metrics=metrics))


start_dev.params.extend(
    click.Option([f"--{flag}"], multiple=True, hidden=True) for flag in _WITHOUT_EFFECT
)


def _warn_of_no_effect(flag: str, reason: str) -> None:
    logger.warning("A flag has no effect", extra={"flag": flag, "reason": reason})


@click.command()
@click.argument("port", type=PORT)
@click.option("--enable-time-skipping", is_flag=True, help="Start with the clock unlocked.")
def time_skipping(port: int, enable_time_skipping: bool) -> None:
    """Run a time-skipping test server in memory, on 127.0.0.1:PORT.

    \b
    This is what a Python test runs when it calls:
      WorkflowEnvironment.start_time_skipping(test_server_existing_path=shutil.which("tt-persist"))
    """
    logs.configure_logs("warn", "pretty")
    test_server = Server(
        "memory://", port=port, time_skipping="unlocked" if enable_time_skipping else True
    )
    run(serve_until_signalled(test_server, quiet=True))
