"""The child processes in which a benchmark runs its own modules."""

import asyncio
import contextlib
import sys
from pathlib import Path


@contextlib.asynccontextmanager
async def running_module(name, *arguments):
    """Run a module with pipes for its input and output, and kill it when the block ends."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", name, *map(str, arguments)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[1],
    )
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()
