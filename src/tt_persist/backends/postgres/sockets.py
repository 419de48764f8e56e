"""What libpq does to a connection's socket, and asyncpg does not."""

import socket
import ssl
from urllib.parse import parse_qsl, urlsplit

from tt_persist.backends.libpq import Keepalives, default_file


def keep_alive(connected: socket.socket, options: Keepalives) -> None:
    """Set TCP's keepalives. As in libpq, an option that the socket or system lacks is skipped."""
    if connected.family not in (socket.AF_INET, socket.AF_INET6):
        return
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, bool(options.keepalives))
    values = {
        "TCP_KEEPIDLE": options.keepalives_idle,
        "TCP_KEEPALIVE": options.keepalives_idle,  # Its name on macOS.
        "TCP_KEEPINTVL": options.keepalives_interval,
        "TCP_KEEPCNT": options.keepalives_count,
        "TCP_USER_TIMEOUT": options.tcp_user_timeout,
    }
    for name, value in values.items():
        if value and hasattr(socket, name):
            try:
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            except OSError as error:
                raise ValueError(f"the system refuses {value} as {name}: {error}") from error


def system_tls(dsn: str) -> ssl.SSLContext | None:
    """Return the context for `sslrootcert=system`. For anything else asyncpg makes its own."""
    options = dict(parse_qsl(urlsplit(dsn).query))
    if options.get("sslrootcert") != "system":
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.set_alpn_protocols(["postgresql"])
    if revoked := options.get("sslcrl") or default_file("root.crl"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if certificate := options.get("sslcert") or default_file("postgresql.crt"):
        key = options.get("sslkey") or default_file("postgresql.key")
        context.load_cert_chain(certificate, key, lambda: options.get("sslpassword", ""))
    context.minimum_version = _version(options.get("ssl_min_protocol_version", "TLSv1.2"))
    if newest := options.get("ssl_max_protocol_version"):
        context.maximum_version = _version(newest)
    return context


def _version(name: str) -> ssl.TLSVersion:
    version = ssl.TLSVersion.__members__.get(name.replace(".", "_"))
    if version is None or not name.startswith("TLS"):
        raise ValueError(f"{name} is not a version of TLS, such as TLSv1.3")
    return version
