"""What the checkers are shown."""

from typing import NamedTuple

from simulation.client import Client
from simulation.ledger import Ledger, RecordedRun
from simulation.outside import Outside
from tt_persist.execution import Kind
from tt_persist.stores import Stores


class Evidence(NamedTuple):
    stores: Stores
    """Read directly, without faults."""
    ledger: Ledger
    client: Client
    outside: Outside

    @property
    def shard_ids(self) -> range:
        return range(1, self.stores.executions.shard_count + 1)

    @property
    def workflow_runs(self) -> list[RecordedRun]:
        return [run for run in self.ledger.runs.values() if run.key.kind is Kind.WORKFLOW]

    @property
    def activity_runs(self) -> list[RecordedRun]:
        return [run for run in self.ledger.runs.values() if run.key.kind is Kind.ACTIVITY]
