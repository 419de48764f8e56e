"""`tt-persist serve`, which runs a `Server` until it is interrupted."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import click

from tt_persist._roles.frontend.access import Access, AccessError
from tt_persist._server.cli import logs
from tt_persist._server.cli.common import db_option, run
from tt_persist._server.cli.foreground import print_frame, serve_until_signalled
from tt_persist._server.cli.processes.command import serve_in_processes
from tt_persist._server.cli.processes.messages import Settings
from tt_persist._server.cli.settings import limits_from, outbound_option, pairs_option, port_option
from tt_persist._server.embedded import MAX_PARTITIONS, Server
from tt_persist._server.topology import DEFAULT_PORTS, MEMBER_ROLES, ROLES, member_hosts

_MAX_PROCESSES = 128
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@db_option
@click.option("--ip", default="127.0.0.1", show_default=True, help="The address to listen on.")
@port_option(
    "--port",
    help="The frontend's port (7233). With a single --service, that role's port "
    "(History 7234, Matching 7235). 0 takes a free one.",
)
@port_option("--http-port", help="Serve streams, channels and Nexus over HTTP too.")
@click.option(
    "--public-http-url",
    metavar="URL",
    envvar="TT_PERSIST_PUBLIC_HTTP_URL",
    show_envvar=True,
    help="Where Nexus handlers outside the cluster reach its HTTP port. Give it to every process.",
)
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    metavar="NAME",
    help="Create it too, if it is missing.",
)
@pairs_option(
    "--search-attribute",
    "search_attributes",
    metavar="NAME=TYPE",
    help="Add it to those namespaces and to `default`, such as order_id=Keyword.",
)
@pairs_option(
    "--limit", "limits", metavar="NAME=VALUE", help="Change a limit, such as payload_bytes=4MiB."
)
@click.option("--shards", type=int, metavar="N", help="The shard count of a new database.")
@click.option(
    "--partitions",
    type=click.IntRange(1, MAX_PARTITIONS),
    metavar="N",
    default=1,
    show_default=True,
    help="How many partitions each task queue has. Give every process the same number.",
)
@click.option(
    "--processes",
    type=click.IntRange(1, _MAX_PROCESSES),
    metavar="N",
    default=1,
    show_default=True,
    help="Run this many servers behind one port, to use as many cores. Needs Postgres and Linux.",
)
@click.option(
    "--service",
    type=click.Choice(ROLES, case_sensitive=False),
    multiple=True,
    metavar="ROLE",
    help="Run only this role: frontend, history, matching or worker. Needs Postgres.",
)
@port_option("--history-port", help="Listen here, not on a free port.")
@port_option("--matching-port", help="Listen here, not on a free port.")
@click.option(
    "--advertise-address",
    metavar="HOST[:PORT]",
    help="Where other hosts reach this process, if not at --ip.",
)
@pairs_option(
    "--static-host",
    "static_hosts",
    metavar="ROLE=HOST:PORT",
    help="Name every History and Matching host, instead of finding them by heartbeats.",
)
@click.option("--tls-cert", type=_FILE, help="Serve TLS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its private key.")
@click.option("--tls-client-ca", type=_FILE, help="Demand client certificates from this CA.")
@click.option(
    "--tls-peer-ca",
    type=_FILE,
    help="Between hosts, use --tls-cert and trust this CA, instead of automatic certificates.",
)
@click.option(
    "--behind-tls-proxy",
    is_flag=True,
    help="A proxy ends TLS and is the only way in, so accept tokens in plain text.",
)
@click.option(
    "--jwt-keys",
    metavar="FILE|URL",
    envvar="TT_PERSIST_JWT_KEYS",
    # Click takes an empty variable for an unset one, which would let every caller in.
    default=lambda: os.environ.get("TT_PERSIST_JWT_KEYS"),
    show_envvar=True,
    help="Demand bearer tokens signed by these keys: a PEM or JWKS file, or a JWKS URL.",
)
@click.option(
    "--jwt-audience",
    metavar="TEXT",
    help="Demand this `aud` claim. Without it, tokens that have one are refused.",
)
@click.option("--jwt-issuer", metavar="TEXT", help="Demand this `iss` claim.")
@click.option(
    "--jwt-permissions-claim", metavar="NAME", help="Read roles from this claim, not `permissions`."
)
@click.option(
    "--allow-unauthenticated",
    is_flag=True,
    help="Listen beyond loopback with neither JWT nor mutual TLS.",
)
@outbound_option
@port_option("--metrics-port", help="Serve Prometheus metrics.")
@click.option(
    "--metrics-ip", default="127.0.0.1", show_default=True, help="Metrics have no authentication."
)
@click.option("--log-level", type=logs.LEVEL, default="info", show_default=True)
@click.option("--log-format", type=logs.FORMAT, default="pretty", show_default=True)
@click.option("--wire-log", is_flag=True, help="Print each internal call, payloads included.")
def serve(
    *, db: str, service: tuple[str, ...], processes: int, wire_log: bool, **flags: Any
) -> None:
    """Run a server until it is interrupted.

    An empty database gets its schema and the namespace `default`. Servers on one Postgres
    database find each other and share the work.

    \b
    Examples:
      tt-persist serve --db sqlite:///app.db --search-attribute order_id=Keyword
      tt-persist serve --db postgresql://app@db/app --processes 4
      tt-persist serve --db postgresql://app@db/app --service history
      tt-persist serve --ip 0.0.0.0 --tls-cert cert.pem --tls-key key.pem --jwt-keys jwks.json
    """
    log_level, log_format = flags.pop("log_level"), flags.pop("log_format")
    logs.configure_logs(log_level, log_format, process="supervisor" if processes > 1 else None)
    roles = [role for role in ROLES if role in (service or ROLES)]
    _place_port(roles, processes, flags)
    metrics_ip, metrics_port = flags.pop("metrics_ip"), flags.pop("metrics_port")
    metrics = None if metrics_port is None else (metrics_ip, metrics_port)
    try:
        access = Access(**{each.name: flags.pop(each.name) for each in dataclasses.fields(Access)})
    except AccessError as error:
        raise click.ClickException(str(error)) from error
    flags["limits"] = limits_from(flags["limits"], "--limit")
    flags["search_attributes"] = dict(flags["search_attributes"])
    try:
        flags["static_hosts"] = member_hosts(flags["static_hosts"])
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--static-host") from None
    # The flags that are left are named as the arguments of `Server` are.
    flags |= {"roles": roles, "access": access}
    if processes > 1:
        settings = Settings(
            db=db, arguments=flags, log_level=log_level, log_format=log_format, wire_log=wire_log
        )
        run(serve_in_processes(processes, settings, metrics))
    else:
        server = Server(db, tap=print_frame if wire_log else None, **flags)
        run(serve_until_signalled(server, metrics=metrics))


def _place_port(roles: list[str], processes: int, flags: dict[str, Any]) -> None:
    """Give `--port`, or its default, to the frontend, or else to the only role that is run."""
    for role in MEMBER_ROLES:
        if flags[f"{role}_port"] is not None and role not in roles:
            raise click.UsageError(f"--{role}-port is of no use without the {role} service.")
    port = flags.pop("port")
    # The frontend comes first if it is there.
    main_role = roles[0] if len(roles) == 1 or "frontend" in roles else ""
    argument = "port" if main_role == "frontend" else f"{main_role}_port"
    if processes > 1 and main_role != "frontend":
        if port:
            raise click.UsageError(
                "--port cannot be used with --processes unless they run the frontend: "
                "each process takes free ports of its own."
            )
    elif main_role in DEFAULT_PORTS and flags.get(argument) is None:
        flags[argument] = DEFAULT_PORTS[main_role] if port is None else port
    elif port is not None:
        raise click.UsageError(
            "--port applies to the frontend, or to a single History or Matching service "
            "whose port is not given otherwise."
        )
