"""The names of Worker Deployment Versions, their checks, and a ramp's choice by workflow ID.

A version whose fields are empty, like one that is unset, stands for the unversioned workers.
"""

import hashlib

from temporalio.api.deployment.v1 import WorkerDeploymentOptions, WorkerDeploymentVersion
from temporalio.api.enums.v1 import WorkerVersioningMode

from tt_persist._api.checks import unsupported
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits

UNVERSIONED = "__unversioned__"
"""What the API's deprecated string fields call the unversioned workers."""
VERSIONED_MODE = WorkerVersioningMode.WORKER_VERSIONING_MODE_VERSIONED
_RESERVED_ID_BYTES = 39
"""The part of an ID that Temporal keeps for a prefix. A version's two fields share the rest."""


def version_id(version: WorkerDeploymentVersion) -> str:
    """Return `deployment:build`, as search attributes have it, or "" for no version."""
    return f"{version.deployment_name}:{version.build_id}" if version.build_id else ""


def legacy_version_id(version: WorkerDeploymentVersion) -> str:
    """Return `deployment.build`, as the API's deprecated string fields have it."""
    return f"{version.deployment_name}.{version.build_id}" if version.build_id else UNVERSIONED


def parse_version(text: str) -> WorkerDeploymentVersion:
    """Return the version that either form of ID names. "" and `__unversioned__` give none."""
    if text in ("", UNVERSIONED):
        return WorkerDeploymentVersion()
    # A deployment's name has neither delimiter, and a build ID may have both.
    name = text.partition(":")[0].partition(".")[0]
    if not (name and (build_id := text[len(name) + 1 :])):
        raise InvalidArgument(
            f'invalid version string "{text}", expected format is "<deployment_name>.<build_id>"'
        )
    return WorkerDeploymentVersion(deployment_name=name, build_id=build_id)


def version_of_worker(options: WorkerDeploymentOptions) -> WorkerDeploymentVersion | None:
    """Return the version by which a worker is routed, or None if it only names its build."""
    if options.worker_versioning_mode != VERSIONED_MODE:
        return None
    return WorkerDeploymentVersion(
        deployment_name=options.deployment_name, build_id=options.build_id
    )


def check_version(version: WorkerDeploymentVersion, limits: Limits) -> None:
    check_deployment_name(version.deployment_name, limits)
    check_build_id(version.build_id, limits)


def check_deployment_name(name: str, limits: Limits) -> None:
    _check_field(name, "WorkerDeploymentName", limits)
    for delimiter in ".:":
        if delimiter in name:
            raise InvalidArgument(f"worker deployment name cannot contain '{delimiter}'")


def check_build_id(build_id: str, limits: Limits) -> None:
    _check_field(build_id, "BuildID", limits)


def unsupported_build_ids(field: str) -> InvalidArgument:
    """Return the error for a worker that asks for the older form of versioning."""
    return unsupported("versioning by build ID; use Worker Deployments", field)


def _check_field(text: str, field: str, limits: Limits) -> None:
    if not text:
        raise InvalidArgument(f"{field} cannot be empty")
    if len(text.encode()) > (limits.id_bytes - _RESERVED_ID_BYTES) // 2:
        raise InvalidArgument(f"size of {field} larger than the maximum allowed")
    if text.startswith("__"):
        raise InvalidArgument(f"{field} cannot start with '__'")


def is_in_ramp(workflow_id: str, percentage: float) -> bool:
    """Say whether a ramp takes this workflow, as every ramp of a higher percentage then does."""
    if not 0 < percentage < 100:
        return percentage > 0
    # Hosts of different releases must agree on this. It is not the hash that chooses a shard, or a
    # ramp would take its workflows from a few shards.
    digest = hashlib.blake2b(workflow_id.encode(), digest_size=4, person=b"ramp").digest()
    return 100 * int.from_bytes(digest) < percentage * 2**32
