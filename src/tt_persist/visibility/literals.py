"""Reads times, durations and statuses as people write them. Each reader raises `ValueError`."""

import re
from datetime import UTC, datetime, timedelta

from tt_persist._runtime.durations import DurationFormat
from tt_persist.visibility.fields import STATUS_NAMES

_MAX_CHARACTERS = 100
_SECOND_NS = 1_000_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIME = re.compile(
    r"""(?P<year>\d{4}) [-/.] (?P<month>\d\d?) [-/.] (?P<day>\d\d?)
        (?: (?:T|\s+) (?P<hour>\d\d?) (?P<rest>(?::\d\d){1,2}) (?:[.,](?P<fraction>\d+))?
            \s* (?P<offset>[-+]\d\d(?::?[0-5]\d)?)? )?
        \s* (?P<utc>Z|UTC|GMT)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_DURATION = DurationFormat(number=r"\d+(?:\.\d*)?|\.\d+", space=r"\s*")
_CLOCK_DURATION = re.compile(r"(\d+):([0-5]?\d):([0-5]?\d)")
_STATUS_NUMBERS = {name.lower(): number for number, name in enumerate(STATUS_NAMES)}
_STATUS_NUMBERS["cancelled"] = _STATUS_NUMBERS["canceled"]


def read_time_ns(text: str) -> int:
    """Read RFC 3339 or an everyday relative of it, year first. No offset means UTC."""
    parts = _TIME.fullmatch(text.strip()) if len(text) <= _MAX_CHARACTERS else None
    if parts is None or (parts["fraction"] and parts["rest"].count(":") < 2):
        raise ValueError("write a time with the year first, like '2025-03-31T14:30:00Z'")
    if parts["utc"] and (parts["offset"] or "").strip("+-0:"):
        raise ValueError(f"give either the offset {parts['offset']} or {parts['utc']}, not both")
    date = f"{parts['year']}-{parts['month']:0>2}-{parts['day']:0>2}"
    clock = f"{parts['hour'] or 0:0>2}{parts['rest'] or ':00'}"
    moment = datetime.fromisoformat(f"{date}T{clock}{parts['offset'] or 'Z'}")
    try:
        seconds = (moment.astimezone(UTC) - _EPOCH) // timedelta(seconds=1)
    except OverflowError:
        raise ValueError("the year must be from 1 to 9999") from None
    return seconds * _SECOND_NS + int((parts["fraction"] or "")[:9].ljust(9, "0"))


def write_time(time_ns: int) -> str:
    """Write a time as RFC 3339 in UTC, with as many decimals as it needs."""
    seconds, nanos = divmod(time_ns, _SECOND_NS)
    whole = (_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")
    return f"{whole}{f'.{nanos:09}'.rstrip('0').rstrip('.')}Z"


def read_duration_ns(text: str) -> int:
    """Read a duration given as nanoseconds, amounts with units ('1h30m', '2d') or 'hh:mm:ss'."""
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"a duration has at most {_MAX_CHARACTERS} characters")
    text = text.strip().lower()
    sign = -1 if text.startswith("-") else 1
    text = text[1:] if text.startswith(("-", "+")) else text
    if text.isdecimal():
        return sign * int(text)
    if clock := _CLOCK_DURATION.fullmatch(text):
        hours, minutes, seconds = map(int, clock.groups())
        return sign * (hours * 3600 + minutes * 60 + seconds) * _SECOND_NS
    if (total_ns := _DURATION.parse_ns(text)) is None:
        raise ValueError("write a duration like '1h30m' (ns, us, ms, s, m, h, d) or '01:30:00'")
    return sign * int(total_ns)


def read_status(text: str) -> int:
    """Read a status's name: 'TimedOut', 'timed out' or 'WORKFLOW_EXECUTION_STATUS_TIMED_OUT'."""
    bare = re.sub(r"[\s_-]", "", text.lower()).removeprefix("workflowexecutionstatus")
    if bare not in _STATUS_NUMBERS:
        raise ValueError(f"a status is one of {', '.join(STATUS_NAMES[1:])}")
    return _STATUS_NUMBERS[bare]
