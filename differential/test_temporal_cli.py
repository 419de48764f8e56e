"""Temporal's own command line, used on tt-persist as an operator would."""

import asyncio
import json
import os
import re
import subprocess
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client, WorkflowHistory
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker, WorkerDeploymentConfig

import tt_persist
from differential.peer import temporal_cli
from tests.rpc.waiting import eventually
from tests.server.workflows import Persistent, Quadruple, double, succeed_on_fifth_attempt

QUEUE = "tills"
TAB = ("--type", "Tab", "--task-queue", QUEUE)
# A worker may skip its first heartbeat, and by default the next is a minute later.
RUNTIME = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=timedelta(seconds=1))


@workflow.defn
class Tab:
    def __init__(self):
        self._total = 0
        self._closed = False

    @workflow.run
    async def run(self):
        await workflow.wait_condition(lambda: self._closed)
        return self._total

    @workflow.update
    def add(self, amount):
        self._total += amount
        return self._total

    @workflow.signal
    def close(self):
        self._closed = True

    @workflow.query
    def total(self):
        return self._total


class Temporal:
    def __init__(self, client, home):
        self.client = client
        # None of the user's own profiles or settings.
        self._environment = {"HOME": str(home), "PATH": os.environ["PATH"], "TZ": "UTC"}

    async def run(self, command, *arguments):
        """`command` is split at spaces; `arguments` are passed as they are."""
        address = self.client.service_client.config.target_host
        return await asyncio.to_thread(
            subprocess.run,
            [temporal_cli(), *command.split(), *arguments, "--address", address],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )

    async def text(self, command, *arguments, status=0):
        done = await self.run(command, *arguments)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    async def json(self, command, *arguments):
        return json.loads(await self.text(command, *arguments, "--output=json"))

    async def counted(self, query, count):
        """Waits for search to catch up."""

        async def is_reached():
            return (await self.client.count_workflows(query)).count == count

        await eventually(is_reached)

    async def open_tabs(self, *ids):
        for workflow_id in ids:
            await self.client.start_workflow(Tab.run, id=workflow_id, task_queue=QUEUE)
        await self.counted(f"WorkflowId IN ({','.join(map(repr, ids))})", len(ids))

    async def batch(self, command, query):
        started = await self.text(command, "--query", query, "--reason=closing time", "--yes")
        return re.search(r"Started batch for job ID: (\S+)", started)[1]


@pytest.fixture
async def temporal(tmp_path):
    async with tt_persist.Server(f"sqlite:///{tmp_path}/cli.db") as server:
        client = await Client.connect(server.address, identity="till-1", runtime=RUNTIME)
        async with Worker(
            client,
            task_queue=QUEUE,
            workflows=[Tab, Quadruple, Persistent],
            activities=[double, succeed_on_fifth_attempt],
            workflow_runner=UnsandboxedWorkflowRunner(),
            build_id="1.0",
        ):
            yield Temporal(client, tmp_path)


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
    assert "is not served" in await temporal.text("workflow pause -w a", status=1)


async def test_an_activity_is_paused_changed_and_resumed(temporal):
    await temporal.client.start_workflow(Persistent.run, id="slow", task_queue=QUEUE)

    async def pending_activity():
        activities = (await temporal.json("workflow describe -w slow")).get("pendingActivities", [])
        return next((each for each in activities if each["attempt"] == 2), None)

    await eventually(pending_activity)  # Its next attempt is hours away.
    await temporal.text("activity pause -w slow --activity-id 1")
    assert (await pending_activity())["paused"]
    await temporal.text(
        "activity update-options -w slow --activity-id 1 --retry-initial-interval 10ms",
        "--retry-maximum-interval=10ms",
    )
    await temporal.text("activity unpause -w slow --activity-id 1")
    assert (await temporal.json("workflow result -w slow"))["result"] == 5


async def test_activities_are_changed_reset_and_unpaused_by_query(temporal):
    handle = await temporal.client.start_workflow(Persistent.run, id="slow", task_queue=QUEUE)

    async def pending_is(attempt, is_changed):
        for pending in (await handle.describe()).raw_description.pending_activities:
            interval = pending.activity_options.retry_policy.maximum_interval
            return (pending.attempt, interval.ToMilliseconds() == 10) == (attempt, is_changed)
        return False

    change = "activity update-options -w slow --activity-id 1 --retry-maximum-interval 10ms"
    paused = "TemporalPauseInfo IS NOT NULL"
    await eventually(lambda: pending_is(2, is_changed=False))
    await temporal.text("activity pause -w slow --activity-id 1")
    await temporal.text(change, "--retry-initial-interval=10ms")
    # This release of the CLI leaves new options out of a batch, so it can only restore them.
    await temporal.batch("activity update-options --restore-original-options", paused)
    await eventually(lambda: pending_is(2, is_changed=False))
    await temporal.text(change, "--retry-initial-interval=10ms")
    await temporal.batch("activity reset --keep-paused", paused)
    await eventually(lambda: pending_is(1, is_changed=True))
    await temporal.batch("activity unpause", paused)
    assert await handle.result() == 5


async def test_standalone_activities(temporal):
    async def has_completed_two():
        counted = await temporal.json("activity count", "--query=ExecutionStatus = 'Completed'")
        return counted["count"] == "2"

    async def take_next():
        request = PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "by-hand"})
        await temporal.client.workflow_service.poll_activity_task_queue(request)

    job = ("--type=double", "--start-to-close-timeout=1m", "--input=4")
    assert (await temporal.json(f"activity execute -a eight -t {QUEUE}", *job))["result"] == 8
    assert re.search(r"Status +Completed", await temporal.text("activity describe -a eight"))

    for name, request, is_taken, shown in (
        ("done", "complete --result 5", True, r"Result +5"),
        ("cancelled", "cancel", False, "Activity canceled"),
        ("ended", "terminate --reason unwanted", False, "unwanted"),
        ("broken", "fail --reason jammed", True, "jammed"),
    ):
        await temporal.text(f"activity start -a {name} -t by-hand --retry-maximum-attempts 1", *job)
        if is_taken:
            await take_next()
        await temporal.text(f"activity {request} -a {name}")
        result = await temporal.run(f"activity result -a {name}")
        assert re.search(shown, result.stdout), result
        assert (result.returncode == 0) == (name == "done")
    await eventually(has_completed_two)
    assert "eight" in await temporal.text("activity list", "--query=ActivityType = 'double'")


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


async def test_schedules(temporal):
    action = ("--workflow-id=nightly", "--type=Quadruple", f"--task-queue={QUEUE}", "--input=1")
    await temporal.text(
        "schedule create -s nightly --time-zone Europe/Paris --paused --cron", "0 3 * * *", *action
    )
    await temporal.text("schedule trigger -s nightly")
    await temporal.text(
        "schedule backfill -s nightly --overlap-policy AllowAll",
        *("--start-time=2025-01-05T00:00:00Z", "--end-time=2025-01-07T00:00:00Z"),
    )
    await temporal.counted("TemporalScheduledById = 'nightly' AND ExecutionStatus = 'Completed'", 3)
    assert "nightly-2025-01-06T02:00:00Z" in await temporal.text("workflow list")
    assert re.search(r'"Total":3\b', await temporal.text("schedule describe -s nightly"))

    await temporal.text("schedule toggle -s nightly --unpause --reason reopened")
    state = (await temporal.json("schedule describe -s nightly"))["schedule"]["state"]
    assert state == {"notes": "reopened"}
    await temporal.text("schedule update -s nightly --interval 1000d", *action)

    async def is_listed_anew():
        return '"every":"1000d' in await temporal.text("schedule list --long")

    await eventually(is_listed_anew)
    await temporal.text("schedule delete -s nightly")
    assert "not found" in await temporal.text("schedule describe -s nightly", status=1)


@pytest.mark.parametrize(
    ("command", "afterwards"),
    [
        ("workflow signal --name close", {"Completed": 2, "Running": 1}),
        ("workflow cancel", {"Canceled": 2, "Running": 1}),
        ("workflow terminate", {"Terminated": 2, "Running": 1}),
        ("workflow delete", {"Running": 1}),
        ("workflow reset --type FirstWorkflowTask", {"Terminated": 2, "Running": 3}),
    ],
)
async def test_batches(temporal, command, afterwards):
    await temporal.open_tabs("bar-1", "bar-2", "terrace-1")
    job_id = await temporal.batch(command, "WorkflowId STARTS_WITH 'bar-'")

    async def finished():
        job = await temporal.json("batch describe --job-id", job_id)
        return job if job["state"] != "BATCH_OPERATION_STATE_RUNNING" else None

    job = await eventually(finished)
    assert (job["state"], job["completeOperationCount"]) == ("BATCH_OPERATION_STATE_COMPLETED", "2")
    for status, count in afterwards.items():
        await temporal.counted(f"ExecutionStatus = '{status}'", count)
    await temporal.counted("", sum(afterwards.values()))


async def test_a_batch_is_listed_and_stopped(temporal):
    await temporal.open_tabs("a", "b", "c")
    job_id = await temporal.batch("workflow cancel --rps 0.01", "WorkflowType = 'Tab'")
    await temporal.text("batch terminate --reason mistake --job-id", job_id)

    async def is_listed_as_failed():
        return re.search(rf"{job_id} +Failed", await temporal.text("batch list"))

    await eventually(is_listed_as_failed)
    assert (await temporal.client.count_workflows("ExecutionStatus = 'Running'")).count >= 2


async def test_the_runs_of_a_build_are_found_and_reset(temporal):
    await temporal.client.execute_workflow(Quadruple.run, 1, id="four", task_queue=QUEUE)
    await temporal.text("workflow start --type Tab --task-queue unstaffed")
    query = "BuildIds = 'unversioned:1.0'"
    await temporal.counted(query, 1)
    info = (await temporal.json("workflow describe -w four"))["workflowExecutionInfo"]
    assert [point["buildId"] for point in info["autoResetPoints"]["points"]] == ["1.0"]
    await temporal.batch("workflow reset --type BuildId --build-id 1.0", query)
    await temporal.counted("WorkflowId = 'four' AND ExecutionStatus = 'Completed'", 2)


async def test_workers(temporal):
    query = f"TaskQueue = '{QUEUE}' AND Status = 'Running'"
    [worker] = await eventually(lambda: temporal.json("worker list --query", query))
    key = worker["workerHeartbeat"]["workerInstanceKey"]
    assert re.search(rf"{key} +Running +{QUEUE} +till-1", await temporal.text("worker list"))
    assert "temporal-python" in await temporal.text("worker describe --worker-instance-key", key)
    assert "not found" in await temporal.text("worker describe --worker-instance-key x", status=1)


async def test_task_queues(temporal):
    await temporal.client.execute_workflow(Quadruple.run, 1, id="four", task_queue=QUEUE)
    for flags in ("", "--legacy-mode"):
        assert "till-1" in await temporal.text(f"task-queue describe -t {QUEUE} {flags}")
    await temporal.text("workflow start --type Tab --task-queue unstaffed")

    async def has_backlog():
        queue = await temporal.json("task-queue describe -t unstaffed")
        backlogs = {row["taskQueueType"]: row["approximateBacklogCount"] for row in queue["stats"]}
        return backlogs["workflow"] == 1

    await eventually(has_backlog)
    assert QUEUE in await temporal.text(f"task-queue list-partition -t {QUEUE}")


async def test_worker_deployments(temporal):
    def build(build_id):
        return Worker(
            temporal.client,
            task_queue="versioned",
            workflows=[Tab],
            workflow_runner=UnsandboxedWorkflowRunner(),
            deployment_config=WorkerDeploymentConfig(
                version=WorkerDeploymentVersion("shop", build_id),
                use_worker_versioning=True,
                default_versioning_behavior=VersioningBehavior.PINNED,
            ),
        )

    def deploy(command, build_id, *arguments, status=0):
        named = f"worker deployment {command} --deployment-name shop --build-id {build_id}"
        return temporal.text(named, *arguments, status=status)

    async def routing():
        return (await temporal.json("worker deployment describe --name shop"))["routingConfig"]

    await temporal.text("worker deployment create --name shop")
    assert "not found" in await deploy("set-current-version", "v1", "--yes", status=1)
    await deploy("set-current-version", "v1", "--yes", "--allow-no-pollers")
    await deploy("create-version", "v2")
    async with build("v1"), build("v2"):
        tab = await temporal.client.start_workflow(Tab.run, id="tab", task_queue="versioned")
        await temporal.counted("TemporalWorkerDeploymentVersion = 'shop:v1'", 1)
        await deploy("set-ramping-version", "v2", "--percentage=25", "--yes")
        assert (await routing())["rampingVersionPercentage"] == 25
        await deploy("set-ramping-version", "v2", "--delete", "--yes")
        await temporal.text(
            "worker deployment manager-identity set --deployment-name shop --self --yes"
        )
        refusal = await deploy("set-current-version", "v2", "--yes", "--identity=other", status=1)
        assert "ManagerIdentity" in refusal
        await temporal.text("worker deployment manager-identity unset --deployment-name shop --yes")
        await deploy("set-current-version", "v2", "--yes")
        assert re.search(r"shop .* v2", await temporal.text("worker deployment list"))

        await deploy("update-version-metadata", "v1", '--metadata=commit="abc"')
        described = await deploy("describe-version", "v1", "--report-task-queue-stats")
        assert re.search(r"DrainageStatus +draining.*commit.*versioned +workflow", described, re.S)
        assert "is draining" in await deploy("delete-version", "v1", status=1)
        await temporal.text(
            "workflow update-options -w tab --versioning-override-behavior pinned",
            *("--versioning-override-deployment-name=shop", "--versioning-override-build-id=v2"),
        )
        await tab.execute_update(Tab.add, 1)
        assert re.search(r"BuildId +v2", await temporal.text("workflow describe -w tab"))
    await temporal.text(
        "worker deployment set-current-version --deployment-name shop --unversioned --yes"
    )
    for build_id in ("v1", "v2"):
        await deploy("delete-version", build_id, "--skip-drainage")
    await temporal.text("worker deployment delete --name shop")
    assert "no Worker Deployment" in await temporal.text(
        "worker deployment describe --name shop", status=1
    )


async def test_fairness_settings(temporal):
    async def configured(flags):
        queue = "-t tenants --task-queue-type activity"
        await temporal.text(f"task-queue config set {queue} {flags}")
        config = await temporal.json(f"task-queue config get {queue}")
        limit = config["fairnessKeysRateLimitDefault"].get("rateLimit")
        return limit, config.get("fairnessWeightOverrides")

    limit = {"requestsPerSecond": 7.5}
    weights = "--fairness-key-weight gold=2.5 --fairness-key-weight tin=0.5"
    shown = await configured(f"--fairness-key-rps-limit-default 7.5 {weights}")
    assert shown == (limit, {"gold": 2.5, "tin": 0.5})
    assert await configured("--fairness-key-weight tin=default") == (limit, {"gold": 2.5})
    flags = "--fairness-key-weight-clear-all --fairness-key-rps-limit-default default"
    assert await configured(flags) == (None, None)


async def test_namespaces(temporal):
    await temporal.text("operator namespace create -n bar --retention 48h --email a@example.com")
    await temporal.text("operator namespace update -n bar --description drinks --data floor=1")
    bar = await temporal.json("operator namespace describe -n bar")
    info = bar["namespaceInfo"]
    assert (info["description"], info["data"]) == ("drinks", {"floor": "1"})
    assert bar["config"]["workflowExecutionRetentionTtl"] == "172800s"

    async def names():
        listed = await temporal.json("operator namespace list")
        return sorted(row["namespaceInfo"]["name"] for row in listed)

    assert await names() == ["bar", "default"]
    await temporal.text("operator namespace delete -n bar --yes")
    assert await names() == ["default"]
    assert "SERVING" in await temporal.text("operator cluster health")
    assert "sqlite" in await temporal.text("operator cluster describe")


async def test_search_attributes(temporal):
    await temporal.text(
        "operator search-attribute create --name waiter --type Keyword --name seats --type Int"
    )
    assert re.search(r"seats +Int", await temporal.text("operator search-attribute list"))
    await temporal.text(
        'workflow start -w tab --search-attribute waiter="ann" --search-attribute seats=4', *TAB
    )
    await temporal.open_tabs("other")
    await temporal.counted("", 2)
    (found,) = await temporal.json("workflow list --query", "waiter = 'ann' AND seats > 3")
    assert found["execution"]["workflowId"] == "tab"

    await temporal.text("operator search-attribute remove --name seats --yes")
    refusal = await temporal.text("workflow list --query", "seats > 3", status=1)
    assert "'seats' is not a valid search attribute" in refusal


async def test_a_nexus_endpoint_is_created_changed_and_deleted(temporal):
    endpoint, name = "operator nexus endpoint", "--name=bar"
    target = ("--target-namespace=default", f"--target-task-queue={QUEUE}")
    await temporal.text(f"{endpoint} create", name, *target, "--description=Pours drinks")
    assert "already registered" in await temporal.text(
        f"{endpoint} create", name, *target, status=1
    )
    assert "Pours drinks" in await temporal.text(f"{endpoint} get", name)
    await temporal.text(f"{endpoint} update", name, "--target-task-queue=cellar")
    [listed] = await temporal.json(f"{endpoint} list")
    assert listed["spec"]["target"]["worker"] == {"namespace": "default", "taskQueue": "cellar"}
    await temporal.text(f"{endpoint} delete", name)
    assert "not found" in await temporal.text(f"{endpoint} get", name, status=1)
