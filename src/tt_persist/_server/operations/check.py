"""`db check`, which reads a database as of one moment, and can repair it in one transaction."""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tt_persist._roles.housekeeping.checks import Problem
from tt_persist._server.operations.damage import Damage
from tt_persist._server.operations.evidence import Evidence
from tt_persist._server.operations.inspection import Inspection
from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import parse_sql_url, reading, rewriting, stores_in
from tt_persist.backends.maintenance.progress import Meter, Progress
from tt_persist.backends.maintenance.repairing import Repairer
from tt_persist.backends.maintenance.resharding import Numbering
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.stores import Stores

Outcome = Literal["repairable", "repaired", "discarded", "not repairable"]


class Report(NamedTuple):
    """One finding, with what was or could be done about it."""

    damage: Damage
    namespace: str | None
    """The name of the damaged run's namespace, or its ID if it has no name."""
    outcome: Outcome


@dataclass(slots=True)
class Summary:
    """The totals of one check."""

    runs: int = 0
    found: int = 0
    repairable: int = 0
    """How many of the findings can be repaired, or have been."""
    failed_requests: int = 0
    """How many requests in the outbox have failed. They are not damage."""


async def check(
    url: str,
    report: Callable[[Report], object],
    *,
    repair: bool = False,
    discard: Collection[str] = (),
    progress: Progress | None = None,
) -> Summary:
    """Report each finding. A check may run beside servers, and a repair may not.

    A repair also removes, with all their rows, the runs in `discard`. Each must be beyond repair.
    """
    summary, discarded = Summary(), set[str]()
    async with contextlib.AsyncExitStack() as stack:
        begin = rewriting if repair else reading
        transaction = await stack.enter_async_context(begin(parse_sql_url(url)))
        stores, audit = await stores_in(transaction), Audit(transaction)
        async for fault in audit.storage_faults():
            summary.found += 1
            report(Report(Damage(Problem.DAMAGED_FILE, fault), None, "not repairable"))
        if summary.found and repair:
            raise CorruptData("the file itself is damaged, and writing to it could lose more")

        repairer = None
        if repair:
            numbering = await Numbering.begin(transaction)
            repairer = Repairer(transaction, stores.executions.shard_count, numbering)
        evidence = stack.enter_context(contextlib.closing(Evidence()))
        meter = Meter(progress, "Checking", await audit.row_count())
        inspection = Inspection(stores, audit, evidence, meter)
        to_discard: set[tuple[int, str]] = set()
        async for damage in inspection.damage():
            outcome: Outcome = "repairable" if damage.repair else "not repairable"
            if repairer and damage.repair:
                await damage.repair(repairer)
                outcome = "repaired"
            elif repairer and damage.shard_id is not None and damage.run_id in discard:
                assert damage.run_id is not None
                to_discard.add((damage.shard_id, damage.run_id))
                discarded.add(damage.run_id)
                outcome = "discarded"
            summary.found += 1
            summary.repairable += outcome != "not repairable"
            report(Report(damage, _namespace_of(damage, inspection), outcome))

        if repairable := sorted(set(discard) - discarded):
            raise InvalidRequest(
                f"{repairable[0]} is not among those beyond repair, so nothing was changed"
            )
        if repairer and summary.repairable:
            for shard_id, run_id in to_discard:
                await repairer.discard(shard_id, run_id)
            if to_discard:
                async for damage in _left_waiting(stores, audit, progress):
                    assert damage.repair is not None
                    await damage.repair(repairer)
                    summary.found += 1
                    summary.repairable += 1
                    report(Report(damage, _namespace_of(damage, inspection), "repaired"))
            await repairer.renew_leases()
        summary.runs = inspection.run_count
        if stores.outbox is not None:
            summary.failed_requests = (await stores.outbox.count()).failed
    return summary


async def _left_waiting(
    stores: Stores, audit: Audit, progress: Progress | None
) -> AsyncIterator[Damage]:
    """Find the runs that wait for a discarded one, whose own record of them could not be read."""
    with contextlib.closing(Evidence()) as evidence:
        meter = Meter(progress, "Checking again", await audit.row_count())
        async for damage in Inspection(stores, audit, evidence, meter).damage():
            if damage.problem is Problem.MISSING_TASK:
                yield damage


def _namespace_of(damage: Damage, inspection: Inspection) -> str | None:
    if damage.key is None:
        return None
    namespace = inspection.namespaces.get(damage.key.namespace_id)
    return namespace.name if namespace else damage.key.namespace_id
