"""The checkpoint, which carries the state of a workflow across continue-as-new."""

from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Self

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from tt_persist.grove.runtime import _origin as origin
from tt_persist.grove.runtime import _wire as wire

# No field of a record can have this name.
_MARKER = "$checkpoint"


@dataclass
class Checkpoint:
    """The state of a workflow's steps. The names of these fields are a stored format."""

    input: Any
    results: dict[str, Any] = field(default_factory=dict)
    finished: list[str] = field(default_factory=list)
    """The steps, in the order in which they finished."""

    deadlines: dict[str, str] = field(default_factory=dict)
    """The end of each sleep or wait that is under way, by step."""

    inbox: dict[str, list[str]] = field(default_factory=dict)
    """The JSON of the signals that no step has taken yet, by name, oldest first."""

    fingerprint: str | None = None
    """The fingerprint of the steps that this state belongs to. Release 0.1.0 recorded none."""

    @classmethod
    def unpack(cls, payload: RawValue) -> Self:
        """Return the state that this run starts from, given its argument."""
        data = wire.unpack(payload, "the workflow's input")
        info = workflow.info()
        # A caller wrote the argument of a first run, and each cron run gets it again.
        continued = info.continued_run_id and not info.cron_schedule
        if not (continued and isinstance(data, dict) and data.keys() == {_MARKER}):
            return cls(data)
        if not isinstance(saved := data[_MARKER], dict):
            return cls(data)
        # A retry gets the argument of the run that failed, which has since undone those steps.
        return cls(saved.get("input")) if info.attempt > 1 else cls(**saved)

    @classmethod
    def unpack_as_recorded(cls, payload: RawValue) -> Self:
        """Return the state of a run begun under 0.1.0, which took a checkpoint from any input."""
        data = wire.unpack(payload, "the workflow's input")
        return cls(**data[_MARKER]) if isinstance(data, dict) and _MARKER in data else cls(data)

    @property
    def holds_only_input(self) -> bool:
        return self == type(self)(self.input)

    def pack(self) -> RawValue:
        return origin.mark(wire.pack({_MARKER: vars(self)}))


def remaining_retries() -> RetryPolicy | None:
    """Return the workflow's retry policy for the next run, where attempts count from 1 again."""
    info = workflow.info()
    if (policy := info.retry_policy) is None:
        return None
    used = info.attempt - 1
    seconds = policy.initial_interval.total_seconds()
    maximum = policy.maximum_interval or policy.initial_interval * 100
    for _ in range(used):
        seconds = min(seconds * policy.backoff_coefficient, maximum.total_seconds())
    return replace(
        policy,
        initial_interval=timedelta(seconds=seconds),
        maximum_interval=maximum,
        maximum_attempts=policy.maximum_attempts and policy.maximum_attempts - used,
    )
