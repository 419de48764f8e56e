"""The calendar arithmetic, against a model that looks at the wall clock of every candidate."""

from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from temporalio.api.schedule.v1 import CalendarSpec, Range, ScheduleSpec, StructuredCalendarSpec

from tt_persist._api.calendars.timetable import (
    END_OF_TIME_NS,
    SearchLimitReached,
    Timetable,
    rules_of,
)
from tt_persist._kinds.schedule.machine.schedule_spec import canonicalise

NS = 10**9
# Each zone with a day on which its clocks change, or a month or year ends.
MOMENTS = [
    ("UTC", "2028-02-29"),
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Europe/Berlin", "2026-10-25"),
    ("Australia/Lord_Howe", "2026-04-05"),  # By half an hour.
    ("America/Sao_Paulo", "2017-10-15"),  # Midnight is skipped.
    ("America/Sao_Paulo", "2018-02-18"),
    ("America/St_Johns", "2006-10-29"),  # From 00:01 back into the day before.
    ("Pacific/Apia", "2011-12-30"),  # A whole day is skipped.
    ("Pacific/Kiritimati", "2027-01-01"),
    ("Asia/Kathmandu", "2026-07-01"),
]
GRID_SECONDS = 900


def ns(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * NS


def timetable(*crons, seed="", **fields):
    spec = ScheduleSpec(cron_string=crons, **fields)
    canonicalise(spec)
    return Timetable(rules_of(spec), seed)


def shown(times, count):
    return [
        f"{datetime.fromtimestamp(t.due_ns // NS, UTC):%Y-%m-%d %H:%M}"
        for t in islice(times, count)
    ]


def ranges(lowest, highest):
    values = st.integers(lowest, highest)
    some = st.builds(
        lambda a, b, step: Range(start=min(a, b), end=max(a, b), step=step),
        *(values, values, st.integers(0, 4)),
    )
    every = st.just([Range(start=lowest, end=highest)])
    return st.one_of(every, st.lists(some, min_size=1, max_size=3))


# Times lie 0 or 7 seconds after a quarter of an hour, so that the model has few to try.
calendars = st.builds(
    StructuredCalendarSpec,
    second=st.sampled_from([[Range()], [Range(start=7)], [Range(end=7, step=7)]]),
    minute=st.sampled_from([[Range()], [Range(start=30)], [Range(end=59, step=15)]]),
    hour=ranges(0, 23),
    day_of_month=ranges(1, 31),
    month=ranges(1, 12),
    day_of_week=ranges(0, 6),
    year=st.one_of(st.just([]), ranges(2000, 2030)),
)
intervals = st.builds(
    lambda every, phase: (every * GRID_SECONDS, phase % every * GRID_SECONDS),
    *(st.integers(1, 400), st.integers(0, 400)),
)


def model_matches(calendar, wall):
    def has(spans, value):
        return any(value in range(r.start, max(r.start, r.end) + 1, r.step or 1) for r in spans)

    return (
        has(calendar.second, wall.second)
        and has(calendar.minute, wall.minute)
        and has(calendar.hour, wall.hour)
        and has(calendar.day_of_month, wall.day)
        and has(calendar.month, wall.month)
        and has(calendar.day_of_week, wall.isoweekday() % 7)
        and (not calendar.year or has(calendar.year, wall.year))
    )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    moment=st.sampled_from(MOMENTS),
    included=st.lists(calendars, max_size=3),
    excluded=st.lists(calendars, max_size=2),
    periods=st.lists(intervals, max_size=2),
    before=st.integers(0, 4 * 86_400),
    length=st.sampled_from([86_400, 5 * 86_400, 12 * 86_400]),
)
def test_agrees_with_the_model(moment, included, excluded, periods, before, length):
    zone, after = ZoneInfo(moment[0]), ns(moment[1]) // NS - before
    expected = []
    for quarter in range(after - after % GRID_SECONDS, after + length + 1, GRID_SECONDS):
        for second in (quarter, quarter + 7):
            wall = datetime.fromtimestamp(second, zone)
            if (
                after < second <= after + length
                and (
                    any(second % every == phase for every, phase in periods)
                    or any(model_matches(each, wall) for each in included)
                )
                and not any(model_matches(each, wall) for each in excluded)
            ):
                expected.append(second * NS)
    table = timetable(
        *(f"@every {every}s/{phase}s" for every, phase in periods),
        structured_calendar=included,
        exclude_structured_calendar=excluded,
        timezone_name=moment[0],
    )
    span = after * NS, (after + length) * NS
    assert [time.nominal_ns for time in table.times(*span)] == expected
    assert table.count(*span) == (len(expected), span[1])


def test_a_skipped_hour_has_no_time_and_a_repeated_one_has_two():
    spring = timetable("TZ=America/New_York 30 2 * * *").times(ns("2026-03-07"))
    assert shown(spring, 2) == ["2026-03-07 07:30", "2026-03-09 06:30"]
    autumn = timetable("TZ=America/New_York 30 1 * * *").times(ns("2026-11-01"))
    assert shown(autumn, 3) == ["2026-11-01 05:30", "2026-11-01 06:30", "2026-11-02 06:30"]


def test_rare_times_are_found_and_time_ends_with_2100():
    leap_mondays = timetable("0 0 29 2 mon").times(ns("2026-01-01"))
    assert shown(leap_mondays, 5) == ["2044-02-29 00:00", "2072-02-29 00:00"]
    assert shown(timetable("0 0 30 2 *").times(0), 1) == []
    assert len(list(timetable("@every 1s").times(END_OF_TIME_NS - 3 * NS))) == 3


def test_start_and_end_are_both_included():
    table = timetable("@hourly", start_time=datetime(2030, 1, 1), end_time=datetime(2030, 1, 1, 1))
    assert shown(table.times(0), 5) == ["2030-01-01 00:00", "2030-01-01 01:00"]


def test_a_long_exclusion_of_a_dense_spec_is_crossed_at_once():
    whole_year = CalendarSpec(second="*", minute="*", hour="*", year="2030")
    table = timetable("@every 1s", exclude_calendar=[whole_year])
    assert shown(table.times(ns("2030-01-01")), 1) == ["2031-01-01 00:00"]


@pytest.mark.parametrize("cron", ["@every 2s", "0/2 * * * * * *"])
def test_a_search_that_gives_up_can_be_resumed_and_misses_nothing(cron):
    even = CalendarSpec(second="0/2", minute="*", hour="*", year="2000-2059")
    after_ns, pauses = ns("2026-01-01"), 0
    while True:
        try:
            found = shown(timetable(cron, exclude_calendar=[even]).times(after_ns), 1)
            break
        except SearchLimitReached as spent:
            assert spent.reached_ns > after_ns
            after_ns, pauses = spent.reached_ns, pauses + 1
    assert found == ["2060-01-01 00:00"]
    assert pauses


def test_jitter_is_repeatable_differs_by_schedule_and_stays_before_the_next_time():
    def first(seed, jitter):
        table = timetable("@hourly", seed=seed, jitter=jitter)
        return list(islice(table.times(ns("2026-01-01")), 200))

    short = first("a", timedelta(seconds=10))
    assert short == first("a", timedelta(seconds=10)) != first("b", timedelta(seconds=10))
    assert 9 * NS < max(time.due_ns - time.nominal_ns for time in short) < 10 * NS
    long = first("a", timedelta(days=3))
    assert all(a.nominal_ns <= a.due_ns < b.nominal_ns for a, b in pairwise(long))
