"""The requests to cancel Nexus operations that a History host has under way."""

import asyncio
import contextlib
from collections.abc import Iterator

from tt_persist._cluster.dependencies import Dependencies
from tt_persist.execution import WorkflowKey

_WAIT_SECONDS = 1.0


class CancelsUnderWay:
    """The cancellations whose answers are to be recorded before the completions that they cause.

    A handler's workflow can end, and call back, sooner than its worker's answer arrives. Either
    order is valid, but the other would leave the history without `CancelRequestCompleted`.
    """

    def __init__(self, deps: Dependencies) -> None:
        self._recorded: dict[tuple[WorkflowKey, int], asyncio.Event] = {}
        """By workflow and Scheduled event ID: after a reset, a token names an earlier run."""

    @contextlib.contextmanager
    def sending(self, key: WorkflowKey, scheduled_event_id: int) -> Iterator[None]:
        recorded = self._recorded[key, scheduled_event_id] = asyncio.Event()
        try:
            yield
        finally:
            self._recorded.pop((key, scheduled_event_id), None)
            recorded.set()

    async def wait_for(self, key: WorkflowKey, scheduled_event_id: int) -> None:
        """Wait only briefly, since a handler may not answer until its completion is taken."""
        if (recorded := self._recorded.get((key, scheduled_event_id))) is not None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(recorded.wait(), _WAIT_SECONDS)
