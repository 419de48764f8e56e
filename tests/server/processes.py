"""`tt-persist` as a child process."""

import asyncio
import contextlib
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rpc.waiting import eventually

EXECUTABLE = Path(sys.executable).with_name("tt-persist")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    def __init__(self, popen, output_path):
        self.popen = popen
        self._output_path = output_path

    @property
    def output(self):
        return self._output_path.read_text()

    def banner(self, label):
        return re.search(rf"^  {label}: +(\S+)", self.output, re.MULTILINE)[1]

    async def serving(self):
        await eventually(lambda: "Namespaces:" in self.output or self.popen.poll() is not None)
        assert self.popen.poll() is None, self.output

    async def end(self, signal_number):
        """Returns the exit status."""
        self.popen.send_signal(signal_number)
        return await asyncio.to_thread(self.popen.wait, 60)


@contextlib.contextmanager
def spawn(*arguments, executable=EXECUTABLE, cwd=None):
    with tempfile.NamedTemporaryFile() as output:
        command = [executable, *map(str, arguments)]
        popen = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, cwd=cwd)
        process = Process(popen, Path(output.name))
        try:
            yield process
        finally:
            popen.kill()
            popen.wait()
            print(process.output[-5000:])


@contextlib.asynccontextmanager
async def serve(*arguments, **options):
    with spawn("serve", *arguments, **options) as process:
        await process.serving()
        yield process
