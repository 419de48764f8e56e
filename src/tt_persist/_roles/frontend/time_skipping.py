"""Temporal's TestService, through which the SDKs' test environments skip time."""

import contextlib
from collections.abc import Iterator
from typing import Any

from google.protobuf.empty_pb2 import Empty
from temporalio.api.testservice import v1 as api
from temporalio.api.testservice.v1 import service_pb2

from tt_persist._api.errors import FailedPrecondition, InvalidArgument
from tt_persist._api.times import duration_ns, set_ns, timestamp_ns
from tt_persist._kinds.base.rpcs import Call, Permission, Scope, serves
from tt_persist._runtime.clock import SkippingClock

TEST_SERVICE = service_pb2.DESCRIPTOR.services_by_name["TestService"]
_TESTING: dict[str, Any] = {"public_service": TEST_SERVICE, "scope": Scope.CLUSTER}


@serves(Permission.NONE, name="GetCurrentTime", **_TESTING)
async def current_time(call: Call, request: Empty) -> api.GetCurrentTimeResponse:
    response = api.GetCurrentTimeResponse()
    set_ns(response.time, call.deps.clock.now_ns())
    return response


@serves(Permission.ADMIN, **_TESTING)
async def lock(call: Call, request: api.LockTimeSkippingRequest) -> api.LockTimeSkippingResponse:
    with _clock(call) as clock:
        clock.lock()
    return api.LockTimeSkippingResponse()


@serves(Permission.ADMIN, **_TESTING)
async def unlock(
    call: Call, request: api.UnlockTimeSkippingRequest
) -> api.UnlockTimeSkippingResponse:
    with _clock(call) as clock:
        clock.unlock()
    return api.UnlockTimeSkippingResponse()


@serves(Permission.ADMIN, read="duration", long_poll=True, **_TESTING)
async def sleep(call: Call, request: api.SleepRequest) -> api.SleepResponse:
    with _clock(call) as clock:
        await clock.sleep_until(_end_ns(call, request))
    return api.SleepResponse()


@serves(Permission.ADMIN, read="timestamp", long_poll=True, **_TESTING)
async def sleep_until(call: Call, request: api.SleepUntilRequest) -> api.SleepResponse:
    with _clock(call) as clock:
        await clock.sleep_until(timestamp_ns(request.timestamp))
    return api.SleepResponse()


@serves(
    Permission.ADMIN,
    name="UnlockTimeSkippingWithSleep",
    read="duration",
    long_poll=True,
    **_TESTING,
)
async def skip(call: Call, request: api.SleepRequest) -> api.SleepResponse:
    with _clock(call) as clock:
        await clock.skip_until(_end_ns(call, request))
    return api.SleepResponse()


def _end_ns(call: Call, request: api.SleepRequest) -> int:
    length_ns = duration_ns(request.duration)
    if length_ns < 0:
        raise InvalidArgument("The duration of a sleep cannot be negative.")
    return call.deps.clock.now_ns() + length_ns


@contextlib.contextmanager
def _clock(call: Call) -> Iterator[SkippingClock]:
    """Give the server's clock, and turn its refusals into errors for the caller."""
    assert isinstance(call.deps.clock, SkippingClock)
    try:
        yield call.deps.clock
    except ValueError as error:
        raise FailedPrecondition(str(error)) from None
