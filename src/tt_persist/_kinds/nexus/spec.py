"""The specification of the endpoint registry."""

from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec
from tt_persist._kinds.nexus import api, effects
from tt_persist._kinds.nexus.machine import ENDPOINTS, NAMES, SIGNING_KEY, RegistryRun

NEXUS_REGISTRY = KindSpec(
    run_type=RegistryRun,
    collections=(ENDPOINTS, NAMES, SIGNING_KEY),
    rpcs=declared_in(Rpc, api),
    handlers=declared_in(KindHandler, effects),
    wake=lambda run: None,  # It never asks for a timer.
)
