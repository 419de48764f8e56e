"""`tt-persist serve`."""

import contextlib
import os
from pathlib import Path

import click

from tt_persist._cluster.tap import Frame
from tt_persist._roles.frontend.access import Access, AccessError
from tt_persist._runtime.addresses import join_address, split_address
from tt_persist._server.cli import logs
from tt_persist._server.cli.common import db_option, run
from tt_persist._server.cli.foreground import serve_until_signalled
from tt_persist._server.cli.settings import limits_from, split_pairs
from tt_persist._server.embedded import MOST_PARTITIONS, Server
from tt_persist._server.roles import DEFAULT_PORTS, MEMBER_ROLES, ROLES
from tt_persist._server.topology import Topology
from tt_persist.hosts import Host

PORT = click.IntRange(0, 65535)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@db_option
@click.option("--ip", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=PORT,
    metavar="PORT",
    help="The frontend's port (7233). With a single --service, that role's port "
    "(History 7234, Matching 7235). 0 takes a free one.",
)
@click.option(
    "--http-port", type=PORT, metavar="PORT", help="Serve streams and channels over HTTP too."
)
@click.option("--namespace", multiple=True, metavar="NAME", help="Create it too, if it is missing.")
@click.option(
    "--search-attribute",
    multiple=True,
    metavar="NAME=TYPE",
    callback=split_pairs,
    help="Add it to those namespaces and to `default`, such as order_id=Keyword.",
)
@click.option(
    "--limit",
    multiple=True,
    metavar="NAME=VALUE",
    callback=split_pairs,
    help="Change a limit, such as payload_bytes=4MiB.",
)
@click.option("--shards", type=int, metavar="N", help="The shard count of a new database.")
@click.option(
    "--partitions",
    type=click.IntRange(1, MOST_PARTITIONS),
    metavar="N",
    default=1,
    show_default=True,
    help="Of each task queue. Give every process the same number.",
)
@click.option(
    "--service",
    type=click.Choice(ROLES, case_sensitive=False),
    multiple=True,
    metavar="ROLE",
    help="Run only this role: frontend, history, matching or worker. Needs Postgres.",
)
@click.option("--history-port", type=PORT, metavar="PORT", help="Instead of a free port.")
@click.option("--matching-port", type=PORT, metavar="PORT", help="Instead of a free port.")
@click.option(
    "--advertise-address",
    metavar="HOST[:PORT]",
    help="Where other hosts reach this process, if not at --ip.",
)
@click.option(
    "--static-host",
    multiple=True,
    metavar="ROLE=HOST:PORT",
    callback=split_pairs,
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
@click.option("--jwt-permissions-claim", metavar="NAME", help="Instead of `permissions`.")
@click.option(
    "--allow-unauthenticated",
    is_flag=True,
    help="Listen beyond loopback with neither JWT nor mutual TLS.",
)
@click.option("--metrics-port", type=PORT, metavar="PORT", help="Serve Prometheus metrics.")
@click.option(
    "--metrics-ip", default="127.0.0.1", show_default=True, help="Metrics have no authentication."
)
@click.option("--log-level", type=logs.LEVEL, default="info", show_default=True)
@click.option("--log-format", type=logs.FORMAT, default="pretty", show_default=True)
@click.option("--wire-log", is_flag=True, help="Print each internal call, payloads included.")
def serve(
    *,
    db: str,
    ip: str,
    port: int | None,
    http_port: int | None,
    namespace: tuple[str, ...],
    search_attribute: list[tuple[str, str]],
    limit: list[tuple[str, str]],
    shards: int | None,
    partitions: int,
    service: tuple[str, ...],
    history_port: int | None,
    matching_port: int | None,
    advertise_address: str | None,
    static_host: list[tuple[str, str]],
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    tls_peer_ca: Path | None,
    behind_tls_proxy: bool,
    jwt_keys: str | None,
    jwt_audience: str | None,
    jwt_issuer: str | None,
    jwt_permissions_claim: str | None,
    allow_unauthenticated: bool,
    metrics_port: int | None,
    metrics_ip: str,
    log_level: str,
    log_format: str,
    wire_log: bool,
) -> None:
    """Run a server until it is interrupted.

    An empty database gets its schema and the namespace `default`. Servers on one Postgres
    database find each other and share the work.

    \b
    Examples:
      tt-persist serve --db sqlite:///app.db --search-attribute order_id=Keyword
      tt-persist serve --db postgresql://app@db/app --service history
      tt-persist serve --ip 0.0.0.0 --tls-cert cert.pem --tls-key key.pem --jwt-keys jwks.json
    """
    logs.configure_logs(log_level, log_format)
    roles = [role for role in ROLES if role in (service or ROLES)]
    ports = _ports(roles, port, {"history": history_port, "matching": matching_port})
    try:
        access = Access(
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_client_ca=tls_client_ca,
            jwt_keys=jwt_keys,
            jwt_audience=jwt_audience,
            jwt_issuer=jwt_issuer,
            jwt_permissions_claim=jwt_permissions_claim,
            behind_tls_proxy=behind_tls_proxy,
        )
    except AccessError as error:
        raise click.ClickException(str(error)) from error
    server = Server(
        db,
        ip=ip,
        port=ports.pop("frontend", 0),
        http_port=http_port,
        namespaces=namespace,
        search_attributes=dict(search_attribute),
        limits=limits_from(limit, "--limit"),
        access=access,
        allow_unauthenticated=allow_unauthenticated,
        shards=shards,
        partitions=partitions,
    )
    server._topology = Topology(
        roles=roles,
        ports=ports,
        advertise_address=advertise_address,
        static_hosts=_static_hosts(static_host),
        peer_ca=tls_peer_ca,
    )
    if wire_log:
        server._tap = _print_frame
    metrics = None if metrics_port is None else (metrics_ip, metrics_port)
    run(serve_until_signalled(server, metrics=metrics))


def _print_frame(frame: Frame) -> None:
    # A reader that goes away, such as `head`, must not fail the calls.
    with contextlib.suppress(BrokenPipeError):
        click.echo(frame)


def _ports(roles: list[str], port: int | None, internal: dict[str, int | None]) -> dict[str, int]:
    ports = {role: number for role, number in internal.items() if number is not None}
    for role in ports:
        if role not in roles:
            raise click.UsageError(f"--{role}-port is of no use without the {role} service.")
    # The frontend comes first if it is there.
    main_role = roles[0] if len(roles) == 1 or "frontend" in roles else ""
    if main_role in DEFAULT_PORTS and main_role not in ports:
        ports[main_role] = DEFAULT_PORTS[main_role] if port is None else port
    elif port is not None:
        raise click.UsageError(
            "--port applies to the frontend, or to a single History or Matching service "
            "whose port is not given otherwise."
        )
    return ports


def _static_hosts(pairs: list[tuple[str, str]]) -> list[Host]:
    hosts = []
    for typed_role, address in pairs:
        role = typed_role.lower()
        if role not in MEMBER_ROLES:
            message = f"the role is history or matching, not {typed_role!r}"
            raise click.BadParameter(message, param_hint="--static-host")
        try:
            host, port = split_address(address)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--static-host") from None
        hosts.append(Host(role, join_address(host, port or DEFAULT_PORTS[role])))
    if hosts and {host.role for host in hosts} != set(MEMBER_ROLES):
        message = "name at least one History and one Matching host"
        raise click.BadParameter(message, param_hint="--static-host")
    return hosts
