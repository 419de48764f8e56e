"""Checks that several workloads leave for the end of the run."""

from temporalio.api.enums.v1 import EventType

from simulation.client import Client
from simulation.ledger import Ledger


def expect_endings(client: Client, workflow_id: str, *endings: str) -> None:
    """The workflow has one run for each ending, such as `COMPLETED`, in this order."""

    def check(ledger: Ledger) -> None:
        actual = _endings(ledger, workflow_id)
        assert actual == endings, f"the runs of {workflow_id} ended {actual}, not {endings}"

    client.final_checks.append(check)


def expect_last_ending(client: Client, workflow_id: str, ending: str) -> None:
    """The workflow continues as new any number of times, and then ends in this way."""

    def check(ledger: Ledger) -> None:
        actual = _endings(ledger, workflow_id)
        expected = ("CONTINUED_AS_NEW",) * (len(actual) - 1) + (ending,)
        assert actual == expected, f"the runs of {workflow_id} ended {actual}, not in {ending}"

    client.final_checks.append(check)


def _endings(ledger: Ledger, workflow_id: str) -> tuple[str, ...]:
    return tuple(
        EventType.Name(run.events[-1].event_type).removeprefix("EVENT_TYPE_WORKFLOW_EXECUTION_")
        for run in ledger.runs_of(workflow_id)
    )
