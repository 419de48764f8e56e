"""Checks Grove's values against their types, and converts them to and from JSON payloads.

Payloads are read and written here rather than by the client's converter, which would turn a JSON
number into a float, and would have to be configured alike in every worker.
"""

import decimal
import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from typing_extensions import TypedDict, is_typeddict

MAX_DECIMAL_DIGITS = 1000
"""The maximum number of digits on each side of the point."""

NO_PAYLOAD = RawValue(Payload(metadata={"encoding": b"binary/null"}))
"""The null payload, which stands for an argument that the caller left out."""

_DECIMAL_TEXT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,9})?")
_BEYOND_MICROSECONDS = re.compile(r"[.,][0-9]{6}([0-9]{1,3})")
_SHOWN_FAULTS = 5


class TypeMismatch(ApplicationError):
    """A value is not of its declared type. The error is not retryable."""

    def __init__(self, message: str, *details: str) -> None:
        super().__init__(message, *details, type="TypeMismatch", non_retryable=True)


def misfit_result(error: BaseException) -> str | None:
    """Return the JSON that a function returned, if `error` says that it does not fit its type."""
    if isinstance(error, ApplicationError) and error.type == "TypeMismatch" and error.details:
        return str(error.details[0])
    return None


class _Nanotime(datetime):
    """A time that keeps the nanoseconds which Go and Java send and `datetime` would drop."""

    last_digits = ""


def _read_int(value: object) -> object:
    """Convert a whole number such as `2.0` or `2e3` to an `int`, and leave any other value."""
    if isinstance(value, decimal.Decimal) and value.is_finite() and value.adjusted() < 19:
        return int(value) if value == int(value) else value
    return value


def _read_decimal(value: object) -> decimal.Decimal:
    if type(value) is int or (isinstance(value, str) and _DECIMAL_TEXT.fullmatch(value)):
        value = decimal.Decimal(value)
    if isinstance(value, float):
        raise ValueError("a float is not exact; give a Decimal or a string")
    if not isinstance(value, decimal.Decimal) or not value.is_finite():
        raise ValueError('expected a Decimal, such as "19.99"')
    if max(value.adjusted() + 1, -int(value.as_tuple().exponent)) > MAX_DECIMAL_DIGITS:
        raise ValueError(
            f"a Decimal has at most {MAX_DECIMAL_DIGITS} digits each side of the point"
        )
    return value


def _read_datetime(value: object) -> datetime:
    if isinstance(text := value, str):
        finer = _BEYOND_MICROSECONDS.search(text)
        value = (_Nanotime if finer else datetime).fromisoformat(text.upper())
        if finer and isinstance(value, _Nanotime):
            value.last_digits = finer[1]
    if not isinstance(value, datetime) or (offset := value.utcoffset()) is None:
        raise ValueError('expected a DateTime with a time zone, such as "2030-01-31T09:00:00Z"')
    try:
        # RFC 3339 has no seconds in its offsets.
        return value.astimezone(UTC) if offset % timedelta(minutes=1) else value
    except OverflowError:
        raise ValueError("a DateTime is in the years 1 to 9999") from None


def _write(value: object) -> str:
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    assert isinstance(value, datetime)
    last_digits = getattr(value, "last_digits", "")
    if last_digits or value.microsecond % 1000:
        text = value.isoformat(timespec="microseconds")
    else:
        text = value.isoformat(timespec="milliseconds" if value.microsecond else "seconds")
    return text[:-6] + last_digits + text[-6:].replace("+00:00", "Z")


_T = TypeVar("_T")

Int: TypeAlias = Annotated[int, Field(ge=-(2**63), lt=2**63), BeforeValidator(_read_int)]
"""Grove's `Int`: a signed `int` of 64 bits."""
Decimal: TypeAlias = Annotated[decimal.Decimal, PlainValidator(_read_decimal)]
"""Grove's `Decimal`: a finite `decimal.Decimal`, which is a string in JSON."""
DateTime: TypeAlias = Annotated[datetime, PlainValidator(_read_datetime)]
"""Grove's `DateTime`: a `datetime` with a time zone, which is an RFC 3339 string in JSON."""
Maybe: TypeAlias = Annotated[_T | None, Field(default=None)]
"""An optional field, which a sender may also leave out."""


class Empty(TypedDict):
    """The record with no fields."""


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint)


def conform(hint: Any, value: object, what: str, *, exact: bool = False) -> Any:
    """Return a copy of a JSON or Python value as the type `hint`, or raise `TypeMismatch`.

    Unknown fields are dropped or, if `exact`, refused. `what` names the value in the error.
    """
    if hint is None:
        return None
    if (value is None and is_typeddict(hint)) or (hint is Empty and not exact):
        value = {}
    try:
        return _adapter(hint).validate_python(value, strict=True, extra="forbid" if exact else None)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:_SHOWN_FAULTS]:
            text = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
            path = ".".join(map(str, fault["loc"]))
            faults.append(f"{path}: {text}" if path else text)
        raise TypeMismatch(f"{what} does not fit its type: {'; '.join(faults)}") from None


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text, parse_float=decimal.Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise TypeMismatch(f"{what} is not JSON: {error}") from None


def unpack(raw: RawValue, what: str) -> Any:
    if raw.payload.metadata.get("encoding") == b"binary/null":
        return None
    return parse_json(raw.payload.data, what)


def pack(value: object) -> RawValue:
    if value is None:
        return NO_PAYLOAD
    text = json.dumps(value, default=_write, ensure_ascii=False, separators=(",", ":"))
    # JSON from elsewhere can hold half of a surrogate pair; it goes on as the escape it came as.
    data = text.encode(errors="backslashreplace")
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def decode(hint: Any, raw: RawValue, what: str) -> Any:
    return conform(hint, None if hint in (None, Empty) else unpack(raw, what), what)


def encode(hint: Any, value: object, what: str) -> RawValue:
    return pack(conform(hint, value, what))


def arguments(hint: Any, value: object, what: str) -> list[RawValue]:
    """Return the arguments of an activity or a signal, which are none for the empty record.

    An SDK's handler that takes nothing would refuse even an empty record.
    """
    return [] if hint is Empty else [encode(hint, value, what)]
