"""Works out whether a step that failed may still have had an effect, and what its result was.

A compensation often needs one field of its step's result, or none. It runs on the part that is
known, and fails if it reads any other.
"""

from datetime import datetime, timedelta
from typing import Any, NoReturn

from temporalio import exceptions, workflow
from temporalio.exceptions import ApplicationError
from typing_extensions import is_typeddict

from tt_persist.grove.runtime import _wire as wire
from tt_persist.grove.runtime._attempts import Report, State
from tt_persist.grove.runtime._waiting import wait_until

REPORT_WAIT = timedelta(seconds=10)
"""The time after a timeout within which a live worker reports on its attempt."""

OVERDUE_WAIT = timedelta(minutes=10)
"""The maximum time that a compensation waits for a function which is running past its timeout."""

RESULT_TOO_LARGE = "PayloadsTooLarge"
"""The SDK's error for a result over the server's limit. Another attempt would give the same."""

_UNKNOWN_JSON = {"$unknown": True}  # No field of a record can have this name.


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
        # A run that has already acted on such a read must replay as it ran.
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


def salvage_json(hint: Any, value: object) -> str:
    """Return the salvaged value as JSON, which `salvage` turns back into the same value."""
    return wire.pack(salvage(hint, value, _UNKNOWN_JSON)).payload.data.decode() or "null"


class Effect:
    """The record of the attempts of one step that has a compensation."""

    def __init__(self, output: Any, maximum_attempts: int) -> None:
        self.output = output
        self._maximum_attempts = maximum_attempts
        self._states: dict[int, State] = {}
        self._overdue_since: datetime | None = None
        self._returned = False
        self._timed_out_at: datetime | None = None
        self.result: Any = UNKNOWN

    def note_result(self, text: str | bytes) -> None:
        """Record the JSON that an attempt returned, whether or not it fits its type."""
        self._returned = True
        try:
            self.result = salvage(self.output, wire.parse_json(text, "the result"))
        except wire.TypeMismatch:
            self.result = UNKNOWN

    def note_failure(self, cause: BaseException) -> None:
        if (result := wire.misfit_result(cause)) is not None:
            self.note_result(result)
        elif isinstance(cause, exceptions.TimeoutError):
            self._timed_out_at = workflow.now()
        elif isinstance(cause, ApplicationError):
            self._returned |= cause.type == RESULT_TOO_LARGE
        elif isinstance(cause, exceptions.ServerError):
            self._returned = True  # The server, not the SDK, refused the result for its size.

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
