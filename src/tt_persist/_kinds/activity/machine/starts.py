"""The start of a standalone activity, and what it does when its ID has been used before."""

from collections.abc import Sequence

from temporalio.api.enums.v1 import activity_pb2 as enums
from temporalio.api.errordetails.v1 import ActivityExecutionAlreadyStartedFailure
from temporalio.api.workflowservice.v1 import StartActivityExecutionRequest

from tt_persist._api.errors import AlreadyExists
from tt_persist._api.nexus import serialization_context
from tt_persist._api.times import SECOND_NS, duration_ns
from tt_persist._kinds.activity.activity_pb2 import ActivityInput, EarlierStarts
from tt_persist._kinds.activity.machine import attachments
from tt_persist._kinds.activity.machine.run import INPUT, ActivityRun
from tt_persist._kinds.base import activity_options, attempts
from tt_persist._kinds.base.entries import Collection

EARLIER_STARTS = Collection("q", "earlier_starts", EarlierStarts)
"""One entry under the empty key, by which a start that is repeated late is known."""

_REMEMBERED_STARTS = 100
_REMEMBERED_NS = 600 * SECOND_NS


def begin(
    run: ActivityRun, request: StartActivityExecutionRequest, previous: ActivityRun | None = None
) -> None:
    """Schedule a new run's first attempt. The frontend has filled in the request's defaults."""
    state, given = run.state, ActivityInput(links=request.links)
    state.status, state.request_id = enums.ACTIVITY_EXECUTION_STATUS_RUNNING, request.request_id
    if request.HasField("start_delay"):
        state.start_delay_ns = duration_ns(request.start_delay)
    due_ns = run.step.now_ns + state.start_delay_ns
    activity_options.schedule(state.activity, request, due_ns)
    if state.start_delay_ns:
        attempts.postpone(state.activity, due_ns)
    else:
        run.intents.append(run.dispatch_intent())
    if request.HasField("search_attributes"):
        state.search_attributes.CopyFrom(request.search_attributes)
    if context := serialization_context.read(request):
        state.nexus_context = serialization_context.checked(context)
    for name in ("input", "header", "user_metadata"):
        if request.HasField(name):
            getattr(given, name).CopyFrom(getattr(request, name))
    INPUT.of(run).put("", given)
    if previous is not None:
        _inherit_starts(run, previous)
    run.visibility_changed = True


def _inherit_starts(run: ActivityRun, previous: ActivityRun) -> None:
    """Remember the latest requests that were answered with the ID's earlier runs."""
    starts, closed_at_ns = list(_earlier_starts(previous)), previous.state.closed_at_ns
    starts += (
        EarlierStarts.Start(request_id=each, run_id=previous.run_id, closed_at_ns=closed_at_ns)
        for each in (*attachments.request_ids(previous), previous.state.request_id)
    )
    since_ns = run.step.now_ns - _REMEMBERED_NS
    if recent := [start for start in starts if start.closed_at_ns > since_ns]:
        EARLIER_STARTS.of(run).put("", EarlierStarts(starts=recent[-_REMEMBERED_STARTS:]))


def _earlier_starts(run: ActivityRun) -> Sequence[EarlierStarts.Start]:
    return (EARLIER_STARTS.of(run).get("") or EarlierStarts()).starts


def use_existing(current: ActivityRun, request: StartActivityExecutionRequest) -> str:
    """Return the ID of the run that answers a start, or "" if a new run may.

    Raises `AlreadyExists` if the start's policies allow neither.
    """
    request_id = request.request_id
    if request_id == current.state.request_id or attachments.has_request_id(current, request_id):
        return current.run_id
    for start in _earlier_starts(current):
        if start.request_id == request_id:
            return start.run_id
    if current.is_open:
        if request.id_conflict_policy == enums.ACTIVITY_ID_CONFLICT_POLICY_USE_EXISTING:
            attachments.attach(current, request)
            return current.run_id
    elif _may_reuse(current, request.id_reuse_policy):
        return ""
    holder = ActivityExecutionAlreadyStartedFailure(
        start_request_id=current.state.request_id, run_id=current.run_id
    )
    raise AlreadyExists("activity execution already started", holder)


def _may_reuse(closed: ActivityRun, policy: enums.ActivityIdReusePolicy.ValueType) -> bool:
    if policy == enums.ACTIVITY_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY:
        return closed.state.status != enums.ACTIVITY_EXECUTION_STATUS_COMPLETED
    return policy != enums.ACTIVITY_ID_REUSE_POLICY_REJECT_DUPLICATE
