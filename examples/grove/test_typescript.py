"""Needs Node.js, and `npm ci` in the typescript folder."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.grove.support import EXAMPLE, serving
from tt_persist import grove

FOLDER = Path(__file__).with_name("typescript")


@pytest.fixture(scope="module")
def script():
    subprocess.run(["npm", "run", "--silent", "build"], cwd=FOLDER, check=True)
    return FOLDER / "build" / "main.js"


@pytest.mark.parametrize("client", ["tt-persist", "temporal"], indirect=True)
async def test_a_typescript_workflow_calls_a_grove_activity(client, script):
    environment = os.environ | {"TEMPORAL_ADDRESS": client.service_client.config.target_host}
    async with serving(client, grove.load(EXAMPLE)):
        node = await asyncio.to_thread(
            subprocess.run, ["node", script], env=environment, stdout=subprocess.PIPE, timeout=120
        )
    assert node.returncode == 0
    assert json.loads(node.stdout) == [
        {
            "payment_id": "pay-ts-1",
            "amount": "1234.567890123456789012345678901230",
            "settles_at": "2030-02-02T09:00:00.123Z",
        },
        {
            "payment_id": "pay-ts-2",
            "amount": "0.1",
            "settles_at": "2030-02-02T09:00:00.000001+05:30",
        },
    ]
