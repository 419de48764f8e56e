"""Checks that several workloads leave for the end of the run."""

from temporalio.api.enums.v1 import EventType

from simulation.client import Client
from simulation.ledger import Ledger


def expect_endings(client: Client, workflow_id: str, *endings: str) -> None:
    """The workflow has one run for each ending, such as `COMPLETED`, in this order."""

    def check(ledger: Ledger) -> None:
        actual = tuple(
            EventType.Name(run.events[-1].event_type).removeprefix("EVENT_TYPE_WORKFLOW_EXECUTION_")
            for run in ledger.runs_of(workflow_id)
        )
        assert actual == endings, f"the runs of {workflow_id} ended {actual}, not {endings}"

    client.final_checks.append(check)
