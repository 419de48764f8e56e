"""No write is accepted under a lease that has been taken again."""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for detail in evidence.ledger.unfenced_writes():
        yield detail
