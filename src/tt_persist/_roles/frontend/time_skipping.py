"""Temporal's TestService, through which the SDKs' test environments skip time."""

import contextlib
from collections.abc import Iterator

from google.protobuf.empty_pb2 import Empty
from temporalio.api.testservice import v1 as api
from temporalio.api.testservice.v1 import service_pb2

from tt_persist._api.errors import FailedPrecondition, InvalidArgument
from tt_persist._api.times import duration_ns, set_ns, timestamp_ns
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission, Scope
from tt_persist._runtime.clock import SkippingClock

TEST_SERVICE = service_pb2.DESCRIPTOR.services_by_name["TestService"]


class TimeSkippingHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        assert isinstance(deps.clock, SkippingClock)
        self._clock = deps.clock

    @route("GetCurrentTime", Permission.NONE, service=TEST_SERVICE, scope=Scope.CLUSTER)
    async def current_time(self, request: Empty) -> api.GetCurrentTimeResponse:
        response = api.GetCurrentTimeResponse()
        set_ns(response.time, self._clock.now_ns())
        return response

    @route("LockTimeSkipping", Permission.ADMIN, service=TEST_SERVICE, scope=Scope.CLUSTER)
    async def lock(self, request: api.LockTimeSkippingRequest) -> api.LockTimeSkippingResponse:
        self._clock.lock()
        return api.LockTimeSkippingResponse()

    @route("UnlockTimeSkipping", Permission.ADMIN, service=TEST_SERVICE, scope=Scope.CLUSTER)
    async def unlock(
        self, request: api.UnlockTimeSkippingRequest
    ) -> api.UnlockTimeSkippingResponse:
        with _refusals_of_the_clock():
            self._clock.unlock()
        return api.UnlockTimeSkippingResponse()

    @route("Sleep", Permission.ADMIN, service=TEST_SERVICE, scope=Scope.CLUSTER, long_poll=True)
    async def sleep(self, request: api.SleepRequest) -> api.SleepResponse:
        with _refusals_of_the_clock():
            await self._clock.sleep_until(self._end_ns(request))
        return api.SleepResponse()

    @route(
        "SleepUntil", Permission.ADMIN, service=TEST_SERVICE, scope=Scope.CLUSTER, long_poll=True
    )
    async def sleep_until(self, request: api.SleepUntilRequest) -> api.SleepResponse:
        with _refusals_of_the_clock():
            await self._clock.sleep_until(timestamp_ns(request.timestamp))
        return api.SleepResponse()

    @route(
        "UnlockTimeSkippingWithSleep",
        Permission.ADMIN,
        service=TEST_SERVICE,
        scope=Scope.CLUSTER,
        long_poll=True,
    )
    async def skip(self, request: api.SleepRequest) -> api.SleepResponse:
        with _refusals_of_the_clock():
            await self._clock.skip_until(self._end_ns(request))
        return api.SleepResponse()

    def _end_ns(self, request: api.SleepRequest) -> int:
        length_ns = duration_ns(request.duration)
        if length_ns < 0:
            raise InvalidArgument("The duration of a sleep cannot be negative.")
        return self._clock.now_ns() + length_ns


@contextlib.contextmanager
def _refusals_of_the_clock() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FailedPrecondition(str(error)) from None
