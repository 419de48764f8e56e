"""The call that a workflow makes on a deployment. Its target's name is the deployment's."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.deployment.v1 import WorkerDeploymentVersion

from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE

REACTIVATE_VERSION = Method(SERVICE, "ReactivateVersion", WorkerDeploymentVersion, Empty)
"""Says that an override has pinned a workflow to the version, which is then not drained.

It follows the override's commit, and may be repeated. A version that does not exist is no error.
"""
