"""A schedule's spec in the one form that is stored and shown: ranges, intervals and a zone."""

import tzlocal
from temporalio.api.schedule.v1 import IntervalSpec, ScheduleSpec, StructuredCalendarSpec

from tt_persist._api.calendars import notation
from tt_persist._api.calendars.notation import BadSpec, read_zone_name
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.fields import is_repeated
from tt_persist._api.times import SECOND_NS, duration_ns

MAX_ENTRIES = 1000
"""The maximum number of calendars, cron strings, intervals and exclusions together."""
MAX_SPEC_BYTES = 256 * 1024
_MAX_COMMENT_BYTES = 200


def canonicalise(spec: ScheduleSpec) -> None:
    """Rewrite the spec in place, or raise `InvalidArgument`."""
    try:
        _check_size(spec)
        _read_texts(spec)
        for calendar in (*spec.structured_calendar, *spec.exclude_structured_calendar):
            _normalise_calendar(calendar)
        for interval in spec.interval:
            _check_interval(interval)
        # Ranges are larger than their text, and a client must be able to send them back.
        _check_size(spec)
    except BadSpec as error:
        raise InvalidArgument(f"Invalid schedule spec: {error}") from None


def _check_size(spec: ScheduleSpec) -> None:
    entries = sum(len(value) for field, value in spec.ListFields() if is_repeated(field))
    if entries > MAX_ENTRIES:
        raise BadSpec(f"more than {MAX_ENTRIES:,} calendars, intervals and exclusions")
    if spec.ByteSize() > MAX_SPEC_BYTES:
        raise BadSpec(f"larger than {MAX_SPEC_BYTES:,} bytes")
    if spec.timezone_data:
        raise BadSpec("tt-persist does not support timezone_data; give timezone_name alone")


def _read_texts(spec: ScheduleSpec) -> None:
    spec.structured_calendar.extend(map(notation.read_calendar, spec.calendar))
    spec.exclude_structured_calendar.extend(map(notation.read_calendar, spec.exclude_calendar))
    spec.timezone_name = _zone_name(spec.timezone_name)
    cron_zones = set()
    for times, zone_name in map(notation.read_cron, spec.cron_string):
        if isinstance(times, IntervalSpec):
            spec.interval.append(times)
        else:
            spec.structured_calendar.append(times)
            cron_zones.add(_zone_name(zone_name) or spec.timezone_name)
    if len(cron_zones) > 1 or (spec.timezone_name and cron_zones - {spec.timezone_name}):
        raise BadSpec("conflicting timezone names")
    if cron_zones:
        (spec.timezone_name,) = cron_zones
    del spec.calendar[:], spec.exclude_calendar[:], spec.cron_string[:]


def _zone_name(text: str) -> str:
    if text.strip().lower() == "local":
        return _local_zone_name()
    return read_zone_name(text) if text else ""


def _local_zone_name() -> str:
    """Name this host's time zone. The name is stored, so that every host agrees on the times."""
    try:
        return read_zone_name(str(tzlocal.get_localzone()))
    except (KeyError, ValueError, OSError):
        raise BadSpec(
            "the name of the server's Local time zone is unknown; give one, such as Europe/Paris"
        ) from None


def _normalise_calendar(calendar: StructuredCalendarSpec) -> None:
    """Check each range, and fill in its end and step."""
    for field in notation.FIELDS:
        bounds = f"not in range [{field.lowest}-{field.highest}]"
        for each in getattr(calendar, field.name):
            if not field.lowest <= each.start <= field.highest:
                fault = f"Start is {bounds}"
            elif each.end and not each.start <= each.end <= field.highest:
                fault = f"End is before Start or {bounds}"
            elif each.step < 0:
                fault = "has invalid Step"
            else:
                each.end, each.step = each.end or each.start, each.step or 1
                continue
            raise BadSpec(f"invalid calendar spec: {field.label} {fault}")
    if len(calendar.comment.encode()) > _MAX_COMMENT_BYTES:
        raise BadSpec("invalid calendar spec: comment is too long")


def _check_interval(interval: IntervalSpec) -> None:
    every_ns, phase_ns = duration_ns(interval.interval), duration_ns(interval.phase)
    if every_ns < SECOND_NS:
        raise BadSpec("interval is too small")
    if phase_ns < 0:
        raise BadSpec("phase is negative")
    if phase_ns >= every_ns:
        raise BadSpec("phase cannot be greater than Interval")
