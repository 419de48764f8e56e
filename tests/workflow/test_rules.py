"""Workflow rules, beyond what `tests/scenarios/raw/workflow_rules.py` compares with Temporal."""

import asyncio
import dataclasses

import pytest
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.rules.v1 import WorkflowRuleSpec

from tests.scenarios import commands as c
from tests.scenarios.by_hand import pollers_arrive, rule_spec, start, start_idle
from tests.scenarios.catalogue import connect
from tests.scenarios.server import own_stage
from tests.scenarios.stage import Stage
from tests.server import outside_backend
from tt_persist import Server, open_stores
from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow import rules
from tt_persist.namespaces import Namespace

ANY = "Attempts > 0"
THIRD_ATTEMPT = PendingActivity(
    activity_id="a-1",
    activity_type="charge",
    task_queue="bank",
    attempt=3,
    last_attempt_ended_at_ns=100 * SECOND_NS,
    attempt_scheduled_at_ns=130 * SECOND_NS,
    started_at_ns=131 * SECOND_NS,
    last_failure={"message": "503 from the bank"},
)


@pytest.fixture
async def stage():
    async with own_stage("job", workflow_rules=3) as stage:
        yield stage


def create(stage, rule_id, predicate=ANY, request=(), **fields):
    spec = rule_spec(rule_id, predicate, **fields)
    return stage.call("CreateWorkflowRule", spec=spec, **dict(request))


async def listed(stage):
    return [rule.spec.id for rule in (await stage.call("ListWorkflowRules")).rules]


async def eager_ids(stage, workflow_id, *activity_ids, **fields):
    """Which of the activities the worker is given when it asks for them eagerly."""
    run = await start(stage, workflow_id=workflow_id, **fields)
    commands = [c.activity(each, request_eager_execution=True) for each in activity_ids]
    return [task.activity_id for task in (await run.step(*commands)).activity_tasks]


@pytest.mark.parametrize(
    ("matching", "other"),
    [
        ("ActivityType = 'charge'", "ActivityType != 'charge'"),
        ("ActivityId STARTS_WITH 'a-'", "ActivityId NOT STARTS_WITH 'a-'"),
        ("taskqueue IN ('bank', 'post')", "TaskQueue = 'post'"),
        ("Attempts >= 3", "Attempts > 3"),
        ("ActivityAttempt >= 3", "ActivityAttempt > 3"),
        ('ActivityStatus = "Started"', 'ActivityStatus = "Scheduled"'),
        ("BackoffInterval = 30", "BackoffInterval < 30"),
        ("ActivityState = 'Started'", "ActivityState = 'Scheduled'"),
        ("LastFailure STARTS_WITH '503'", "LastFailure IS NULL"),
        ("StartedTime > '1970-01-01T00:02:10Z'", "StartedTime > '1970-01-01T00:02:11Z'"),
        ("Attempts = 1 OR (TaskQueue = 'bank')", "Attempts = 1 AND TaskQueue = 'bank'"),
    ],
)
def test_a_predicate_reads_each_field(matching, other):
    def matches(predicate):
        spec = WorkflowRuleSpec(**rule_spec("r", predicate))
        return rules.matcher_of(spec, Namespace("", "", 0)).matches_activity(THIRD_ATTEMPT)

    assert (matches(matching), matches(other)) == (True, False)


async def test_an_eager_activity_is_paused(stage):
    await create(stage, "r", "ActivityId = 'held'")
    assert await eager_ids(stage, "job", "held", "free") == ["free"]
    described = await stage.run().describe()
    assert [each.paused for each in described.pending_activities] == [True, False]
    labels = described.workflow_execution_info.search_attributes.indexed_fields["TemporalPauseInfo"]
    assert labels.data == b'["property:activityType=Act"]'


async def test_a_poller_that_waits_is_kept_for_the_next_activity(stage):
    await create(stage, "r", "ActivityId = 'held'")
    run = await start(stage)
    poll = run.poll_activity()
    await pollers_arrive(stage, {"name": stage.name}, "ACTIVITY")
    await run.step(c.activity("held"))
    await run.described(lambda described: described.pending_activities[0].paused)
    await run.signal()
    await run.step(c.activity("free"))
    assert (await poll).activity_id == "free"


async def test_a_rule_pauses_an_unpaused_activity_again(stage):
    await create(stage, "r")
    run = await start_idle(stage, c.activity(request_eager_execution=True))
    poll = run.poll_activity()
    await run.call("UnpauseActivity", id="a")
    await run.described(lambda described: described.pending_activities[0].paused)
    await stage.call("DeleteWorkflowRule", rule_id="r")
    await run.call("UnpauseActivity", id="a")
    assert (await poll).attempt == 1


async def test_a_query_reads_search_attributes_for_as_long_as_they_exist(stage):
    def coloured(colour):
        return {"search_attributes": {"indexed_fields": {"Colour": c.payload(colour)}}}

    await create(stage, "r", visibility_query="Colour = 'red' OR WorkflowId = 'late'")
    assert await eager_ids(stage, "red", "a", **coloured("red")) == []
    assert await eager_ids(stage, "blue", "a", **coloured("blue")) == ["a"]
    await stage.client.operator_service.remove_search_attributes(
        operator.RemoveSearchAttributesRequest(namespace="default", search_attributes=["Colour"])
    )
    assert await eager_ids(stage, "late", "a") == ["a"]
    assert await listed(stage) == ["r"]


async def test_only_an_expired_rule_makes_way_at_the_limit(stage):
    for rule_id, seconds in (("later", 2**33), ("expired", 2), ("expired first", 1)):
        await create(stage, rule_id, expiration_time={"seconds": seconds})
    await create(stage, "a")
    assert await listed(stage) == ["a", "expired", "later"]
    await create(stage, "b")
    await create(stage, "c").refused("INVALID_ARGUMENT", "limit exceeded. Max: 3")
    assert await listed(stage) == ["a", "b", "later"]


async def test_concurrent_and_repeated_creations_make_one_rule_each(stage):
    calls = [create(stage, name, request={"request_id": name}) for name in "abcabc"]
    replies = await asyncio.gather(*calls)
    assert replies[:3] == replies[3:]
    assert await listed(stage) == ["a", "b", "c"]
    await create(stage, "a", request={"request_id": "b"}).refused("INVALID_ARGUMENT", "exists")


async def test_a_rule_that_could_pause_nothing_is_refused(stage):
    for fields, cause in [
        ({"predicate": " "}, "needs the trigger"),
        ({"predicate": "-- nothing"}, "invalid predicate: the filter is empty"),
        ({"predicate": "Attempts >"}, "invalid predicate: the query ends too soon"),
        ({"predicate": "Attempt > 1"}, "'Attempt' is not one of ActivityId, ActivityType"),
        ({"predicate": "Attempts > 1 ORDER BY Attempts"}, "give only a filter"),
        ({"predicate": "ActivityState = 'Running'"}, "only the states Scheduled and Started"),
        ({"visibility_query": "Nonsense = 1"}, "invalid query: 'Nonsense' is not a valid"),
        ({"visibility_query": "GROUP BY WorkflowType"}, "no GROUP BY"),
        ({"actions": []}, "needs the action"),
        ({"actions": [{}]}, "needs the action"),
        ({"expiration_time": {"seconds": 2**62}}, "expiration time is not valid"),
        ({"visibility_query": " " * 33_000}, "exceeds 32768 bytes"),
        ({"request": {"description": "x" * 1001}}, "Description length exceeds limit"),
        ({"request": {"force_scan": True}}, "force_scan"),
    ]:
        await create(stage, "r", **fields).refused("INVALID_ARGUMENT", cause)
    assert await listed(stage) == []


async def test_rules_and_other_changes_of_a_namespace_keep_each_other(db_url):
    async with Server(db_url) as server, connect(server.address) as connection:
        stage = Stage("job", connection)
        attribute = operator.AddSearchAttributesRequest(
            namespace="default", search_attributes={"Size": "INDEXED_VALUE_TYPE_INT"}
        )
        await asyncio.gather(
            create(stage, "a"),
            stage.call("UpdateNamespace", update_info={"description": "shop"}),
            stage.client.operator_service.add_search_attributes(attribute),
            create(stage, "b"),
        )
        await create(stage, "c", visibility_query="Size > 1")
        assert await listed(stage) == ["a", "b", "c"]
        assert (await stage.call("DescribeNamespace")).namespace_info.description == "shop"


async def test_a_damaged_rule_is_named_and_can_be_deleted():
    async with (
        open_stores("memory://") as stores,
        Server(stores) as server,
        connect(server.address) as connection,
    ):
        stage = Stage("job", connection)
        await create(stage, "r")
        run = await start_idle(stage, c.activity(request_eager_execution=True))
        stored = await stores.namespaces.get("default")
        await stores.namespaces.update(
            dataclasses.replace(stored, workflow_rules={"r": "{"}, version=stored.version + 1)
        )
        for call in (
            stage.call("ListWorkflowRules"),
            stage.call("DescribeWorkflowRule", rule_id="r"),
            create(stage, "other"),
        ):
            await call.refused("DATA_LOSS", "'r' is damaged")
        assert (await run.pending_activity()).pause_info.rule.rule_id == "r"
        await stage.call("DeleteWorkflowRule", rule_id="r")
        assert await listed(stage) == []


async def test_a_backend_that_drops_rules_is_named():
    async with (
        outside_backend.open_dict_stores() as stores,
        Server(stores) as server,
        connect(server.address) as connection,
    ):
        call = create(Stage("job", connection), "r")
        await call.refused("FAILED_PRECONDITION", "must keep `Namespace.workflow_rules`")
