"""Open the pizzeria: a tt-persist server, a worker and the web page, each in its own process."""

import argparse
import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from aiohttp import web
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

from counter import Counter
from kitchen import DROPS
from orders import TASK_QUEUE
from processes import Process, StartFailed
from web import create_app

TT_PERSIST = os.environ.get("TT_PERSIST", str(Path(sys.executable).with_name("tt-persist")))
WORKER = str(Path(__file__).with_name("worker.py"))


async def open_shop(listener: socket.socket, db: str, drops: str) -> None:
    if this_task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, this_task.cancel)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server_port = probe.getsockname()[1]
    address = f"127.0.0.1:{server_port}"
    client = await Client.connect(address, lazy=True)

    async def pollers() -> list[str]:
        request = DescribeTaskQueueRequest(
            namespace=client.namespace, task_queue=TaskQueue(name=TASK_QUEUE)
        )
        queue = await client.workflow_service.describe_task_queue(
            request, timeout=timedelta(seconds=5)
        )
        return [poller.identity for poller in queue.pollers]

    async def server_answers(pid: int) -> bool:
        await pollers()
        return True

    async def worker_polls(pid: int) -> bool:
        return any(identity.startswith(f"{pid}@") for identity in await pollers())

    serve = [TT_PERSIST, "serve", "--db", db, "--port", str(server_port), "--log-level", "warn"]
    processes = [
        Process("server", serve, server_answers),
        Process("worker", [sys.executable, WORKER, address, "--drops", drops], worker_polls),
    ]
    counter = Counter(client)
    runner = web.AppRunner(create_app(counter, processes), shutdown_timeout=1)
    await runner.setup()
    try:
        async with asyncio.TaskGroup() as tasks:
            for process in processes:
                tasks.create_task(process.keep_running())
                await process.started()
            await web.SockSite(runner, listener).start()
            ip, port = listener.getsockname()
            print(f"The pizzeria is open at http://{ip}:{port} (Ctrl-C closes it)", flush=True)
            print(f"Temporal's CLI can look inside, with --address {address}", flush=True)
            await counter.discover()
    finally:
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--ip", default="127.0.0.1", help="where the page listens")
    parser.add_argument("--port", type=int, default=3000, help="the page's port; 0 picks one")
    parser.add_argument("--db", default="sqlite:///pizzeria.db", help="the server's database")
    parser.add_argument("--drops", choices=DROPS, default="random", help="when the baker fumbles")
    arguments = parser.parse_args()
    try:
        listener = socket.create_server((arguments.ip, arguments.port))
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {arguments.port}: {error}. Choose another with --port.")

    try:
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(open_shop(listener, arguments.db, arguments.drops))
    except* StartFailed as failures:
        sys.exit(f"The pizzeria cannot open: {failures.exceptions[0]}.")


if __name__ == "__main__":
    main()
