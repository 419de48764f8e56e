"""What a seed decides before its run begins: the cluster's shape, its limits and its faults."""

import contextlib
import dataclasses
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import pytest

from simulation.world import Rates
from tt_persist._api.limits import Limits
from tt_persist._roles.housekeeping import service as worker
from tt_persist._roles.matching.fairness import flows
from tt_persist.ownership import _lease
from tt_persist.ownership._shard_queues import immediate_queue, ready_tasks, task_ids, timer_queue
from tt_persist.ownership._task_queues import keeper

_SHAPES = (
    (("history", "matching"),),
    (("history", "matching"), ("history", "matching")),
    (("history", "matching"), ("history", "matching"), ("history",)),
    (("history",), ("history",), ("matching",)),
    (("history",), ("history",), ("matching",), ("matching",)),
)
_CRAMPED = (
    (_lease, "_TASK_IDS", 48),
    (immediate_queue, "_MAX_HELD_TASKS", 3),
    (immediate_queue, "_PAGE_TASKS", 2),
    (ready_tasks, "_SHORT_FLOW_TASKS", 1),
    (task_ids, "_MAX_RANGES", 2),
    (timer_queue, "_MAX_HELD_TIMERS", 2),
    (timer_queue, "_PAGE_TIMERS", 2),
    (flows, "OWN_FLOWS", 1),
    (keeper, "PAGE_TASKS", 2),
    (keeper, "IDS_PER_RANGE", 4),
)
_FREQUENT_SCANS = ((worker, "FIRST_SCAN_SECONDS", 0.5), (worker, "BETWEEN_SCANS_SECONDS", 1.0))


class Plan(NamedTuple):
    machines: tuple[tuple[str, ...], ...]
    """The roles of each."""
    shards: int
    partitions: int
    limits: Limits
    cramped: bool
    """Queues, pages and ranges of IDs hold only a few items, so that they overflow."""
    sticky: bool
    pollers: int
    """How many polls the worker keeps on each queue. With several, some are lent."""
    rates: Rates
    storm_seconds: float
    upsets: int
    """How many crashes, pauses, thefts and the like."""
    workloads: int
    scanned: bool
    """The Worker role scans all the while, and must raise no false alarm."""
    outlives_retention: bool
    """Once at rest, the clocks are moved past retention, into a second storm."""


def draw_plan(random: Random) -> Plan:
    # Each run leaves some faults out, or the frequent ones would hide what the others do.
    rates = {each.name: random.choice((0.0, 0.02, 0.1)) for each in dataclasses.fields(Rates)}
    rates["broken_handover"] *= 3  # A run has far fewer of them than it has messages.
    return Plan(
        machines=random.choice(_SHAPES),
        shards=random.choice((1, 2, 3)),
        partitions=random.choice((1, 1, 2)),
        limits=Limits(
            cached_workflows=random.choice((0, 1, 1000)),
            buffered_events=random.choice((2, 100)),
            history_page_events=random.choice((7, 256, 256)),
            shortest_run_ms=random.choice((0, 1000)),
        ),
        cramped=random.random() < 0.4,
        sticky=random.random() < 0.5,
        pollers=random.choice((2, 4)),
        rates=Rates(**rates),
        storm_seconds=random.uniform(1.0, 5.0),
        upsets=random.randint(0, 6),
        workloads=random.randint(2, 4),
        scanned=random.random() < 0.2,
        outlives_retention=random.random() < 0.25,
    )


@contextlib.contextmanager
def engine_constants(plan: Plan) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in _FREQUENT_SCANS + (_CRAMPED if plan.cramped else ()):
            patch.setattr(module, name, value)
        yield
