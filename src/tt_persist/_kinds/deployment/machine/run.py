"""A deployment in memory, and the collections that hold its versions."""

from collections.abc import Iterable
from typing import NamedTuple

from temporalio.api.deployment.v1 import VersionMetadata, WorkerDeploymentVersion
from temporalio.api.enums.v1 import TaskQueueType

from tt_persist._api import errors
from tt_persist._api.times import timestamp_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.deployment.deployment_pb2 import (
    DeploymentQueue,
    DeploymentState,
    DeploymentVersion,
    DrainageCheck,
    StaleQueue,
)
from tt_persist.execution import Kind

# These three are keyed by build ID.
VERSIONS = Collection("v", "versions", DeploymentVersion)
METADATA = Collection("m", "metadata", VersionMetadata)
DRAINAGE_CHECKS = Collection("d", "drainage_checks", DrainageCheck)
STALE_QUEUES = Collection("q", "stale_queues", StaleQueue)


class Queue(NamedTuple):
    """A task queue of one type."""

    name: str
    type: TaskQueueType.ValueType

    @classmethod
    def of(cls, stored: DeploymentQueue) -> "Queue":
        return cls(stored.name, stored.type)

    @property
    def key(self) -> str:
        return f"{self.type} {self.name}"


class DeploymentRun(Run[DeploymentState]):
    """One Worker Deployment with all its versions. It is open until it is deleted."""

    kind, noun = Kind.DEPLOYMENT, "deployment"
    state_type = DeploymentState

    @property
    def is_open(self) -> bool:
        return True

    @property
    def wakes_for_housekeeping(self) -> bool:
        return True  # Drainage is checked every few minutes, for as long as a workflow is pinned.

    @property
    def name(self) -> str:
        return self.key.workflow_id

    @property
    def conflict_token(self) -> bytes:
        return self.state.modified_at_ns.to_bytes(8)

    @property
    def current_build_id(self) -> str:
        """The current version's build ID, which is empty if unversioned workers are current."""
        return self.state.routing.current_deployment_version.build_id

    @property
    def ramping_build_id(self) -> str:
        return self.state.routing.ramping_deployment_version.build_id

    def is_active(self, build_id: str) -> bool:
        """Say whether the version is current or ramping, so that new workflows go to it."""
        return build_id in (self.current_build_id, self.ramping_build_id)

    def version_named(self, build_id: str) -> WorkerDeploymentVersion:
        return WorkerDeploymentVersion(deployment_name=self.name, build_id=build_id)

    def edit_version(self, build_id: str) -> DeploymentVersion:
        version = VERSIONS.of(self).edit(build_id)
        assert version is not None, build_id
        return version

    def versions_by_age(self) -> list[DeploymentVersion]:
        """Return the versions, the oldest first."""
        versions = (version for _, version in VERSIONS.of(self).items())
        return sorted(versions, key=lambda version: timestamp_ns(version.summary.create_time))

    def queues_of(self, build_ids: Iterable[str]) -> list[Queue]:
        """Return the task queues of those versions that exist, in order and without repeats."""
        versions = filter(None, map(VERSIONS.of(self).get, build_ids))
        return sorted({Queue.of(queue) for version in versions for queue in version.queues})


def deployment_not_found(name: str) -> errors.NotFound:
    return errors.not_found(
        f"no Worker Deployment found with name '{name}'; does your Worker Deployment have pollers?"
    )


def version_not_found() -> errors.NotFound:
    return errors.not_found("Worker Deployment Version not found")
