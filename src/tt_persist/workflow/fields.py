"""Working with messages that name their fields alike."""

from typing import Any

from google.protobuf.message import Message
from temporalio.api.history.v1 import HistoryEvent


def attributes_of(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "")


def copy_set(target: Message, source: Message, *names: str) -> None:
    """Copy the message fields that are set. SDKs tell an unset field from an empty one."""
    for name in names:
        if source.HasField(name):
            getattr(target, name).CopyFrom(getattr(source, name))
