"""Sets of days and seconds as the bits of integers, so that a whole day is matched at once."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, Self

from temporalio.api.schedule.v1 import Range, StructuredCalendarSpec

DAY_SECONDS = 86_400
_EACH_WEEK = sum(1 << 7 * week for week in range(6))
# The caches can hold every entry of the largest spec. A day's bits take 11 kB.
_CACHED_DAYS = 1024


class Month(NamedTuple):
    """One month of one year."""

    year: int
    number: int
    first_weekday: int
    """The weekday of its first day, where Sunday is 0."""
    length: int


class Calendar(NamedTuple):
    """A calendar spec as bit sets. Bit n of a field is set if the field matches the value n."""

    seconds: int
    minutes: int
    hours: int
    days: int
    months: int
    weekdays: int
    years: int = -1
    days_before_last: tuple[int, ...] = ()
    """More days of the month, counted back from its last day, which is 0."""

    @classmethod
    def of(cls, spec: StructuredCalendarSpec) -> Self:
        fields = spec.second, spec.minute, spec.hour, spec.day_of_month, spec.month
        years = bits_of(spec.year) if spec.year else -1
        seconds, minutes, hours, days, months = map(bits_of, fields)
        return cls(seconds, minutes, hours, days, months, bits_of(spec.day_of_week), years)

    def days_in(self, month: Month) -> int:
        """Return the month's matching days as bits, where bit 0 is the first of the month."""
        if not (self.months >> month.number & 1 and self.years >> month.year & 1):
            return 0
        by_weekday = self.weekdays * _EACH_WEEK >> month.first_weekday
        by_date = self.days >> 1
        for back in self.days_before_last:
            by_date |= 1 << month.length - 1 - back
        return by_date & by_weekday & (1 << month.length) - 1

    def times_of_day(self) -> int:
        """Return a day's matching seconds as bits, where bit 0 is midnight on the wall clock."""
        return _times_of_day(self.hours, self.minutes, self.seconds)


def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


@functools.lru_cache(_CACHED_DAYS)
def every_nth_second(period_seconds: int) -> int:
    """Return bits that are set once a period, from bit 0 and for at least a day."""
    bits, width = 1, period_seconds
    while width < DAY_SECONDS:
        bits, width = bits | bits << width, 2 * width
    return bits


@functools.lru_cache(_CACHED_DAYS)
def _times_of_day(hours: int, minutes: int, seconds: int) -> int:
    in_an_hour = sum(seconds << 60 * minute for minute in range(60) if minutes >> minute & 1)
    return sum(in_an_hour << 3600 * hour for hour in range(24) if hours >> hour & 1)


def bits_of(ranges: Iterable[Range]) -> int:
    spans = {(each.start, each.end + 1, each.step) for each in ranges}
    return sum(1 << value for value in {value for span in spans for value in range(*span)})
