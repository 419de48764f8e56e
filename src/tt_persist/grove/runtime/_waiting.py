"""Ways for workflow code to wait."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from temporalio import workflow


async def wait_until(condition: Callable[[], bool], deadline: datetime | None) -> bool:
    """Wait for the condition, and say whether it held before the deadline."""
    timeout = None if deadline is None else deadline - workflow.now()
    if timeout is not None and timeout <= timedelta(0):
        return False
    try:
        await workflow.wait_condition(condition, timeout=timeout)
    except TimeoutError:
        return False
    return True


async def despite_cancellation(condition: Callable[[], bool]) -> None:
    """Wait for the condition even if the workflow is cancelled."""
    while True:
        with suppress(asyncio.CancelledError):
            return await workflow.wait_condition(condition)


async def let_others_run() -> None:
    """Wait until every other task has run as far as it can in this workflow task."""
    # The SDK checks conditions only once no task can run.
    await despite_cancellation(lambda: True)
