"""Temporal's command line shows a workflow that uses streams, and saves a history that replays."""

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, Worker

from differential.cli.support import Temporal
from tests.streams.support import running, subscribe
from tests.streams.workflows import Shout, speak


async def test_the_cli_shows_describes_and_saves_a_workflow_with_streams(tmp_path):
    async with running() as stage:
        temporal = Temporal(stage.client, tmp_path)
        async with Worker(stage.client, task_queue="q", workflows=[Shout], activities=[speak]):
            await stage.client.execute_workflow(Shout.run, 4, id="w", task_queue="q")
        assert "COMPLETED" in await temporal.text("workflow describe -w w")
        shown = await temporal.text("workflow show -w w --detailed")
        for words in ("tt-persist:stream:tokens", "workflowStreamRecordsAppended", "t3"):
            assert words in shown
        saved = await temporal.text("workflow show -w w --output=json")
        await Replayer(workflows=[Shout]).replay_workflow(WorkflowHistory.from_json("w", saved))

        await stage.start("refused", subscribe("nothing"))
        assert "BadSubscribeStream" in await temporal.text("workflow show -w refused --detailed")
