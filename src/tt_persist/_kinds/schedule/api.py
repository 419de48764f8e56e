"""Creating, changing, describing and listing schedules."""

from temporalio.api.enums.v1 import WorkflowIdReusePolicy
from temporalio.api.schedule.v1 import ScheduleAction, SchedulePatch
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import check_search_attributes
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base import listing
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist._kinds.schedule import calls as methods
from tt_persist._kinds.schedule.machine.actions import LONGEST_NOTES_BYTES, plain_start
from tt_persist._kinds.schedule.machine.describe import PAUSED_ATTRIBUTE
from tt_persist._kinds.schedule.machine.overlap import workflow_id_at
from tt_persist._kinds.schedule.machine.spec import canonicalise
from tt_persist._kinds.workflow.api.starts import prepare_start
from tt_persist.execution.records import Kind
from tt_persist.namespaces import Namespace

_ALLOW_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE


class ScheduleHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._deps = deps
        self._call = deps.history.call

    @route("CreateSchedule", Permission.WRITER)
    async def create(
        self, namespace: Namespace, request: api.CreateScheduleRequest
    ) -> api.CreateScheduleResponse:
        target = self._target(namespace, request.schedule_id)
        checks.check_required(request.request_id, "RequestId", self._deps.limits)
        self._prepare(namespace, request)
        _check_patch(request.initial_patch)
        return await self._call(methods.CREATE, target, request)

    @route("UpdateSchedule", Permission.WRITER)
    async def update(
        self, namespace: Namespace, request: api.UpdateScheduleRequest
    ) -> api.UpdateScheduleResponse:
        target = self._target(namespace, request.schedule_id)
        checks.check_length(request.request_id, "RequestId", self._deps.limits)
        self._prepare(namespace, request)
        return await self._call(methods.UPDATE, target, request)

    @route("PatchSchedule", Permission.WRITER)
    async def patch(
        self, namespace: Namespace, request: api.PatchScheduleRequest
    ) -> api.PatchScheduleResponse:
        target = self._target(namespace, request.schedule_id)
        checks.check_length(request.request_id, "RequestId", self._deps.limits)
        checks.check_present(request, "patch", "Patch")
        _check_patch(request.patch)
        return await self._call(methods.PATCH, target, request)

    @route("DeleteSchedule", Permission.WRITER)
    async def delete(
        self, namespace: Namespace, request: api.DeleteScheduleRequest
    ) -> api.DeleteScheduleResponse:
        target = self._target(namespace, request.schedule_id)
        return await self._call(methods.DELETE, target, request)

    @route("DescribeSchedule", Permission.READER)
    async def describe(
        self, namespace: Namespace, request: api.DescribeScheduleRequest
    ) -> api.DescribeScheduleResponse:
        target = self._target(namespace, request.schedule_id)
        return await self._call(methods.DESCRIBE, target, request)

    @route("ListScheduleMatchingTimes", Permission.READER)
    async def list_matching_times(
        self, namespace: Namespace, request: api.ListScheduleMatchingTimesRequest
    ) -> api.ListScheduleMatchingTimesResponse:
        target = self._target(namespace, request.schedule_id)
        checks.check_present(request, "start_time", "StartTime")
        checks.check_present(request, "end_time", "EndTime")
        return await self._call(methods.LIST_MATCHING_TIMES, target, request)

    @route("ListSchedules", Permission.READER)
    async def list_schedules(
        self, namespace: Namespace, request: api.ListSchedulesRequest
    ) -> api.ListSchedulesResponse:
        query = listing.parse(request.query, namespace, Kind.SCHEDULE)
        page = await listing.read(
            self._deps, query, request.maximum_page_size, request.next_page_token
        )
        response = api.ListSchedulesResponse(next_page_token=page.next_token)
        for record in page.records:
            response.schedules.add().MergeFromString(record.details)
        return response

    @route("CountSchedules", Permission.READER)
    async def count_schedules(
        self, namespace: Namespace, request: api.CountSchedulesRequest
    ) -> api.CountSchedulesResponse:
        response = api.CountSchedulesResponse()
        query = listing.parse(request.query, namespace, Kind.SCHEDULE)
        await listing.count_into(response, self._deps, query)
        return response

    def _target(self, namespace: Namespace, schedule_id: str) -> Target:
        checks.check_required(schedule_id, "ScheduleId", self._deps.limits)
        return Target(namespace.id, schedule_id)

    def _prepare(
        self, namespace: Namespace, request: api.CreateScheduleRequest | api.UpdateScheduleRequest
    ) -> None:
        schedule, limits = request.schedule, self._deps.limits
        if schedule.ByteSize() + request.memo.ByteSize() > limits.payload_bytes:
            raise InvalidArgument(checks.PAYLOAD_TOO_LARGE)
        canonicalise(schedule.spec)
        self._prepare_action(namespace, schedule.action)
        checks.check_enum(schedule.policies, "overlap_policy")
        _check_notes(schedule.state.notes)
        check_search_attributes(request.search_attributes, namespace, limits)
        if PAUSED_ATTRIBUTE in request.search_attributes.indexed_fields:
            raise InvalidArgument(f"{PAUSED_ATTRIBUTE} is set by the schedule itself.")

    def _prepare_action(self, namespace: Namespace, action: ScheduleAction) -> None:
        checks.check_present(action, "start_workflow", "The schedule's action")
        workflow = action.start_workflow
        if workflow.cron_schedule:
            raise InvalidArgument("Scheduled workflow must not contain CronSchedule")
        if workflow.workflow_id_reuse_policy not in (0, _ALLOW_DUPLICATE):
            raise InvalidArgument("Scheduled workflow must not contain WorkflowIDReusePolicy")
        start = plain_start(workflow)
        start.workflow_id = workflow_id_at(workflow.workflow_id, 0)
        prepare_start(start, namespace, self._deps)
        workflow.task_queue.kind = start.task_queue.kind


def _check_patch(patch: SchedulePatch) -> None:
    _check_notes(patch.pause)
    _check_notes(patch.unpause)
    for each in (patch.trigger_immediately, *patch.backfill_request):
        checks.check_enum(each, "overlap_policy")
    if patch.time_skipping_config.ByteSize():
        raise checks.unsupported("time skipping for one schedule", "time_skipping_config")


def _check_notes(notes: str) -> None:
    if len(notes.encode()) > LONGEST_NOTES_BYTES:
        raise InvalidArgument("Schedule notes exceeds limit.")
