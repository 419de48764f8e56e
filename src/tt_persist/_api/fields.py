"""What the server does with each field of a message that a client sends."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tt_persist._api.checks import unsupported
from tt_persist._api.newer_fields import newer_fields

_Refused = tuple[str, bool]
"""A field that is refused or holds one that is: its name, and whether `HasField` takes it."""


def is_repeated(field: FieldDescriptor) -> bool:
    """Say whether a field is repeated. Protobuf 5 lacks `is_repeated`, and 7 lacks `label`."""
    return isinstance(field.default_value, list)


def fields_set_in(message: Message) -> Sequence[tuple[FieldDescriptor, Any]]:
    """Return the fields that are set, with those that are newer than the installed SDK."""
    present = message.ListFields()
    return [*present, *newer_fields(message).ListFields()] if UnknownFieldSet(message) else present


class Fields:
    """Sorts the fields of a message into those that are read, harmless and refused.

    `read` and `harmless` are names separated by spaces. A field is harmless if ignoring it loses
    nothing that its sender could notice. `refused` maps a name to the feature that it asks for.
    A dotted name, such as `options.build_id`, sorts the fields of a nested message one by one.
    A test fails on any field that the installed SDK defines and that is not named here.
    With `allow_empty`, a refused message that is present but empty is taken to ask for nothing.
    """

    def __init__(
        self,
        read: str = "",
        harmless: str = "",
        refused: Mapping[str, str] | None = None,
        *,
        allow_empty: bool = False,
    ) -> None:
        self.read, self.harmless, self.refused = read.split(), harmless.split(), refused or {}
        self._allow_empty = allow_empty
        self._refused_by_type: dict[tuple[type[Message], str], list[_Refused]] = {}

    def check(self, message: Message, prefix: str = "") -> None:
        """Raise `InvalidArgument` if the message, found at `prefix`, sets a refused field."""
        for holder in (message, newer_fields(message)) if UnknownFieldSet(message) else (message,):
            key = type(holder), prefix
            if (refused := self._refused_by_type.get(key)) is None:
                refused = self._refused_by_type[key] = self._refused_in(*key)
            for name, has_presence in refused:
                if holder.HasField(name) if has_presence else getattr(holder, name):
                    self._check_value(getattr(holder, name), prefix + name)

    def _refused_in(self, message_type: type[Message], prefix: str) -> list[_Refused]:
        return [
            (field.name, field.has_presence)
            for field in message_type.DESCRIPTOR.fields
            if any(f"{path}.".startswith(f"{prefix}{field.name}.") for path in self.refused)
        ]

    def _check_value(self, value: Any, path: str) -> None:
        if path not in self.refused:
            for nested in (value,) if isinstance(value, Message) else value:
                self.check(nested, f"{path}.")
        elif not (self._allow_empty and _is_empty_message(value)):
            raise unsupported(self.refused[path], path)


def _is_empty_message(value: object) -> bool:
    return isinstance(value, Message) and not value.ByteSize()
