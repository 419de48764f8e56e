"""Temporal's TestService, through which the SDKs' test environments skip time."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator

from google.protobuf.empty_pb2 import Empty
from temporalio.api.testservice import v1 as api
from temporalio.api.testservice.v1 import service_pb2

from tt_persist._api.errors import FailedPrecondition, InvalidArgument
from tt_persist._api.fields import Fields
from tt_persist._api.times import duration_ns, set_ns, timestamp_ns
from tt_persist._cluster.calls import RequestT, ResponseT
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, Scope
from tt_persist._runtime.clock import SkippingClock

TEST_SERVICE = service_pb2.DESCRIPTOR.services_by_name["TestService"]


def _rpc(
    name: str,
    request_type: type[RequestT],
    response_type: type[ResponseT],
    serve: Callable[[Call, RequestT], Awaitable[ResponseT]],
    until: str = "",
    permission: Permission = Permission.ADMIN,
) -> Rpc[RequestT, ResponseT]:
    """Declare one of the service's RPCs. One that waits names the field that says how long."""
    return Rpc(
        request_type,
        response_type,
        name=name,
        public_service=TEST_SERVICE,
        permission=permission,
        scope=Scope.CLUSTER,
        fields=Fields(read=until),
        serve=serve,
        long_poll=bool(until),
    )


def _clock(call: Call) -> SkippingClock:
    assert isinstance(call.deps.clock, SkippingClock)
    return call.deps.clock


async def _current_time(call: Call, request: Empty) -> api.GetCurrentTimeResponse:
    response = api.GetCurrentTimeResponse()
    set_ns(response.time, _clock(call).now_ns())
    return response


CURRENT_TIME = _rpc(
    "GetCurrentTime", Empty, api.GetCurrentTimeResponse, _current_time, permission=Permission.NONE
)


async def _lock(call: Call, request: api.LockTimeSkippingRequest) -> api.LockTimeSkippingResponse:
    _clock(call).lock()
    return api.LockTimeSkippingResponse()


LOCK = _rpc("LockTimeSkipping", api.LockTimeSkippingRequest, api.LockTimeSkippingResponse, _lock)


async def _unlock(
    call: Call, request: api.UnlockTimeSkippingRequest
) -> api.UnlockTimeSkippingResponse:
    with _refusals_of_the_clock():
        _clock(call).unlock()
    return api.UnlockTimeSkippingResponse()


UNLOCK = _rpc(
    "UnlockTimeSkipping", api.UnlockTimeSkippingRequest, api.UnlockTimeSkippingResponse, _unlock
)


async def _sleep(call: Call, request: api.SleepRequest) -> api.SleepResponse:
    with _refusals_of_the_clock():
        await _clock(call).sleep_until(_end_ns(call, request))
    return api.SleepResponse()


SLEEP = _rpc("Sleep", api.SleepRequest, api.SleepResponse, _sleep, "duration")


async def _sleep_until(call: Call, request: api.SleepUntilRequest) -> api.SleepResponse:
    with _refusals_of_the_clock():
        await _clock(call).sleep_until(timestamp_ns(request.timestamp))
    return api.SleepResponse()


SLEEP_UNTIL = _rpc(
    "SleepUntil", api.SleepUntilRequest, api.SleepResponse, _sleep_until, "timestamp"
)


async def _skip(call: Call, request: api.SleepRequest) -> api.SleepResponse:
    with _refusals_of_the_clock():
        await _clock(call).skip_until(_end_ns(call, request))
    return api.SleepResponse()


SKIP = _rpc("UnlockTimeSkippingWithSleep", api.SleepRequest, api.SleepResponse, _skip, "duration")


def _end_ns(call: Call, request: api.SleepRequest) -> int:
    length_ns = duration_ns(request.duration)
    if length_ns < 0:
        raise InvalidArgument("The duration of a sleep cannot be negative.")
    return _clock(call).now_ns() + length_ns


@contextlib.contextmanager
def _refusals_of_the_clock() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FailedPrecondition(str(error)) from None
