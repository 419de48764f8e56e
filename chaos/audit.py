"""What must hold once the faults are over and no SDK worker runs."""

import asyncio
import subprocess
from collections import Counter

from temporalio.client import Client

from chaos.deployment import off_loop
from chaos.load import Load, Problem
from chaos.workflows import WORKFLOWS_PER_ORDER, continues_as_new
from tests.server.processes import EXECUTABLE


async def check_visibility(load: Load, patience_seconds: float) -> list[Problem]:
    """Every run is listed once, with its last status."""
    expected = Counter(
        Completed=WORKFLOWS_PER_ORDER * len(load.customers),
        ContinuedAsNew=sum(continues_as_new(customer.number) for customer in load.customers),
    )
    loop = asyncio.get_running_loop()
    gives_up_at = loop.time() + patience_seconds
    while (found := await _statuses(load.client)) != expected:
        if loop.time() > gives_up_at:
            detail = f"it counts {dict(found)}, and should count {dict(expected)}"
            return [Problem("wrong", "visibility", detail)]
        await asyncio.sleep(0.2)
    return []


async def _statuses(client: Client) -> Counter[str]:
    counted = await client.count_workflows("GROUP BY ExecutionStatus")
    return Counter({str(group.group_values[0]): group.count for group in counted.groups})


async def check_database(url: str) -> list[Problem]:
    command = [EXECUTABLE, "db", "check", f"--db={url}"]
    done = await off_loop(lambda: subprocess.run(command, capture_output=True, text=True))
    if done.returncode:
        return [Problem("corrupt", "tt-persist db check", (done.stdout + done.stderr)[-4000:])]
    return []
