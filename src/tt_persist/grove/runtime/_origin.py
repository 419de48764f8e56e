"""Tells a checkpoint that Grove wrote from one that another workflow passed on as its input.

A workflow of any SDK can continue as new into a Grove type, with JSON that its own caller wrote.
Grove therefore marks a checkpoint in the payload's metadata, which JSON cannot reach. Release 0.1.0
made no mark, so a checkpoint without one counts only if the previous run had the same type.
"""

from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

_MARK = "grove-checkpoint"
_ATTEMPT_TIMEOUT = timedelta(seconds=10)


def mark(checkpoint: RawValue) -> RawValue:
    checkpoint.payload.metadata[_MARK] = b"1"
    return checkpoint


def is_marked(argument: RawValue) -> bool:
    return _MARK in argument.payload.metadata


def ask_about_previous_run() -> workflow.ActivityHandle[bool]:
    """Start a local activity that says whether this run continues one of another workflow type."""
    return workflow.start_local_activity(
        has_another_type, workflow.info().continued_run_id, start_to_close_timeout=_ATTEMPT_TIMEOUT
    )


@activity.defn(name="grove.has_another_type")
async def has_another_type(run_id: str | None) -> bool:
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
