"""Restate's server, from the npm package that `make bench` installs."""

import contextlib
import dataclasses
import os
from pathlib import Path

import aiohttp
import psutil
import pytest

from benchmarks.servers import peer_process
from tt_persist.testing.postgres import free_port

_PACKAGES = Path(__file__).with_name("restate-server") / "node_modules" / "@restatedev"


@dataclasses.dataclass
class RunningRestate:
    ingress_address: str
    admin_address: str
    process: psutil.Process


@contextlib.asynccontextmanager
async def restate_server(folder):
    """Run it with its defaults, under which its log syncs each write before acknowledging it."""
    # The package's own command would add a Node process that only waits.
    program = next(_PACKAGES.glob("restate-server-*/bin/restate-server"), None)
    if program is None:
        pytest.skip("install Node and npm, so that `make bench` can install Restate's server")
    ingress, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    command = [program, f"--base-dir={folder}", "--listen-mode=tcp", "--bind-ip=127.0.0.1"]
    command += [f"--bind-port={free_port()}", "--advertised-host=127.0.0.1"]
    settings = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
    }

    async def is_healthy():
        try:
            for url in (f"http://{admin}/health", f"http://{ingress}/restate/health"):
                async with aiohttp.request("GET", url, raise_for_status=True):
                    pass
        except aiohttp.ClientError:
            return False
        return True

    async with peer_process(command, is_healthy, os.environ | settings) as (process, _):
        yield RunningRestate(ingress, admin, process)
