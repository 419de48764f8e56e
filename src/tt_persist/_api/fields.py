"""What the server does with each field of a message that a client sends."""

from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tt_persist._api.checks import unsupported
from tt_persist._api.newer_fields import newer_fields

_MessageT = TypeVar("_MessageT", bound=Message)
_Suspect = tuple[str, bool]
"""A field that is refused or holds one that is: its name, and whether `HasField` takes it."""


def is_repeated(field: FieldDescriptor) -> bool:
    """Say whether a field is repeated. Protobuf 5 lacks `is_repeated`, and 7 lacks `label`."""
    return isinstance(field.default_value, list)


def convert(message: Message, to: type[_MessageT]) -> _MessageT:
    """Copy into a message of another type the fields that it has under the same names."""
    names = to.DESCRIPTOR.fields_by_name
    return to(**{field.name: value for field, value in message.ListFields() if field.name in names})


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
        self._suspects: dict[tuple[type[Message], str], list[_Suspect]] = {}

    def check(self, message: Message) -> None:
        """Raise `InvalidArgument` if the message sets a field that is refused."""
        if path := self.find_refused(message):
            raise unsupported(self.refused[path], path)

    def find_refused(self, message: Message, prefix: str = "") -> str | None:
        """Return the name of a refused field that is set, in a message that is nested at `prefix`.

        The field may be newer than the installed SDK.
        """
        for holder in (message, newer_fields(message)) if UnknownFieldSet(message) else (message,):
            key = type(holder), prefix
            if (suspects := self._suspects.get(key)) is None:
                suspects = self._suspects[key] = self._suspects_in(*key)
            for name, has_presence in suspects:
                is_set = holder.HasField(name) if has_presence else getattr(holder, name)
                if is_set and (path := self._find_in(getattr(holder, name), prefix + name)):
                    return path
        return None

    def _suspects_in(self, message_type: type[Message], prefix: str) -> list[_Suspect]:
        return [
            (field.name, field.has_presence)
            for field in message_type.DESCRIPTOR.fields
            if any(f"{path}.".startswith(f"{prefix}{field.name}.") for path in self.refused)
        ]

    def _find_in(self, value: Any, path: str) -> str | None:
        if path in self.refused:
            return None if self._allow_empty and _is_empty_message(value) else path
        for nested in (value,) if isinstance(value, Message) else value:
            if found := self.find_refused(nested, f"{path}."):
                return found
        return None


def _is_empty_message(value: object) -> bool:
    return isinstance(value, Message) and not value.ByteSize()
