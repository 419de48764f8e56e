"""Machines that run the engine, and the requests that pass between them."""

import asyncio
from functools import partial

from simulation.engine.payroll import Payroll
from simulation.loop import Process, settle
from simulation.machines import RESTART_SECONDS, Machine, Site
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.ownership import WrongOwner, join

_ANSWER_SECONDS = 1.0


class EngineMachine(Machine):
    """A machine whose process stays inside `join` until it is told to leave."""

    def receive(self, answer: asyncio.Future[None], caller: Process, *request: object) -> None:
        async def carry_out() -> None:
            verb, *arguments = request
            try:
                outcome = await getattr(self._payroll, verb)(*arguments)
            except (WrongOwner, OutcomeUnknown, StoreUnavailable) as error:
                outcome = error.with_traceback(None)
            if world.random.random() >= world.rates.lost_message:
                loop.run_in(caller, world.latency_seconds(), settle, answer, outcome)

        world, loop = self._world, self._loop
        if self._serving:
            self._spawn(carry_out)

    async def _start(self) -> None:
        stores = self._site.database.connect(self.process)
        self._told_to_leave, self._living = asyncio.Event(), asyncio.current_task()
        try:
            async with (
                asyncio.TaskGroup() as group,
                join(stores, engine="payroll", address=self.name) as owner,
            ):
                self._payroll = Payroll(self._world, owner, partial(ask, self._site))
                group.create_task(self._payroll.serve())
                self._serving = True
                await self._told_to_leave.wait()
        except* (StoreUnavailable, OutcomeUnknown):
            assert not self._serving, "only joining may fail"
            self.crash(RESTART_SECONDS)

    async def _hand_over(self) -> None:
        self._told_to_leave.set()
        await self._living


async def ask(site: Site, *request: object) -> None:
    """Send a request to any host, and follow it to the owner. It may be lost, late or doubled."""
    world, loop = site.world, site.world.loop
    roll, machine = world.random.random, world.random.choice(site.machines)
    async with asyncio.timeout(_ANSWER_SECONDS):
        while True:
            answer = loop.create_future()
            copies = (roll() >= world.rates.lost_message) + (roll() < world.rates.doubled_call)
            for _ in range(copies):
                is_late = roll() < world.rates.late_message
                seconds = world.hold_up_seconds() if is_late else world.latency_seconds()
                loop.run_in(loop.outside, seconds, machine.receive, answer, loop.process, *request)
            try:
                return await answer
            except WrongOwner as wrong:
                machine = next((m for m in site.machines if m.name == wrong.owner), machine)
