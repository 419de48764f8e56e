"""Calendar fields and cron strings as people write them, read into ranges and intervals."""

import re
from decimal import Decimal
from typing import NamedTuple

from temporalio.api.schedule.v1 import CalendarSpec, IntervalSpec, Range, StructuredCalendarSpec

from tt_persist.api.cron import CRON_WORDS
from tt_persist.api.times import LONGEST_DURATION_NS, SECOND_NS, set_ns

LAST_YEAR = 2100


class BadSpec(ValueError):
    """The message names the cause, in Temporal's words where it has the same rule."""


class Field(NamedTuple):
    name: str
    lowest: int
    highest: int
    default: str = "*"
    words: tuple[str, ...] = ()
    """The names of the values from `lowest` on."""
    shortest_word: int = 0

    @property
    def label(self) -> str:
        return self.name.title().replace("_", "")


_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_YEAR = Field("year", 2000, LAST_YEAR)
_WEEKDAY = Field("day_of_week", 0, 6, words=_WEEKDAYS, shortest_word=2)
FIELDS = (
    Field("second", 0, 59, "0"),
    Field("minute", 0, 59, "0"),
    Field("hour", 0, 23, "0"),
    Field("day_of_month", 1, 31),
    Field("month", 1, 12, words=_MONTHS, shortest_word=3),
    _WEEKDAY,
    _YEAR,
)
"""In the order of a cron string that has all seven."""

_LATE_SUNDAY = 7
_LONGEST_NUMBER = 9
_UNIT_NS = {
    "d": 86_400 * SECOND_NS,
    "h": 3600 * SECOND_NS,
    "ms": 1_000_000,
    "m": 60 * SECOND_NS,
    "s": SECOND_NS,
    "us": 1000,
    "ns": 1,
}
_AMOUNT = re.compile(rf"([0-9]{{1,15}}(?:\.[0-9]{{1,15}})?)({'|'.join(_UNIT_NS)})")


class Cron(NamedTuple):
    times: StructuredCalendarSpec | IntervalSpec
    zone_name: str = ""


def read_cron(text: str) -> Cron:
    text, _, comment = text.partition("#")
    fields, zone_name = text.split(), ""
    if fields and fields[0].upper().startswith(("CRON_TZ=", "TZ=")):
        zone_name = fields.pop(0).partition("=")[2]
        if not fields:
            raise BadSpec("CronString has time zone but missing fields")
    if fields and fields[0].lower() == "@every":
        return Cron(_read_interval("".join(fields[1:]).lower()))
    if len(fields) == 1:
        fields = CRON_WORDS.get(fields[0].lower(), "").split()
    if not 5 <= len(fields) <= len(FIELDS):
        raise BadSpec("CronString does not have 5-7 fields")
    named = FIELDS if len(fields) == len(FIELDS) else FIELDS[1:]
    texts = {field.name: value for field, value in zip(named, fields, strict=False)}
    return Cron(read_calendar(CalendarSpec(comment=comment.strip(), **texts)), zone_name)


def read_calendar(calendar: CalendarSpec) -> StructuredCalendarSpec:
    structured = StructuredCalendarSpec(comment=calendar.comment)
    for field in FIELDS:
        text = getattr(calendar, field.name).strip().lower().replace("?", "*") or field.default
        # Every year is written as no ranges at all.
        if field is not _YEAR or text != "*":
            for part in text.split(","):
                getattr(structured, field.name).extend(_read_part(part.strip(), field))
    return structured


def _read_part(text: str, field: Field) -> list[Range]:
    """One of `*`, `x` and `x-y`, with or without `/step`."""
    span, slash, step_text = text.partition("/")
    if "/" in step_text:
        raise BadSpec(f"{field.label} has too many slashes")
    if slash and not step_text:
        raise BadSpec(f"{field.label} missing step value")
    step = _number(step_text) if slash else 1
    if not step:
        raise BadSpec(f"{field.label} has invalid Step")
    start, end = _read_span(span, field, open_ended=bool(slash))
    ranges = []
    if field is _WEEKDAY and end == _LATE_SUNDAY:
        # Temporal shows 1-7 as 1-6, which loses the Sundays; they are kept here.
        if (end - start) % step == 0 and (start or step > 1):
            ranges.append(Range())
        end = field.highest
    if start <= end:
        ranges.append(Range(start=start, end=end, step=step))
    return ranges


def _read_span(text: str, field: Field, *, open_ended: bool) -> tuple[int, int]:
    highest = _LATE_SUNDAY if field is _WEEKDAY else field.highest
    if text == "*":
        return field.lowest, highest
    first, dash, last = text.partition("-")
    if "-" in last:
        raise BadSpec(f"{field.label} has too many dashes")
    bounds = f"not in range [{field.lowest}-{highest}]"
    start = _value(first, field)
    if start is None or not field.lowest <= start <= highest:
        raise BadSpec(f"{field.label} {'Start is' if dash else 'is'} {bounds}")
    if not dash:
        return start, highest if open_ended else start
    end = _value(last, field)
    if field is _WEEKDAY and start and end == 0:
        end = _LATE_SUNDAY
    if end is None or not start <= end <= highest:
        raise BadSpec(f"{field.label} End is before Start or {bounds}")
    return start, end


def _value(text: str, field: Field) -> int | None:
    text = text.strip()
    for value, word in enumerate(field.words, field.lowest):
        if len(text) >= field.shortest_word and word.startswith(text):
            return value
    return _number(text)


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= _LONGEST_NUMBER else None


def _read_interval(text: str) -> IntervalSpec:
    if not text:
        raise BadSpec("CronString does not have interval after @every")
    every, _, phase = text.partition("/")
    interval = IntervalSpec()
    set_ns(interval.interval, _duration_ns(every))
    if phase:
        set_ns(interval.phase, _duration_ns(phase))
    return interval


def _duration_ns(text: str) -> int:
    if text != "0" and _AMOUNT.sub("", text):
        raise BadSpec(f"{text[:100]!r} is not a duration like 1d12h or 90s")
    total_ns = sum(Decimal(amount) * _UNIT_NS[unit] for amount, unit in _AMOUNT.findall(text))
    return min(int(total_ns), LONGEST_DURATION_NS)
