"""Network addresses as text: joining them, splitting them, and recognising loopback."""

import ipaddress
import re


def is_loopback(host: str) -> bool:
    """Say whether the host is `localhost` or a loopback address. No name is resolved."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int | None]:
    """Read HOST, HOST:PORT, a bare IPv6 address or [IPV6]:PORT, or raise `ValueError`."""
    host, _, port = address.rpartition(":")
    if not host or (":" in host and not host.endswith("]")):
        host, port = address, ""
    elif not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"{address!r} has no valid port after its colon")
    host = host.strip("[]")
    if not re.fullmatch(r"[\w.-]+", host):
        try:
            ipaddress.ip_address(host)
        except ValueError:
            raise ValueError(f"{address!r} names no host") from None
    return host, int(port) if port else None
