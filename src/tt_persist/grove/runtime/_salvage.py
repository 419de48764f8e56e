"""Recovers the usable part of a result that does not fit its type, or that never came.

A compensation often needs one field of its step's result, or none. It runs on the part that is
known, and fails if it reads any other.
"""

from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError
from typing_extensions import is_typeddict

from tt_persist.grove.runtime import _wire as wire

# No field of a record can have this name.
_UNKNOWN_JSON = {"$unknown": True}


class _Unknown:
    """A value that fits no type and refuses to be read. `None` could pass for a real value."""

    def _refuse(self, *others: object) -> NoReturn:
        raise ApplicationError("it reads a result that is not known", non_retryable=True)

    __getitem__ = __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse


UNKNOWN: Any = _Unknown()


class Guarded(dict[str, Any]):
    """A dict that refuses to give out `UNKNOWN`, which cannot itself refuse an `is None` test."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if value is UNKNOWN and workflow.patched("grove-unknown"):
            raise ApplicationError(f"it reads '{name}', which is not known", non_retryable=True)
        return value


def salvage(hint: Any, value: object, unknown: object = UNKNOWN) -> Any:
    """Convert `value` to the type `hint`, with `unknown` for each part that does not fit."""
    if isinstance(value, dict) and value.keys() == _UNKNOWN_JSON.keys():
        return unknown
    # A function may have returned a dataclass or a model in place of a dict.
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if is_typeddict(hint) and fields is not None:
        hints = hint.__annotations__.items()
        return Guarded({name: salvage(each, fields.get(name), unknown) for name, each in hints})
    try:
        return wire.conform(hint, value, "the result")
    except wire.TypeMismatch:
        return unknown


def to_json(hint: Any, value: object) -> str:
    """Return the text from which `from_json` gives `salvage(hint, value)`."""
    return wire.pack(salvage(hint, value, _UNKNOWN_JSON)).payload.data.decode() or "null"


def from_json(hint: Any, text: str | bytes) -> Any:
    try:
        return salvage(hint, wire.parse_json(text, "the result"))
    except wire.TypeMismatch:
        return UNKNOWN
