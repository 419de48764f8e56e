from grpc import StatusCode

from tests.frontend.harness import running
from tt_persist._runtime.clock import SkippingClock

YEAR_SECONDS = 365 * 86_400


async def now_seconds(frontend):
    return (await frontend.call("GetCurrentTime")).time.seconds


async def test_time_is_skipped_only_while_it_is_unlocked():
    async with running(test_clock=SkippingClock()) as frontend:
        year, began = {"seconds": YEAR_SECONDS}, await now_seconds(frontend)
        locked = await frontend.refusal("Sleep", duration=year, timeout=0.2)
        assert locked.code() == StatusCode.DEADLINE_EXCEEDED

        await frontend.call("UnlockTimeSkippingWithSleep", duration=year)
        await frontend.call("UnlockTimeSkipping")
        await frontend.call("Sleep", duration=year)
        await frontend.call("SleepUntil", timestamp={"seconds": began + 3 * YEAR_SECONDS})
        assert 0 <= await now_seconds(frontend) - began - 3 * YEAR_SECONDS < 3600

        for rpc, fields, code in [
            ("UnlockTimeSkipping", {}, StatusCode.FAILED_PRECONDITION),
            ("SleepUntil", {"timestamp": {"seconds": 2**40}}, StatusCode.FAILED_PRECONDITION),
            ("Sleep", {"duration": {"seconds": -1}}, StatusCode.INVALID_ARGUMENT),
        ]:
            assert (await frontend.refusal(rpc, **fields)).code() == code
        await frontend.call("LockTimeSkipping")
        await frontend.call("UnlockTimeSkipping")


async def test_an_ordinary_server_says_why_it_does_not_skip(frontend):
    error = await frontend.refusal("UnlockTimeSkipping")
    assert error.code() == StatusCode.UNIMPLEMENTED
    assert "time-skipping test server" in error.details()
