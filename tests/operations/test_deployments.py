"""Deployments and their pinned workflows come through the `db` commands, and into old files."""

import contextlib

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkerDeploymentConfig

from tests.backends.raw import run_raw
from tests.operations import specimen
from tests.operations.support import KEPT_FILES, move, open_kept, reports
from tests.operations.workload import QUEUE, UNSERVED_QUEUE, Flow, attempt, finish, for_each, hold
from tests.scenarios.catalogue import connect
from tests.scenarios.raw.deployments import Deployment, statuses_in
from tests.scenarios.stage import Stage
from tests.schedules.support import until
from tt_persist import Limits, Server, snapshot
from tt_persist._api.errors import Unavailable
from tt_persist._kinds.deployment import spec
from tt_persist._roles.housekeeping.checks import Problem

QUICK_DRAINAGE = Limits(drainage_grace_ms=100, drainage_check_ms=100)


@workflow.defn
class Waiter:
    """It returns the build that ran its last workflow task."""

    def __init__(self):
        self.is_told = False

    @workflow.run
    async def run(self) -> str:
        await workflow.wait_condition(lambda: self.is_told)
        return workflow.info().get_current_deployment_version().build_id

    @workflow.signal
    def tell(self):
        self.is_told = True


@contextlib.asynccontextmanager
async def serving(url, **options):
    """Yields a client, and the deployment `shop`."""
    async with Server(url, **options) as server, connect(server.address) as connection:
        yield connection.client, Deployment(Stage("shop", connection))


def worker(client: Client, build_id, behavior=VersioningBehavior.PINNED, queue=QUEUE):
    return Worker(
        client,
        task_queue=queue,
        workflows=[Waiter, Flow],
        activities=[attempt, hold],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=0,
        deployment_config=WorkerDeploymentConfig(
            version=WorkerDeploymentVersion("shop", build_id),
            use_worker_versioning=True,
            default_versioning_behavior=behavior,
        ),
    )


async def start_waiters(client, prefix):
    ids = [f"{prefix}-{number}" for number in range(3)]
    for workflow_id in ids:
        await client.start_workflow(Waiter.run, id=workflow_id, task_queue=QUEUE)
    return ids


async def have_begun(client, count):
    query = "TemporalWorkerDeployment = 'shop'"
    await until(lambda: client.count_workflows(query), lambda found: found.count == count)


async def test_backlogs_of_each_version_are_copied_resharded_and_finished(sqlite_url, postgres_url):
    async with serving(sqlite_url, shards=2) as (client, deployment):
        await deployment.set_current("old", allow_no_pollers=True)
        async with worker(client, "old"):
            pinned = await start_waiters(client, "pinned")
            await have_begun(client, 3)
        async with worker(client, "old", VersioningBehavior.AUTO_UPGRADE):
            upgrading = await start_waiters(client, "upgrading")
            await have_begun(client, 6)
        await deployment.set_current("new", allow_no_pollers=True, ignore_missing_task_queues=True)
        await deployment.call_version(
            "UpdateWorkerDeploymentVersionMetadata", "new", upsert_entries={"sha": {"data": b"1"}}
        )
        expected = dict.fromkeys(pinned, "old")
        expected |= dict.fromkeys(upgrading + await start_waiters(client, "unbegun"), "new")
        for workflow_id in expected:
            await client.get_workflow_handle(workflow_id).signal(Waiter.tell)
        await until(lambda: snapshot(sqlite_url), lambda stored: not stored["queue_tasks"])
        described = await deployment.call("DescribeWorkerDeployment")
    await move(sqlite_url, postgres_url, shards=5)
    back_url = f"{sqlite_url}-back"
    await move(postgres_url, back_url, shards=3)

    async with serving(back_url) as (client, deployment):
        assert await deployment.call("DescribeWorkerDeployment") == described
        new = (await deployment.describe_version("new")).worker_deployment_version_info
        assert new.metadata.entries["sha"].data == b"1"
        # The new worker has the queue to itself at first, and must leave the pinned tasks alone.
        async with worker(client, "new"):
            for workflow_id in expected.keys() - pinned:
                await client.get_workflow_handle(workflow_id).result()
            async with worker(client, "old"):
                found = {each: await client.get_workflow_handle(each).result() for each in expected}
    assert found == expected
    assert await reports(back_url) == []


async def test_a_deployments_lost_tasks_are_found_and_restored(sql_url, monkeypatch):
    async def fail(*_):
        raise Unavailable("not now")

    async def find_deployment():
        (run,) = (run for run in (await snapshot(sql_url))["runs"] if run["kind"] == "DEPLOYMENT")
        return run["entries"]

    with monkeypatch.context() as patched:
        patched.setattr(spec, "check_drainage", fail)
        async with serving(sql_url, limits=QUICK_DRAINAGE) as (_, deployment):
            for build_id in "ab":
                await deployment.set_current(build_id, allow_no_pollers=True)
            await until(find_deployment, lambda entries: "is_under_way" in str(entries))
            patched.setattr(spec, "sync_queues", fail)
            (await deployment.join("b")).unrecorded.cancel()
    run_raw(sql_url, "DELETE FROM tt_queue_tasks WHERE queue = 0")

    found = await reports(sql_url, repair=True)
    assert [each.damage.problem for each in found] == [Problem.MISSING_TASK] * 2
    assert await reports(sql_url) == []
    async with serving(sql_url, limits=QUICK_DRAINAGE) as (_, deployment):
        await deployment.in_force()
        await deployment.settles(a="DRAINED", b="CURRENT")


async def test_workers_turn_versioning_on_for_the_workflows_of_the_first_release(tmp_path):
    url = await open_kept(KEPT_FILES[0], tmp_path)
    async with (
        serving(url) as (client, deployment),
        worker(client, "a"),
        worker(client, "a", queue=UNSERVED_QUEUE),
    ):
        await deployment.set_current("a", allow_no_pollers=True)
        await for_each(finish, client, specimen.RUNNING)
        for workflow_id in ("unstarted", "undispatched", *specimen.RUNNING):
            handle = client.get_workflow_handle(workflow_id)
            await handle.result()
            info = (await handle.describe()).raw_description.workflow_execution_info
            assert info.versioning_info.deployment_version.build_id == "a", workflow_id
        described = await deployment.call("DescribeWorkerDeployment")
        assert statuses_in(described.worker_deployment_info) == {"a": "CURRENT"}
    assert await reports(url) == []
