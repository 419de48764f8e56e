"""Commands and messages for a worker played by hand, as dictionaries of protobuf fields."""

import json

from google.protobuf.any_pb2 import Any
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.update import v1 as updates


def duration(seconds):
    whole = int(seconds)
    return {"seconds": whole, "nanos": round((seconds - whole) * 1e9)}


HOUR = duration(3600)
MINUTE = duration(60)
SECOND = duration(1)
MOMENT = duration(0.02)
OWN_QUEUE = "stands for the task queue of the workflow"


def payload(value, **fields):
    """Return a message, since protobuf 5 takes no dictionary as a value in a map."""
    if value is None:
        return Payload(metadata={"encoding": b"binary/null"}, **fields)
    return Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(value).encode(), **fields)


def payloads(*values):
    return {"payloads": [payload(value) for value in values]}


def blob(kibibytes):
    return payloads("x" * (kibibytes * 1024))


def values(message):
    return [json.loads(item.data) for item in message.payloads]


def failure(message="broken", **info):
    return {"message": message, "application_failure_info": {"type": "Broken"} | info}


def sticky_queue(name):
    return {"name": f"{name}/sticky", "kind": "TASK_QUEUE_KIND_STICKY", "normal_name": name}


def _command(kind, **fields):
    present = {name: value for name, value in fields.items() if value is not None}
    return {"command_type": f"COMMAND_TYPE_{kind.upper()}", f"{kind}_command_attributes": present}


def activity(activity_id="a", **fields):
    defaults = {
        "activity_type": {"name": "Act"},
        "task_queue": {"name": OWN_QUEUE},
        "start_to_close_timeout": MINUTE,
    }
    return _command("schedule_activity_task", activity_id=activity_id, **defaults | fields)


def cancel_activity(scheduled_event_id):
    return _command("request_cancel_activity_task", scheduled_event_id=scheduled_event_id)


def timer(timer_id="t", after=HOUR):
    return _command("start_timer", timer_id=timer_id, start_to_fire_timeout=after)


def cancel_timer(timer_id="t"):
    return _command("cancel_timer", timer_id=timer_id)


def marker(name="m", value=None, **fields):
    return _command(
        "record_marker", marker_name=name, details={"d": Payloads(**value or {})}, **fields
    )


def complete(result=None):
    return _command("complete_workflow_execution", result=result)


def fail(why=failure()):  # noqa: B008
    return _command("fail_workflow_execution", failure=why)


def cancel(details=None):
    return _command("cancel_workflow_execution", details=details)


def continue_as_new(**fields):
    return _command("continue_as_new_workflow_execution", **fields)


def child(workflow_id, **fields):
    defaults = {
        "workflow_type": {"name": "Child"},
        "task_queue": {"name": workflow_id or "unnamed"},
        "workflow_task_timeout": MINUTE,
    }
    return _command("start_child_workflow_execution", workflow_id=workflow_id, **defaults | fields)


def signal_external(workflow_id, run_id="", **fields):
    defaults = {"execution": {"workflow_id": workflow_id, "run_id": run_id}, "signal_name": "s"}
    return _command("signal_external_workflow_execution", **defaults | fields)


def cancel_external(workflow_id, **fields):
    return _command("request_cancel_external_workflow_execution", workflow_id=workflow_id, **fields)


def upsert_attributes(**attributes):
    fields = {name: payload(value) for name, value in attributes.items()}
    return _command(
        "upsert_workflow_search_attributes", search_attributes={"indexed_fields": fields}
    )


def upsert_memo(**memo):
    fields = {name: payload(value) for name, value in memo.items()}
    return _command("modify_workflow_properties", upserted_memo={"fields": fields})


def place(message):
    return _command("protocol_message", message_id=message["id"])


def _message(update_id, kind, body):
    packed = Any()
    packed.Pack(body)
    return {"id": f"{update_id}/{kind}", "protocol_instance_id": update_id, "body": packed}


def accept(request):
    body = updates.Acceptance(
        accepted_request_message_id=request.id,
        accepted_request_sequencing_event_id=request.event_id,
        accepted_request=updates.Request.FromString(request.body.value),
    )
    return _message(request.protocol_instance_id, "accept", body)


def accept_admitted(request, event_id):
    """For an update that reached the worker in an event, not a message."""
    update_id = request.meta.update_id
    body = updates.Acceptance(
        accepted_request_message_id=update_id, accepted_request_sequencing_event_id=event_id
    )
    return _message(update_id, "accept", body)


def reject_admitted(request, event_id):
    update_id = request.meta.update_id
    body = updates.Rejection(
        rejected_request_message_id=update_id,
        rejected_request_sequencing_event_id=event_id,
        failure=failure("rejected"),
    )
    return _message(update_id, "reject", body)


def reject(request, why=None):
    body = updates.Rejection(
        rejected_request_message_id=request.id,
        rejected_request_sequencing_event_id=request.event_id,
        rejected_request=updates.Request.FromString(request.body.value),
        failure=why or failure("rejected"),
    )
    return _message(request.protocol_instance_id, "reject", body)


def respond(update_id="u", value="done", failure=None):
    outcome = {"failure": failure} if failure else {"success": payloads(value)}
    body = updates.Response(meta={"update_id": update_id}, outcome=outcome)
    return _message(update_id, "respond", body)
