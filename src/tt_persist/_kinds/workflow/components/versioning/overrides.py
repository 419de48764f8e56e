"""Versioning overrides, which clients may give in any of the three forms that the API has had."""

from typing import Any

from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.workflow.v1 import VersioningOverride

from tt_persist._api.checks import unsupported
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._api.versions import parse_version


def in_current_form(override: VersioningOverride) -> VersioningOverride:
    """Return a checked override without its deprecated fields."""
    if override.HasField("pinned"):
        return VersioningOverride(pinned=override.pinned)
    if override.auto_upgrade or override.behavior == enums.VERSIONING_BEHAVIOR_AUTO_UPGRADE:
        return VersioningOverride(auto_upgrade=True)
    current = VersioningOverride()
    pinned, old = current.pinned, override.deployment
    pinned.behavior = VersioningOverride.PINNED_OVERRIDE_BEHAVIOR_PINNED
    if override.pinned_version:
        pinned.version.CopyFrom(parse_version(override.pinned_version))
    else:
        pinned.version.deployment_name, pinned.version.build_id = old.series_name, old.build_id
    return current


def modernise(start: Any) -> None:
    """Put a start's checked override into the current form. An empty one asks for nothing."""
    if start.versioning_override.ByteSize():
        start.versioning_override.CopyFrom(in_current_form(start.versioning_override))
    else:
        start.ClearField("versioning_override")


def pinned_by(override: VersioningOverride) -> WorkerDeploymentVersion | None:
    """Return the version to which a checked override pins a run, unless it is unset or does not."""
    current = in_current_form(override) if override.ByteSize() else override
    return current.pinned.version if current.HasField("pinned") else None


def check(override: VersioningOverride, limits: Limits, *, may_omit_version: bool = False) -> None:
    """Refuse an override that is malformed. Whether its version exists is for History to ask."""
    form = override.WhichOneof("override")
    if form not in (None, "pinned", "auto_upgrade"):
        raise unsupported("one-time overrides", f"versioning_override.{form}")
    if form == "pinned":
        if not override.pinned.HasField("version") and not may_omit_version:
            raise InvalidArgument("must provide version if override is pinned.")
        if override.pinned.behavior != VersioningOverride.PINNED_OVERRIDE_BEHAVIOR_PINNED:
            raise InvalidArgument("must specify pinned override behavior if override is pinned.")
    elif not override.auto_upgrade:
        _check_deprecated(override)
    # SDKs send the version in the current form and in a deprecated one.
    if override.ByteSize() > 3 * limits.id_bytes:
        raise InvalidArgument("VersioningOverride length exceeds limit.")


def _check_deprecated(override: VersioningOverride) -> None:
    has_deployment = override.HasField("deployment")
    if override.behavior == enums.VERSIONING_BEHAVIOR_PINNED:
        if not has_deployment and not override.pinned_version:
            raise InvalidArgument(
                "must provide deployment (deprecated) or pinned version if behavior is 'PINNED'"
            )
        in_current_form(override)
    elif override.behavior != enums.VERSIONING_BEHAVIOR_AUTO_UPGRADE:
        raise InvalidArgument("override behavior is required")
    elif has_deployment:
        raise InvalidArgument("only provide deployment if behavior is 'PINNED'")
    elif override.pinned_version:
        raise InvalidArgument("only provide pinned version if behavior is 'PINNED'")
