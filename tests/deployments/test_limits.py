"""What a deployment refuses, beyond what the scenarios compare with Temporal."""

import asyncio
import math

import pytest

from tests.deployments.support import operating
from tests.matching.virtual_time import in_virtual_time
from tt_persist import Limits
from tt_persist._api.errors import InvalidArgument, NotFound, ResourceExhausted, Unimplemented


@in_virtual_time
async def test_deployments_in_a_namespace():
    async with operating(limits=Limits(deployments_per_namespace=1)) as operator:
        await operator.call("CreateWorkerDeployment", deployment_name="first")
        await asyncio.sleep(1)
        for attempt in (
            lambda: operator.call("CreateWorkerDeployment"),
            lambda: operator.set_current("a", allow_no_pollers=True),
            lambda: operator.poll("a"),
        ):
            with pytest.raises(ResourceExhausted, match=r"maximum deployments in namespace \(1\)"):
                await attempt()
        await operator.call("DeleteWorkerDeployment", deployment_name="first")
        await asyncio.sleep(60)
        await operator.join("a")
        assert await operator.statuses() == {"a": "INACTIVE"}


@in_virtual_time
async def test_task_queues_in_a_version_are_counted_by_name():
    async with operating(limits=Limits(task_queues_per_version=2)) as operator:
        for kind in ("Workflow", "Activity"):
            await operator.join("a", "one", kind)
            await operator.join("a", "two", kind)
        with pytest.raises(ResourceExhausted, match=r"maximum number of task queues \(2\)"):
            await operator.poll("a", "three")
        described = await operator.call_version("DescribeWorkerDeploymentVersion", "a")
        assert [each.name for each in described.version_task_queues] == ["one", "one", "two", "two"]


@in_virtual_time
async def test_a_new_worker_displaces_a_version_only_once_that_is_drained_and_unpolled():
    async with operating(limits=Limits(versions_per_deployment=2)) as operator:
        for build_id in "ab":
            await operator.join(build_id)
            await operator.set_current(build_id)
        for _ in ("draining", "polled"):
            with pytest.raises(ResourceExhausted, match=r"maximum number of versions \(2\)"):
                await operator.poll("c")
            await asyncio.sleep(200)
        await operator.join("c")
        assert await operator.statuses() == {"b": "CURRENT", "c": "INACTIVE"}


@in_virtual_time
async def test_the_metadata_of_a_version():
    def update(**fields):
        return operator.call_version("UpdateWorkerDeploymentVersionMetadata", "a", **fields)

    large = {"data": bytes(Limits().version_metadata_bytes // 2)}
    async with operating() as operator:
        await operator.join("a")
        await update(upsert_entries={"one": large})
        with pytest.raises(InvalidArgument, match="the limit is 65,536"):
            await update(upsert_entries={"two": large})
        described = await operator.call_version("DescribeWorkerDeploymentVersion", "a")
        assert list(described.worker_deployment_version_info.metadata.entries) == ["one"]
        replaced = await update(upsert_entries={"two": large}, remove_entries=["one"])
        assert list(replaced.metadata.entries) == ["two"]


@in_virtual_time
async def test_a_refused_request_creates_nothing():
    async with operating() as operator:
        with pytest.raises(InvalidArgument, match="Percentage"):
            await operator.call(
                "SetWorkerDeploymentRampingVersion",
                build_id="a",
                percentage=math.nan,
                allow_no_pollers=True,
            )
        with pytest.raises(InvalidArgument, match="Identity length"):
            await operator.call("CreateWorkerDeployment", identity="x" * 1001)
        with pytest.raises(InvalidArgument, match="workers that the server starts"):
            await operator.call_version(
                "CreateWorkerDeploymentVersion", "a", compute_config={"scaling_groups": {"g": {}}}
            )
        with pytest.raises(NotFound):
            await operator.info()


@pytest.mark.parametrize(
    "rpc", ["UpdateWorkerBuildIdCompatibility", "GetWorkerVersioningRules", "ListDeployments"]
)
@in_virtual_time
async def test_the_deprecated_apis_point_to_deployments(rpc):
    async with operating() as operator:
        with pytest.raises(Unimplemented, match="use Worker Deployments instead"):
            await operator.app.call(rpc)
