"""Temporal's own command line, used on workflows."""

import re

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from differential.cli.support import QUEUE, TAB
from tests.server.workflows import Quadruple


async def test_a_workflow_is_executed_shown_and_reset(temporal):
    ran = await temporal.json(f"workflow execute -w four --type Quadruple -t {QUEUE} --input 3")
    assert (ran["status"], ran["result"]) == ("COMPLETED", 12)
    assert re.search(r"Status +COMPLETED", await temporal.text("workflow describe -w four"))
    assert (await temporal.text("workflow show -w four")).count("ActivityTaskCompleted") == 2
    assert "Quadruple" in await temporal.text("workflow trace -w four")
    history = WorkflowHistory.from_json("four", await temporal.json("workflow show -w four"))
    replayer = Replayer(workflows=[Quadruple], workflow_runner=UnsandboxedWorkflowRunner())
    await replayer.replay_workflow(history)

    reset = await temporal.json("workflow reset -w four --type FirstWorkflowTask --reason again")
    assert reset["runId"] != ran["runId"]
    assert (await temporal.json(f"workflow result -w four -r {reset['runId']}"))["result"] == 12


async def test_a_running_workflow_is_updated_queried_and_signalled(temporal):
    await temporal.text("workflow start -w tab", *TAB)
    assert (await temporal.json("workflow update execute -w tab --name add -i 5"))["result"] == 5
    await temporal.text(
        "workflow update start -w tab --name add -i 2 --update-id u --wait-for-stage accepted"
    )
    assert (await temporal.json("workflow update result -w tab --update-id u"))["result"] == 7
    described = await temporal.json("workflow update describe -w tab --update-id u")
    assert described["stage"] == "Completed"
    assert (await temporal.json("workflow query -w tab --name total"))["queryResult"] == [7]
    assert "Stack for" in await temporal.text("workflow stack -w tab")
    assert "total" in await temporal.text("workflow metadata -w tab")
    await temporal.text("workflow signal -w tab --name close")
    assert (await temporal.json("workflow result -w tab"))["result"] == 7


async def test_a_message_starts_a_workflow(temporal):
    updated = await temporal.text(
        "workflow execute-update-with-start -w tab --update-name add --update-input 4",
        *("--id-conflict-policy=UseExisting", *TAB),
    )
    assert re.search(r"Result +4$", updated, re.MULTILINE)
    await temporal.text("workflow signal-with-start -w other --signal-name close", *TAB)
    assert (await temporal.json("workflow result -w other"))["result"] == 0


async def test_workflows_are_ended_counted_and_deleted(temporal):
    await temporal.open_tabs("a", "b", "c")
    await temporal.text("workflow cancel -w a")
    await temporal.text("workflow terminate -w b --reason", "walked out")
    await temporal.counted("ExecutionStatus = 'Running'", 1)
    counts = await temporal.text("workflow count --query", "GROUP BY ExecutionStatus")
    groups = re.findall(r"Group total: 1, values: (\w+)", counts)
    assert sorted(groups) == ["Canceled", "Running", "Terminated"]

    await temporal.text("workflow delete -w c")
    await temporal.counted("", 2)
    listed = await temporal.json("workflow list --page-size 1 --query", "ORDER BY WorkflowId")
    assert [row["execution"]["workflowId"] for row in listed] == ["a", "b"]
    assert "not found" in await temporal.text("workflow describe -w c", status=1)
    assert "already completed" in await temporal.text("workflow pause -w a", status=1)


async def test_a_workflow_is_paused_and_unpaused(temporal):
    await temporal.open_tabs("tab")
    await temporal.text("workflow pause -w tab --reason stocktaking")
    await temporal.text("workflow signal -w tab --name close")
    await temporal.counted("ExecutionStatus = 'Paused'", 1)
    assert re.search("Paused +tab", await temporal.text("workflow list"))
    described = await temporal.json("workflow describe -w tab")
    assert described["workflowExtendedInfo"]["pauseInfo"]["reason"] == "stocktaking"
    await temporal.text("workflow unpause -w tab")
    assert (await temporal.json("workflow result -w tab"))["status"] == "COMPLETED"


async def test_the_runs_of_a_build_are_found_and_reset(temporal):
    await temporal.client.execute_workflow(Quadruple.run, 1, id="four", task_queue=QUEUE)
    await temporal.text("workflow start --type Tab --task-queue unstaffed")
    query = "BuildIds = 'unversioned:1.0'"
    await temporal.counted(query, 1)
    info = (await temporal.json("workflow describe -w four"))["workflowExecutionInfo"]
    assert [point["buildId"] for point in info["autoResetPoints"]["points"]] == ["1.0"]
    await temporal.batch("workflow reset --type BuildId --build-id 1.0", query)
    await temporal.counted("WorkflowId = 'four' AND ExecutionStatus = 'Completed'", 2)
