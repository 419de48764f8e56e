"""Calendar fields and cron strings as people write them, read into ranges and intervals."""

import enum
import functools
import zoneinfo
from typing import NamedTuple

from temporalio.api.schedule.v1 import CalendarSpec, IntervalSpec, Range, StructuredCalendarSpec

from tt_persist._api.text import camel_case
from tt_persist._api.times import MAX_DURATION_NS, set_ns
from tt_persist._runtime.durations import DurationFormat

LAST_YEAR = 2100


class BadSpec(ValueError):
    """A spec that cannot be read. The message is Temporal's where it has the same rule."""


class Dialect(enum.Enum):
    """A set of rules for cron. Temporal reads a workflow's and a schedule's differently."""

    WORKFLOW = enum.auto()
    SCHEDULE = enum.auto()


class CalendarField(NamedTuple):
    """One field of a calendar, such as the hour, with the values that it takes."""

    name: str
    lowest: int
    highest: int
    default: str = "*"
    words: tuple[str, ...] = ()
    """The names of the values from `lowest` on."""
    min_word_length: int = 0

    @property
    def label(self) -> str:
        return camel_case(self.name)


_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_YEAR = CalendarField("year", 2000, LAST_YEAR)
MINUTE = CalendarField("minute", 0, 59, "0")
HOUR = CalendarField("hour", 0, 23, "0")
DAY = CalendarField("day_of_month", 1, 31)
MONTH = CalendarField("month", 1, 12, words=_MONTHS, min_word_length=3)
WEEKDAY = CalendarField("day_of_week", 0, 6, words=_WEEKDAYS, min_word_length=2)
FIELDS = (CalendarField("second", 0, 59, "0"), MINUTE, HOUR, DAY, MONTH, WEEKDAY, _YEAR)
"""The fields, in the order of a cron string that has all seven."""

_CRON_WORDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LATE_SUNDAY = 7
# Python's int() refuses more digits than this.
_MAX_DIGITS = 4300
_MAX_STEP = 2**31 - 1
_DURATION = DurationFormat(number=r"\d{1,19}(?:\.\d{0,19})?|\.\d{1,19}")


def split_cron(text: str) -> tuple[str, list[str]]:
    """Return a cron string's zone name and its fields, in lower case and with @ words expanded."""
    fields, zone_name = text.split(), ""
    if fields and fields[0].upper().startswith(("CRON_TZ=", "TZ=")):
        zone_name = fields.pop(0).partition("=")[2]
        if not fields:
            raise BadSpec("CronString has time zone but missing fields")
    fields = list(map(_plain, fields))
    if fields == ["@every"]:
        raise BadSpec("CronString does not have interval after @every")
    if len(fields) == 1 and fields[0] in _CRON_WORDS:
        fields = _CRON_WORDS[fields[0]].split()
    return zone_name, fields


def read_cron(text: str) -> tuple[StructuredCalendarSpec | IntervalSpec, str]:
    """Return the times of one of a schedule's cron strings, and the name of its zone, if any."""
    text, hash_sign, comment = text.partition("#")
    if hash_sign and text[-1:].strip():
        raise BadSpec(
            "CronString has a # that touches a field. In a schedule # starts a comment, so put "
            "a space before it. For the second Monday of the month, write 0 9 8-14 * mon"
        )
    zone_name, fields = split_cron(text)
    if fields[:1] == ["@every"]:
        return _read_interval("".join(fields[1:])), ""
    if not 5 <= len(fields) <= len(FIELDS):
        raise BadSpec("CronString does not have 5-7 fields")
    named = FIELDS if len(fields) == len(FIELDS) else FIELDS[1:]
    texts = {field.name: value for field, value in zip(named, fields, strict=False)}
    return read_calendar(CalendarSpec(comment=comment.strip(), **texts)), zone_name


def read_calendar(calendar: CalendarSpec) -> StructuredCalendarSpec:
    structured = StructuredCalendarSpec(comment=calendar.comment)
    for field in FIELDS:
        text = _plain(getattr(calendar, field.name).strip()) or field.default
        # Every year is written as no ranges at all.
        if field is not _YEAR or text != "*":
            ranges = getattr(structured, field.name)
            for part in text.split(","):
                ranges.extend(read_part(part.strip(), field, Dialect.SCHEDULE))
    return structured


def read_part(text: str, field: CalendarField, dialect: Dialect) -> list[Range]:
    """Read one of `*`, `x` and `x-y`, with or without `/step`."""
    span, slash, step_text = text.partition("/")
    if "/" in step_text:
        raise BadSpec(f"{field.label} has too many slashes")
    if slash and not step_text:
        raise BadSpec(f"{field.label} missing step value")
    step = read_number(step_text) if slash else 1
    if not step:
        raise BadSpec(f"{field.label} has invalid Step")
    start, end = _read_span(span, field, dialect, open_ended=bool(slash))
    ranges = []
    if field is WEEKDAY and end == _LATE_SUNDAY:
        # Temporal shows 1-7 as 1-6, which loses the Sundays; they are kept here.
        if (end - start) % step == 0 and (start or step > 1):
            ranges.append(Range(step=1))
        end = field.highest
    if start <= end:
        ranges.append(Range(start=start, end=end, step=min(step, _MAX_STEP)))
    return ranges


def _read_span(
    text: str, field: CalendarField, dialect: Dialect, *, open_ended: bool
) -> tuple[int, int]:
    highest = _LATE_SUNDAY if field is WEEKDAY else field.highest
    first, dash, last = text.partition("-")
    if text == "*" or (first == "*" and dialect is Dialect.WORKFLOW):
        return field.lowest, highest
    if "-" in last:
        raise BadSpec(f"{field.label} has too many dashes")
    bounds = f"not in range [{field.lowest}-{highest}]"
    start = _value(first, field)
    if start is None or not field.lowest <= start <= highest:
        raise BadSpec(f"{field.label} {'Start is' if dash else 'is'} {bounds}")
    if not dash and not open_ended:
        return start, start
    if not dash:
        # In a workflow's cron, steps through the week end at Saturday.
        return start, highest if dialect is Dialect.SCHEDULE else max(start, field.highest)
    end = _value(last, field)
    if field is WEEKDAY and start and end == 0:
        end = _LATE_SUNDAY
    if end is None or not start <= end <= highest:
        raise BadSpec(f"{field.label} End is before Start or {bounds}")
    return start, end


def _value(text: str, field: CalendarField) -> int | None:
    text = text.strip()
    for value, word in enumerate(field.words, field.lowest):
        if len(text) >= field.min_word_length and word.startswith(text):
            return value
    return read_number(text)


def read_number(text: str) -> int | None:
    digits = text.removeprefix("+")
    return int(digits) if digits.isdecimal() and len(digits) <= _MAX_DIGITS else None


def _read_interval(text: str) -> IntervalSpec:
    every, _, phase = text.partition("/")
    interval = IntervalSpec()
    set_ns(interval.interval, read_duration_ns(every))
    if phase:
        set_ns(interval.phase, read_duration_ns(phase))
    return interval


def read_duration_ns(text: str) -> int:
    """Read a duration in Go's notation, which here also has days."""
    amounts = text[1:] if text.startswith(("+", "-")) else text
    total_ns = 0 if amounts == "0" else _DURATION.parse_ns(amounts)
    if total_ns is None:
        raise BadSpec(f"{text[:100]!r} is not a duration like 1d12h or 90s")
    return min(int(total_ns), MAX_DURATION_NS) * (-1 if text.startswith("-") else 1)


def read_zone_name(text: str) -> str:
    """Return the time zone database's spelling of a name that may be in any case."""
    name = _zone_names().get(text.strip().lower())
    if name is None:
        raise BadSpec(f"unknown time zone {text[:100]}")
    return name


@functools.cache
def _zone_names() -> dict[str, str]:
    # "localtime" would mean something else on each host.
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}


def _plain(field_text: str) -> str:
    # Going through upper case turns a dotless i and a micro sign into the usual letters.
    return field_text.upper().lower().replace("?", "*")
