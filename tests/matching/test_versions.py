"""Task queues that route by Worker Deployment Version."""

import asyncio
import copy
import random
from collections import Counter

import pytest
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import KEY, QUEUE, STICKY, child, name_of, names, now, settle
from tests.matching.versioned_rig import (
    DRAINED,
    UNVERSIONED,
    pinned,
    queue_of,
    upgrading,
    version,
    versioned,
)
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api import errors
from tt_persist._api.limits import Limits
from tt_persist._api.versions import is_in_ramp
from tt_persist._cluster import matching
from tt_persist._cluster import matching_pb2 as pb
from tt_persist._roles.matching.directory import IDLE_SECONDS
from tt_persist._roles.matching.durable import BUSY_POLLER_SECONDS
from tt_persist._roles.matching.versions import routed
from tt_persist._roles.matching.versions.registrations import REFUSAL_SECONDS
from tt_persist._roles.matching.versions.sticky_routing import ASK_EVERY_SECONDS
from tt_persist.errors import OutcomeUnknown
from tt_persist.tasks import TaskType

WORKFLOW = TaskType.WORKFLOW
LAYOUTS = pytest.mark.parametrize("layout", [{}, {"hosts": 3, "partitions": 3}], ids=["one", "3"])


def ramped(all_names, percentage):
    return [name for name in all_names if is_in_ramp(name, percentage)]


def done(polls):
    return [poll.result().task_token.decode() if poll.done() else None for poll in polls]


@LAYOUTS
@in_virtual_time
async def test_polls_register_their_queue_once(layout):
    async with versioned(**layout) as rig:
        await rig.waiting(*"1" * 9, spread=True)
        await asyncio.sleep(1)
        assert rig.history.registrations == [("shop", "1", "orders")]
        await rig.start(**layout)
        await rig.waiting("1", spread=True)
        await asyncio.sleep(1)
        assert len(rig.history.registrations) == 1


@in_virtual_time
async def test_a_refusal_reaches_the_polls_and_is_remembered_for_a_while():
    async with versioned() as rig:
        rig.history.refusal = errors.overloaded("too many versions")
        for _ in range(3):
            with pytest.raises(errors.ResourceExhausted, match="too many versions"):
                await rig.poll_as("1")
        assert len(rig.history.registrations) == 1
        await asyncio.sleep(REFUSAL_SECONDS + 0.1)
        rig.history.refusal = errors.Internal("a detail")
        with pytest.raises(errors.Unavailable, match="not ready to process polls"):
            await rig.poll_as("1")


@in_virtual_time
async def test_a_queue_is_in_a_limited_number_of_versions():
    async with versioned(limits=Limits(versions_per_task_queue=2)) as rig:
        await rig.route(others="123")
        with pytest.raises(errors.ResourceExhausted, match=r"in this task queue \(limit = 2\)"):
            await rig.poll_as("4")
        assert await rig.drain("3") == [] == rig.history.registrations


@LAYOUTS
@in_virtual_time
async def test_a_backlog_follows_the_current_version_and_pinned_tasks_stay(layout):
    async with versioned(**layout) as rig:
        await rig.put_all(["early-1", "early-2"], spread=True)
        await rig.route("1")
        await rig.put_all(names(7), upgrading("1"), spread=True)
        await rig.put_all(["p", "q", "r"], pinned("1"), spread=True)
        assert await rig.drain("") == []
        await rig.route("2")
        await rig.start(**layout)
        assert sorted(await rig.drain("2")) == ["early-1", "early-2", *names(7)]
        assert sorted(await rig.drain("1")) == ["p", "q", "r"]
        moved, kept = rig.start_of("task-0"), rig.start_of("p")
        assert (moved.version, moved.target_version) == (version("2"), version("2"))
        assert (kept.version, kept.target_version) == (version("1"), version("2"))
        assert (moved.revision_number, kept.revision_number) == (2, 0)


@in_virtual_time
async def test_only_pinned_tasks_are_stored_with_a_version():
    async with versioned() as rig:
        await rig.route("1")
        await rig.put("free", upgrading("1"))
        await rig.put("pinned", pinned("1"))
        assert (await rig.stored(), await rig.stored(queue_of("1"))) == (["free"], ["pinned"])
        assert sorted(await rig.drain("1")) == ["free", "pinned"]
        assert await rig.stored() == await rig.stored(queue_of("1")) == []


@LAYOUTS
@in_virtual_time
async def test_waiting_polls_get_the_backlog_when_their_version_becomes_current(layout):
    async with versioned(**layout) as rig:
        await rig.route("1")
        await rig.drain("1")
        await rig.put_all(names(3), spread=True)
        polls = await rig.waiting(*"222", spread=True)
        await asyncio.sleep(0.5)
        assert done(polls) == [None] * 3
        await rig.route("2")
        await asyncio.sleep(0.1)
        assert sorted(done(polls)) == names(3)


@in_virtual_time
async def test_a_task_that_is_held_for_one_version_goes_to_the_next():
    async with versioned() as rig:
        await rig.route("1")
        await rig.drain("1")
        adding = rig.put("held")
        await settle()
        await rig.route("2")
        old, new = await rig.waiting("1", "2")
        assert adding.done() and done([old, new]) == [None, "held"]


@LAYOUTS
@pytest.mark.parametrize(("current", "ramping"), [("1", "2"), ("", "2"), ("1", "")])
@pytest.mark.parametrize("percentage", [0, 30, 100])
@in_virtual_time
async def test_a_ramp_divides_a_backlog_by_workflow_id(layout, current, ramping, percentage):
    async with versioned(**layout) as rig:
        await rig.put_all(names(24), spread=True)
        await rig.route(current, ramping, percentage)
        in_ramp = set(ramped(names(24), percentage))
        assert set(await rig.drain(current)) == set(names(24)) - in_ramp
        assert set(await rig.drain(ramping)) == in_ramp


@in_virtual_time
async def test_a_task_can_ask_for_the_ramping_version():
    async with versioned() as rig:
        await rig.route("1", "2", 0)
        await rig.put("eager", upgrading("1", use_ramping_version=True))
        assert (await rig.drain("1"), await rig.drain("2")) == ([], ["eager"])


@in_virtual_time
async def test_routing_that_is_behind_sends_no_workflow_back():
    async with versioned() as rig:
        await rig.route("1", others="2")
        rig.change_routing("2")
        (old, new) = await rig.waiting("1", "2")
        ahead = upgrading("2", revision_number=2)
        assert rig.reserve("ahead", ahead) is None
        await rig.put("ahead", ahead)
        await settle()
        assert done([old, new]) == [None, "ahead"] and rig.start_of("ahead").revision_number == 2


@pytest.mark.parametrize("key", ["", "tenant"])
@pytest.mark.parametrize("partitions", [1, 2])
@in_virtual_time
async def test_a_version_without_workers_only_delays_the_other(partitions, key, monkeypatch):
    monkeypatch.setattr(routed, "PASSED_OVER_TASKS", 20)
    async with versioned(partitions=partitions) as rig:
        await rig.route("1", "2", 90)
        await rig.put_all(backlog := names(200), spread=True, key=key)
        for_new = ramped(backlog, 90)
        assert sorted(await rig.drain("1", seconds=30)) == sorted({*backlog} - {*for_new})
        late = next(f"late-{n}" for n in range(99) if not is_in_ramp(f"late-{n}", 90))
        await asyncio.sleep(BUSY_POLLER_SECONDS)
        await rig.put(late, key=key)
        assert await rig.drain("1", seconds=30) == [late]
        # Once nothing can be behind them, the tasks that wait are not written again.
        writes, append = [], rig.store.append
        monkeypatch.setattr(rig.store, "append", lambda *args: writes.append(args) or append(*args))
        assert await rig.drain("1", seconds=30) == [] == writes
        await rig.start(partitions=partitions)
        assert sorted(await rig.drain("2", seconds=30)) == sorted(for_new)


@in_virtual_time
async def test_a_version_whose_workers_are_slow_keeps_the_order_of_its_tasks(monkeypatch):
    monkeypatch.setattr(routed, "PASSED_OVER_TASKS", 5)
    async with versioned() as rig:
        await rig.route("1", "2", 90)
        await rig.describe(report_stats=True)  # With both queues loaded, no task passes another.
        await rig.put_all(backlog := names(30))
        quick, taken = asyncio.ensure_future(rig.drain("1", seconds=60)), []
        while name := await name_of(rig.poll_as("2", seconds=4)):
            taken.append(name)
            await asyncio.sleep(3)
        assert taken == ramped(backlog, 90) and len(await quick) == len(backlog) - len(taken)


@in_virtual_time
async def test_priority_holds_across_both_backlogs_and_equals_take_turns():
    async with versioned() as rig:
        await rig.route("1")
        for name, directive, priority in [
            ("free-5", UNVERSIONED, 5),
            ("pinned-4", pinned("1"), 4),
            *((f"pinned-3{each}", pinned("1"), 3) for each in "ab"),
            *((f"free-3{each}", UNVERSIONED, 3) for each in "ab"),
            ("pinned-1", pinned("1"), 1),
        ]:
            await rig.put(name, directive, priority=priority)
        assert await rig.drain("1") == [
            *("pinned-1", "free-3a", "pinned-3a", "free-3b", "pinned-3b", "pinned-4", "free-5")
        ]


@LAYOUTS
@in_virtual_time
async def test_an_activity_on_a_queue_that_its_version_lacks_is_independent(layout):
    async with versioned(**layout) as rig:
        await rig.put_all("abc", pinned("1"), spread=True)
        assert sorted(await rig.drain("")) == list("abc") and rig.start_of("a").is_independent
        await rig.route("2")
        await rig.put("d", pinned("1"))
        assert await rig.drain("2") == ["d"] and rig.start_of("d").is_independent
        await rig.put_all("efg", pinned("1"), spread=True)
        # Its first poll puts the queue into the version, which then gets what is still waiting.
        assert sorted(await rig.drain("1")) == list("efg") and not rig.start_of("e").is_independent


@LAYOUTS
@in_virtual_time
async def test_a_pinned_workflow_task_waits_for_its_version_even_if_the_queue_lacks_it(layout):
    async with versioned(WORKFLOW, **layout) as rig:
        await rig.put_all("abc", pinned("1"), spread=True)
        assert await rig.drain("") == []
        assert sorted(await rig.drain("1")) == list("abc")


@pytest.mark.parametrize("was_routed", [False, True])
@in_virtual_time
async def test_a_deposed_owner_does_not_take_a_pinned_activity_for_an_independent_one(was_routed):
    async with versioned(hosts=2) as rig:
        rig.assign(lambda _: "a")
        if was_routed:
            await rig.route("1")
        (stale,) = await rig.waiting("1" if was_routed else "")
        rig.owner_of = lambda _: "b"
        rig.hosts["b"].assign(rig.owner_of, list(rig.hosts))
        await rig.route("1", others="2")
        rig.owner_of = lambda _: "a"
        assert rig.reserve("w", pinned("2")) is None
        await rig.put("w", pinned("2"))
        assert await rig.drain("2") == ["w"] and not stale.done()


@in_virtual_time
async def test_routing_whose_write_had_an_unknown_outcome_takes_effect():
    async def lose_the_reply(write):
        await write()
        raise OutcomeUnknown("the connection was cut")

    async with versioned() as rig:
        (unversioned,) = await rig.waiting("")
        rig.store.faults["save_settings"].append(lose_the_reply)
        with pytest.raises(errors.Unavailable):
            await rig.route("1")
        await settle()
        await rig.put("w")
        assert await rig.drain("1") == ["w"] and not unversioned.done()


@in_virtual_time
async def test_a_late_or_repeated_state_of_a_deployment_changes_nothing():
    async with versioned() as rig:
        await rig.route("1")
        late = copy.deepcopy(rig.history.deployment)
        await rig.sync(pb.QueueDeployment(name="shop", sequence=late.sequence + 1))
        writes = rig.store.calls["save_settings"]
        await rig.sync(late)
        assert (await rig.describe()).versioning_info.current_version == "__unversioned__"
        assert rig.store.calls["save_settings"] == writes


@in_virtual_time
async def test_a_repeated_start_names_the_version_of_its_new_poller():
    async def lose_the_answer(_):
        rig.history.after = None
        await rig.route("2")
        raise errors.Unavailable("the connection was cut")

    async with versioned() as rig:
        await rig.route("1", others="2")
        await rig.put("w")
        rig.history.after = lose_the_answer
        polls = await rig.waiting("1", "2")
        await asyncio.sleep(5)
        assert [each.version.build_id for each in rig.history.requests] == ["1", "2"]
        assert len({each.request_id for each in rig.history.requests}) == 1
        assert done(polls) == [None, "w"]


@LAYOUTS
@in_virtual_time
async def test_a_rate_limit_covers_all_versions_and_starves_none(layout):
    async def work(build):
        while True:
            if await name_of(rig.poll_as(build, spread=True)):
                taken[build] += 1

    async with versioned(**layout) as rig:
        await rig.route("1", others="2")
        await rig.set_rate(4)
        await rig.put_all(names(60), spread=True)
        await rig.put_all([f"pinned-{n}" for n in range(60)], pinned("2"), spread=True)
        taken = Counter()
        workers = [asyncio.create_task(work(build)) for build in "111222"]
        await asyncio.sleep(10)
        for each in workers:
            each.cancel()
        assert 40 <= taken.total() <= 44 and min(taken["1"], taken["2"]) >= 17


@in_virtual_time
async def test_a_reservation_is_of_the_version_to_which_the_task_must_go():
    async with versioned() as rig:
        await rig.waiting("")
        assert rig.reserve("w", pinned("1")) is None
        await rig.route("2", others="1")
        await rig.waiting("1", "2")
        assert rig.reserve("w", pinned("3")) is None
        kept, moved = rig.reserve("w", pinned("1")).start, rig.reserve("w", upgrading("1")).start
        assert (kept.version, kept.target_version) == (version("1"), version("2"))
        assert (moved.version, moved.revision_number) == (version("2"), 1)
        assert rig.reserve("w") is None


@in_virtual_time
async def test_a_reservation_does_not_pass_a_task_in_the_shared_backlog():
    async with versioned() as rig:
        await rig.route("1")
        await rig.set_rate(1)
        await rig.put_all(names(3))
        await rig.waiting(*"111")
        for _ in range(15):
            await asyncio.sleep(0.1)
            assert rig.reserve("w") is None


@in_virtual_time
async def test_a_lent_poll_is_reserved_only_for_its_version_and_under_the_latest_routing():
    async with versioned(hosts=2) as rig:
        rig.assign(lambda _: "a")
        await rig.route("1", others="2")
        await rig.waiting(*"111")
        await rig.put_all("xy", beside="b")
        await rig.waiting(*"11")
        assert rig.reserve("w", pinned("2"), host="b") is None
        reservation = rig.reserve("w", host="b")
        assert (reservation.start.version, reservation.start.revision_number) == (version("1"), 1)
        reservation.cancel()
        await rig.route("2")
        assert rig.reserve("w", host="b") is None


@pytest.mark.parametrize("build", ["", "1"])
@in_virtual_time
async def test_a_sticky_queue_declines_once_the_target_has_changed(build):
    async with versioned(WORKFLOW, hosts=2) as rig:
        rig.assign(lambda target: "a" if target == STICKY else "b")
        directive = upgrading(build) if build else UNVERSIONED
        if build:
            await rig.route(build)
        first, second = await rig.waiting(build, build, at=STICKY)
        assert not (await rig.put("stays", directive, to=STICKY)).declined
        assert await name_of(first) == "stays"
        await rig.route("2")
        assert (await rig.put("moves", directive, to=STICKY)).declined
        assert not (await rig.query(directive, to=STICKY)).HasField("answer")
        assert rig.reserve("moves", directive, queue=STICKY) is None
        assert (await rig.put("other", pinned("2"), to=STICKY)).declined and not second.done()
        if build:
            assert not (await rig.put("pinned", pinned(build), to=STICKY)).declined
            assert rig.start_of("pinned").target_version == version("2")


@pytest.mark.parametrize("current", ["", "1"])
@in_virtual_time
async def test_an_independent_activity_is_not_stranded_if_its_version_joins_meanwhile(current):
    async with versioned() as rig:
        await rig.route(current, others="1")
        await rig.drain(current)
        adding = rig.put("late", pinned("2"))
        await settle()
        await rig.route(current, others="2")
        await adding
        await rig.start()
        assert await rig.drain("2") == ["late"]


@in_virtual_time
async def test_a_sticky_queue_gives_up_the_waiting_tasks_that_must_move():
    async with versioned(WORKFLOW) as rig:
        await rig.route("1")
        await rig.drain("1", at=STICKY)
        for name, directive in ("moves", upgrading("1")), ("stays", pinned("1")):
            assert not (await rig.put(name, directive, to=STICKY)).declined
        await rig.route("2")
        assert await rig.drain("1", at=STICKY) == ["stays"]


@in_virtual_time
async def test_a_sticky_queue_is_told_of_a_change_by_a_root_that_has_moved():
    async with versioned(WORKFLOW, hosts=3) as rig:
        rig.assign(lambda target: "a" if target == STICKY else "b")
        await rig.route("1")
        await rig.waiting("1", at=STICKY)
        rig.assign(lambda target: "a" if target == STICKY else "c")
        await rig.route("2")
        assert (await rig.put("moves", upgrading("1"), to=STICKY)).declined


@in_virtual_time
async def test_a_sticky_queue_catches_up_with_a_change_that_it_was_not_told_of():
    async with versioned(WORKFLOW, hosts=2) as rig:
        rig.assign(lambda target: "a" if target == STICKY else "b")
        await rig.route("1")
        await rig.waiting("1", at=STICKY)
        rig.hosts["b"].assign(rig.owner_of, hosts=["b"])
        await rig.route("2")
        await asyncio.sleep(ASK_EVERY_SECONDS)
        await rig.waiting("1", at=STICKY)
        assert (await rig.put("moves", upgrading("1"), to=STICKY)).declined


@LAYOUTS
@in_virtual_time
async def test_a_query_goes_to_its_version_and_follows_a_change_while_it_waits(layout):
    async def answer(build):
        token = (await rig.poll_as(build, at=child(1) if layout else QUEUE)).task_token
        request = api.RespondQueryTaskCompletedRequest(task_token=token, error_message=build)
        await rig.send(matching.ANSWER_QUERY, QUEUE, request)

    async with versioned(WORKFLOW, **layout) as rig:
        await rig.route("1")
        queries = rig.query(pinned("1")), rig.query(upgrading("1"))
        await settle()
        await rig.route("2")
        await asyncio.gather(answer("2"), answer("1"))
        assert [(await query).answer.error_message for query in queries] == ["1", "2"]


@in_virtual_time
async def test_a_query_for_a_drained_version_fails_at_once_if_nobody_polls():
    async with versioned(WORKFLOW) as rig:
        rig.history.deployment.versions["1"] = DRAINED
        await rig.route("2")
        began = now()
        with pytest.raises(errors.FailedPrecondition, match="1 is drained and has no pollers"):
            await rig.query(pinned("1"))
        assert now() == began
        with pytest.raises(errors.FailedPrecondition, match="no poller seen"):
            await rig.query(pinned("2"))


@LAYOUTS
@in_virtual_time
async def test_statistics_give_each_version_its_share_of_the_backlog(layout):
    async with versioned(**layout) as rig:
        await rig.route("1", "2", 25, others="3")
        await rig.put_all(names(12), spread=True)
        await rig.put_all("abc", pinned("3"), spread=True, priority=1)
        await rig.start(**layout)
        await asyncio.sleep(2)
        reports = [await rig.describe_version(build) for build in ("1", "2", "3", "")]
        assert [each.stats.approximate_backlog_count for each in reports] == [9, 3, 3, 0]
        assert [each.stats.approximate_backlog_age.seconds for each in reports] == [2, 2, 2, 0]
        assert reports[2].stats_by_priority_key[1].approximate_backlog_count == 3
        assert reports[2].current_version == version("1")
        await rig.start(**layout)
        whole = await rig.describe(report_stats=True)
        assert whole.stats.approximate_backlog_count == 15
        info = whole.versioning_info
        assert (info.current_version, info.ramping_version) == ("shop.1", "shop.2")
        assert (info.ramping_deployment_version, info.ramping_version_percentage) == (
            version("2"),
            25,
        )


@LAYOUTS
@in_virtual_time
async def test_pollers_are_listed_by_version_until_their_worker_shuts_down(layout):
    async with versioned(**layout) as rig:
        polls = await rig.waiting("", "1", "2", "2", spread=True)
        await asyncio.sleep(1)
        listed = (await rig.describe()).pollers
        assert sorted(each.deployment_options.build_id for each in listed) == ["", "1", "2"]
        assert [each.identity for each in (await rig.describe_version("2")).pollers] == ["worker-2"]
        request = api.ShutdownWorkerRequest(identity="worker-2", worker_instance_key="key-2")
        await rig.send(matching.SHUTDOWN_WORKER, QUEUE, request)
        await settle()
        assert done(polls) == [None, None, "", ""]
        assert not (await rig.describe_version("2")).pollers


@in_virtual_time
async def test_a_versions_queue_cannot_be_loaded_by_its_name():
    async with versioned() as rig:
        with pytest.raises(errors.InvalidArgument, match="reserved for a version's queue"):
            await rig.send(
                matching.DESCRIBE_TASK_QUEUE, queue_of("1"), api.DescribeTaskQueueRequest()
            )


@in_virtual_time
async def test_idle_queues_are_unloaded_and_pruning_keeps_only_the_routing():
    async def prune(name=""):
        request = pb.PruneQueueRequest(task_type=TaskType.ACTIVITY, version_queue=name)
        return (await rig.send(matching.PRUNE_QUEUE, QUEUE, request)).deleted

    async with versioned() as rig:
        await rig.route("1", others="2")
        await rig.drain("1")
        await rig.put("w", pinned("2"))
        assert not await prune(queue_of("1").name)
        await asyncio.sleep(IDLE_SECONDS + 15)
        assert await prune(queue_of("1").name)
        assert not await prune(queue_of("2").name) and not await prune()
        assert (await rig.describe()).versioning_info.current_version == "shop.1"
        assert await rig.drain("2") == ["w"]
        await rig.sync(pb.QueueDeployment(name="shop", sequence=99))
        await asyncio.sleep(IDLE_SECONDS + 15)
        assert await prune() and KEY not in await rig.store.list_queues(None, 9)


@pytest.mark.parametrize("seed", range(6))
@in_virtual_time
async def test_every_task_is_started_and_none_leaves_its_pin_as_routing_and_owners_change(seed):
    async def work(build):
        while True:
            try:
                await rig.poll_as(build, seconds=chance.uniform(2, 9), spread=True)
            except errors.Unavailable:
                continue
            await asyncio.sleep(chance.random() / 4)

    async def put(name, directive):
        while True:
            try:
                return await rig.put(name, directive, spread=True, priority=chance.randint(2, 3))
            except errors.Unavailable:
                continue

    chance, builds, pins = random.Random(seed), ["", "1", "2", "3"], {}
    async with versioned(hosts=3, partitions=1 + seed % 3) as rig:
        await rig.route(others="123")
        workers = [asyncio.create_task(work(build)) for build in builds]
        adding = []
        for name in names(150):
            pins[name] = pin = chance.choice(["", "", *builds])
            adding.append(asyncio.create_task(put(name, pinned(pin) if pin else UNVERSIONED)))
            if chance.random() < 0.1:
                await rig.route(*chance.sample(builds, 2), chance.choice([0, 40, 100]))
            elif chance.random() < 0.05:
                shift = chance.randrange(3)
                rig.assign(lambda target, shift=shift: "abc"[(ord(target.name[-1]) + shift) % 3])
            await asyncio.sleep(chance.random() / 20)
        await asyncio.gather(*adding)
        await asyncio.sleep(30)
        for each in workers:
            each.cancel()
        assert rig.history.started.keys() == pins.keys()
        for start in rig.history.requests:
            assert pins[start.task.workflow_id] in ("", start.version.build_id)
