"""The activities: everything that takes real time, depends on chance or talks to the outside."""

import asyncio
import random
from collections.abc import Callable
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from orders import MAX_ATTEMPTS, Order, Tone

WORK_SECONDS = 1.0

# Whether the baker drops the dough, given the attempt's number.
DROPS: dict[str, Callable[[int], bool]] = {
    "random": lambda attempt: random.random() < 1 / 3,
    "once": lambda attempt: attempt == 1,
    "always": lambda attempt: True,
}


async def report(text: str, tone: Tone = "info") -> None:
    """Signal a line to the order's log, which is workflow state and so survives any crash."""
    info = activity.info()
    # A quality check, `quality-check-<order ID>`, writes to the log of its order.
    order_id = str(info.workflow_id).removeprefix("quality-check-")
    order = activity.client().get_workflow_handle(order_id)
    try:
        await order.signal("report", args=[tone, text], rpc_timeout=timedelta(seconds=2))
    except RPCError as error:
        activity.logger.info("Carrying on without a log line: %s", error)


async def begin(text: str, tone: Tone = "info") -> None:
    attempt = activity.info().attempt
    if attempt > 1:
        text, tone = f"[retry {attempt}/{MAX_ATTEMPTS}] {text}", "retry"
    await report(text, tone)


async def work(text: str, tone: Tone = "info") -> None:
    await begin(text, tone)
    await asyncio.sleep(WORK_SECONDS)


class Kitchen:
    def __init__(self, drops: Callable[[int], bool]) -> None:
        self._drops = drops

    async def _risk_a_drop(self) -> None:
        if self._drops(activity.info().attempt):
            await report("The baker dropped the dough!", "retry")
            raise ApplicationError(
                "the baker dropped the dough", category=ApplicationErrorCategory.BENIGN
            )

    @activity.defn
    async def prepare_dough(self, order: Order) -> None:
        await work(f"Kneading a {order.size} dough")

    @activity.defn
    async def add_sauce(self, order: Order) -> None:
        await work("Ladling the tomato sauce")
        await self._risk_a_drop()

    @activity.defn
    async def add_toppings(self, order: Order) -> None:
        await work(f"Scattering {', '.join(['mozzarella', *order.toppings])}")

    @activity.defn
    async def bake_in_oven(self, order: Order) -> None:
        (percent,) = activity.info().heartbeat_details or (0,)
        if percent:
            await begin(f"Picking up the bake at {percent}%, from the last heartbeat")
        else:
            await begin("Sliding it into the oven")
            await self._risk_a_drop()
        while percent < 100:
            await asyncio.sleep(WORK_SECONDS)
            percent += 25
            activity.heartbeat(percent)
            await report(f"Baking... {percent}%")

    @activity.defn
    async def inspect_pizza(self, order: Order) -> None:
        await work(f"Checking the crust, in {activity.info().workflow_id}")

    @activity.defn
    async def package_pizza(self, order: Order) -> None:
        await work("Slicing and boxing")

    @activity.defn
    async def deliver_pizza(self, order: Order) -> None:
        await work(f"On the scooter to {order.customer}")

    @activity.defn
    async def refund_order(self, order: Order) -> None:
        await work(f"Refunding {order.customer}", "undo")

    @activity.defn
    async def release_ingredients(self, order: Order) -> None:
        await work("Releasing the ingredients", "undo")
