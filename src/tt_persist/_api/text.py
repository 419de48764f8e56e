"""Text on the wire: measured in bytes of UTF-8, or as a payload."""

import json

from temporalio.api.common.v1 import Payload, Payloads


def cut(text: str, size_bytes: int) -> str:
    """Return the longest prefix of whole characters that fits in this many bytes."""
    return text.encode(errors="replace")[: max(size_bytes, 0)].decode(errors="ignore")


def text_payloads(text: str) -> Payloads:
    """Encode the server's own text so that every SDK's default converter can read it."""
    payload = Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(text).encode())
    return Payloads(payloads=[payload])


def camel_case(name: str, prefix: str = "") -> str:
    """Spell a field or an enum's value as Temporal's messages do, such as `StartToClose`."""
    return name.removeprefix(prefix).title().replace("_", "")
