"""Stream tokens to a workflow and to this process, and kill the server and the worker meanwhile."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from temporalio.client import Client
from tt_persist.streams import StreamClient, StreamHandle

from generation import TASK_QUEUE, TOKENS, Generation, token

COUNT = 100_000


class Child:
    def __init__(self, name: str, *arguments: str) -> None:
        self.name, self._command = name, [sys.executable, *arguments]
        self._process = self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdout=subprocess.DEVNULL)

    def require_running(self) -> None:
        if (status := self._process.poll()) is not None:
            sys.exit(f"the {self.name} exited with status {status}")

    def restart(self) -> None:
        self.close()
        self._process = self._spawn()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def say(subject: str, text: str) -> None:
    print(f"{subject:<9}{text}", flush=True)


async def connect(address: str, server: Child) -> Client:
    while True:
        with contextlib.suppress(RuntimeError):  # The SDK's word for "no server yet".
            return await Client.connect(address)
        server.require_running()
        await asyncio.sleep(0.2)


async def kill_in_turn(stream: StreamHandle[str], victims: list[Child]) -> None:
    for turn, victim in enumerate(victims, 1):
        while (stored := (await stream.describe()).to_offset) < COUNT * turn // 3:
            for child in victims:
                child.require_running()
            await asyncio.sleep(0.05)
        victim.restart()
        say("killed", f"the {victim.name} after {stored} records, and started it again")


async def follow(stream: StreamHandle[str]) -> None:
    read, attempts = 0, set()
    async for record in stream.follow():
        if record.value != token(read):
            sys.exit(f"the reader got {record.value} where {token(read)} belongs")
        read += 1
        attempts.add(record.attempt)
    if read != COUNT:
        sys.exit(f"the reader got {read} of {COUNT} records")
    say("reader", f"{read} records in order, from {len(attempts)} attempts of the activity")


async def main(children: contextlib.ExitStack) -> None:
    folder = children.enter_context(tempfile.TemporaryDirectory())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    flags = (f"--db=sqlite:///{folder}/tokens.db", f"--port={port}", "--log-level=error")
    server = Child("server", "-m", "tt_persist", "serve", *flags)
    children.callback(server.close)
    client = await connect(address, server)
    worker = Child("worker", str(Path(__file__).with_name("generation.py")), address)
    children.callback(worker.close)

    handle = await client.start_workflow(Generation.run, COUNT, id="story", task_queue=TASK_QUEUE)
    async with StreamClient(client) as streams:
        stream = streams.stream(TOKENS.name, str, workflow_id=handle.id)
        await asyncio.gather(follow(stream), kill_in_turn(stream, [server, worker]))
    read, checksum = await handle.result()
    if (read, checksum) != (COUNT, zlib.crc32("".join(map(token, range(COUNT))).encode())):
        sys.exit(f"the workflow read {read} records, with the wrong checksum")
    say("workflow", f"{read} records in order")
    say("history", f"{(await handle.describe()).history_length} events")


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        asyncio.run(main(stack))
