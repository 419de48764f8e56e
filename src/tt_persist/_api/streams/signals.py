"""How stream and channel commands and events travel in the signals that stock SDKs know.

A command is a signal to `ADDRESS`, with its JSON as the signal's name, since a payload codec
may make the arguments unreadable. A delivery is a signal from `ADDRESS` with no run ID, which
no client or workflow can send.
"""

import json

from google.protobuf import json_format
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.streams.stream_pb2 import StreamEvent

RESERVED_PREFIX = "tt-persist:"
ADDRESS = f"{RESERVED_PREFIX}streams"


def refuse_reserved(signal_name: str) -> None:
    if signal_name.startswith(RESERVED_PREFIX):
        raise InvalidArgument(f"Signal names that start with {RESERVED_PREFIX} are reserved.")


def slice_signal(stream_name_or_id: str) -> str:
    return f"{RESERVED_PREFIX}stream:{stream_name_or_id}"


def notification_signal(channel: str, *, linked: bool) -> str:
    return f"{RESERVED_PREFIX}{'linked-channel' if linked else 'channel'}:{channel}"


def as_json(message: Message) -> str:
    """Serialise equal messages to the same text, since some SDKs compare signal names on replay."""
    fields = json_format.MessageToDict(message)
    return json.dumps(fields, separators=(",", ":"), sort_keys=True, ensure_ascii=False)


def as_payload(event: StreamEvent) -> Payload:
    return Payload(metadata={"encoding": b"json/plain"}, data=as_json(event).encode())


def is_delivery(event: HistoryEvent) -> bool:
    sender = event.workflow_execution_signaled_event_attributes.external_workflow_execution
    return sender.workflow_id == ADDRESS and not sender.run_id


def stream_event_of(event: HistoryEvent) -> StreamEvent | None:
    """Return what a command did or a workflow task received, if the event records either."""
    sent = event.signal_external_workflow_execution_initiated_event_attributes
    if sent.workflow_execution.workflow_id == ADDRESS:
        payload = sent.input.payloads[0]
    elif is_delivery(event):
        payload = event.workflow_execution_signaled_event_attributes.input.payloads[0]
    else:
        return None
    return json_format.Parse(payload.data, StreamEvent(), ignore_unknown_fields=True)
