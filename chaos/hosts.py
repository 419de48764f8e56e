"""A `tt-persist serve` process that can be killed, paused and started again on its port."""

import signal
import subprocess
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from chaos.load import Problem
from tests.rpc.waiting import eventually
from tests.server.processes import EXECUTABLE, Process
from tt_persist.testing.postgres import free_port


class DidNotStart(Exception):
    pass


class Host:
    """Each life has a log of its own in `logs`."""

    def __init__(self, name: str, logs: Path, *flags: str, listens: bool = True) -> None:
        self.name = name
        self._logs = logs
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self.members: dict[str, str] = {}
        """The addresses that it has in the roster, by role."""
        self._flags = [*flags, *([f"--port={port}"] if listens else [])]
        self._lives: list[Process] = []
        self._exits: list[Problem] = []

    @property
    def process(self) -> Process:
        return self._lives[-1]

    async def start(self) -> None:
        path = self._logs / f"{self.name}.{len(self._lives) + 1}.log"
        with path.open("w") as log:
            command = [EXECUTABLE, "serve", "--log-format=text", *self._flags]
            self._lives.append(Process(subprocess.Popen(command, stdout=log, stderr=log), path))
        try:
            await self.process.serving()
        except (AssertionError, TimeoutError):
            raise DidNotStart(f"{self.name} did not start; see {path}") from None

    def send(self, signal_number: int) -> None:
        self.process.popen.send_signal(signal_number)

    async def end(self, signal_number: int) -> None:
        status = await self.process.end(signal_number)
        if status != (-signal.SIGKILL if signal_number == signal.SIGKILL else 0):
            self._exits.append(Problem("crashed", self.name, f"it exited with status {status}"))

    def close(self) -> None:
        if self._lives:
            self.process.popen.kill()
            self.process.popen.wait()

    def problems(self) -> Iterator[Problem]:
        yield from self._exits
        if (status := self.process.popen.poll()) is not None:
            yield Problem("crashed", self.name, f"it is not running; its status is {status}")
        for number, life in enumerate(self._lives, 1):
            if count := life.output.count("Traceback (most recent call last)"):
                yield Problem("crashed", self.name, f"{count} tracebacks in its log {number}")


def watch_logs(hosts: Sequence[Host], words: str) -> Callable[[], Awaitable[None]]:
    """A function that waits until each host has logged the words once more."""
    counts = {host: host.process.output.count(words) for host in hosts}
    return lambda: eventually(
        lambda: all(host.process.output.count(words) > count for host, count in counts.items())
    )
