"""A workflow's cron schedule: five fields or an @ word, after an optional `CRON_TZ=zone`.

It means what it means to Temporal, which reads it with robfig/cron. Beyond that, a day of the week
may be `7`, `5L` or `5#2`, and a day of the month `L` or `LW`.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

from tt_persist._api.calendars import notation
from tt_persist._api.calendars.bitsets import DAY_SECONDS, Calendar, bits_of
from tt_persist._api.calendars.notation import BadSpec, CalendarField, Dialect
from tt_persist._api.calendars.timetable import Rules, Timetable
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import SECOND_NS

MAX_CRON_CHARACTERS = 10_000

# The rarest day, such as the fifth Monday of February, can be 40 years away.
_HORIZON_NS = 50 * 366 * DAY_SECONDS * SECOND_NS
# Checks search from 2026, when zones change their clocks on the days that they do now.
_CHECKED_FROM_NS = 1_767_225_600 * SECOND_NS
_EVERY_VALUE = re.compile(r"\*(-[^/]*)?(/\+?0*1)?")
_LAST_DAY = re.compile(r"(lw?)(/0*[1-9][0-9]*)?")
_LAST_WEEK = tuple(range(7))
_MONDAY_TO_FRIDAY = 0b0111110
_FRIDAY = 0b0100000


def check_cron(text: str) -> None:
    """Raise `InvalidArgument` unless the schedule is empty, or can be read and has a time."""
    if len(text) > MAX_CRON_CHARACTERS:
        raise _invalid(f"it is longer than {MAX_CRON_CHARACTERS:,} characters")
    if text and next_cron_time_ns(text, _CHECKED_FROM_NS) is None:
        raise InvalidArgument("invalid CronSchedule, no time can be found to satisfy the schedule")


def next_cron_time_ns(text: str, after_ns: int, since_ns: int | None = None) -> int | None:
    """Return the first time after `after_ns`. `@every` counts from `since_ns`, if it is given."""
    origin_ns = after_ns if since_ns is None else min(since_ns, after_ns)
    try:
        rules = _read(text)
    except BadSpec as error:
        raise _invalid(str(error)) from None
    rules = rules._replace(
        intervals=[(period, origin_ns // SECOND_NS % period) for period, _ in rules.intervals],
        end_ns=after_ns + max([_HORIZON_NS, *(n * SECOND_NS for n, _ in rules.intervals)]),
    )
    return Timetable(rules).first_after(after_ns)


@functools.lru_cache(128)
def _read(text: str) -> Rules:
    zone_name, fields = notation.split_cron(text)
    zone = _zone(zone_name)
    if fields[:1] == ["@every"]:
        seconds = notation.read_duration_ns("".join(fields[1:])) // SECOND_NS
        return Rules(zone, intervals=[(max(seconds, 1), 0)])
    if len(fields) != 5:
        raise BadSpec(f"expected exactly 5 fields, found {len(fields)}")
    minutes, hours, days, months, weekdays = (
        dict.fromkeys(filter(None, field.split(","))) for field in fields
    )
    every_day = Calendar(
        seconds=1,
        minutes=_bits(notation.MINUTE, *minutes),
        hours=_bits(notation.HOUR, *hours),
        days=_bits(notation.DAY, "*"),
        months=_bits(notation.MONTH, *months),
        weekdays=_bits(notation.WEEKDAY, "*"),
    )
    by_date = list(_by_date(every_day, *days))
    by_weekday = list(_by_weekday(every_day, *weekdays))
    # A day need match only one of the two day fields, and a field with a plain * does not count.
    if any(map(_EVERY_VALUE.fullmatch, days)):
        by_date = []
    elif any(map(_EVERY_VALUE.fullmatch, weekdays)):
        by_weekday = []
    return Rules(zone, calendars=list(dict.fromkeys(by_date + by_weekday)))


def _by_date(every_day: Calendar, *parts: str) -> Iterator[Calendar]:
    """Yield calendars that together match the days of a day-of-month field."""
    dates = 0
    for part in parts:
        last = _LAST_DAY.fullmatch(part)
        if last is None:
            dates |= _bits(notation.DAY, part)
        elif last[1] == "l":
            yield every_day._replace(days=0, days_before_last=(0,))
        else:
            # The last working day is the last day, or the Friday before a weekend that has it.
            yield every_day._replace(days=0, days_before_last=(0,), weekdays=_MONDAY_TO_FRIDAY)
            yield every_day._replace(days=0, days_before_last=(1, 2), weekdays=_FRIDAY)
    yield every_day._replace(days=dates)


def _by_weekday(every_day: Calendar, *parts: str) -> Iterator[Calendar]:
    """Yield calendars that together match the days of a day-of-week field."""
    weekdays = 0
    for part in parts:
        weekday, hash_sign, ordinal = part.partition("#")
        if hash_sign:
            week = notation.read_number(ordinal)
            if week is None or not 1 <= week <= 5:
                raise BadSpec("DayOfWeek takes a number from 1 to 5 after #")
            days = 0b1111111 << 7 * week - 6
            yield every_day._replace(days=days, weekdays=_one_weekday(weekday))
        elif part.endswith("l"):
            weekday_bit = _one_weekday(part[:-1])
            yield every_day._replace(days=0, days_before_last=_LAST_WEEK, weekdays=weekday_bit)
        else:
            weekdays |= _bits(notation.WEEKDAY, part)
    yield every_day._replace(weekdays=weekdays)


def _one_weekday(text: str) -> int:
    if not text.isalnum():
        raise BadSpec("DayOfWeek takes one day before # or L")
    return _bits(notation.WEEKDAY, text)


def _bits(field: CalendarField, *parts: str) -> int:
    return bits_of(
        each for part in parts for each in notation.read_part(part, field, Dialect.WORKFLOW)
    )


def _zone(name: str) -> tzinfo:
    # Temporal works out a workflow's times in UTC, so that is what it takes "Local" for.
    if name.lower() in ("", "local"):
        return UTC
    # Zone directories have these names too, and running workflows may use them.
    if name in ("localtime", "posixrules"):
        with contextlib.suppress(KeyError):
            return ZoneInfo(name)
    return ZoneInfo(notation.read_zone_name(name.removeprefix("posix/").removeprefix("right/")))


def _invalid(cause: str) -> InvalidArgument:
    return InvalidArgument(f"invalid CronSchedule. Error: {cause}")
