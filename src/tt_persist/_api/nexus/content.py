"""A payload as the body and the `Content-*` headers of an HTTP message, and back."""

import re
from collections.abc import Mapping

from google.protobuf.message import DecodeError
from temporalio.api.common.v1 import Payload

from tt_persist._api.errors import InvalidArgument

JSON = "application/json"
_BYTES = "application/octet-stream"
_PROTOBUF = "application/x-protobuf"
_WHOLE_PAYLOAD = "application/x-temporal-payload"
_PREFIX = "content-"
_OF_THE_TRANSPORT = ("length", "encoding")
_UNKNOWN = b"unknown/nexus-content"
"""The encoding of any other content. Its other metadata are the headers, without their prefix."""
_NAME = re.compile(r"[a-z0-9_.-]+")
_PRINTABLE = re.compile(rb"[ -~]*")
_MESSAGE_TYPE = re.compile(rb"[\w.]+")
# Servers and clients refuse a message with many headers, or long ones.
_MAX_HEADERS = 20
_MAX_HEADERS_BYTES = 4000


def write_content(payload: Payload | None) -> tuple[dict[str, str], bytes]:
    """Return the headers and the body. What no media type describes is sent as a whole payload."""
    if payload is None:
        return {}, b""
    headers = None if payload.external_payloads else _describe(dict(payload.metadata))
    if headers is None or not _are_small(headers):
        return {"content-type": _WHOLE_PAYLOAD}, payload.SerializeToString()
    return headers, payload.data


def read_content(headers: Mapping[str, str], body: bytes) -> Payload:
    """Return the payload in a message, whose headers' names are in lower case."""
    content = {
        name.removeprefix(_PREFIX): value
        for name, value in headers.items()
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) not in _OF_THE_TRANSPORT
    }
    if not content and not body:
        return Payload(metadata={"encoding": b"binary/null"})
    if content.keys() == {"type"}:
        media_type, parameters = read_media_type(content["type"])
        if media_type == _WHOLE_PAYLOAD:
            try:
                return Payload.FromString(body)
            except DecodeError:
                raise InvalidArgument(f"The body is not a valid {_WHOLE_PAYLOAD}.") from None
        if metadata := _recognise(media_type, parameters):
            return Payload(metadata=metadata, data=body)
    metadata = {name: value.encode() for name, value in content.items()}
    return Payload(metadata=metadata | {"encoding": _UNKNOWN}, data=body)


def read_media_type(text: str) -> tuple[str, dict[str, str]]:
    """Return the media type that a `Content-Type` names, and its parameters."""
    media_type, *parameters = text.split(";")
    pairs = (each.partition("=") for each in parameters if each.strip())
    values = {name.strip().lower(): value.strip().strip('"') for name, _, value in pairs}
    return media_type.strip().lower(), values


def _recognise(media_type: str, parameters: dict[str, str]) -> dict[str, bytes] | None:
    if media_type == JSON and parameters.get("charset", "").lower() in ("utf-8", "utf8"):
        del parameters["charset"]  # JSON is UTF-8 anyway, but many clients say so.
    if message_type := parameters.pop("message-type", "").encode():
        if media_type == JSON and parameters == {"format": "protobuf"}:
            return {"encoding": b"json/protobuf", "messageType": message_type}
        if media_type == _PROTOBUF and not parameters:
            return {"encoding": b"binary/protobuf", "messageType": message_type}
    elif media_type in (JSON, _BYTES) and not parameters:
        return {"encoding": b"json/plain" if media_type == JSON else b"binary/plain"}
    return None


def _describe(metadata: dict[str, bytes]) -> dict[str, str] | None:
    """Return the headers that stand for a payload's metadata, if any do."""
    encoding = metadata.pop("encoding", b"")
    if encoding == b"json/plain":
        return {"content-type": JSON}
    if encoding == _UNKNOWN and all(_is_header(*each) for each in metadata.items()):
        return {_PREFIX + name: value.decode() for name, value in metadata.items()}
    if not metadata:
        return {b"binary/null": {}, b"binary/plain": {"content-type": _BYTES}}.get(encoding)
    if metadata.keys() == {"messageType"} and _MESSAGE_TYPE.fullmatch(metadata["messageType"]):
        parameter = f'message-type="{metadata["messageType"].decode()}"'
        if encoding == b"json/protobuf":
            return {"content-type": f"{JSON}; format=protobuf; {parameter}"}
        if encoding == b"binary/protobuf":
            return {"content-type": f"{_PROTOBUF}; {parameter}"}
    return None


def _are_small(headers: dict[str, str]) -> bool:
    size_bytes = sum(len(name) + len(value) for name, value in headers.items())
    return len(headers) <= _MAX_HEADERS and size_bytes <= _MAX_HEADERS_BYTES


def _is_header(name: str, value: bytes) -> bool:
    return name not in _OF_THE_TRANSPORT and bool(
        _NAME.fullmatch(name) and _PRINTABLE.fullmatch(value)
    )
