"""Temporal's own command line, used on workers, their task queues and their deployments."""

import re

from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkerDeploymentConfig

from differential.cli.support import QUEUE, Tab
from tests.rpc.waiting import eventually
from tests.server.workflows import Quadruple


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
