"""libpq's connection options. Each is honoured, passed on to asyncpg, or refused by name.

asyncpg would send an option that it does not know to the server, as a setting. In the environment
or a service file it would ignore one.
"""

import configparser
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from tt_persist._runtime.addresses import is_loopback
from tt_persist.errors import CannotOpen

Options = dict[str, str]

# These options are read from the environment here. asyncpg reads the others, such as PGPASSWORD.
_FROM_ENVIRONMENT = """host hostaddr port channel_binding require_auth requirepeer requiressl
    sslmode sslrootcert sslcert sslkey sslcrl sslcrldir sslcertmode sslcompression sslsni
    ssl_min_protocol_version ssl_max_protocol_version gssencmode gssdelegation
    min_protocol_version load_balance_hosts"""
_VARIABLES = {name: "PG" + name.replace("_", "").upper() for name in _FROM_ENVIRONMENT.split()}
_VARIABLES |= {"connect_timeout": "PGCONNECT_TIMEOUT", "application_name": "PGAPPNAME"}

_VERIFY_INSTEAD = "identify the server with sslmode=verify-full instead"
# asyncpg has no switch for these. Each has the values that it meets anyway, and advice for others.
_FIXED: dict[str, tuple[tuple[str, ...], str]] = {
    "gssencmode": (("disable", "prefer"), _VERIFY_INSTEAD),
    "gssdelegation": (("0",), "remove it"),
    "require_auth": ((), _VERIFY_INSTEAD),
    "requirepeer": ((), "protect the socket's directory with permissions instead"),
    "sslcertmode": (("allow",), "remove it; a client certificate is sent if there is one"),
    "sslcompression": (("0",), "remove it"),
    "sslcrldir": ((), "put the lists in one file, and name it with sslcrl"),
    "sslkeylogfile": ((), "set SSLKEYLOGFILE in the environment instead"),
    "sslsni": (("1",), "remove it"),
    "min_protocol_version": (("3.0",), "remove it; version 3.0 is spoken"),
    "max_protocol_version": (("3.0", "3.2", "latest"), "remove it; version 3.0 is spoken"),
    "replication": (("false", "off", "no", "0"), "remove it"),
    **dict.fromkeys(("scram_client_key", "scram_server_key"), ((), "give a password instead")),
    **dict.fromkeys(
        ("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"),
        ((), "log in with a password or a certificate instead"),
    ),
}

_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:/]*)(?::(\d*))?")
_MAX_PORT = 65535
_MAX_SOCKET_OPTION = 2**31 - 1


class Keepalives(NamedTuple):
    """libpq's options for TCP's probes of a silent connection. A 0 leaves the system's default.

    The defaults are short enough to keep a NAT from forgetting an idle connection.
    """

    keepalives: int = 1
    keepalives_idle: int = 30  # In seconds, as is the interval.
    keepalives_interval: int = 10
    keepalives_count: int = 3
    tcp_user_timeout: int = 0  # In milliseconds.


def with_defaults(given: Options) -> Options:
    """Fill in options from the service file, then the environment. An empty value is ignored."""
    given = dict(given)
    service = given.pop("service", "") or os.environ.get("PGSERVICE")
    service_file = given.pop("servicefile", "") or os.environ.get("PGSERVICEFILE")
    environment = {name: os.environ.get(variable, "") for name, variable in _VARIABLES.items()}
    layers = (environment, _read_service(service, service_file) if service else {}, given)
    return {name: value for layer in layers for name, value in layer.items() if value}


def _read_service(service: str, service_file: str | None) -> Options:
    paths = [service_file or _in_home(".pg_service.conf")]
    if directory := os.environ.get("PGSYSCONFDIR"):
        paths.append(str(Path(directory, "pg_service.conf")))
    for path in paths:
        parser = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            # The parser's message quotes the line, which may hold a password.
            raise CannotOpen(f"the service file {path} is malformed") from None
        if parser.has_section(service):
            return dict(parser[service])
    raise CannotOpen(f"the service {service} is not defined in {' or '.join(paths)}")


def split_host(text: str) -> tuple[str, str]:
    """Return a host without its brackets, and its port. Either may be empty."""
    found = _HOST_AND_PORT.fullmatch(text)
    return (found[1].strip("[]"), found[2] or "") if found else (text, "")


def pop_addresses(options: Options) -> list[tuple[str, str]]:
    """Remove and return each host and its port. Either is empty where the default applies."""
    names, numeric = (options.pop(name, "").split(",") for name in ("host", "hostaddr"))
    hosts = [split_host(name) for name in names]
    if any(numeric):
        if not any(names):
            hosts = [("", "")] * len(numeric)
        elif len(names) != len(numeric):
            raise CannotOpen(f"there are {len(names)} hosts, but {len(numeric)} in hostaddr")
        elif options.get("sslmode") == "verify-full":
            raise CannotOpen(
                "hostaddr cannot be combined with verifying the host's name; remove hostaddr"
            )
        hosts = [
            (address or host, port) for address, (host, port) in zip(numeric, hosts, strict=True)
        ]
    ports = [port.strip() for port in options.pop("port", "").split(",")]
    if len(ports) == 1:
        ports *= len(hosts)
    if len(ports) != len(hosts):
        raise CannotOpen(f"there are {len(hosts)} hosts, but {len(ports)} ports")
    addresses = [(host, own or port) for (host, own), port in zip(hosts, ports, strict=True)]
    for _, port in addresses:
        if port and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) <= _MAX_PORT):
            raise CannotOpen(f"a port must be a number from 1 to {_MAX_PORT}")
    return addresses


def join_host(host: str, port: str) -> str:
    """Write a host and its port as a URL has them."""
    is_ipv6 = ":" in host and not host.startswith("/")
    text = f"[{quote(host, safe=':')}]" if is_ipv6 else quote(host, safe="")
    return f"{text}:{port}" if port else text


def settle_tls(options: Options) -> bool:
    """Reduce the TLS options to those of asyncpg. Say whether channel binding was required.

    asyncpg has no channel binding. Its purpose is that nobody can stand in for the server, which a
    certificate that is verified for the host's name ensures too.
    """
    if options.pop("requiressl", "0") != "0":
        options.setdefault("sslmode", "require")
    binds = pop_choice(options, "channel_binding", "prefer", "disable", "require") == "require"
    if binds:
        if options.get("sslmode") == "disable":
            raise CannotOpen("channel_binding=require needs TLS, which sslmode=disable turns off")
        options["sslmode"] = "verify-full"
        if default_file("root.crt") is None:
            options.setdefault("sslrootcert", "system")
    trusts_system = options.get("sslrootcert") == "system"
    if trusts_system and options.setdefault("sslmode", "verify-full") != "verify-full":
        raise CannotOpen(
            "sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate "
            "from a public authority"
        )
    return binds


def is_local(host: str) -> bool:
    """Say whether a connection to this host stays on the machine. No name is looked up."""
    return host[:1] in ("", "/") or is_loopback(host.lower())


def default_file(name: str) -> str | None:
    """Return the path of one of libpq's default TLS files, if it exists."""
    path = _in_home(f".postgresql/{name}")
    return path if os.access(path, os.F_OK) else None


def _in_home(name: str) -> str:
    # `Path.expanduser` raises for a user without a home, as in many containers.
    return os.path.expanduser(f"~/{name}")  # noqa: PTH111


def pop_fixed(options: Options) -> None:
    """Remove the options that ask for what happens anyway, and refuse those that cannot be met."""
    for name, (met, advice) in _FIXED.items():
        value = options.pop(name, None)
        if value is not None and value.lower() not in met:
            variable = _VARIABLES.get(name, "")
            source = f" ({variable})" if os.environ.get(variable) == value else ""
            fault = f"can only be {' or '.join(met)}" if met else "is not supported"
            raise CannotOpen(f"the option {name}{source} {fault}: {advice}")
    # Python's text is Unicode whatever the locale, and asyncpg asks for UTF-8.
    if options.get("client_encoding") == "auto":
        del options["client_encoding"]


def pop_choice(options: Options, name: str, default: str, *others: str) -> str:
    value = options.pop(name, default)
    if value != default and value not in others:
        raise CannotOpen(f"{name} must be one of {', '.join((default, *others))}")
    return value


def pop_keepalives(options: Options) -> Keepalives:
    defaults = Keepalives._field_defaults.items()
    return Keepalives(*(pop_number(options, name, default) for name, default in defaults))


def pop_number(options: Options, name: str, default: int, minimum: int = 0) -> int:
    text = options.pop(name, str(default)).strip()
    if not (re.fullmatch("[0-9]{1,10}", text) and minimum <= int(text) <= _MAX_SOCKET_OPTION):
        raise CannotOpen(f"{name} must be a whole number, {minimum} or more")
    return int(text)
