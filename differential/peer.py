"""Temporal's own server, with the settings that the scenarios assume."""

import asyncio
import contextlib
import dataclasses
import json
import os
import shutil
import subprocess

from tests.scenarios.catalogue import LOWERED_LIMITS, SEARCH_ATTRIBUTES
from tests.scenarios.stage import OTHER_NAMESPACE, eventually
from tt_persist._api.limits import Limits
from tt_persist.testing.postgres import free_port

START_TIMEOUT_SECONDS = 120

SETTINGS = {
    # tt-persist always allows these two.
    "system.enableCrossNamespaceCommands": True,
    "system.enableActivityEagerExecution": True,
    # It needs no switch for these either.
    "frontend.WorkflowPauseEnabled": True,
    "frontend.workflowRulesAPIsEnabled": True,
    "activity.enableStandalone": True,
    "history.workflowTaskHeartbeatTimeout": f"{LOWERED_LIMITS['task_heartbeats_ms']}ms",
    # tt-persist always does this, and has no such limit.
    "history.enableVersionReactivationSignals": True,
    "frontend.globalNamespaceWorkerDeploymentReadRPS": 10_000,
    # tt-persist asks a task queue for its versions each time.
    "history.routingInfoCacheTTL": "1ms",
    "history.versionMembershipCacheTTL": "1ms",
    # In tt-persist a Nexus endpoint can be called as soon as it is made.
    "system.refreshNexusEndpointsMinWait": "1ms",
    # tt-persist runs any number of batches at once.
    "frontend.MaxConcurrentBatchOperationPerNamespace": 100,
    # Fairness keys need no switch in tt-persist.
    "matching.enableFairness": True,
    # The scenarios' own servers, on loopback, take callbacks.
    "component.callbacks.allowedAddresses": [{"Pattern": "127.0.0.1:*", "AllowInsecure": True}],
    # With one partition, order and priority within a task queue are exact.
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    # The rest only save time.
    "system.namespaceCacheRefreshInterval": "250ms",
    "history.transferProcessorMaxPollRPS": 10_000,
    "history.timerProcessorMaxPollRPS": 10_000,
    "history.timerProcessorMaxTimeShift": "20ms",
    "history.transferProcessorUpdateAckInterval": "1s",
    "history.visibilityProcessorUpdateAckInterval": "1s",
}


def _dynamic_config():
    config = dict(SETTINGS)
    for field in dataclasses.fields(Limits):
        if field.name in LOWERED_LIMITS and (key := field.metadata.get("temporal_key")):
            amount = LOWERED_LIMITS[field.name]
            config[key] = f"{amount}ms" if field.name.endswith("_ms") else amount
            if key.endswith("Size.error"):  # Only looked at once the warning level is passed.
                config[key.replace(".error", ".warn")] = config[key] // 2
    return config


def temporal_cli():
    executable = os.environ.get("TEMPORAL_CLI") or shutil.which("temporal")
    if not executable:
        raise FileNotFoundError("Put Temporal's CLI on PATH, or name it in TEMPORAL_CLI.")
    return executable


@contextlib.asynccontextmanager
async def peer_server(log_path, *flags):
    """Yields its address."""
    port = free_port()
    command = [temporal_cli(), "server", "start-dev", "--headless", "--ip=127.0.0.1"]
    command += [f"--port={port}", f"--namespace={OTHER_NAMESPACE}", *flags]
    command += [f"--search-attribute={name}={kind}" for name, kind in SEARCH_ATTRIBUTES.items()]
    command += [f"--dynamic-config-value={k}={json.dumps(v)}" for k, v in _dynamic_config().items()]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:

        async def is_ready():
            assert process.poll() is None, log_path.read_text()
            return "Server:" in log_path.read_text()  # The banner follows the set-up.

        try:
            await asyncio.wait_for(eventually(is_ready), START_TIMEOUT_SECONDS)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
