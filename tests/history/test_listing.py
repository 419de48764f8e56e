"""What lists show between one write of the visibility queue and the next."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import start_idle
from tests.scenarios.catalogue import connect
from tests.scenarios.server import own_server
from tests.scenarios.stage import Stage, eventually
from tt_persist._roles.history.processors import TaskProcessors


async def test_a_run_that_has_continued_is_never_listed_without_its_successor(monkeypatch):
    update_visibility, held = TaskProcessors.update_visibility, []

    async def hold(processors, items):
        held.extend((processors, item) for item in items)

    async def is_held():
        return len(held) == 3

    monkeypatch.setattr(TaskProcessors, "update_visibility", hold)
    async with own_server() as address, connect(address) as connection:
        await start_idle(Stage("w", connection), c.continue_as_new(backoff_start_interval=c.HOUR))
        await eventually(is_held)
        for processors, item in held:
            await update_visibility(processors, [item])
            counted = await connection.client.count_workflows("ExecutionStatus = 'Running'")
            assert counted.count == 1
