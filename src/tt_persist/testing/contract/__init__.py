"""The contract suite: abstract pytest classes that any backend must pass."""

# ruff: noqa: E402
import pkgutil

import pytest

pytest.register_assert_rewrite(*(m.name for m in pkgutil.iter_modules(__path__, f"{__name__}.")))

from tt_persist.testing.contract.executions import ConcurrencyContract, ExecutionStoreContract
from tt_persist.testing.contract.hosts import HostStoreContract
from tt_persist.testing.contract.namespaces import NamespaceStoreContract, WorkflowRulesContract
from tt_persist.testing.contract.races.connection import Connection
from tt_persist.testing.contract.races.contracts import (
    FencingContract,
    RaceContract,
    VersioningContract,
)
from tt_persist.testing.contract.tasks import TaskStoreContract
from tt_persist.testing.contract.visibility import VisibilityStoreContract

__all__ = [
    "ConcurrencyContract",
    "Connection",
    "ExecutionStoreContract",
    "FencingContract",
    "HostStoreContract",
    "NamespaceStoreContract",
    "RaceContract",
    "TaskStoreContract",
    "VersioningContract",
    "VisibilityStoreContract",
    "WorkflowRulesContract",
]
