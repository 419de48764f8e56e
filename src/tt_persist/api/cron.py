"""A workflow's cron schedule: five fields or an @ word, after an optional `CRON_TZ=zone`."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tt_persist.api.errors import InvalidArgument
from tt_persist.api.times import LONGEST_DURATION_NS, SECOND_NS

CRON_WORDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_UNIT_SECONDS = {"h": 3600, "ms": 1e-3, "m": 60, "s": 1, "us": 1e-6, "ns": 1e-9}
_AMOUNT = re.compile(rf"(\d{{1,15}}(?:\.\d{{1,15}})?)({'|'.join(_UNIT_SECONDS)})")


def check_cron(text: str) -> None:
    """An empty schedule passes."""
    if text and next_cron_time_ns(text, 0) is None:
        raise InvalidArgument("invalid CronSchedule, no time can be found to satisfy the schedule")


def next_cron_time_ns(text: str, after_ns: int, since_ns: int | None = None) -> int | None:
    """The first time after `after_ns`. An `@every` interval counts from `since_ns`, if given."""
    fields = text.split()
    zone: tzinfo = UTC
    if fields and fields[0].upper().startswith(("CRON_TZ=", "TZ=")):
        zone = _zone(fields.pop(0).partition("=")[2])
    if len(fields) == 2 and fields[0].lower() == "@every":
        interval_ns = _interval_ns(fields[1])
        origin_ns = after_ns if since_ns is None else min(since_ns, after_ns)
        origin_ns -= origin_ns % SECOND_NS
        return origin_ns + ((after_ns - origin_ns) // interval_ns + 1) * interval_ns
    expression = " ".join(fields)
    expression = CRON_WORDS.get(expression.lower(), expression).replace("?", "*")
    if len(expression.split()) != 5:
        raise InvalidArgument(f"invalid CronSchedule. Error: expected exactly 5 fields in {text!r}")
    try:
        times = CronSim(
            _with_stepped_days_restricted(expression),
            datetime.fromtimestamp(after_ns // SECOND_NS, zone),
        )
    except CronSimError as error:
        raise InvalidArgument(f"invalid CronSchedule. Error: {error} in {text!r}") from None
    found = next(times, None)
    return None if found is None else int(found.timestamp()) * SECOND_NS


def _with_stepped_days_restricted(expression: str) -> str:
    """Either of two restricted day fields may match. Temporal counts `*/2` as restricted."""
    fields = expression.split()
    for index, whole_range in ((2, "1-31"), (4, "0-6")):
        if fields[index].startswith("*/") and fields[index] != "*/1":
            fields[index] = whole_range + fields[index][1:]
    return " ".join(fields)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidArgument(f"invalid CronSchedule. Error: unknown time zone {name!r}") from None


def _interval_ns(text: str) -> int:
    """Whole seconds, and at least one."""
    text = text.lower()
    if _AMOUNT.sub("", text):
        raise InvalidArgument(f"invalid CronSchedule. Error: {text!r} is not a duration like 1h30m")
    seconds = sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in _AMOUNT.findall(text))
    return min(max(int(seconds), 1) * SECOND_NS, LONGEST_DURATION_NS)
