"""The RPCs that create, change, describe and list schedules."""

from typing import Any

from temporalio.api.enums.v1 import WorkflowIdReusePolicy
from temporalio.api.schedule.v1 import ScheduleAction, SchedulePatch
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import check_search_attributes
from tt_persist._kinds.base import search
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, serves
from tt_persist._kinds.schedule.machine import actions, changes, describe
from tt_persist._kinds.schedule.machine.describe import PAUSED_ATTRIBUTE
from tt_persist._kinds.schedule.machine.overlap import workflow_id_at
from tt_persist._kinds.schedule.machine.schedule_spec import canonicalise
from tt_persist._kinds.workflow.api import starts
from tt_persist.execution.records import Kind


def _within(message: str, *names: str) -> str:
    return " ".join(f"{message}.{name}" for name in names)


_ALLOW_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
_ACTION = (*actions.START_FIELDS, "workflow_id", "workflow_id_reuse_policy", "cron_schedule")
_SCHEDULE = f"""schedule.spec schedule.policies schedule.state memo search_attributes
{_within("schedule.action.start_workflow", *_ACTION)}"""
_PATCH = ("trigger_immediately", "backfill_request", "pause", "unpause")
_HARMLESS = "identity"  # Temporal shows no identity for a change to a schedule either.
_TIME_SKIPPING = "time skipping for one schedule"


def _check_id(call: Call, request: Any) -> None:
    checks.check_required(request.schedule_id, "ScheduleId", call.limits)


def _check_create(call: Call, request: api.CreateScheduleRequest) -> None:
    _check_id(call, request)
    checks.check_required(request.request_id, "RequestId", call.limits)
    _prepare_schedule(call, request)
    _check_patch(request.initial_patch)


CREATE = Rpc(
    api.CreateScheduleRequest,
    api.CreateScheduleResponse,
    permission=Permission.WRITER,
    read=f"schedule_id request_id {_SCHEDULE} {_within('initial_patch', *_PATCH)}",
    harmless=_HARMLESS,
    refused={"initial_patch.time_skipping_config": _TIME_SKIPPING},
    allow_empty=True,
    routing_key="schedule_id",
    check=_check_create,
)


def _check_update(call: Call, request: api.UpdateScheduleRequest) -> None:
    _check_id(call, request)
    checks.check_length(request.request_id, "RequestId", call.limits)
    _prepare_schedule(call, request)


UPDATE = Rpc(
    api.UpdateScheduleRequest,
    api.UpdateScheduleResponse,
    permission=Permission.WRITER,
    read=f"schedule_id request_id conflict_token {_SCHEDULE}",
    harmless=_HARMLESS,
    routing_key="schedule_id",
    check=_check_update,
    transition=changes.update,
)


def _check_patch_request(call: Call, request: api.PatchScheduleRequest) -> None:
    _check_id(call, request)
    checks.check_length(request.request_id, "RequestId", call.limits)
    checks.check_present(request, "patch", "Patch")
    _check_patch(request.patch)


PATCH = Rpc(
    api.PatchScheduleRequest,
    api.PatchScheduleResponse,
    permission=Permission.WRITER,
    read=f"schedule_id request_id {_within('patch', *_PATCH)}",
    harmless=_HARMLESS,
    refused={"patch.time_skipping_config": _TIME_SKIPPING},
    allow_empty=True,
    routing_key="schedule_id",
    check=_check_patch_request,
)

DELETE = Rpc(
    api.DeleteScheduleRequest,
    api.DeleteScheduleResponse,
    permission=Permission.WRITER,
    read="schedule_id",
    harmless=_HARMLESS,
    routing_key="schedule_id",
    check=_check_id,
    transition=changes.delete,
)

DESCRIBE = Rpc(
    api.DescribeScheduleRequest,
    api.DescribeScheduleResponse,
    permission=Permission.READER,
    read="schedule_id",
    routing_key="schedule_id",
    check=_check_id,
    transition=describe.describe,
)


def _check_range(call: Call, request: api.ListScheduleMatchingTimesRequest) -> None:
    _check_id(call, request)
    checks.check_present(request, "start_time", "StartTime")
    checks.check_present(request, "end_time", "EndTime")


LIST_MATCHING_TIMES = Rpc(
    api.ListScheduleMatchingTimesRequest,
    api.ListScheduleMatchingTimesResponse,
    permission=Permission.READER,
    read="schedule_id start_time end_time",
    routing_key="schedule_id",
    check=_check_range,
    transition=describe.matching_times,
)


@serves(Permission.READER, read="query maximum_page_size next_page_token")
async def list_page(call: Call, request: api.ListSchedulesRequest) -> api.ListSchedulesResponse:
    query = search.parse(request.query, call.namespace, Kind.SCHEDULE)
    page = await search.read(call.deps, query, request.maximum_page_size, request.next_page_token)
    response = api.ListSchedulesResponse(next_page_token=page.next_token)
    for record in page.records:
        response.schedules.add().MergeFromString(record.details)
    return response


@serves(Permission.READER, read="query")
async def count(call: Call, request: api.CountSchedulesRequest) -> api.CountSchedulesResponse:
    query = search.parse(request.query, call.namespace, Kind.SCHEDULE)
    return await search.count(call.deps, query, api.CountSchedulesResponse)


def _prepare_schedule(
    call: Call, request: api.CreateScheduleRequest | api.UpdateScheduleRequest
) -> None:
    schedule, limits = request.schedule, call.limits
    if schedule.ByteSize() + request.memo.ByteSize() > limits.payload_bytes:
        raise InvalidArgument(checks.PAYLOAD_TOO_LARGE)
    canonicalise(schedule.spec)
    _prepare_action(call, schedule.action)
    checks.check_enum(schedule.policies, "overlap_policy")
    _check_notes(schedule.state.notes)
    check_search_attributes(request.search_attributes, call.namespace, limits)
    if PAUSED_ATTRIBUTE in request.search_attributes.indexed_fields:
        raise InvalidArgument(f"{PAUSED_ATTRIBUTE} is set by the schedule itself.")


def _prepare_action(call: Call, action: ScheduleAction) -> None:
    checks.check_present(action, "start_workflow", "The schedule's action")
    workflow = action.start_workflow
    if workflow.cron_schedule:
        raise InvalidArgument("Scheduled workflow must not contain CronSchedule")
    if workflow.workflow_id_reuse_policy not in (0, _ALLOW_DUPLICATE):
        raise InvalidArgument("Scheduled workflow must not contain WorkflowIDReusePolicy")
    start = actions.plain_start(workflow)
    start.workflow_id = workflow_id_at(workflow.workflow_id, 0)
    starts.START_WORKFLOW.validate(call, start)
    workflow.task_queue.kind = start.task_queue.kind


def _check_patch(patch: SchedulePatch) -> None:
    _check_notes(patch.pause)
    _check_notes(patch.unpause)
    for each in (patch.trigger_immediately, *patch.backfill_request):
        checks.check_enum(each, "overlap_policy")


def _check_notes(notes: str) -> None:
    if len(notes.encode()) > actions.MAX_NOTES_BYTES:
        raise InvalidArgument("Schedule notes exceeds limit.")
