"""The registry's method that is not a public RPC, besides the one that hosts read it with."""

from temporalio.api.nexus.v1 import Endpoint

from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._cluster.nexus_pb2 import RegisteredEndpoint

SAVE_ENDPOINT = Method(SERVICE, "SaveEndpoint", RegisteredEndpoint, Endpoint)
"""Stores a new endpoint if it has no ID, and otherwise replaces the one of its ID and version."""
