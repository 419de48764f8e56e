"""A workflow with one step, through Restate's SDK. Restate's server calls it over HTTP/2."""

import asyncio
import contextlib
import secrets
import socket
import sys

import aiohttp
import restate
from hypercorn.asyncio import serve
from hypercorn.config import Config

echo = restate.Workflow("Echo")


async def repeat(text: str) -> str:
    return text


@echo.main()
async def run(context: restate.WorkflowContext, text: str) -> str:
    return await context.run_typed("repeat", repeat, text=text)


@contextlib.asynccontextmanager
async def started(ingress_address, admin_address):
    async with _endpoint() as uri, aiohttp.ClientSession(raise_for_status=True) as session:

        async def post(address, path, body):
            async with session.post(f"http://{address}/{path}", json=body) as response:
                return await response.json()

        async def one_workflow():
            sent = secrets.token_hex(50)
            assert await post(ingress_address, f"Echo/{secrets.token_hex(16)}/run", sent) == sent

        await post(admin_address, "deployments", {"uri": uri})
        yield one_workflow


@contextlib.asynccontextmanager
async def _endpoint():
    """Serve the workflow, and give its URI. The socket takes connections from the start."""
    listener = socket.create_server(("127.0.0.1", 0))
    # Hypercorn sets this only on sockets that it binds. Without it, small replies would wait.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = Config()
    config.bind, config.loglevel = [f"fd://{listener.detach()}"], "ERROR"
    # By default it closes a connection after 1,000 requests, and Restate would have to retry some.
    config.keep_alive_max_requests = sys.maxsize
    stop = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        group.create_task(serve(restate.app([echo]), config, shutdown_trigger=stop.wait))
        yield uri
        stop.set()
