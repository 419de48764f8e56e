"""The RPCs that create, change, describe and list schedules."""

from typing import Any

from temporalio.api.enums.v1 import WorkflowIdReusePolicy
from temporalio.api.schedule.v1 import ScheduleAction, SchedulePatch
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.fields import Fields
from tt_persist._api.search_attributes import check_search_attributes
from tt_persist._kinds.base import listing
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.schedule.machine import changes, describe
from tt_persist._kinds.schedule.machine.actions import (
    MAX_NOTES_BYTES,
    START_FIELDS,
    plain_start,
)
from tt_persist._kinds.schedule.machine.describe import PAUSED_ATTRIBUTE
from tt_persist._kinds.schedule.machine.overlap import workflow_id_at
from tt_persist._kinds.schedule.machine.spec import canonicalise
from tt_persist._kinds.workflow.api import starts
from tt_persist.execution.records import Kind

_ALLOW_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
_SCHEDULE = """schedule.spec schedule.policies schedule.state memo search_attributes """ + " ".join(
    f"schedule.action.start_workflow.{name}"
    for name in (*START_FIELDS, "workflow_id", "workflow_id_reuse_policy", "cron_schedule")
)
_PATCH = ("trigger_immediately", "backfill_request", "pause", "unpause")
# Temporal shows no identity for a change to a schedule either.
_HARMLESS = "identity"


def _patch_fields(patch: str, others: str) -> Fields:
    read = " ".join(f"{patch}.{name}" for name in _PATCH)
    refused = {f"{patch}.time_skipping_config": "time skipping for one schedule"}
    return Fields(read=f"{read} {others}", harmless=_HARMLESS, refused=refused)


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
    fields=_patch_fields("initial_patch", f"schedule_id request_id {_SCHEDULE}"),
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
    fields=Fields(read=f"schedule_id request_id conflict_token {_SCHEDULE}", harmless=_HARMLESS),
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
    fields=_patch_fields("patch", "schedule_id request_id"),
    routing_key="schedule_id",
    check=_check_patch_request,
)

DELETE = Rpc(
    api.DeleteScheduleRequest,
    api.DeleteScheduleResponse,
    permission=Permission.WRITER,
    fields=Fields(read="schedule_id", harmless=_HARMLESS),
    routing_key="schedule_id",
    check=_check_id,
    transition=changes.delete,
)

DESCRIBE = Rpc(
    api.DescribeScheduleRequest,
    api.DescribeScheduleResponse,
    permission=Permission.READER,
    fields=Fields(read="schedule_id"),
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
    fields=Fields(read="schedule_id start_time end_time"),
    routing_key="schedule_id",
    check=_check_range,
    transition=describe.matching_times,
)


async def _list(call: Call, request: api.ListSchedulesRequest) -> api.ListSchedulesResponse:
    query = listing.parse(request.query, call.namespace, Kind.SCHEDULE)
    page = await listing.read(call.deps, query, request.maximum_page_size, request.next_page_token)
    response = api.ListSchedulesResponse(next_page_token=page.next_token)
    for record in page.records:
        response.schedules.add().MergeFromString(record.details)
    return response


LIST = Rpc(
    api.ListSchedulesRequest,
    api.ListSchedulesResponse,
    permission=Permission.READER,
    fields=Fields(read="query maximum_page_size next_page_token"),
    serve=_list,
)


async def _count(call: Call, request: api.CountSchedulesRequest) -> api.CountSchedulesResponse:
    response = api.CountSchedulesResponse()
    query = listing.parse(request.query, call.namespace, Kind.SCHEDULE)
    await listing.count_into(response, call.deps, query)
    return response


COUNT = Rpc(
    api.CountSchedulesRequest,
    api.CountSchedulesResponse,
    permission=Permission.READER,
    fields=Fields(read="query"),
    serve=_count,
)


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
    start = plain_start(workflow)
    start.workflow_id = workflow_id_at(workflow.workflow_id, 0)
    starts.START_WORKFLOW.validate(call, start)
    workflow.task_queue.kind = start.task_queue.kind


def _check_patch(patch: SchedulePatch) -> None:
    _check_notes(patch.pause)
    _check_notes(patch.unpause)
    for each in (patch.trigger_immediately, *patch.backfill_request):
        checks.check_enum(each, "overlap_policy")


def _check_notes(notes: str) -> None:
    if len(notes.encode()) > MAX_NOTES_BYTES:
        raise InvalidArgument("Schedule notes exceeds limit.")
