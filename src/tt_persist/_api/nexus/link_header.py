"""The `Nexus-Link` header, which lists links as HTTP's `Link` header does."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from temporalio.api.nexus.v1 import Link

from tt_persist._api.errors import InvalidArgument

NAME = "nexus-link"
_MAX_BYTES = 8000
"""Many servers and clients refuse a whole message for one header of 8 KiB."""
_LINK = re.compile(r"<(?P<url>[^>]*)>\s*;(?P<parameters>.*)")
_TYPE = re.compile(r"[A-Za-z0-9_./]+")
# A comma is escaped too, since readers split the header at each one.
_KEPT_IN_URL = "%/?#:@!$&'()*+;=[]"


def write_links(links: Iterable[Link]) -> dict[str, str]:
    """Return the header, if any. No work depends on a link, so one that is unfit is left out."""
    written: list[str] = []
    room_bytes = _MAX_BYTES
    for link in links:
        if 0 < len(link.url) <= room_bytes and _TYPE.fullmatch(link.type):
            text = f'<{quote(link.url, safe=_KEPT_IN_URL)}>; type="{link.type}"'
            if len(text) <= room_bytes:
                written.append(text)
                room_bytes -= len(text) + len(", ")
    return {NAME: ", ".join(written)} if written else {}


def read_links(headers: Mapping[str, str]) -> list[Link]:
    return [_read_link(each) for each in headers[NAME].split(",")] if NAME in headers else []


def _read_link(text: str) -> Link:
    if found := _LINK.fullmatch(text.strip()):
        for parameter in found["parameters"].split(";"):
            name, _, value = map(str.strip, parameter.partition("="))
            if value.startswith('"') and value.endswith('"'):
                value = value[1:-1]
            if name == "type" and _TYPE.fullmatch(value) and (url := found["url"].strip()):
                return Link(url=url, type=value)
    raise InvalidArgument(f'invalid "{NAME}" header')
