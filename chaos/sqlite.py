"""One process on a SQLite file, and its faults."""

import asyncio
import functools
import re
import signal

from temporalio.client import Client

from chaos.deployment import Deployment, Fault, Strike
from chaos.disks import small_disk
from tests.rpc.waiting import eventually

_FULL_SECONDS = 2
_REFUSAL = re.compile(r"SQLite could not write: (database or disk is full|disk I/O error)")


class SqliteServer(Deployment):
    async def start(self) -> None:
        self.disk = self.cleanup.enter_context(small_disk())
        means = "a tmpfs" if self.disk.is_mounted else "a file size limit in place of a tmpfs"
        self.title = f"SQLite: one process, with {means}"
        self.url = f"sqlite:///{self.disk.directory}/chaos.db"
        self.frontend = self.add_host("sqlite", f"--db={self.url}")
        await self.frontend.start()


async def fill_disk(server: SqliteServer, strike: Strike, *, then_kill: bool) -> str:
    host = server.frontend
    client = await Client.connect(host.address)
    logged = len(host.process.output)
    await strike()
    with server.disk.full(host.process.popen.pid):
        # The log of the database is written in place, so the first refusal can take a while.
        cause = await eventually(lambda: _REFUSAL.search(host.process.output, logged))
        await asyncio.sleep(_FULL_SECONDS)
        readable = (await client.count_workflows()).count
        if then_kill:
            await host.end(signal.SIGKILL)
    if then_kill:
        await host.start()
    return f'writes failed with "{cause[1]}"; {readable} runs could still be counted'


SQLITE_FAULTS: dict[str, Fault] = {
    "fill-disk": functools.partial(fill_disk, then_kill=False),
    "fill-disk-and-kill": functools.partial(fill_disk, then_kill=True),
}
