"""The transitions that make and remove a deployment and its versions, and edit their metadata."""

from temporalio.api.deployment.v1 import VersionMetadata
from temporalio.api.enums.v1 import WorkerDeploymentVersionStatus
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    deployment_limit,
)
from tt_persist._api.times import set_ns
from tt_persist._api.versions import UNVERSIONED, legacy_version_id
from tt_persist._kinds.deployment.deployment_pb2 import DeploymentVersion
from tt_persist._kinds.deployment.machine import queues
from tt_persist._kinds.deployment.machine.queues import Reports
from tt_persist._kinds.deployment.machine.run import (
    DRAINAGE_CHECKS,
    METADATA,
    VERSIONS,
    DeploymentRun,
    Queue,
    version_not_found,
)

_CREATED = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_CREATED
_INACTIVE = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_INACTIVE


def begin(run: DeploymentRun, other_deployments: int) -> None:
    """Fill in a new run, which is stored only if the transition that follows succeeds too."""
    if other_deployments >= (limit := run.step.limits.deployments_per_namespace):
        raise deployment_limit(f"reached maximum deployments in namespace ({limit})")
    run.state.created_at_ns = run.state.modified_at_ns = run.step.now_ns
    run.state.routing.current_version = UNVERSIONED
    run.visibility_changed = True


def create(
    run: DeploymentRun, request: api.CreateWorkerDeploymentRequest
) -> api.CreateWorkerDeploymentResponse:
    state = run.state
    if not run.version:
        state.create_request_id, state.last_modifier_identity = request.request_id, request.identity
    elif request.request_id != state.create_request_id:
        origin = "" if state.create_request_id else " (auto-created from worker polls)"
        raise AlreadyExists(f'Worker Deployment with name "{run.name}" already exists{origin}')
    return api.CreateWorkerDeploymentResponse(conflict_token=run.conflict_token)


def delete(run: DeploymentRun) -> None:
    if VERSIONS.of(run):
        raise FailedPrecondition("deployment has versions, can't be deleted")
    run.delete = True


def check_manager(run: DeploymentRun, identity: str) -> None:
    if (manager := run.state.manager_identity) and manager != identity:
        raise FailedPrecondition(
            f"ManagerIdentity '{manager}' is set and does not match user identity '{identity}'; "
            "to proceed, set your own identity as the ManagerIdentity, remove the "
            "ManagerIdentity, or wait for the other client to do so"
        )


def add_version(run: DeploymentRun, build_id: str, reports: Reports) -> DeploymentVersion:
    """Add a version. At the limit, the oldest that could be deleted makes room for it."""
    if len(VERSIONS.of(run)) >= (limit := run.step.limits.versions_per_deployment):
        olds = (each.summary.deployment_version.build_id for each in run.versions_by_age())
        unused = next((old for old in olds if not _reason_to_keep(run, old, reports)), None)
        if unused is None:
            raise deployment_limit(
                f"cannot add version {run.name}.{build_id} since maximum number of versions "
                f"({limit}) have been registered in the deployment"
            )
        _remove_version(run, unused)
    version = DeploymentVersion()
    summary, named = version.summary, run.version_named(build_id)
    summary.deployment_version.CopyFrom(named)
    summary.version, summary.status = legacy_version_id(named), _CREATED
    set_ns(summary.create_time, run.step.now_ns)
    VERSIONS.of(run).put(build_id, version)
    run.visibility_changed = True
    return version


def create_version(
    run: DeploymentRun, request: api.CreateWorkerDeploymentVersionRequest, reports: Reports
) -> None:
    build_id = request.deployment_version.build_id
    if (version := VERSIONS.of(run).get(build_id)) is None:
        version = add_version(run, build_id, reports)
        version.create_request_id = request.request_id
        version.last_modifier_identity = request.identity
    elif version.create_request_id != request.request_id:
        raise AlreadyExists(f'Worker Deployment Version "{version.summary.version}" already exists')


def register(run: DeploymentRun, build_id: str, queue: Queue, reports: Reports) -> None:
    """Note that a worker of this version polls the queue."""
    polled = run.queues_of([build_id])
    if queue not in polled:
        names, limit = {each.name for each in polled}, run.step.limits.task_queues_per_version
        if queue.name not in names and len(names) >= limit:
            raise deployment_limit(
                f"cannot add task queue {queue.name} since maximum number of task queues "
                f"({limit}) have been registered in deployment"
            )
        version = VERSIONS.of(run).edit(build_id) or add_version(run, build_id, reports)
        version.queues.add(name=queue.name, type=queue.type)
        if version.summary.status == _CREATED:
            version.summary.status = _INACTIVE
    # A queue that asks again has lost what it was told, or has refused it as too old.
    queues.announce(run, [queue])


def delete_version(
    run: DeploymentRun, request: api.DeleteWorkerDeploymentVersionRequest, reports: Reports
) -> None:
    build_id = request.deployment_version.build_id
    if build_id not in VERSIONS.of(run):
        return
    if not run.is_active(build_id):
        check_manager(run, request.identity)
    if reason := _reason_to_keep(run, build_id, reports, skip_drainage=request.skip_drainage):
        raise FailedPrecondition(
            f"version '{run.name}:{build_id}' cannot be deleted since it {reason}"
        )
    _remove_version(run, build_id)
    run.state.last_modifier_identity = request.identity


def update_metadata(
    run: DeploymentRun, request: api.UpdateWorkerDeploymentVersionMetadataRequest
) -> api.UpdateWorkerDeploymentVersionMetadataResponse:
    build_id = request.deployment_version.build_id
    if (version := VERSIONS.of(run).edit(build_id)) is None:
        raise version_not_found()
    version.last_modifier_identity = request.identity
    metadata = METADATA.of(run).edit(build_id)
    if metadata is None and not request.upsert_entries:
        return api.UpdateWorkerDeploymentVersionMetadataResponse()
    metadata = metadata or VersionMetadata()
    metadata.entries.MergeFrom(request.upsert_entries)
    for name in request.remove_entries:
        metadata.entries.pop(name, None)
    limit = run.step.limits.version_metadata_bytes
    if request.upsert_entries and (size_bytes := metadata.ByteSize()) > limit:
        raise InvalidArgument(
            f"The version's metadata would have {size_bytes:,} bytes, and the limit is {limit:,}."
        )
    METADATA.of(run).put(build_id, metadata)
    return api.UpdateWorkerDeploymentVersionMetadataResponse(metadata=metadata)


def _reason_to_keep(
    run: DeploymentRun, build_id: str, reports: Reports, *, skip_drainage: bool = False
) -> str | None:
    if run.is_active(build_id):
        return "is current or ramping"
    if build_id in DRAINAGE_CHECKS.of(run) and not skip_drainage:
        return "is draining"
    if reports.has_any_pollers(build_id, run.queues_of([build_id])):
        return "has active pollers"
    return None


def _remove_version(run: DeploymentRun, build_id: str) -> None:
    queues.announce(run, run.queues_of([build_id]))
    for collection in VERSIONS, METADATA, DRAINAGE_CHECKS:
        collection.of(run).remove(build_id)
