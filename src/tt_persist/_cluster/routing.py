"""The versions to which a task queue sends its tasks, as its deployments have set them."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from temporalio.api.deployment.v1 import RoutingConfig, WorkerDeploymentVersion
from temporalio.api.enums.v1 import VersioningBehavior, WorkerDeploymentVersionStatus

from tt_persist._api.times import timestamp_ns
from tt_persist._api.versions import is_in_ramp, version_id
from tt_persist._cluster.matching_pb2 import QueueDeployment, QueueRouting, VersionDirective

PINNED = VersioningBehavior.VERSIONING_BEHAVIOR_PINNED
_REMEMBERED_DEPARTURES = 100


class Route(NamedTuple):
    """A version, which is empty for the unversioned workers, and the revision that chose it."""

    version: WorkerDeploymentVersion
    revision_number: int


class Routing:
    """What follows from the deployments of one task queue and type. It never changes.

    A queue may be in several deployments. The one that last made a version of this queue current
    decides what is current, and likewise for the ramp.
    """

    def __init__(self, deployments: Iterable[QueueDeployment]) -> None:
        self.deployments = list(deployments)
        self.statuses: dict[str, WorkerDeploymentVersionStatus.ValueType] = {
            f"{deployment.name}:{build_id}": status
            for deployment in self.deployments
            for build_id, status in deployment.versions.items()
        }
        """The status of each version that the queue is in, by the version's ID."""
        self._revisions = {
            each.name: each.routing_config.revision_number for each in self.deployments
        }
        current = self._deciding("current_deployment_version", "current_version_changed_time")
        ramp = self._deciding(
            "ramping_deployment_version", "ramping_version_percentage_changed_time"
        )
        self.current = Route(current.current_deployment_version, current.revision_number)
        self.ramping = Route(ramp.ramping_deployment_version, ramp.revision_number)
        self.ramp_percentage = ramp.ramping_version_percentage
        self.is_ramping = bool(self.ramping.version.build_id or self.ramp_percentage)
        self.changed_at_ns = max(
            timestamp_ns(current.current_version_changed_time),
            timestamp_ns(ramp.ramping_version_percentage_changed_time) if self.is_ramping else 0,
        )

    @functools.cached_property
    def encoded(self) -> bytes:
        return QueueRouting(deployments=self.deployments).SerializeToString(deterministic=True)

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def decode(encoded: bytes) -> "Routing":
        return Routing(QueueRouting.FromString(encoded).deployments)

    def has_version(self, version: WorkerDeploymentVersion) -> bool:
        return version_id(version) in self.statuses

    def target(self, workflow_id: str, *, use_ramping_version: bool = False) -> Route:
        """Return where a workflow goes if it is not pinned."""
        if use_ramping_version and self.ramping.version.build_id:
            return self.ramping
        return self.ramping if is_in_ramp(workflow_id, self.ramp_percentage) else self.current

    def unpinned_route(self, workflow_id: str, directive: VersionDirective) -> Route:
        """Return where a task goes if it is not pinned."""
        return self.target(workflow_id, use_ramping_version=directive.use_ramping_version)

    def may_lag(self, workflow_id: str, directive: VersionDirective) -> bool:
        """Say whether this routing may be about to send a workflow back to an older target.

        Only the deployment can tell. The workflow's revision may be another deployment's, or that
        of a deleted one of the same name, and then this routing will never reach it.
        """
        version = directive.version
        return (
            directive.behavior != PINNED
            and self.has_version(version)
            and self._revisions.get(version.deployment_name, 0) < directive.revision_number
            and self.unpinned_route(workflow_id, directive).version != version
        )

    def _deciding(self, version_field: str, time_field: str) -> RoutingConfig:
        """Return the latest config that names a version of this queue or, failing that, none."""
        configs = [each.routing_config for each in self.deployments if each.versions]
        naming = [each for each in configs if self.has_version(getattr(each, version_field))]
        unversioned = [each for each in configs if not getattr(each, version_field).build_id]
        return max(
            naming or unversioned,
            key=lambda config: timestamp_ns(getattr(config, time_field)),
            default=RoutingConfig(),
        )


def merge_deployments(
    known: Iterable[QueueDeployment], news: Iterable[QueueDeployment]
) -> list[QueueDeployment]:
    """Return the latest state of each deployment, by name, in whatever order the states came.

    A deployment that the queue has left is remembered, so that a late message cannot undo that.
    """
    states = sorted([*news, *known], key=lambda each: (each.sequence, each.name))
    latest = {each.name: each for each in states}
    left = [each.name for each in states if latest[each.name] is each and not each.versions]
    return [latest[name] for name in sorted(latest.keys() - left[:-_REMEMBERED_DEPARTURES])]
