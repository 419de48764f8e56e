"""No write is accepted under a lease that has been taken again."""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for operation, lease, latest_range_id in evidence.ledger.writes:
        if lease.range_id != latest_range_id:
            yield f"{operation} under {lease} was accepted in range {latest_range_id}"
