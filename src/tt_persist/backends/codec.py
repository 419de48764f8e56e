"""How IDs and checksums are encoded in columns, and which IDs can be stored."""

import functools
import re
import zlib

from tt_persist.backends.arguments import check_type, wrong_type
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import Kind

MAX_ID_BYTES = 2000
"""The maximum size of an ID: twice Temporal's, to allow for prefixes. It fits a Postgres index."""

_CANONICAL_UUID = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_BUILT_IN_KINDS = {int(kind): kind for kind in Kind}


def check_uuid(text: str) -> None:
    if not isinstance(text, str):
        raise wrong_type(text, str, "a UUID")
    uuid_bytes(text)


@functools.lru_cache(maxsize=4096)
def uuid_bytes(text: str) -> bytes:
    """Return a UUID's 16 bytes. Only one spelling is taken, so that it reads back unchanged."""
    if not _CANONICAL_UUID.fullmatch(text):
        raise InvalidRequest(f"{text[:80]!r} is not a UUID in lower case with hyphens")
    return bytes.fromhex(text.replace("-", ""))


def uuid_text(data: bytes) -> str:
    digits = data.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def id_bytes(text: str) -> bytes:
    """Encode an ID or a name as UTF-8, which unlike Postgres's text may hold NUL."""
    if not isinstance(text, str):
        raise wrong_type(text, str, "an ID or a name")
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise InvalidRequest(f"{text[:80]!r} is not valid Unicode") from None
    if len(data) > MAX_ID_BYTES:
        raise InvalidRequest(f"an ID of {len(data)} bytes is over the limit of {MAX_ID_BYTES}")
    return data


def uuid_to_find(text: str) -> bytes:
    """Encode a UUID for a look-up. What is not a UUID becomes a value that matches no row."""
    check_type(text, str, "a UUID")
    try:
        return uuid_bytes(text)
    except InvalidRequest:
        return b""


def id_to_find(text: str) -> bytes:
    """Encode an ID for a look-up. One that could not have been stored matches no row."""
    check_type(text, str, "an ID or a name")
    return text.encode(errors="surrogatepass")


def kind_of(number: int) -> int:
    """Return a stored kind: its member of `Kind` if it is built in, and else the number."""
    return _BUILT_IN_KINDS.get(number, number)


def checksum(data: bytes) -> int:
    """Return the data's CRC-32, shifted to fit a signed 32-bit column."""
    return zlib.crc32(data) - 0x8000_0000


def verified(data: bytes, stored_checksum: int, what: str) -> bytes:
    if not isinstance(data, bytes) or checksum(data) != stored_checksum:
        raise CorruptData(f"{what} fails its checksum")
    return data
