"""Parsing a request's body into its message, refusing what protobuf's JSON parser would misread."""

import base64
import json
import zlib
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.fields import is_repeated
from tt_persist._api.json_text import has_more_values
from tt_persist._api.limits import MIB, Limits

MAX_BODY_BYTES = 4 * MIB

_MAX_VALUES_PER_RECORD = 50
_EXACT_FLOATS = 2**53
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", " \t\r\n")


class BodyTooLarge(InvalidArgument):
    """The refusal of a body that is over the limit, before or after it is decompressed."""

    def __init__(self) -> None:
        super().__init__(f"The body is over {MAX_BODY_BYTES} bytes.")


def decompressed(body: bytes, encoding: str) -> bytes:
    """Return the body as it was before its `Content-Encoding` was applied."""
    if encoding in ("", "identity") or not body:
        return body
    if encoding not in ("gzip", "deflate"):
        raise InvalidArgument(f"The encoding {encoding[:40]!r} is not supported. Use gzip.")
    window_bits = zlib.MAX_WBITS + 16 if encoding == "gzip" else zlib.MAX_WBITS
    if encoding == "deflate" and body[0] & 0x0F != zlib.DEFLATED:
        window_bits = -zlib.MAX_WBITS  # Some clients leave out zlib's header.
    decompressor = zlib.decompressobj(window_bits)
    try:
        plain = decompressor.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise InvalidArgument(f"The body is not valid {encoding} data: {error}") from None
    if len(plain) > MAX_BODY_BYTES:
        raise BodyTooLarge
    if not decompressor.eof or decompressor.unused_data:
        raise InvalidArgument(f"The body is not exactly one whole stream of {encoding} data.")
    return plain


def parse_into(request: Message, body: bytes, limits: Limits) -> None:
    try:
        text = body.decode(json.detect_encoding(body))
        _check_value_count(text, limits)
        fields = json.loads(text, object_pairs_hook=_without_repeats) if text.strip() else {}
        if not isinstance(fields, dict):
            raise InvalidArgument("The body must be a JSON object.")
        _check_fields(fields, request.DESCRIPTOR, limits)
        json_format.ParseDict(fields, request)
    except (ValueError, TypeError, RecursionError, json_format.ParseError) as error:
        # The error may quote the body, and a lone surrogate cannot be sent back.
        cause = str(error)[:1000].encode(errors="backslashreplace").decode()
        raise InvalidArgument(f"The body is not a valid request: {cause}") from None


def _check_value_count(text: str, limits: Limits) -> None:
    maximum = _MAX_VALUES_PER_RECORD * max(limits.stream_batch_records, 1000)
    if has_more_values(text, maximum):
        raise ValueError(
            f"it has over {maximum} JSON values. "
            f"The limit of a batch is {limits.stream_batch_records} records."
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name!r} is given twice.")
        fields[name] = value
    return fields


def _check_fields(fields: dict[str, Any], descriptor: Any, limits: Limits) -> None:
    seen = set()
    for name, value in fields.items():
        name.encode()  # Raises for a lone surrogate, on which a look-up would raise `SystemError`.
        field = descriptor.fields_by_camelcase_name.get(name) or descriptor.fields_by_name.get(name)
        if field is None or value is None:
            continue
        if field.number in seen:
            raise ValueError(f"{field.json_name!r} is given twice.")
        seen.add(field.number)
        items = [value]
        if field.message_type is not None and field.message_type.GetOptions().map_entry:
            field = field.message_type.fields_by_name["value"]
            items = list(value.values()) if isinstance(value, dict) else []
        elif is_repeated(field):
            items = value if isinstance(value, list) else []
            if len(items) > (maximum := limits.stream_batch_records):
                raise InvalidArgument(f"The batch has {len(items)} {name}; the limit is {maximum}.")
        for item in items:
            _check_value(name, item, field, limits)


def _check_value(name: str, value: Any, field: Any, limits: Limits) -> None:
    if field.message_type is not None:
        if field.message_type.file.package == "google.protobuf":
            return  # A duration, which is written as a string.
        if not isinstance(value, dict):
            raise ValueError(f"{name} must be a JSON object.")
        _check_fields(value, field.message_type, limits)
    elif field.type == FieldDescriptor.TYPE_BYTES:
        if not _is_base64(value):
            raise ValueError(f"{name} must be base64.")
    elif field.type == FieldDescriptor.TYPE_ENUM:
        if isinstance(value, str):
            value.encode()
        elif type(value) is not int:
            raise ValueError(f"{name} must be the name or the number of a {field.enum_type.name}.")
    elif isinstance(value, float) and not abs(value) < _EXACT_FLOATS:
        raise ValueError(f"{name} is out of range, or cannot be read exactly. Write its digits.")


def _is_base64(value: Any) -> bool:
    """Say whether this is base64 in either alphabet, with or without padding and line breaks."""
    if not isinstance(value, str):
        return False
    digits = value.translate(_TO_STANDARD_BASE64).rstrip("=")
    try:
        base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return False
    return True
