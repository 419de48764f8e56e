import contextlib

import grpc
from temporalio.api.common.v1 import Payload
from temporalio.api.enums import v1 as enums

from tests.scenarios import commands as c
from tests.scenarios.by_hand import pollers_arrive, raw_scenario, start_call
from tests.scenarios.catalogue import LIMITS
from tests.scenarios.stage import OTHER_NAMESPACE, eventually

NO_POLLERS = {"allow_no_pollers": True}
PINNED = "VERSIONING_BEHAVIOR_PINNED"
COMPLETED = enums.RoutingConfigUpdateState.ROUTING_CONFIG_UPDATE_STATE_COMPLETED


def statuses_in(info):
    """Each version's status, such as `CURRENT`, by its build ID."""
    name_of = enums.WorkerDeploymentVersionStatus.Name
    return {
        version.deployment_version.build_id: name_of(version.status).rpartition("_")[2]
        for version in info.version_summaries
    }


class Deployment:
    """The scenario's deployment. Its task queue has the scenario's name."""

    def __init__(self, stage, suffix="", **fields):
        self.stage, self.name, self._fields = stage, stage.name.replace(".", "-") + suffix, fields

    def version(self, build_id):
        return {"deployment_name": self.name, "build_id": build_id}

    def worker(self, build_id):
        mode = {"worker_versioning_mode": "WORKER_VERSIONING_MODE_VERSIONED"}
        return {"deployment_options": self.version(build_id) | mode}

    def call(self, method, **fields):
        return self.stage.call(method, **{"deployment_name": self.name} | self._fields | fields)

    def call_version(self, method, build_id, **fields):
        return self.stage.call(method, deployment_version=self.version(build_id), **fields)

    def set_current(self, build_id, **fields):
        return self.call("SetWorkerDeploymentCurrentVersion", build_id=build_id, **fields)

    def set_ramping(self, build_id, percentage, **fields):
        return self.call(
            "SetWorkerDeploymentRampingVersion", build_id=build_id, percentage=percentage, **fields
        )

    def describe_version(self, build_id, **fields):
        return self.call_version("DescribeWorkerDeploymentVersion", build_id, **fields)

    def delete_version(self, build_id, **fields):
        return self.call_version("DeleteWorkerDeploymentVersion", build_id, **fields)

    async def create(self, *build_ids):
        await self.call("CreateWorkerDeployment")
        for build_id in build_ids:
            await self.call_version("CreateWorkerDeploymentVersion", build_id)

    async def create_as_current(self, build_id):
        await self.set_current(build_id, **NO_POLLERS)

    async def _until(self, condition):
        async def check():
            described = await self.call("DescribeWorkerDeployment").unrecorded
            return condition(described.worker_deployment_info)

        await eventually(check)

    async def settles(self, **statuses):
        """Waits until these are all its versions, and describes it."""
        await self._until(lambda info: statuses_in(info) == statuses)
        return await self.call("DescribeWorkerDeployment")

    async def in_force(self):
        await self._until(lambda info: info.routing_config_update_state == COMPLETED)

    def poll(self, build_id, kind="Workflow", queue=None):
        queue = {"name": queue or self.stage.name}
        return self.stage.call(f"Poll{kind}TaskQueue", task_queue=queue, **self.worker(build_id))

    async def join(self, build_id, kind="Workflow", queue=None):
        """Returns a poll of the version's, once the version has the queue."""
        poll = self.poll(build_id, kind, queue)
        polled = (
            queue or self.stage.name,
            enums.TaskQueueType.Value(f"TASK_QUEUE_TYPE_{kind.upper()}"),
        )

        async def check():
            with contextlib.suppress(grpc.aio.AioRpcError):
                described = await self.describe_version(build_id).unrecorded
                return polled in [(each.name, each.type) for each in described.version_task_queues]

        await eventually(check)
        return poll

    async def start(self, **fields):
        """Starts a workflow whose history is not compared."""
        return self.stage.run(run_id=(await start_call(self.stage, **fields)).run_id)

    async def pin(self, poll, build_id, *commands):
        """Starts a workflow whose first task the poll takes and pins. Waits for its listing."""
        run = await self.start()
        token = (await poll.unrecorded).task_token
        await run.call(
            "RespondWorkflowTaskCompleted",
            task_token=token,
            commands=commands,
            versioning_behavior=PINNED,
            **self.worker(build_id),
        )

        async def is_listed():
            query = f"TemporalWorkerDeploymentVersion = '{self.name}:{build_id}'"
            return (await self.stage.call("CountWorkflowExecutions", query=query).unrecorded).count

        await eventually(is_listed)
        return run


def _leave(*polls):
    for poll in polls:
        poll.unrecorded.cancel()


@raw_scenario
async def polls_create_a_deployment_and_its_versions(stage):
    deployment = Deployment(stage)
    await deployment.call("DescribeWorkerDeployment").refused("NOT_FOUND")
    await deployment.describe_version("a").refused("NOT_FOUND")
    polls = [await deployment.join("a"), await deployment.join("a", "Activity")]
    polls.append(await deployment.join("b.1:x"))
    described = await deployment.settles(**{"a": "INACTIVE", "b.1:x": "INACTIVE"})
    newest, _ = described.worker_deployment_info.version_summaries
    assert newest.version == f"{deployment.name}.b.1:x"
    assert len((await deployment.describe_version("a")).version_task_queues) == 2
    by_text = await stage.call("DescribeWorkerDeploymentVersion", version=newest.version)
    assert by_text.worker_deployment_version_info.deployment_version.build_id == "b.1:x"
    await deployment.describe_version("c").refused("NOT_FOUND")
    await deployment.call("CreateWorkerDeployment").refused("ALREADY_EXISTS", "auto-created")
    await deployment.delete_version("a").refused("FAILED_PRECONDITION", "active pollers")
    _leave(*polls)


@raw_scenario
async def a_poll_may_also_name_its_build_in_the_deprecated_way(stage):
    """The Go SDK's polls do."""
    deployment = Deployment(stage)
    await deployment.create_as_current("a")
    older = {"build_id": "a", "use_versioning": True, "deployment_series_name": deployment.name}
    poll = stage.call(
        "PollWorkflowTaskQueue",
        task_queue={"name": stage.name},
        worker_version_capabilities=older,
        **deployment.worker("a"),
    )
    await deployment.pin(poll, "a")


@raw_scenario
async def creations_can_be_repeated(stage):
    deployment = Deployment(stage)
    await deployment.call_version("CreateWorkerDeploymentVersion", "a").refused("NOT_FOUND")
    tokens = [await deployment.call("CreateWorkerDeployment", request_id="1") for _ in range(2)]
    assert tokens[0] == tokens[1]
    await deployment.call("CreateWorkerDeployment", request_id="2").refused("ALREADY_EXISTS")
    for _ in range(2):
        await deployment.call_version("CreateWorkerDeploymentVersion", "a", request_id="3")
    await deployment.call_version("CreateWorkerDeploymentVersion", "a").refused("ALREADY_EXISTS")
    await deployment.settles(a="CREATED")
    await deployment.describe_version("a")
    poll = await deployment.join("a")
    await deployment.settles(a="INACTIVE")
    _leave(poll)


@raw_scenario
async def ramp_promotion_and_rollback(stage):
    deployment = Deployment(stage)
    await deployment.create("a", "b")
    assert (await deployment.set_current("a")).previous_version == "__unversioned__"
    await deployment.set_ramping("b", 0)
    await deployment.settles(a="CURRENT", b="RAMPING")
    assert (await deployment.set_ramping("b", 12.5)).previous_deployment_version.build_id == "b"
    ramping = (await deployment.describe_version("b")).worker_deployment_version_info
    assert ramping.ramp_percentage == 12.5
    assert ramping.ramping_since_time.ToNanoseconds() < ramping.routing_changed_time.ToNanoseconds()
    await deployment.set_ramping("a", 5).refused("FAILED_PRECONDITION", "already current")

    await deployment.set_current("b")
    promoted = await deployment.settles(a="DRAINED", b="CURRENT")
    assert not promoted.worker_deployment_info.routing_config.ramping_version
    await deployment.describe_version("a")
    await deployment.set_current("a")
    await deployment.settles(a="CURRENT", b="DRAINED")
    await deployment.describe_version("a")

    await deployment.set_ramping("b", 100)
    assert (await deployment.set_ramping("", 0)).previous_percentage == 100
    await deployment.settles(a="CURRENT", b="DRAINED")


@raw_scenario
async def ramp_back_to_unversioned_workers(stage):
    deployment = Deployment(stage)
    await deployment.create("a")
    await deployment.set_ramping("", 10).refused("FAILED_PRECONDITION", "already current")
    await deployment.set_current("", version=f"{deployment.name}.a")
    await deployment.set_ramping("", 10)
    ramping = await deployment.settles(a="CURRENT")
    assert ramping.worker_deployment_info.routing_config.ramping_version == "__unversioned__"
    await deployment.set_ramping("", 0, version="__unversioned__")
    await deployment.settles(a="CURRENT")
    await deployment.set_ramping("", 50, version="__unversioned__")
    await deployment.set_current("")
    await deployment.settles(a="DRAINED")


@raw_scenario
async def conflict_tokens_stop_stale_changes_but_not_repeats(stage):
    deployment = Deployment(stage)
    await deployment.create("a", "b")
    token = (await deployment.call("DescribeWorkerDeployment")).conflict_token
    changes = [
        lambda **fields: deployment.set_current("a", **fields),
        lambda **fields: deployment.set_ramping("b", 10, **fields),
        lambda **fields: deployment.call(
            "SetWorkerDeploymentManager", manager_identity="player", **fields
        ),
    ]
    for change in changes:
        await change(conflict_token=b"stale").refused("FAILED_PRECONDITION", "conflict token")
        changed = await change(conflict_token=token)
        assert changed.conflict_token != token
        assert (await change(conflict_token=token)).conflict_token == changed.conflict_token
        await change(conflict_token=token, identity="rival").refused("FAILED_PRECONDITION")
        token = changed.conflict_token
    described = await deployment.settles(a="CURRENT", b="RAMPING")
    assert described.conflict_token == token
    assert described.worker_deployment_info.routing_config.revision_number == 2


@raw_scenario
async def only_the_manager_changes_a_deployment(stage):
    deployment = Deployment(stage)

    def set_manager(**fields):
        return deployment.call("SetWorkerDeploymentManager", **fields)

    await set_manager(manager_identity="boss").refused("NOT_FOUND")
    await deployment.create("a", "b")
    await set_manager(manager_identity="boss", identity="").refused("INVALID_ARGUMENT")
    await set_manager(manager_identity="boss")
    await deployment.set_current("a").refused("FAILED_PRECONDITION", "ManagerIdentity 'boss'")
    await deployment.set_ramping("a", 1).refused("FAILED_PRECONDITION", "ManagerIdentity")
    await deployment.delete_version("b").refused("FAILED_PRECONDITION", "ManagerIdentity")
    await deployment.set_current("a", identity="boss")
    await deployment.settles(a="CURRENT", b="CREATED")
    assert (await set_manager(manager_identity="")).previous_manager_identity == "boss"
    await deployment.delete_version("b")
    await deployment.settles(a="CURRENT")


@raw_scenario
async def versions_without_pollers_must_be_allowed(stage):
    deployment = Deployment(stage)
    await deployment.set_current("a").refused("NOT_FOUND", "does your Worker Deployment have")
    await deployment.set_ramping("a", 5).refused("NOT_FOUND")
    await deployment.create_as_current("a")
    await deployment.set_current("b").refused("NOT_FOUND", "build ID 'b' not found")
    await deployment.set_ramping("b", 5).refused("NOT_FOUND", "build ID 'b' not found")
    await deployment.set_ramping("b", 5, **NO_POLLERS)
    await deployment.settles(a="CURRENT", b="RAMPING")
    await deployment.describe_version("b")
    await deployment.set_ramping("", 0)
    # A worker that comes later finds the routing in force.
    await deployment.pin(deployment.poll("a"), "a")


@raw_scenario
async def a_new_version_must_poll_the_queues_that_are_in_use(stage):
    deployment = Deployment(stage)
    idle = await deployment.join("a", "Activity", f"{stage.name}-idle")
    busy = await deployment.join("a", "Activity")
    first, other = await deployment.join("a"), await deployment.join("b")
    await deployment.set_current("a")
    await deployment.in_force()
    queue = {"name": stage.name}
    await deployment.pin(first, "a", *(c.activity(name, task_queue=queue) for name in "123"))
    await busy.unrecorded

    async def is_backlog_reported():
        described = await deployment.describe_version("a", report_task_queue_stats=True).unrecorded
        backlogs = [each.stats.approximate_backlog_count for each in described.version_task_queues]
        return sorted(backlogs) == [0, 0, 2]

    await eventually(is_backlog_reported)
    await deployment.set_current("b").refused("FAILED_PRECONDITION", "missing active task queues")
    await deployment.set_ramping("b", 5).refused("FAILED_PRECONDITION", "missing active task")
    await deployment.set_ramping("b", 5, ignore_missing_task_queues=True)
    await deployment.set_ramping("b", 10)
    late = await deployment.join("b", "Activity")
    await deployment.set_current("b")
    await deployment.settles(a="DRAINING", b="CURRENT")
    _leave(idle, other, late)


@raw_scenario
async def a_version_drains_with_its_last_pinned_workflow(stage):
    deployment = Deployment(stage)
    poll = await deployment.join("a")
    await deployment.set_current("a")
    await deployment.in_force()
    run = await deployment.pin(poll, "a")
    await deployment.set_current("")

    async def is_checked():
        described = await deployment.describe_version("a").unrecorded
        drainage = described.worker_deployment_version_info.drainage_info
        return drainage.last_checked_time != drainage.last_changed_time

    await eventually(is_checked)
    await deployment.settles(a="DRAINING")
    await deployment.delete_version("a").refused("FAILED_PRECONDITION", "is draining")
    skipping = deployment.delete_version("a", skip_drainage=True)
    await skipping.refused("FAILED_PRECONDITION", "active pollers")
    await run.terminate()
    await deployment.settles(a="DRAINED")

    pinned = {"behavior": "PINNED_OVERRIDE_BEHAVIOR_PINNED", "version": deployment.version("a")}
    await deployment.start(versioning_override={"pinned": pinned})
    await deployment.settles(a="DRAINING")


@raw_scenario
async def versions_are_deleted_and_then_their_deployment(stage):
    deployment = Deployment(stage)
    await deployment.call("DeleteWorkerDeployment")
    await deployment.delete_version("a").refused("NOT_FOUND")
    await deployment.create("a", "b")
    await deployment.set_current("a")
    await deployment.set_ramping("b", 1)
    for build_id in "ab":
        await deployment.delete_version(build_id).refused("FAILED_PRECONDITION", "or ramping")
    await deployment.call("DeleteWorkerDeployment").refused("FAILED_PRECONDITION", "has versions")
    await deployment.set_current("b")
    for _ in range(2):
        await deployment.delete_version("a", skip_drainage=True, identity="janitor")
    await deployment.settles(b="CURRENT")
    await deployment.set_current("")
    await deployment.settles(b="DRAINED")
    await stage.call("DeleteWorkerDeploymentVersion", version=f"{deployment.name}.b")
    await deployment.describe_version("b").refused("NOT_FOUND")
    await deployment.call("DeleteWorkerDeployment")
    await deployment.call("DescribeWorkerDeployment").refused("NOT_FOUND")
    await deployment.create()
    await deployment.settles()


@raw_scenario
async def metadata_is_merged(stage):
    deployment = Deployment(stage)

    def update(**fields):
        return deployment.call_version("UpdateWorkerDeploymentVersionMetadata", "a", **fields)

    await update(remove_entries=["x"]).refused("NOT_FOUND")
    await deployment.create("a")
    await update().refused("INVALID_ARGUMENT")
    await update(remove_entries=["x"])
    await update(upsert_entries={"x": Payload(data=b"1"), "y": Payload(metadata={"old": b"2"})})
    entries = {"y": Payload(data=b"3"), "z": Payload(data=b"4")}
    merged = await update(upsert_entries=entries, remove_entries=["x", "z"], identity="pipeline")
    assert list(merged.metadata.entries) == ["y"]
    described = (await deployment.describe_version("a")).worker_deployment_version_info
    assert (described.metadata, described.last_modifier_identity) == (merged.metadata, "pipeline")


@raw_scenario
async def deployments_are_listed_in_pages(stage):
    deployments = [Deployment(stage, suffix, namespace=OTHER_NAMESPACE) for suffix in "123"]
    for deployment in deployments:
        await deployment.create_as_current("a")
    await deployments[0].set_ramping("b", 30, **NO_POLLERS)
    listed = {}

    async def is_complete():
        token = b""
        while True:
            fields = {"namespace": OTHER_NAMESPACE, "page_size": 2, "next_page_token": token}
            page = await stage.call("ListWorkerDeployments", **fields).unrecorded
            assert len(page.worker_deployments) <= 2
            listed.update((each.name, each) for each in page.worker_deployments)
            if not (token := page.next_page_token):
                break
        found = [listed[each.name] for each in deployments if each.name in listed]
        revisions = [each.routing_config.revision_number for each in found]
        return revisions == [2, 1, 1]

    await eventually(is_complete)
    stage.note("listed", [listed[each.name] for each in deployments])
    workflows = await stage.call("ListWorkflowExecutions", namespace=OTHER_NAMESPACE).unrecorded
    ids = [each.execution.workflow_id for each in workflows.executions]
    assert not any(deployments[0].name in workflow_id for workflow_id in ids)


@raw_scenario
async def the_oldest_unused_version_makes_room(stage):
    deployment = Deployment(stage)
    current, polled, unused, *others = (f"v{n}" for n in range(LIMITS.versions_per_deployment))
    await deployment.create(current, polled, unused, *others)
    await deployment.set_current(current)
    polls = [await deployment.join(polled)]
    await pollers_arrive(stage, {"name": stage.name}, "WORKFLOW")
    await deployment.set_ramping("new", 1, **NO_POLLERS)
    kept = {current: "CURRENT", polled: "INACTIVE", "new": "RAMPING"}
    await deployment.settles(**kept, **dict.fromkeys(others, "CREATED"))
    for build_id in others:
        polls.append(await deployment.join(build_id, queue=f"{stage.name}-{build_id}"))
        await pollers_arrive(stage, {"name": f"{stage.name}-{build_id}"}, "WORKFLOW")
    creating = deployment.call_version("CreateWorkerDeploymentVersion", "more")
    await creating.refused("RESOURCE_EXHAUSTED", "maximum number of versions")
    _leave(*polls)


@raw_scenario
async def bad_requests_to_deployments(stage):
    deployment = Deployment(stage)
    for name in ("", "a.b", "a:b", "__a", "x" * 481):
        for method in ("Create", "Describe", "Delete"):
            call = deployment.call(f"{method}WorkerDeployment", deployment_name=name)
            await call.refused("INVALID_ARGUMENT")
    for build_id in ("", "__a", "x" * 481):
        call = deployment.call_version("CreateWorkerDeploymentVersion", build_id)
        await call.refused("INVALID_ARGUMENT")
    await deployment.set_current("__a", **NO_POLLERS).refused("INVALID_ARGUMENT")
    await deployment.set_current("", version="another.a").refused("INVALID_ARGUMENT", "not match")
    for percentage in (-1, 100.5):
        await deployment.set_ramping("a", percentage).refused("INVALID_ARGUMENT", "Percentage")
    await stage.call("DescribeWorkerDeploymentVersion").refused("INVALID_ARGUMENT")
    await stage.call("DescribeWorkerDeploymentVersion", version="a").refused("INVALID_ARGUMENT")
    await deployment.call("DescribeWorkerDeployment").refused("NOT_FOUND")
