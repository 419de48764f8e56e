"""The servers that are compared, each as a process of its own and equally durable."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.service import RPCError

from tests.server.processes import EXECUTABLE, serve
from tt_persist.testing.postgres import free_port

# Temporal's defaults are for many hosts, and are slower on one.
TUNING = {
    "history.transferProcessorMaxPollRPS": 10_000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    # It applies only to workers that ask for it. Eager starts are allowed by default.
    "system.enableActivityEagerExecution": True,
    "activity.enableStandalone": True,
    # This one would call Temporal's makers.
    "frontend.enableServerVersionCheck": False,
}
_START_SECONDS = 120


@dataclasses.dataclass
class Running:
    address: str
    client: Client
    process: psutil.Process


def cpu_seconds(root):
    """Return the CPU time of a process and its descendants, living or ended."""
    total = 0.0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def megabytes(root):
    """Return the memory of a process and its descendants, with shared pages counted once."""
    processes = (root, *root.children(recursive=True))
    return sum(process.memory_full_info().pss for process in processes) / 1e6


@contextlib.asynccontextmanager
async def tt_persist_server(url, *flags, executable=EXECUTABLE):
    async with serve("--db", url, "--port=0", *flags, executable=executable) as process:
        address = process.banner("Frontend")
        yield Running(address, await Client.connect(address), psutil.Process(process.popen.pid))
        await process.end(signal.SIGTERM)


@contextlib.asynccontextmanager
async def temporal_on_sqlite(path):
    port = free_port()
    command = [_program("TEMPORAL_CLI", "temporal"), "server", "start-dev", "--headless"]
    command += ["--ip=127.0.0.1", f"--port={port}", f"--db-filename={path}"]
    command += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
    command += [f"--dynamic-config-value={key}={json.dumps(TUNING[key])}" for key in TUNING]
    async with _temporal(command, port) as running:
        yield running


@contextlib.asynccontextmanager
async def temporal_on_postgres(postgres, folder):
    server = _program("TEMPORAL_SERVER", "temporal-server")
    tool = [_program("TEMPORAL_SQL_TOOL", "temporal-sql-tool"), "--plugin=postgres12"]
    tool += ["--endpoint=127.0.0.1", f"--port={postgres.port}", "--user=postgres"]
    for name in ("temporal", "visibility"):
        for step in (
            ["create-database"],
            ["setup-schema", "--version=0.0"],
            ["update-schema", f"--schema-name=postgresql/v12/{name}"],
        ):
            command = [*tool, f"--database={name}", *step]
            login = os.environ | {"SQL_PASSWORD": postgres.password}
            subprocess.run(command, env=login, check=True, capture_output=True)
    port = free_port()
    # JSON is YAML too.
    tuning, config = folder / "tuning.yaml", folder / "config.yaml"
    tuning.write_text(json.dumps({key: [{"value": value}] for key, value in TUNING.items()}))
    config.write_text(json.dumps(_config(postgres, port, tuning)))
    command = [server, f"--config-file={config}", "--allow-no-auth", "start"]
    async with _temporal(command, port) as running:
        yield running


def _config(postgres, port, tuning):
    # Temporal stores these as 16-bit signed numbers, which the system's free ports overflow.
    membership_ports = itertools.count(26_933)

    def store(name, connections):
        sql = {"pluginName": "postgres12", "databaseName": name, "user": "postgres"}
        sql |= {"connectAddr": f"127.0.0.1:{postgres.port}", "connectProtocol": "tcp"}
        sql |= {"password": postgres.password}
        return {"sql": sql | {"maxConns": connections, "maxIdleConns": connections}}

    def service(grpc_port):
        ports = {"grpcPort": grpc_port, "membershipPort": next(membership_ports)}
        return {"rpc": ports | {"bindOnLocalHost": True}}

    cluster = {"enabled": True, "initialFailoverVersion": 1, "rpcAddress": f"127.0.0.1:{port}"}
    return {
        "log": {"stdout": True, "level": "error"},
        "persistence": {
            "defaultStore": "temporal",
            "visibilityStore": "visibility",
            "numHistoryShards": 16,
            "datastores": {"temporal": store("temporal", 20), "visibility": store("visibility", 4)},
        },
        "global": {"membership": {"broadcastAddress": "127.0.0.1"}},
        "services": {"frontend": service(port)}
        | {role: service(free_port()) for role in ("history", "matching", "worker")},
        "clusterMetadata": {
            "failoverVersionIncrement": 10,
            "masterClusterName": "bench",
            "currentClusterName": "bench",
            "clusterInformation": {"bench": cluster},
        },
        "dynamicConfigClient": {"filepath": str(tuning), "pollInterval": "60s"},
    }


def _program(variable, name):
    found = os.environ.get(variable) or shutil.which(name)
    if not found:
        pytest.skip(f"put {name} on PATH, or name it in {variable}")
    return found


@contextlib.asynccontextmanager
async def peer_process(command, probe, environment=None):
    """Run another maker's server. Give its process and the first true result of `probe()`."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as popen,
    ):
        try:
            async with asyncio.timeout(_START_SECONDS):
                while not (answer := await probe()):
                    assert popen.poll() is None, Path(log.name).read_text()[-3000:]
                    await asyncio.sleep(0.2)
            yield psutil.Process(popen.pid), answer
            popen.terminate()
            await asyncio.to_thread(popen.wait, 60)
        finally:
            popen.kill()


@contextlib.asynccontextmanager
async def _temporal(command, port):
    address = f"127.0.0.1:{port}"
    async with peer_process(command, lambda: _client_with_namespace(address)) as (process, client):
        yield Running(address, client, process)


async def _client_with_namespace(address):
    try:
        client = await Client.connect(address)
        with contextlib.suppress(RPCError):
            await client.workflow_service.register_namespace(
                api.RegisterNamespaceRequest(
                    namespace="default", workflow_execution_retention_period={"seconds": 86_400}
                )
            )
        await client.count_workflows()
    except (RuntimeError, RPCError):
        return None
    return client
