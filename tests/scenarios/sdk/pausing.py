"""A workflow that is paused and unpaused under the SDK's worker."""

import pytest
from temporalio.client import WorkflowQueryRejectedError

from tests.scenarios.by_hand import played
from tests.scenarios.stock import Gate, sdk_scenario, start_idle


@sdk_scenario()
async def workflow_sees_a_signal_once_unpaused(stage):
    handle, run = await start_idle(stage, Gate)
    await played(run).pause()
    await handle.signal(Gate.open, "sesame")
    with pytest.raises(WorkflowQueryRejectedError):
        await handle.query(Gate.peek)
    await played(run).unpause()
    assert await handle.result() == "sesame"
