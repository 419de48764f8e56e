import pytest
import tzlocal
from temporalio.api.schedule.v1 import CalendarSpec, Range, ScheduleSpec, StructuredCalendarSpec

from tt_persist._api.errors import InvalidArgument
from tt_persist._kinds.schedule.machine.schedule_spec import canonicalise


def canonical(*crons, **fields):
    spec = ScheduleSpec(cron_string=crons, **fields)
    canonicalise(spec)
    return spec


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("0 9 * JAN-Mar MON-friday", "0 9 * 1-3 1-5"),
        ("  00\t09 ? * *\r\n", "0 9 * * *"),
        ("0 0 9 * * * *", "0 9 * * *"),
        ("@DAILY", "0 0 * * *"),
        ("cron_tz=europe/PARIS @weekly", "TZ=Europe/Paris 0 0 * * 0"),
        ("@EVERY 1D 12H / 0.5h", "@every 129600s/30m"),
        ("@every .5h/+1.m", "@every 30m/60s"),
        ("0 0 * * 7", "0 0 * * sun"),
    ],
)
def test_a_cron_string_as_typed_means_the_same(typed, clean):
    assert canonical(typed) == canonical(clean)


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("1-7", {0, 1, 2, 3, 4, 5, 6}),
        ("fri-sun", {5, 6, 0}),
        ("1-7/2", {1, 3, 5, 0}),
        ("3-7/3", {3, 6}),
        ("*/2", {0, 2, 4, 6}),
        ("sa, su", {6, 0}),
    ],
)
def test_sunday_is_both_0_and_7(text, days):
    ranges = canonical(calendar=[CalendarSpec(day_of_week=text)]).structured_calendar[0].day_of_week
    assert {d for r in ranges for d in range(r.start, r.end + 1, r.step)} == days


@pytest.fixture
def set_host_zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        monkeypatch.setattr(tzlocal.unix, "_cache_tz", None)

    return set_zone


def test_the_local_zone_is_stored_by_its_name(set_host_zone):
    set_host_zone("Asia/Tokyo")
    in_tokyo = canonical("TZ=Asia/Tokyo @daily")
    assert canonical("@daily", timezone_name="Local") == canonical("TZ=Local @daily") == in_tokyo
    set_host_zone("XYZ-3")
    with pytest.raises(InvalidArgument, match="Local time zone is unknown"):
        canonical("@daily", timezone_name="Local")


def test_a_cron_string_is_shown_as_temporal_shows_it():
    assert canonical("TZ=Asia/Tokyo 5/15 12 * * MON # lunch") == ScheduleSpec(
        timezone_name="Asia/Tokyo",
        structured_calendar=[
            StructuredCalendarSpec(
                second=[Range(step=1)],
                minute=[Range(start=5, end=59, step=15)],
                hour=[Range(start=12, end=12, step=1)],
                day_of_month=[Range(start=1, end=31, step=1)],
                month=[Range(start=1, end=12, step=1)],
                day_of_week=[Range(start=1, end=1, step=1)],
                comment="lunch",
            )
        ],
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cron_string": ["* * *"]}, "5-7 fields"),
        ({"cron_string": [""]}, "5-7 fields"),
        ({"cron_string": ["60 * * * *"]}, r"Minute is not in range \[0-59\]"),
        ({"cron_string": ["9" * 5000 + " * * * *"]}, "Minute is not in range"),
        ({"cron_string": ["* 5-2 * * *"]}, "Hour End is before Start"),
        ({"cron_string": ["*/0 * * * *"]}, "Minute has invalid Step"),
        ({"cron_string": ["* * L * *"]}, "DayOfMonth is not in range"),
        ({"cron_string": ["0 9 * * 1#2"]}, "# that touches a field"),
        ({"cron_string": ["0 9 * * fri#3 2030 # third"]}, "# that touches a field"),
        ({"cron_string": ["@every soon"]}, "not a duration"),
        ({"cron_string": ["@every 10ms"]}, "interval is too small"),
        ({"cron_string": ["@every 1h/1h"]}, "phase cannot be greater"),
        ({"cron_string": ["TZ=UTC @daily"], "timezone_name": "Asia/Tokyo"}, "conflicting"),
        ({"cron_string": ["TZ=Asia/Tokyo @daily", "@hourly"]}, "conflicting"),
        ({"cron_string": ["@daily"] * 1001}, "more than 1,000"),
        ({"cron_string": ["1," * 200_000 + "1 * * * *"]}, "larger than"),
        ({"cron_string": ["1," * 50_000 + "1 * * * *"]}, "larger than"),
        ({"timezone_name": "Mars/Olympus"}, "unknown time zone Mars/Olympus"),
        ({"timezone_data": b"TZif"}, "timezone_data"),
        ({"exclude_structured_calendar": [{"hour": [{"start": 24}]}]}, "Hour Start is not in"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InvalidArgument, match=f"Invalid schedule spec: .*{cause}"):
        canonicalise(ScheduleSpec(**fields))
