"""The supervisor, which starts the children together, replaces them, and stops them together."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping

import click

from tt_persist._runtime.background import Background
from tt_persist._runtime.backoff import Backoff
from tt_persist._server.cli.processes import messages
from tt_persist._server.cli.processes.dealer import Dealer
from tt_persist._server.cli.processes.handle import Child
from tt_persist._server.cli.processes.messages import Settings, Stage
from tt_persist._server.errors import StartupError

logger = logging.getLogger(__name__)

SILENCE_LIMIT_SECONDS = 30.0
_LOAD_LIMIT_SECONDS = 300.0
"""The silence allowed at first, when many interpreters may be loading on few cores."""
STOP_LIMIT_SECONDS = 25.0
"""The time to stop. It is less than the 30 s that Kubernetes gives the whole command."""
_RESTART = Backoff(first_seconds=0.1, max_seconds=30.0)
_STABLE_SECONDS = 60.0
"""How long a child must last for its death to count as a first one again."""


class Supervisor:
    """A group of children, numbered from 1, that is kept at its size until it is stopped."""

    def __init__(self, count: int, settings: Settings, dealers: Mapping[str, Dealer]) -> None:
        self._settings, self._dealers = settings, dealers
        self.children: dict[int, Child] = {}
        self.restarts = dict.fromkeys(range(1, count + 1), 0)
        self.all_serving = asyncio.Event()
        self._stopping = asyncio.Event()
        self._failure: Exception | None = None

    async def run(self) -> None:
        """Keep the children running until cancelled, or until one cannot start. Then stop them."""
        keepers, watchdog = Background(), Background()
        for number in self.restarts:
            keepers.start(self._keep(number))
        watchdog.start(self._watch())
        try:
            await self._stopping.wait()
        finally:
            await self._stop(keepers)
            await watchdog.stop()
            if self._failure is not None:
                raise self._failure

    async def _stop(self, keepers: Background) -> None:
        self._stopping.set()
        for dealer in self._dealers.values():
            await dealer.stop_listening()
        for child in self.children.values():
            child.link.send(messages.Drain())
        try:
            await asyncio.wait_for(keepers.join(), STOP_LIMIT_SECONDS)
        except TimeoutError:
            for child in self.children.values():
                extra = {"child": child.number, "limit_seconds": STOP_LIMIT_SECONDS}
                logger.error("A process has not stopped in time, and is killed", extra=extra)
                child.process.kill()
            await keepers.join()

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._stopping.set()

    async def _keep(self, number: int) -> None:
        """Run the child of this number, again and again."""
        deaths = 0
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                cause = await self._run_child(number)
            except StartupError as error:
                # While others serve, the cause may be an outage of the database that they outlast.
                if not (self.all_serving.is_set() and self.children_at(Stage.SERVING)):
                    self._fail(error)
                cause = str(error)
            if self._stopping.is_set():
                return
            deaths = 1 if time.monotonic() - began > _STABLE_SECONDS else deaths + 1
            pause_seconds = _RESTART.seconds_after(deaths)
            extra = {"child": number, "cause": cause, "pause_seconds": pause_seconds}
            logger.warning("A process has ended, and will be restarted", extra=extra)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause_seconds)
            self.restarts[number] += 1

    async def _run_child(self, number: int) -> str:
        """Run a child, and return how it ended. Raises `StartupError` if it could not start."""
        child = self.children[number] = await Child.spawn(number, self._settings, self._dealers)
        if self._stopping.is_set():
            child.link.send(messages.Drain())
        await child.follow(self._advance)
        del self.children[number]
        status = child.process.returncode
        if status and child.hosts:
            for sibling in self.children.values():
                sibling.link.send(messages.Forget(child.hosts))
        if self._stopping.is_set():
            # One that was still starting may have failed to, which no longer matters.
            if status < 0 or (status and child.has_served):
                self._fail(click.ClickException(f"process {number} stopped with {child.ending}"))
        elif not self.all_serving.is_set() or (status > 0 and not child.has_served):
            unexplained = f"process {number} ended during start-up, with {child.ending}"
            raise StartupError(child.failure or unexplained)
        return child.ending

    def children_at(self, *stages: Stage) -> list[Child]:
        return [child for child in self.children.values() if child.stage in stages]

    def _advance(self) -> None:
        """Act on a change in some child's stage or responsiveness."""
        # The first children join together. A replacement waits for nobody.
        prepared, serving = self.children_at(Stage.PREPARED), self.children_at(Stage.SERVING)
        if self.all_serving.is_set() or len(prepared) == len(self.restarts):
            hosts = [host for child in prepared for host in child.hosts]
            for child in prepared:
                child.stage = Stage.JOINING
                child.link.send(messages.Join(hosts))
        if len(serving) == len(self.restarts):
            self.all_serving.set()

        if self.all_serving.is_set():
            for dealer in self._dealers.values():
                dealer.deal_to({child.number for child in serving if child.is_responsive})

        # A child's last calls need its siblings' shards, so when all stop, none leaves early.
        is_busy = any(
            child.is_responsive for child in self.children_at(Stage.SERVING, Stage.DRAINING)
        )
        if not (self._stopping.is_set() and is_busy):
            for child in self.children_at(Stage.DRAINED):
                child.stage = Stage.LEAVING
                child.link.send(messages.Leave())

    async def _watch(self) -> None:
        """Kill children that hang. It counts rounds, so that Ctrl-Z does not pass for a hang."""
        while True:
            await asyncio.sleep(messages.ALIVE_EVERY_SECONDS)
            for child in self.children.values():
                child.silent_seconds += messages.ALIVE_EVERY_SECONDS
                is_loading = child.stage is Stage.STARTING
                limit_seconds = _LOAD_LIMIT_SECONDS if is_loading else SILENCE_LIMIT_SECONDS
                if child.silent_seconds > limit_seconds:
                    logger.error("A process hangs, and is killed", extra={"child": child.number})
                    child.process.kill()
            self._advance()
