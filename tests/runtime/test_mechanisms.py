"""The mechanisms that every layer shares: the task group, backoff, durations and loopback."""

import asyncio
from contextvars import ContextVar
from fractions import Fraction

import pytest

from tt_persist._runtime.addresses import is_loopback
from tt_persist._runtime.background import Background, uninterrupted
from tt_persist._runtime.backoff import Backoff
from tt_persist._runtime.durations import DurationFormat


async def test_background_work_inherits_nothing_from_its_caller():
    variable = ContextVar("variable", default="unset")
    variable.set("the caller's")

    async def read():
        return variable.get()

    assert await Background().start(read()) == "unset"


async def test_a_background_task_that_fails_is_logged_and_the_others_go_on(caplog):
    group, finished = Background(), []

    async def fail():
        raise KeyError("a bug")

    async def count_down(number):
        await asyncio.sleep(0)
        finished.append(number)
        if number:
            group.start(count_down(number - 1))

    group.start(fail())
    group.start(count_down(2))
    await group.join()
    assert finished == [2, 1, 0]
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


async def test_stopping_cancels_what_outlasts_the_grace_and_what_that_starts():
    group, late = Background(), []

    async def linger():
        try:
            await asyncio.Event().wait()
        finally:
            late.append(group.start(asyncio.Event().wait()))

    quick, slow = group.start(asyncio.sleep(0, "done")), group.start(linger())
    await group.stop(grace_seconds=0.2)
    assert quick.result() == "done"
    assert slow.cancelled() and late[0].cancelled()


@pytest.mark.parametrize("fails", [False, True])
async def test_uninterrupted_work_ends_before_its_caller_is_cancelled(fails):
    may_end, steps = asyncio.Event(), []

    async def work():
        await may_end.wait()
        steps.append("work")
        if fails:
            raise ValueError

    async def call():
        try:
            await uninterrupted(work())
        finally:
            steps.append("caller")

    caller = asyncio.create_task(call())
    for _ in range(3):
        await asyncio.sleep(0)
        caller.cancel()
    may_end.set()
    await asyncio.wait([caller])
    assert (steps, caller.cancelled()) == (["work", "caller"], True)


async def test_a_timeout_inside_uninterrupted_work_still_passes():
    async def work():
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await uninterrupted(work())


def test_backoff_doubles_up_to_its_maximum_however_long_the_outage():
    backoff = Backoff(first_seconds=0.25, max_seconds=3.0)
    waits = [backoff.seconds_after(attempt) for attempt in (1, 2, 3, 4, 5, 10**6)]
    assert waits == [0.25, 0.5, 1.0, 2.0, 3.0, 3.0]


@pytest.mark.parametrize(
    ("text", "strict_ns", "lenient_ns"),
    [
        ("1m1ms", 60_001_000_000, 60_001_000_000),
        ("1d", None, 86_400 * 10**9),
        ("1 m 30 s", None, 90 * 10**9),
        ("0.1ns0.2ns", None, Fraction(3, 10)),
        ("0s", 0, 0),
        ("", None, None),
        ("5", None, None),
        ("-1s", None, None),
        ("1s!", None, None),
    ],
)
def test_a_duration_is_read_exactly_and_only_in_its_own_format(text, strict_ns, lenient_ns):
    assert DurationFormat(number=r"\d+", unit="ms|s|m").parse_ns(text) == strict_ns
    assert DurationFormat(number=r"[\d.]+", space=" *").parse_ns(text) == lenient_ns


def test_a_duration_may_have_more_digits_than_int_reads():
    assert DurationFormat(number=r"\d+").parse_ns("1" + "0" * 5000 + "ns") == 10**5000


def test_loopback_is_recognised_without_resolving_a_name():
    assert all(map(is_loopback, ["localhost", "127.0.0.1", "127.8.9.1", "::1"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "192.0.2.1", "localhost.example"]))
