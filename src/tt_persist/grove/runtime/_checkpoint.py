"""The checkpoint, which carries the state of a workflow across continue-as-new.

A workflow of any SDK can continue as new into a Grove type, with JSON that its own caller wrote.
Grove therefore marks a checkpoint in the payload's metadata, which JSON cannot reach. Release 0.1.0
made no mark, so a checkpoint without one counts only if the previous run had the same type.
"""

from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Self

from temporalio import activity, workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.service import RPCError, RPCStatusCode

from tt_persist.grove.runtime import _wire as wire

MARK = "grove-checkpoint"
_FIELD = "$checkpoint"  # No field of a record can have this name.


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
        if not (continued and isinstance(data, dict) and data.keys() == {_FIELD}):
            return cls(data)
        if not isinstance(saved := data[_FIELD], dict):
            return cls(data)
        # A retry gets the argument of the run that failed, which has since undone those steps.
        return cls(saved.get("input")) if info.attempt > 1 else cls(**saved)

    @classmethod
    def unpack_as_recorded(cls, payload: RawValue) -> Self:
        """Return the state of a run begun under 0.1.0, which took a checkpoint from any input."""
        data = wire.unpack(payload, "the workflow's input")
        return cls(**data[_FIELD]) if isinstance(data, dict) and _FIELD in data else cls(data)

    def pack(self) -> RawValue:
        packed = wire.pack({_FIELD: vars(self)})
        packed.payload.metadata[MARK] = b"1"
        return packed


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


@activity.defn(name="grove.has_another_type")
async def has_another_type(run_id: str | None) -> bool:
    """Say whether that run of the calling workflow had another workflow type."""
    info = activity.info()
    assert info.workflow_id
    handle = activity.client().get_workflow_handle(info.workflow_id, run_id=run_id)
    try:
        run = await handle.describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False  # Its retention has passed. A real checkpoint must not be lost for that.
    return run.workflow_type != info.workflow_type
