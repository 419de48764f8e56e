"""The program that each child runs: a `Server` that does as its supervisor says."""

import asyncio
import ctypes
import functools
import signal
import socket
import sys
from collections.abc import Callable, Sequence

import prometheus_client

from tt_persist._grpc import SharedPort
from tt_persist._runtime.background import Background
from tt_persist._server.cli import foreground, logs
from tt_persist._server.cli.common import run
from tt_persist._server.cli.processes import messages
from tt_persist._server.cli.processes.messages import Link
from tt_persist._server.embedded import Server
from tt_persist._server.errors import StartupError
from tt_persist._server.node import Node
from tt_persist.hosts import Host
from tt_persist.metrics import REGISTRY
from tt_persist.ownership._membership import HOST_TTL_SECONDS

_PR_SET_PDEATHSIG = 1


class _SupervisedServer(Server):
    """A server on its supervisor's ports, which joins and leaves the roster with its siblings."""

    def __init__(self, number: int, link: Link, start: messages.Start) -> None:
        settings = start.settings
        tap = functools.partial(foreground.print_frame, prefix=f"[{number}] ")
        super().__init__(settings.db, tap=tap if settings.wire_log else None, **settings.arguments)
        self._link = link
        self._shared_ports = {
            name: SharedPort(
                port.number,
                socket.socket(fileno=port.descriptor),
                functools.partial(link.send, messages.Disconnected(name)),
            )
            for name, port in start.ports.items()
        }
        self._joining_hosts: asyncio.Future[Sequence[Host]] = asyncio.Future()
        self._joined_node: asyncio.Future[Node] = asyncio.Future()
        self._may_leave = asyncio.Event()
        self._work = Background()

    async def run(self) -> None:
        """Serve until a signal or the supervisor says to stop."""
        serving = asyncio.create_task(self._serve())

        def drain() -> None:
            # Ctrl-C and systemd signal the children as well as the supervisor, which tells them.
            if not serving.cancelling():
                serving.cancel()

        self._work.start(self._obey(drain))
        self._work.start(self._keep_reporting())
        try:
            with foreground.stop_signals(drain):
                signal.pthread_sigmask(signal.SIG_UNBLOCK, foreground.STOP_SIGNALS)
                await asyncio.wait([serving])
            if not serving.cancelled():
                serving.result()
        finally:
            await self._work.stop()

    async def _serve(self) -> None:
        async with self:
            foreground.tune_garbage_collector()
            self._link.send(messages.Serving(self.describe()))
            try:
                await asyncio.Event().wait()
            finally:
                await self._drain()

    async def _drain(self) -> None:
        self._link.send(messages.Draining())
        for frontend in self._joined_node.result().frontends.values():
            await frontend.stop()
        self._link.send(messages.Drained())
        await self._may_leave.wait()

    async def _join(self, node: Node) -> None:
        self._link.send(messages.Prepared(node.members))
        # With all of them in its first roster, no child takes shards only to hand them on.
        await node.deps.stores.hosts.heartbeat(await self._joining_hosts, HOST_TTL_SECONDS)
        self._joined_node.set_result(node)
        await node.start()

    async def _obey(self, drain: Callable[[], None]) -> None:
        while (message := await self._link.receive()) is not None:
            match message:
                case messages.Join(hosts) if not self._joining_hosts.cancelled():
                    self._joining_hosts.set_result(hosts)
                case messages.Forget(hosts) if self._joined_node.done():
                    self._work.start(self._joined_node.result().deps.membership.leave(hosts))
                case messages.Scrape():
                    self._link.send(messages.Scraped(list(REGISTRY.collect())))
                case messages.Drain():
                    drain()
                case messages.Leave():
                    self._may_leave.set()
        # The supervisor died before this process had asked to die with it.
        signal.raise_signal(signal.SIGKILL)

    async def _keep_reporting(self) -> None:
        while True:
            self._link.send(messages.Alive())
            await asyncio.sleep(messages.ALIVE_EVERY_SECONDS)


async def _main(number: int, link_descriptor: int) -> int:
    link = await Link.over(socket.socket(fileno=link_descriptor))
    try:
        if not isinstance(start := await link.receive(), messages.Start):
            return 1
        logs.configure_logs(start.settings.log_level, start.settings.log_format, process=number)
        prometheus_client.ProcessCollector(registry=REGISTRY)
        await _SupervisedServer(number, link, start).run()
    except StartupError as error:
        link.send(messages.Failed(str(error)))
        return 1
    finally:
        await link.close()
    return 0


if __name__ == "__main__":
    # The kernel ends this process with the supervisor, even if it hangs or is stopped by then.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    sys.exit(run(_main(*map(int, sys.argv[1:]))))
