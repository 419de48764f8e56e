"""A child, as its supervisor sees it."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from prometheus_client import Metric

from tt_persist._server.cli.foreground import STOP_SIGNALS
from tt_persist._server.cli.processes import messages
from tt_persist._server.cli.processes.dealer import Dealer
from tt_persist._server.cli.processes.messages import Link, Settings, Stage
from tt_persist._server.errors import StartupError
from tt_persist.hosts import Host

_UNRESPONSIVE_SECONDS = 3.0


class Child:
    """One run of a child process. Its replacement is a new `Child` with the same number."""

    def __init__(
        self,
        number: int,
        process: subprocess.Popen[bytes],
        link: Link,
        dealers: Mapping[str, Dealer],
    ) -> None:
        self.number, self.process, self.link = number, process, link
        self._hands = {name: dealer.hands[number] for name, dealer in dealers.items()}
        self.stage = Stage.STARTING
        self.hosts: Sequence[Host] = ()
        self.banner_rows: Mapping[str, str] = {}
        self.failure = ""
        self.silent_seconds = 0.0
        self._metrics: Sequence[Metric] = ()
        self._scraped = asyncio.Event()

    @classmethod
    async def spawn(cls, number: int, settings: Settings, dealers: Mapping[str, Dealer]) -> Self:
        ports = {
            name: messages.InheritedPort(dealer.port, dealer.hands[number].childs_end.fileno())
            for name, dealer in dealers.items()
        }
        queues = [port.descriptor for port in ports.values()]
        for dealer in dealers.values():
            dealer.hands[number].open_connections = 0
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                process = _spawn(number, theirs.fileno(), queues)
        except OSError as error:
            raise StartupError(f"cannot start process {number}: {error.strerror}") from error
        link = await Link.over(ours)
        link.send(messages.Start(settings, ports))
        return cls(number, process, link, dealers)

    @property
    def has_served(self) -> bool:
        return bool(self.banner_rows)

    @property
    def is_responsive(self) -> bool:
        return self.silent_seconds < _UNRESPONSIVE_SECONDS

    @property
    def ending(self) -> str:
        """How the process ended, in words."""
        status = self.process.returncode
        return f"exit status {status}" if status >= 0 else f"signal {-status}"

    async def follow(self, on_change: Callable[[], None]) -> None:
        """Take in the child's messages until it has ended."""
        while (message := await self.link.receive()) is not None:
            before = self.stage, self.is_responsive
            self.silent_seconds = 0.0
            self._note(message)
            if (self.stage, self.is_responsive) != before:
                on_change()
        self.stage = Stage.LEAVING
        on_change()
        await self.link.close()
        await asyncio.to_thread(self.process.wait)

    async def scrape(self) -> Sequence[Metric]:
        self._scraped.clear()
        self.link.send(messages.Scrape())
        await self._scraped.wait()
        return self._metrics

    def _note(self, message: object) -> None:
        match message:
            case messages.Prepared(hosts):
                self.stage, self.hosts = Stage.PREPARED, hosts
            case messages.Serving(rows):
                self.stage, self.banner_rows = Stage.SERVING, rows
            case messages.Draining():
                self.stage = Stage.DRAINING
            case messages.Drained():
                self.stage = Stage.DRAINED
            case messages.Failed(cause):
                self.failure = cause
            case messages.Disconnected(port_name):
                self._hands[port_name].open_connections -= 1
            case messages.Scraped(metrics):
                self._metrics = metrics
                self._scraped.set()


def _spawn(number: int, link: int, queues: Sequence[int]) -> subprocess.Popen[bytes]:
    """Start a new interpreter, which inherits these descriptors and finds the same modules."""
    command = [sys.executable, "-P", "-m", f"{__package__}.child", str(number), str(link)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # The child inherits the mask, so a signal waits until it has loaded and can handle it.
    mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        # The event loop's own way to start a process would fork this one, threads and all.
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[link, *queues]
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask_before)
