import asyncio
import inspect


async def eventually(condition, timeout_seconds=60):
    """Wait until `condition()`, which may be async, is true, and return its value."""
    async with asyncio.timeout(timeout_seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.01)
