"""What a workflow carries with it when it continues as new."""

from dataclasses import dataclass, field
from typing import Any, Self

from temporalio.common import RawValue

from tt_persist.grove.runtime import wire

# No field of a record can have this name, so no input is mistaken for a checkpoint.
_MARKER = "$checkpoint"


@dataclass
class Checkpoint:
    """The names of these fields are a stored format."""

    input: Any
    results: dict[str, Any] = field(default_factory=dict)
    finished: list[str] = field(default_factory=list)
    """The steps, in the order in which they finished."""

    deadlines: dict[str, str] = field(default_factory=dict)
    """When each sleep or wait that is under way ends, by step."""

    inbox: dict[str, list[str]] = field(default_factory=dict)
    """The JSON of the signals that no step has taken yet, by name, oldest first."""

    @classmethod
    def unpack(cls, payload: RawValue) -> Self:
        data = wire.unpack(payload, "the workflow's input")
        return cls(**data[_MARKER]) if isinstance(data, dict) and _MARKER in data else cls(data)

    def pack(self) -> RawValue:
        return wire.pack({_MARKER: vars(self)})
