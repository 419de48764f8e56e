"""The contract suite: abstract pytest classes that any backend must pass.

class TestMyBackend(ExecutionStoreContract, ConcurrencyContract):
    def open_stores(self):
        return open_my_backend()
"""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{module}"
        for module in (
            "concurrency",
            "executions",
            "hosts",
            "namespaces",
            "streams",
            "tasks",
            "visibility",
        )
    )
)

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
