"""Decides whether a step that failed may still have had an effect that must be compensated."""

from datetime import datetime, timedelta
from typing import Any

from temporalio import exceptions, workflow

from tt_persist.grove.runtime import _salvage as salvage
from tt_persist.grove.runtime import _wire as wire
from tt_persist.grove.runtime._attempts import Report, State
from tt_persist.grove.runtime._scheduler import RESULT_TOO_LARGE
from tt_persist.grove.runtime._waiting import wait_until

REPORT_WAIT = timedelta(seconds=10)
"""The time after a timeout within which a live worker reports on its attempt."""

OVERDUE_WAIT = timedelta(minutes=10)
"""The maximum time that a compensation waits for a function which is running past its timeout."""


class Effect:
    """The record of the attempts of one step that has a compensation."""

    def __init__(self, output: Any, maximum_attempts: int) -> None:
        self.output = output
        self._maximum_attempts = maximum_attempts
        self._states: dict[int, State] = {}
        self._overdue_since: datetime | None = None
        self._returned = False
        self._timed_out_at: datetime | None = None
        self.result: Any = salvage.UNKNOWN

    def note_result(self, text: str | bytes) -> None:
        """Record the JSON that an attempt returned, whether or not it fits its type."""
        self._returned = True
        self.result = salvage.from_json(self.output, text)

    def note_failure(self, cause: BaseException) -> None:
        if (result := wire.misfit_result(cause)) is not None:
            self.note_result(result)
        elif isinstance(cause, exceptions.TimeoutError):
            self._timed_out_at = workflow.now()
        elif _is_result_too_large(cause):
            self._returned = True

    def note_report(self, report: Report) -> None:
        self._states[report["attempt"]] = report["state"]
        if report["state"] == "running":
            self._overdue_since = workflow.now()
        elif report["result"] is not None:
            self.note_result(report["result"])

    @property
    def is_running(self) -> bool:
        return "running" in self._states.values()

    @property
    def is_possible(self) -> bool:
        """Whether an attempt returned, or may have done its work without saying so."""
        if self._returned or not set(self._states.values()) <= {"raised"}:
            return True
        return self._timed_out_at is not None and not self._heard_of_last_attempt()

    async def settle(self) -> None:
        """Wait for overdue attempts, so that nothing is undone before it is done."""
        if self._timed_out_at and not self._heard_of_last_attempt():
            await wait_until(self._heard_of_last_attempt, self._timed_out_at + REPORT_WAIT)
        if self._overdue_since and self.is_running:
            await wait_until(lambda: not self.is_running, self._overdue_since + OVERDUE_WAIT)

    def _heard_of_last_attempt(self) -> bool:
        return self._maximum_attempts in self._states


def _is_result_too_large(cause: BaseException) -> bool:
    """Say whether the worker's SDK, or else the server, refused the result for its size."""
    return isinstance(cause, exceptions.ServerError) or (
        isinstance(cause, exceptions.ApplicationError) and cause.type == RESULT_TOO_LARGE
    )
