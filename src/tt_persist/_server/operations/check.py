"""`db check`, which reads a database as of one moment, and can repair it in one transaction."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tt_persist._roles.housekeeping.checks import Problem
from tt_persist._server.operations.damage import Damage
from tt_persist._server.operations.inspection import Inspection
from tt_persist._server.operations.territory import Territory
from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import parse_sql_url, reading, rewriting, stores_in
from tt_persist.backends.maintenance.progress import Meter, Progress
from tt_persist.backends.maintenance.repairing import Repairer
from tt_persist.backends.maintenance.resharding import Numbering
from tt_persist.errors import CorruptData, InvalidRequest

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
    foreign: Mapping[str, int] = field(default_factory=dict)
    """How many of each thing are another engine's, so that their meaning could not be checked."""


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
    summary, begin = Summary(), rewriting if repair else reading
    async with begin(parse_sql_url(url)) as transaction:
        stores, audit = await stores_in(transaction), Audit(transaction)

        def note(damage: Damage, namespace: str | None, outcome: Outcome) -> None:
            summary.found += 1
            summary.repairable += outcome != "not repairable"
            report(Report(damage, namespace, outcome))

        async for fault in audit.storage_faults():
            note(Damage(Problem.DAMAGED_FILE, fault), None, "not repairable")
        if summary.found and repair:
            raise CorruptData("the file itself is damaged, and writing to it could lose more")

        repairer = None
        if repair:
            numbering = await Numbering.begin(transaction)
            repairer = Repairer(transaction, stores.executions.shard_count, numbering)
        territory = await Territory.survey(stores, audit)
        to_discard: set[tuple[int, str]] = set()
        meter = Meter(progress, "Checking", await audit.row_count())
        with contextlib.closing(Inspection(stores, audit, territory, meter)) as inspection:
            async for damage in inspection.damage():
                shard_id, run_id = damage.shard_id, damage.run_id
                outcome: Outcome = "repairable" if damage.repair else "not repairable"
                if repairer and damage.repair:
                    await damage.repair(repairer)
                    outcome = "repaired"
                elif repairer and shard_id is not None and run_id and run_id in discard:
                    to_discard.add((shard_id, run_id))
                    outcome = "discarded"
                note(damage, inspection.namespace_of(damage), outcome)
        summary.runs, summary.foreign = inspection.run_count, inspection.foreign

        if kept := set(discard) - {run_id for _, run_id in to_discard}:
            why = f"{min(kept)} is not among those beyond repair, so nothing was changed"
            raise InvalidRequest(why)
        if repairer and to_discard:
            for shard_id, run_id in to_discard:
                await repairer.discard(shard_id, run_id)
            # Other runs may wait for a discarded one, whose own record of them could not be read.
            meter = Meter(progress, "Checking again", await audit.row_count())
            with contextlib.closing(Inspection(stores, audit, territory, meter)) as again:
                async for damage in again.damage():
                    if damage.problem is Problem.MISSING_TASK and damage.repair:
                        await damage.repair(repairer)
                        note(damage, again.namespace_of(damage), "repaired")
        if repairer and summary.repairable:
            await repairer.renew_leases()
        if stores.outbox is not None:
            summary.failed_requests = (await stores.outbox.count()).failed
    return summary
