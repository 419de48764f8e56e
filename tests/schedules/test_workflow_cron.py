"""A workflow's cron schedule. Where Temporal takes the text, the times are robfig/cron 3.0.1's."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tt_persist._api.cron import check_cron, next_cron_time_ns
from tt_persist._api.errors import InvalidArgument

NS = 10**9
NEW_YORK = "CRON_TZ=America/New_York"
CLOCK_CHANGES = [
    ("America/New_York", "2027-03-14T07:00"),
    ("America/New_York", "2027-11-07T06:00"),
    ("Europe/Berlin", "2027-10-31T01:00"),
    ("Australia/Lord_Howe", "2027-04-03T15:00"),
    ("America/Havana", "2027-11-07T05:00"),
    ("America/Santiago", "2027-09-05T04:00"),
]


def ns(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * NS


@pytest.mark.parametrize(
    ("cron", "after", "times"),
    [
        (f"{NEW_YORK} 30 1 * * *", "2027-11-07T06:10", "2027-11-07T06:30 2027-11-08T06:30"),
        (f"{NEW_YORK} 30 1 * * *", "2027-11-07T00:00", "2027-11-07T05:30 2027-11-07T06:30"),
        (f"{NEW_YORK} 15,45 0-3 * * *", "2027-11-07T06:20", "2027-11-07T06:45"),
        (f"{NEW_YORK} 30 2 * * *", "2027-03-14T00:00", "2027-03-15T06:30"),
        # 2027-01-01 is a Friday.
        ("0 0 * * 1/2", "2027-01-01", "2027-01-04 2027-01-06 2027-01-08 2027-01-11"),
        ("0 0 * * 5/1", "2027-01-01", "2027-01-02 2027-01-08"),
        ("0 0 5,* * 1", "2027-01-01", "2027-01-04 2027-01-11"),
        ("0 0 1 * 1,*", "2027-01-01", "2027-02-01 2027-03-01"),
        ("0 0 5 * mon", "2027-01-01", "2027-01-04 2027-01-05 2027-01-11"),
        ("0 0 */10 * mon", "2027-01-12", "2027-01-18 2027-01-21"),
        ("0 0 1, * *", "2027-01-01", "2027-02-01"),
        ("CRON_TZ=Local 0 9 * * *", "2027-01-01", "2027-01-01T09:00"),
        ("@every .5h", "2027-01-01T00:07", "2027-01-01T00:37"),
        ("@every 1\u00b5s", "2027-01-01", "2027-01-01T00:00:01"),
        # Temporal refuses the rest.
        ("@every 1d", "2027-01-01T00:07", "2027-01-02T00:07"),
        ("@every 800000h", "2027-01-01", "2118-04-07T08:00"),
        ("cron_tz=asia/tokyo @Daily", "2027-01-01", "2027-01-01T15:00"),
        ("TZ=posix/Asia/Tokyo @daily", "2027-01-01", "2027-01-01T15:00"),
        ("0 0 * * 7", "2027-01-01", "2027-01-03 2027-01-10"),
        ("0 0 * * 6-7", "2027-01-01", "2027-01-02 2027-01-03 2027-01-09"),
        ("0 0 * * 7/2", "2027-01-01", "2027-01-03 2027-01-10"),
        ("0 0 L * *", "2028-01-01", "2028-01-31 2028-02-29"),
        ("0 0 15,L * sun", "2027-04-12", "2027-04-15 2027-04-18 2027-04-25 2027-04-30"),
        ("0 0 LW * *", "2027-01-01", "2027-01-29 2027-02-26 2027-03-31"),
        ("0 0 LW 7 *", "2027-01-01", "2027-07-30"),
        ("0 0 * * 5L,7#1", "2027-01-01", "2027-01-03 2027-01-29 2027-02-07"),
        ("0 9 * * MON#2", "2027-01-01", "2027-01-11T09:00 2027-02-08T09:00"),
        ("0 0 * 2 1#5", "2027-01-01", "2044-02-29 2072-02-29 2112-02-29"),
        (f"0 0 */{'9' * 40} * *", "2027-01-01", "2027-02-01"),
    ],
)
def test_the_times_of_a_cron_schedule(cron, after, times):
    check_cron(cron)
    at_ns = ns(after)
    for time in times.split():
        at_ns = next_cron_time_ns(cron, at_ns)
        assert at_ns == ns(time), time


def test_an_interval_keeps_its_phase_however_long_a_run_takes():
    since_ns = ns("2027-01-01T00:07") + NS // 2
    assert next_cron_time_ns("@every 1h", ns("2027-01-01T03:30"), since_ns) == ns(
        "2027-01-01T04:07"
    )


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("9" * 5000 + " * * * *", r"Minute is not in range \[0-59\]"),
        (f"* */{'9' * 5000} * * *", "Hour has invalid Step"),
        (f"* * * * 1#{'9' * 5000}", "from 1 to 5 after #"),
        (f"* * * * {'9' * 5000}L", "DayOfWeek is not in range"),
        (f"@every {'9' * 5000}s", "not a duration"),
        (f"TZ={'a/' * 2000}b @daily", "unknown time zone"),
        ("TZ=__init__/x @daily", "unknown time zone"),
        ("1," * 5000 + "1 * * * *", "longer than 10,000 characters"),
        ("* * * * 1-3#2", "one day before"),
        ("* * * * * *", "exactly 5 fields, found 6"),
        ("@every 5", "not a duration"),
        ("@every 1h/5m", "not a duration"),
        ("0 0 30 2 *", "no time can be found"),
        ("TZ=Europe/Berlin 30 2 * 3 0L", "no time can be found"),
    ],
    ids=lambda text: text[-25:],
)
def test_a_bad_cron_schedule_is_refused_with_its_cause(cron, cause):
    with pytest.raises(InvalidArgument, match=f"invalid CronSchedule.*{cause}"):
        check_cron(cron)


def listed(values):
    return st.just("*") | st.lists(values.map(str), min_size=1, max_size=3).map(",".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    change=st.sampled_from(CLOCK_CHANGES),
    minutes=listed(st.integers(0, 59)),
    hours=listed(st.sampled_from([0, 1, 2, 3, 23, "*/2"])),
    weekdays=listed(st.sampled_from([0, 6, 7, "1/2", "0#1", "0L"])),
    offset_ms=st.integers(-7200, 7200).map(lambda seconds: seconds * 999),
)
def test_the_next_time_is_later_than_now(change, minutes, hours, weekdays, offset_ms):
    zone, moment = change
    now_ns = ns(moment) + offset_ms * 10**6
    for _ in range(3):
        next_ns = next_cron_time_ns(f"CRON_TZ={zone} {minutes} {hours} * * {weekdays}", now_ns)
        assert next_ns > now_ns
        now_ns = next_ns
