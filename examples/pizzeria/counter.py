"""The front of the shop: places orders, passes on requests, and remembers the last answers.

A query needs both the server and a worker, so the page is served from those last answers while
either is down. Nothing here has to survive: a new process finds the orders by listing workflows.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
)
from temporalio.common import QueryRejectCondition
from temporalio.service import RPCError, RPCStatusCode

from orders import TASK_QUEUE, BadInput, Order, Status
from workflows import TASK_TIMEOUT, PizzaOrder

MAX_ACTIVE_ORDERS = 50
FINISHED_ORDERS_SHOWN = 10
REFRESH_SECONDS = 0.4
DISCOVERY_SECONDS = 5
RPC_TIMEOUT = timedelta(seconds=8)


class OrderPaused(Exception):
    """An operator has paused the order's workflow, which answers no query until it is unpaused."""


class Counter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._statuses: dict[str, Status] = {}
        self._followers: dict[str, asyncio.Task[None]] = {}

    def orders(self) -> list[Status]:
        """The last known statuses, newest first."""
        return sorted(self._statuses.values(), key=lambda status: -status.placed_at)

    def handle(self, order_id: str) -> WorkflowHandle[PizzaOrder, Status]:
        return self._client.get_workflow_handle_for(PizzaOrder.run, order_id)

    async def place(self, order: Order) -> Status:
        if len(self._followers) >= MAX_ACTIVE_ORDERS:
            raise BadInput(f"The kitchen is full: {MAX_ACTIVE_ORDERS} orders are under way.")
        status = Status(f"pizza-{secrets.token_hex(4)}", order, time.time())
        await self._client.start_workflow(
            PizzaOrder.run,
            order,
            id=status.id,
            task_queue=TASK_QUEUE,
            task_timeout=TASK_TIMEOUT,
            rpc_timeout=RPC_TIMEOUT,
        )
        self._statuses[status.id] = status
        self._follow(status.id)
        return status

    async def status(self, order_id: str) -> Status:
        handle = self.handle(order_id)
        query = PizzaOrder.get_order_status
        try:
            return await handle.query(
                query, reject_condition=QueryRejectCondition.NOT_OPEN, rpc_timeout=RPC_TIMEOUT
            )
        except WorkflowQueryRejectedError as rejection:
            if rejection.status == WorkflowExecutionStatus.PAUSED:
                raise OrderPaused from None
            status = await handle.query(query, rpc_timeout=RPC_TIMEOUT)
            if not status.finished:  # Terminated from outside, so it had no last word.
                status.state = "failed"
            return status

    async def discover(self) -> None:
        """Keep looking for orders that an earlier process, or another client, has placed."""
        await self._follow_listed("CloseTime IS NOT NULL", FINISHED_ORDERS_SHOWN)
        while True:
            await self._follow_listed("CloseTime IS NULL", MAX_ACTIVE_ORDERS)
            await asyncio.sleep(DISCOVERY_SECONDS)

    async def _follow_listed(self, condition: str, limit: int) -> None:
        query = f"WorkflowType = 'PizzaOrder' AND {condition}"
        with suppress(RPCError):
            async for run in self._client.list_workflows(query, limit=limit):
                self._follow(run.id)

    def _follow(self, order_id: str) -> None:
        if order_id not in self._followers:
            self._followers[order_id] = asyncio.create_task(self._refresh(order_id))

    async def _refresh(self, order_id: str) -> None:
        while order_id not in self._statuses or not self._statuses[order_id].finished:
            try:
                self._statuses[order_id] = await self.status(order_id)
            except (RPCError, WorkflowQueryFailedError, OrderPaused) as error:
                if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                    self._statuses.pop(order_id, None)  # Deleted from outside.
                    break
            await asyncio.sleep(REFRESH_SECONDS)
        del self._followers[order_id]
        finished = [s for s in self.orders() if s.finished and s.id not in self._followers]
        for status in finished[FINISHED_ORDERS_SHOWN:]:
            del self._statuses[status.id]
