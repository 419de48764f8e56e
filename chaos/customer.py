"""One client's way through one order. It never repeats a call that was acknowledged."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from temporalio.client import (
    Client,
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from chaos.workflows import TASK_TIMEOUT, Order, Receipt, expected_receipt

TASK_QUEUE = "orders"
_CALL_TIMEOUT = timedelta(seconds=10)
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    # The SDK's own codes for its timeout, and for a connection that broke.
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)
# Queries and updates are refused while a workflow task is on its third attempt or a later one.
_NOT_READY = "Workflow Task in failed state"

_Answer = TypeVar("_Answer")


class Broken(Exception):
    """A promise was not kept. `kind` is lost or wrong."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


class Customer:
    def __init__(self, client: Client, number: int) -> None:
        self._client = client
        self.number = number
        self.handle = client.get_workflow_handle_for(Order.run, f"order-{number}")
        self.step = "start"
        self.last_error = ""
        self.calls = Counter[str]()
        self.receipt: Receipt | None = None

    @property
    def in_flight(self) -> bool:
        """Whether the workflow is known to have started, and cannot have ended."""
        return self.step not in ("start", "close", "result")

    async def order(self) -> None:
        """Raises `Broken`."""
        handle, number, timeout = self.handle, self.number, _CALL_TIMEOUT
        await self._persist("start", self._start)
        await self._persist(
            "note", lambda: handle.signal(Order.note, f"note-{number}", rpc_timeout=timeout)
        )
        total = await self._persist(
            "pay", lambda: handle.execute_update(Order.pay, number, id="pay", rpc_timeout=timeout)
        )
        _expect("the update's answer", total, number)
        paid = await self._persist("query", lambda: handle.query(Order.paid, rpc_timeout=timeout))
        _expect("the query's answer", paid, [number])
        await self._persist("close", self._close)
        receipt = await self._persist("result", handle.result)
        # The SDK's own retries share a request ID, and count once. Ours are new signals.
        notes = min(max(len(receipt.notes), 1), self.calls["note"])
        _expect("the result", receipt, expected_receipt(number, notes))
        self.receipt = receipt

    async def confirm(self) -> None:
        """Raises `Broken` unless the server still has the result that it gave."""
        _expect(
            "the stored result", await self._persist("result", self.handle.result), self.receipt
        )

    async def _start(self) -> None:
        try:
            await self._client.start_workflow(
                Order.run,
                self.number,
                id=self.handle.id,
                task_queue=TASK_QUEUE,
                task_timeout=TASK_TIMEOUT,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                rpc_timeout=_CALL_TIMEOUT,
            )
        except WorkflowAlreadyStartedError:
            if self.calls["start"] == 1:
                raise Broken("wrong", "the only start was refused as a duplicate") from None

    async def _close(self) -> None:
        try:
            await self.handle.signal(Order.close, rpc_timeout=_CALL_TIMEOUT)
        except RPCError as error:
            # An earlier try may have ended the workflow. If it is gone, `result` finds that out.
            if error.status != RPCStatusCode.NOT_FOUND:
                raise

    async def _persist(self, step: str, call: Callable[[], Awaitable[_Answer]]) -> _Answer:
        self.step = step
        while True:
            self.calls[step] += 1
            try:
                return await call()
            except WorkflowUpdateRPCTimeoutOrCancelledError:
                # The SDK turns the task's cancellation into this error too.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                self.last_error = "the update timed out"
            except RPCError as error:
                self.last_error = f"{error.status.name}: {error.message}"
                if error.status not in _PASSING and _NOT_READY not in error.message:
                    kind = "lost" if error.status == RPCStatusCode.NOT_FOUND else "wrong"
                    raise Broken(kind, f"{step} was answered {self.last_error}") from None
            except (
                WorkflowFailureError,
                WorkflowQueryFailedError,
                WorkflowUpdateFailedError,
            ) as error:
                raise Broken("wrong", f"{step} failed: {error.__cause__ or error}") from None
            await asyncio.sleep(0.2)


def _expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Broken("wrong", f"{what} is {found}, and should be {expected}")
