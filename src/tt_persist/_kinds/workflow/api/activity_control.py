"""Operators' calls on a workflow's pending activities."""

from typing import Any

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import duration_ns
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist.namespaces import Namespace


class ActivityControlHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._history = deps.history
        self._limits = deps.limits

    @route("PauseActivity", Permission.WRITER)
    async def pause(
        self, namespace: Namespace, request: api.PauseActivityRequest
    ) -> api.PauseActivityResponse:
        target = self._target(namespace, request)
        checks.check_length(request.reason, "Reason", self._limits)
        return await self._history.call(history.PAUSE_ACTIVITY, target, request)

    @route("UnpauseActivity", Permission.WRITER)
    async def unpause(
        self, namespace: Namespace, request: api.UnpauseActivityRequest
    ) -> api.UnpauseActivityResponse:
        target = self._target(namespace, request)
        _check_jitter(request)
        return await self._history.call(history.UNPAUSE_ACTIVITY, target, request)

    @route("ResetActivity", Permission.WRITER)
    async def reset(
        self, namespace: Namespace, request: api.ResetActivityRequest
    ) -> api.ResetActivityResponse:
        target = self._target(namespace, request)
        _check_jitter(request)
        return await self._history.call(history.RESET_ACTIVITY, target, request)

    @route("UpdateActivityOptions", Permission.WRITER)
    async def update_options(
        self, namespace: Namespace, request: api.UpdateActivityOptionsRequest
    ) -> api.UpdateActivityOptionsResponse:
        target = self._target(namespace, request)
        if request.restore_original:
            if request.update_mask.paths:
                raise InvalidArgument("Both UpdateMask and RestoreOriginal are provided")
        elif not request.HasField("activity_options"):
            raise InvalidArgument("ActivityOptions are not provided")
        elif not request.HasField("update_mask"):
            raise InvalidArgument("UpdateMask is not provided")
        return await self._history.call(history.UPDATE_ACTIVITY_OPTIONS, target, request)

    def _target(self, namespace: Namespace, request: Any) -> Target:
        workflow_id = checks.check_execution(request, "execution", self._limits)
        checks.check_length(request.identity, "Identity", self._limits)
        by = request.WhichOneof("activity")
        # The third choice, every activity, is a flag that may be sent as false.
        if by is None or getattr(request, by) is False:
            raise InvalidArgument("Either Activity.Id or Activity.Type should be set on request.")
        return Target(namespace.id, workflow_id)


def _check_jitter(request: api.UnpauseActivityRequest | api.ResetActivityRequest) -> None:
    if duration_ns(request.jitter) < 0:
        raise InvalidArgument("Jitter cannot be negative.")
