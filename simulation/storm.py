"""The stretch of a run in which things go wrong."""

import asyncio

from simulation.loop import at_once
from simulation.machines import Site
from simulation.world import Rates
from tt_persist.ownership._membership import HOST_TTL_SECONDS

_THIEF = "thief"
_UPSETS = (
    *("crash", "pause", "restart", "split", "clock step"),
    *("shard theft", "queue theft", "outage"),
)


async def storm(site: Site) -> None:
    world, plan = site.world, site.plan
    began = world.loop.now
    world.rates = plan.rates
    for moment in sorted(world.random.uniform(0, plan.storm_seconds) for _ in range(plan.upsets)):
        await asyncio.sleep(began + moment - world.loop.now)
        _upset(site, world.random.choice(_UPSETS))
    await asyncio.sleep(began + plan.storm_seconds - world.loop.now)
    world.rates = Rates()
    world.note("the storm ends")


def _upset(site: Site, kind: str) -> None:
    world, database = site.world, site.database
    random, stores = world.random, database.stores
    # About one in four lasts long enough for the roster to drop a host.
    seconds = 1.8 * HOST_TTL_SECONDS * random.random() ** 2
    machine = random.choice(site.machines)
    subject: object = machine.name
    match kind:
        case "crash" if machine.is_up:
            machine.crash(seconds)
        case "pause" if machine.is_up:
            machine.pause(seconds)
        case "restart" if machine.is_up:
            machine.stop(seconds)
        case "split" if machine.is_up:
            seconds += HOST_TTL_SECONDS
            machine.split_off(seconds)
            if random.random() < 0.5:
                database.no_heartbeats_until[world.loop.outside] = world.loop.now + seconds
        case "clock step":
            machine.clock.skew_seconds = random.uniform(-1.0, 1.0)
        case "shard theft":
            subject = random.randint(1, site.plan.shards)
            database.apply(stores.executions.take_shard, subject, _THIEF)
        case "queue theft" if queues := at_once(stores.tasks.list_queues(None, 100)):
            subject = random.choice(queues)
            database.apply(stores.tasks.take_queue, subject, _THIEF)
        case "outage":
            subject, database.down_until = "database", world.loop.now + seconds
        case _:
            return
    world.quiet_at = max(world.quiet_at, world.loop.now + seconds)
    world.fault(kind, subject, round(seconds, 3))
