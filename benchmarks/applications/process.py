"""An application in a process of its own, so that its CPU time can be told from the server's.

Each other module of this folder is one application. Its `started(*arguments)` is a context manager
that gives a function which runs one workflow and checks the result.
"""

import asyncio
import contextlib
import importlib
import json
import sys

import psutil

from benchmarks.children import running_module
from benchmarks.timing import Timing, timed


class Application:
    def __init__(self, child):
        self._child = child
        self.process = psutil.Process(child.pid)

    async def run(self, count, concurrency):
        """Run so many workflows, with so many in flight, and return their timing."""
        self._child.stdin.write(b"%d %d\n" % (count, concurrency))
        line = await self._child.stdout.readline()
        assert line, "the application has failed, and its standard error says why"
        return Timing(*json.loads(line))


@contextlib.asynccontextmanager
async def application(module, *arguments):
    async with running_module(__name__, module, *arguments) as child:
        yield Application(child)


async def _run_as_asked(module, *arguments):
    started = importlib.import_module(f"{__package__}.{module}").started
    async with started(*arguments) as one_workflow:
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await timed(one_workflow, *map(int, line.split()))), flush=True)


if __name__ == "__main__":
    asyncio.run(_run_as_asked(*sys.argv[1:]))
