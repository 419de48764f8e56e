"""The times that a schedule's spec or a workflow's cron matches.

An instant matches a calendar if the zone's wall clock then does. So a time that daylight saving
skips is not matched that day, and one that it repeats is matched twice.
"""

import bisect
import calendar
import functools
import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from temporalio.api.schedule.v1 import ScheduleSpec

from tt_persist._api.calendars import bitsets
from tt_persist._api.calendars.bitsets import DAY_SECONDS, Calendar, lowest_bit
from tt_persist._api.calendars.notation import LAST_YEAR
from tt_persist._api.times import MILLISECOND_NS, SECOND_NS, duration_ns, timestamp_ns

END_OF_TIME_NS = calendar.timegm((LAST_YEAR + 1, 1, 1, 0, 0, 0)) * SECOND_NS - 1

_EPOCH = date(1970, 1, 1)
_MAX_JITTER_NS = 2**32 * MILLISECOND_NS
# A unit of effort is one calendar tried on one month, or about half a microsecond.
_EFFORT = 200_000
_EFFORT_PER_DAY = 20
_EFFORT_PER_SET_OF_SECONDS = 10


class Time(NamedTuple):
    """One time of a timetable."""

    nominal_ns: int
    due_ns: int
    """The nominal time plus jitter, which never carries it as far as the next nominal time."""


class SearchLimitReached(Exception):
    """The search has used up its effort. It has given every time up to `reached_ns`."""

    def __init__(self, reached_ns: int) -> None:
        self.reached_ns = reached_ns


class Rules(NamedTuple):
    """What a timetable matches: a schedule's spec or a workflow's cron, ready to be searched."""

    zone: tzinfo
    calendars: Sequence[Calendar] = ()
    exclusions: Sequence[Calendar] = ()
    intervals: Sequence[tuple[int, int]] = ()
    """The period and the phase of each interval, in seconds."""
    start_ns: int = 0
    end_ns: int = END_OF_TIME_NS
    jitter_ns: int = 0


class _MonthPlan(NamedTuple):
    """The calendars and exclusions that apply on some day of a month, each with those days."""

    calendars: list[tuple[int, Calendar]]
    exclusions: list[tuple[int, Calendar]]


class Timetable:
    """A search for the times that match a set of rules.

    Ranges leave out `after_ns` and include `until_ns`. All the searches of one timetable share a
    limited effort, so make one for each piece of work.
    """

    def __init__(self, rules: Rules, jitter_seed: str = "") -> None:
        self.rules = rules
        self._jitter_seed = jitter_seed
        self._effort_left = _EFFORT
        self._plans: dict[tuple[int, int], _MonthPlan] = {}
        self._last_day: tuple[date, int] | None = None

    def times(self, after_ns: int, until_ns: int = END_OF_TIME_NS) -> Iterator[Time]:
        """Yield the times whose nominal time is in the range, or raise `SearchLimitReached`."""
        for second, bits in self._matches(after_ns, until_ns):
            while bits:
                gap = lowest_bit(bits)
                second, bits = second + gap + 1, bits >> gap + 1
                nominal_ns = (second - 1) * SECOND_NS
                yield Time(nominal_ns, nominal_ns + self._delay_ns(second - 1))
                if bits and self._effort_left <= 0:
                    raise SearchLimitReached(nominal_ns)

    def times_due(self, after_ns: int, until_ns: int) -> Iterator[Time]:
        """Yield the times that fall due in the range, or raise `SearchLimitReached`."""
        # Jitter never reaches the next time, so only the latest earlier one can be in the range.
        earlier = list(self._matches(after_ns - self.rules.jitter_ns, after_ns))
        search_from_ns = after_ns
        if earlier:
            second, bits = earlier[-1]
            search_from_ns = (second + bits.bit_length() - 1) * SECOND_NS - 1
        for time in self.times(search_from_ns, until_ns):
            if after_ns < time.due_ns <= until_ns:
                yield time

    def first_after(self, after_ns: int) -> int | None:
        """Return the next nominal time, however much effort it takes to find."""
        while True:
            try:
                time = next(self.times(after_ns, self.rules.end_ns), None)
            except SearchLimitReached as stopped:
                after_ns, self._effort_left = stopped.reached_ns, _EFFORT
            else:
                return None if time is None else time.nominal_ns

    def count(self, after_ns: int, until_ns: int) -> tuple[int, int]:
        """Return how many nominal times are in the range, and how far the count reached."""
        found = 0
        try:
            for _, bits in self._matches(after_ns, until_ns):
                found += bits.bit_count()
        except SearchLimitReached as stopped:
            return found, stopped.reached_ns
        return found, until_ns

    def _matches(self, after_ns: int, until_ns: int) -> Iterator[tuple[int, int]]:
        """Yield each stretch that has matches: its first second, and a bit for each second."""
        rules = self.rules
        second = max(after_ns, rules.start_ns - 1) // SECOND_NS + 1
        end = min(until_ns, rules.end_ns) // SECOND_NS + 1
        while second < end:
            if self._effort_left <= 0:
                raise SearchLimitReached(second * SECOND_NS - 1)
            bits, following = self._stretch(second, end, rules.exclusions)
            if bits:
                yield second, bits
            second = following

    def _stretch(self, start: int, end: int, exclusions: Sequence[Calendar]) -> tuple[int, int]:
        """Return the matches from `start` as bits, and the second to search from next.

        A stretch ends with the local day, or when the zone's offset from UTC changes.
        """
        offset = self._offset(start)
        day, time_of_day = divmod(start + offset, DAY_SECONDS)
        stop = min(end, start + DAY_SECONDS - time_of_day)
        if self._offset(stop - 1) != offset:
            seconds = range(start, stop)
            stop = start + bisect.bisect(seconds, False, key=lambda s: self._offset(s) != offset)
        today = _EPOCH + timedelta(day)
        plan = self._plan(today.year, today.month)
        self._effort_left -= _EFFORT_PER_DAY + len(self.rules.intervals)
        if self._last_day is None or self._last_day[0] != today:
            self._last_day = today, self._times_on(today, plan.calendars)
        bits = self._last_day[1] >> time_of_day
        for period, phase in self.rules.intervals:
            if (wait := (phase - start) % period) < stop - start:
                self._effort_left -= _EFFORT_PER_SET_OF_SECONDS
                bits |= bitsets.every_nth_second(period) << wait
        if not bits:
            return 0, max(stop, self._earliest_candidate(stop, end, today))
        if exclusions:
            bits &= ~(self._times_on(today, plan.exclusions) >> time_of_day)
        return bits & (1 << stop - start) - 1, stop

    def _times_on(self, today: date, calendars: list[tuple[int, Calendar]]) -> int:
        bits = 0
        self._effort_left -= len(calendars) // 4
        for days, each in calendars:
            if days >> today.day - 1 & 1:
                self._effort_left -= _EFFORT_PER_SET_OF_SECONDS
                bits |= each.times_of_day()
        return bits

    def _earliest_candidate(self, start: int, end: int, today: date) -> int:
        """Return a second before which nothing from `start` on can match."""
        end = min([end, *(start + (phase - start) % n for n, phase in self.rules.intervals)])
        if not self.rules.calendars:
            return end
        # A clock that is put back may return to yesterday, and no zone is a whole day from UTC.
        day = today - timedelta(1)
        while (second := ((day - _EPOCH).days - 1) * DAY_SECONDS) < end and self._effort_left > 0:
            days = 0
            for some_days, _ in self._plan(day.year, day.month).calendars:
                days |= some_days >> day.day - 1
            if days:
                return min(end, second + lowest_bit(days) * DAY_SECONDS)
            day = date(day.year + day.month // 12, day.month % 12 + 1, 1)
        return min(end, second)

    def _plan(self, year: int, number: int) -> _MonthPlan:
        plan = self._plans.get((year, number))
        if plan is None:
            weekday, length = calendar.monthrange(year, number)
            month, rules = bitsets.Month(year, number, (weekday + 1) % 7, length), self.rules
            self._effort_left -= _EFFORT_PER_DAY + len(rules.calendars) + len(rules.exclusions)
            plan = self._plans[year, number] = _MonthPlan(
                [(days, each) for each in rules.calendars if (days := each.days_in(month))],
                [(days, each) for each in rules.exclusions if (days := each.days_in(month))],
            )
        return plan

    def _offset(self, second: int) -> int:
        offset = datetime.fromtimestamp(second, self.rules.zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def _delay_ns(self, nominal: int) -> int:
        """Return a time's jitter, which is the same on every host and at every call."""
        span_ns = self.rules.jitter_ns
        if not span_ns:
            return 0
        second, end = nominal + 1, nominal + 1 + span_ns // SECOND_NS
        while second < end:
            bits, following = self._stretch(second, end, ())
            if bits:
                span_ns = (second + lowest_bit(bits) - nominal) * SECOND_NS
                break
            second = following
        digest = hashlib.blake2b(f"{self._jitter_seed}/{nominal}".encode(), digest_size=8).digest()
        return (int.from_bytes(digest) * (span_ns // MILLISECOND_NS) >> 64) * MILLISECOND_NS


def rules_of(spec: ScheduleSpec) -> Rules:
    """Return the rules of a schedule's spec, which must be canonical."""
    return _compile(spec.SerializeToString())


@functools.lru_cache(128)
def _compile(serialised_spec: bytes) -> Rules:
    spec = ScheduleSpec.FromString(serialised_spec)
    end_ns = timestamp_ns(spec.end_time) if spec.HasField("end_time") else END_OF_TIME_NS
    return Rules(
        zone=ZoneInfo(spec.timezone_name) if spec.timezone_name else UTC,
        calendars=[Calendar.of(each) for each in spec.structured_calendar],
        exclusions=[Calendar.of(each) for each in spec.exclude_structured_calendar],
        intervals=[
            (duration_ns(each.interval) // SECOND_NS, duration_ns(each.phase) // SECOND_NS)
            for each in spec.interval
        ],
        # Temporal lets the second in which the spec starts match.
        start_ns=max(spec.start_time.seconds, 0) * SECOND_NS,
        end_ns=min(end_ns, END_OF_TIME_NS),
        jitter_ns=min(max(duration_ns(spec.jitter), 0), _MAX_JITTER_NS),
    )
