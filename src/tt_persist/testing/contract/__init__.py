"""The contract suite: abstract pytest classes that any backend must pass."""

import pkgutil

import pytest

pytest.register_assert_rewrite(*(m.name for m in pkgutil.iter_modules(__path__, f"{__name__}.")))

from tt_persist.testing.contract.concurrency import ConcurrencyContract  # noqa: E402
from tt_persist.testing.contract.executions import ExecutionStoreContract  # noqa: E402
from tt_persist.testing.contract.hosts import HostStoreContract  # noqa: E402
from tt_persist.testing.contract.namespaces import NamespaceStoreContract  # noqa: E402
from tt_persist.testing.contract.tasks import TaskStoreContract  # noqa: E402
from tt_persist.testing.contract.visibility import VisibilityStoreContract  # noqa: E402

__all__ = [
    "ConcurrencyContract",
    "ExecutionStoreContract",
    "HostStoreContract",
    "NamespaceStoreContract",
    "TaskStoreContract",
    "VisibilityStoreContract",
]
