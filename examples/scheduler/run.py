"""Run the scheduler as two processes, freeze and kill each, and wait for all the jobs."""

import argparse
import asyncio
import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tt_persist import open_stores

from scheduler import ask

JOBS_PER_FAULT = 50
PATIENCE_SECONDS = 60


class Host:
    """A process of the scheduler, which keeps its port when it is started again."""

    def __init__(self, name, url, log):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        self.name, self.address, self._log = name, f"127.0.0.1:{port}", log
        self._command = [sys.executable, Path(__file__).with_name("scheduler.py"), url, str(port)]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stderr=self._log)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Demonstration:
    """Jobs that keep coming due while the hosts fail."""

    def __init__(self, stores):
        self._stores, self.job_count = stores, 0

    async def schedule_jobs(self, host):
        """Schedule jobs for the next two seconds, so that a fault finds some at every stage."""
        for number in range(JOBS_PER_FAULT):
            await insist(host, "schedule", f"job-{self.job_count}", number % 10 / 4)
            self.job_count += 1

    async def wait_for_owners(self, *hosts, seconds=PATIENCE_SECONDS):
        """Wait until the stored leases of the shards name these hosts, and no other."""
        async with asyncio.timeout(seconds):
            while True:
                roster = await self._stores.hosts.heartbeat((), 0)
                if {lease.owner for lease in roster.leases} == {host.address for host in hosts}:
                    break
                await asyncio.sleep(0.05)
        print("shards are with", " and ".join(host.name for host in hosts))

    async def freeze(self, host, other):
        """Stop a host until the other has its shards, then let it go on as if nothing happened."""
        while True:
            host.process.send_signal(signal.SIGSTOP)
            try:
                # A process that is frozen in the middle of a write to SQLite blocks all others.
                with contextlib.suppress(TimeoutError):
                    return await self.wait_for_owners(other, seconds=5)
            finally:
                host.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.5)

    async def wait_for_jobs(self, host):
        query = "ExecutionStatus = 'Completed'"
        async with asyncio.timeout(PATIENCE_SECONDS):
            while len(await insist(host, "search", query)) < self.job_count:
                await asyncio.sleep(0.1)
        print(f"search finds {self.job_count} completed jobs")


async def insist(host, *request):
    """Repeat a request until it is answered. Every request of the scheduler can be repeated."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            with contextlib.suppress(OSError, EOFError):
                return await ask(host.address, *request)
            await asyncio.sleep(0.05)


async def main(url, log):
    async with open_stores(url, shard_count=8) as stores, contextlib.AsyncExitStack() as stack:
        first, second = Host("first", url, log), Host("second", url, log)
        stack.callback(first.kill)
        stack.callback(second.kill)
        show = Demonstration(stores)
        await show.wait_for_owners(first, second)
        for host, other in [(first, second), (second, first)]:
            await show.schedule_jobs(other)
            print("freezing", host.name)
            await show.freeze(host, other)
            await show.wait_for_owners(first, second)

            await show.schedule_jobs(other)
            print("killing", host.name)
            host.kill()
            await show.wait_for_owners(other)
            host.start()
            await show.wait_for_owners(first, second)
        await show.wait_for_jobs(first)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="an empty SQLite or Postgres database; by default a new file")
    parser.add_argument("--verbose", action="store_true", help="show the hosts' logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = None if options.verbose else subprocess.DEVNULL
        asyncio.run(main(options.db or f"sqlite:///{folder}/jobs.db", log))
