"""The RPCs with which operators pause, unpause, reset and change pending activities."""

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import duration_ns
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.workflow.calls_pb2 import ControlActivitiesRequest
from tt_persist._kinds.workflow.components.activities import control


def _check_choice(call: Call, request: control.ControlRequest) -> None:
    checks.check_length(request.identity, "Identity", call.limits)
    by = request.WhichOneof("activity")
    # The third choice, every activity, is a flag that may be sent as false.
    if by is None or getattr(request, by) is False:
        raise InvalidArgument("Either Activity.Id or Activity.Type should be set on request.")


def _check_pause(call: Call, request: api.PauseActivityRequest) -> None:
    _check_choice(call, request)
    checks.check_length(request.reason, "Reason", call.limits)


def _check_retry(
    call: Call, request: api.UnpauseActivityRequest | api.ResetActivityRequest
) -> None:
    _check_choice(call, request)
    if duration_ns(request.jitter) < 0:
        raise InvalidArgument("Jitter cannot be negative.")


def _check_update(call: Call, request: api.UpdateActivityOptionsRequest) -> None:
    _check_choice(call, request)
    if request.restore_original:
        if request.update_mask.paths:
            raise InvalidArgument("Both UpdateMask and RestoreOriginal are provided")
    elif not request.HasField("activity_options"):
        raise InvalidArgument("ActivityOptions are not provided")
    elif not request.HasField("update_mask"):
        raise InvalidArgument("UpdateMask is not provided")


def check_for_batch(call: Call, request: ControlActivitiesRequest) -> None:
    """Refuse what a batch would ask of each workflow, if no workflow could accept it."""
    chosen = getattr(request, request.WhichOneof("control") or "")
    by = chosen.WhichOneof("activity")
    if by is None or not getattr(chosen, by):
        raise InvalidArgument("Either the activity type must be set, or match_all must be true.")
    checks.check_length(chosen.type, "ActivityType", call.limits)
    if request.HasField("update_options"):
        _check_update(call, chosen)
        if chosen.restore_original and chosen.activity_options.ByteSize():
            raise InvalidArgument("Both ActivityOptions and RestoreOriginal are provided")
        for path in chosen.update_mask.paths:
            control.checked_path(path, chosen.activity_options)
    else:
        _check_retry(call, chosen)


PAUSE_ACTIVITY = Rpc(
    api.PauseActivityRequest,
    api.PauseActivityResponse,
    permission=Permission.WRITER,
    read="id type identity reason request_id",
    execution="execution",
    check=_check_pause,
    transition=control.pause,
)

# The other three leave no event or record in which to name their caller, so `identity` is harmless.
UNPAUSE_ACTIVITY = Rpc(
    api.UnpauseActivityRequest,
    api.UnpauseActivityResponse,
    permission=Permission.WRITER,
    read="id type unpause_all reset_attempts reset_heartbeat jitter",
    harmless="identity",
    execution="execution",
    check=_check_retry,
    transition=control.unpause,
)
RESET_ACTIVITY = Rpc(
    api.ResetActivityRequest,
    api.ResetActivityResponse,
    permission=Permission.WRITER,
    read="id type match_all reset_heartbeat keep_paused jitter restore_original_options",
    harmless="identity",
    execution="execution",
    check=_check_retry,
    transition=control.reset,
)
UPDATE_ACTIVITY_OPTIONS = Rpc(
    api.UpdateActivityOptionsRequest,
    api.UpdateActivityOptionsResponse,
    permission=Permission.WRITER,
    # An option counts only if the mask names it, and a mask that names an unbuilt one fails.
    read="id type match_all activity_options update_mask restore_original",
    harmless="identity",
    execution="execution",
    check=_check_update,
    transition=control.update_options,
)
