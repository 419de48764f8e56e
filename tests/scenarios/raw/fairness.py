import asyncio
from collections import Counter

from tests.scenarios import commands as c
from tests.scenarios.by_hand import played, raw_scenario, start_call, start_idle
from tests.scenarios.stage import eventually


def _describe(stage, kind="ACTIVITY", **fields):
    return stage.call(
        "DescribeTaskQueue",
        task_queue={"name": stage.name},
        task_queue_type=f"TASK_QUEUE_TYPE_{kind}",
        **fields,
    )


def _configure(stage, kind="ACTIVITY", **fields):
    return stage.call(
        "UpdateTaskQueueConfig",
        task_queue=stage.name,
        task_queue_type=f"TASK_QUEUE_TYPE_{kind}",
        **fields,
    )


def _key_limit(per_second):
    update = {"rate_limit": {"requests_per_second": per_second}, "reason": "noisy"}
    return {"update_fairness_key_rate_limit_default": update}


async def _config_is_in_force(stage, response):
    async def check():
        return (await _describe(stage, report_config=True).unrecorded).config == response.config

    await eventually(check)


async def _backlog_reaches(stage, count, kind="ACTIVITY"):
    async def check():
        found = await _describe(stage, kind, report_stats=True).unrecorded
        return found.stats.approximate_backlog_count == count

    await eventually(check)
    await asyncio.sleep(1)  # A backlog is counted when written, and ordered once read.


def _activities(key, count, **priority):
    priority = {"fairness_key": key, **priority}
    return [c.activity(f"{key}-{number}", priority=priority) for number in range(count)]


async def _polled(stage, run, count):
    """Which of two keys goes first within a round is left open, so the transcript has neither."""
    stage.forget(stage.run(run.workflow_id, run.run_id))
    return [await run.poll_activity().unrecorded for _ in range(count)]


async def _shares(stage, run, count):
    tasks = await _polled(stage, run, count)
    return Counter(task.priority.fairness_key for task in tasks)


@raw_scenario
async def small_tenant_passes_a_large_one(stage):
    run = await start_idle(stage, *_activities("large", 12))
    await _backlog_reaches(stage, 12)
    await run.signal()
    await run.step(*_activities("small", 2))
    await _backlog_reaches(stage, 14)
    assert await _shares(stage, run, 6) == {"large": 4, "small": 2}


@raw_scenario
async def workflow_tasks_take_turns(stage):
    queue = {"name": stage.name}
    for number, key in enumerate(["large"] * 6 + ["small"]):
        name, priority = f"{stage.name}-{key}-{number}", {"fairness_key": key}
        await start_call(stage, workflow_id=name, task_queue=queue, priority=priority)
    await _backlog_reaches(stage, 7, "WORKFLOW")
    tasks = [await played(stage.run()).poll().unrecorded for _ in range(3)]
    assert f"{stage.name}-small-6" in [task.workflow_execution.workflow_id for task in tasks]


@raw_scenario
async def key_and_weight_are_inherited_apart(stage):
    inheriting = [c.activity(f"own-{number}") for number in range(8)]
    others = _activities("other", 8, fairness_weight=1)
    priority = {"fairness_key": "own", "fairness_weight": 4}
    run = await start_idle(stage, *others, *inheriting, priority=priority)
    await _backlog_reaches(stage, 16)
    assert await _shares(stage, run, 10) == {"own": 8, "other": 2}


@raw_scenario
async def override_replaces_a_weight(stage):
    response = await _configure(stage, set_fairness_weight_overrides={"favoured": 4})
    await _config_is_in_force(stage, response)
    favoured = _activities("favoured", 8, fairness_weight=0.1)
    run = await start_idle(stage, *_activities("other", 8), *favoured)
    await _backlog_reaches(stage, 16)
    assert await _shares(stage, run, 10) == {"favoured": 8, "other": 2}


@raw_scenario
async def priority_comes_before_fairness(stage):
    urgent = _activities("urgent", 3, priority_key=1)
    run = await start_idle(stage, *_activities("other", 2), *urgent)
    await _backlog_reaches(stage, 5)
    assert await _shares(stage, run, 3) == {"urgent": 3}


@raw_scenario
async def each_key_has_a_rate_limit(stage):
    await _config_is_in_force(stage, await _configure(stage, **_key_limit(1)))
    run = await start_idle(stage, *_activities("a", 4), *_activities("b", 4))
    await _backlog_reaches(stage, 8)
    tasks = await _polled(stage, run, 8)
    for key in "ab":
        own = [task for task in tasks if task.priority.fairness_key == key]
        assert own[-1].started_time.ToMilliseconds() - own[0].started_time.ToMilliseconds() > 1500


@raw_scenario
async def settings_are_merged_and_described(stage):
    await _configure(stage, set_fairness_weight_overrides={"a": 2, "b": 0.5}, **_key_limit(5))
    await _configure(
        stage, set_fairness_weight_overrides={"c": 3}, unset_fairness_weight_overrides=["a", "z"]
    )
    response = await _configure(stage, update_fairness_key_rate_limit_default={"reason": "calm"})
    assert dict(response.config.fairness_weight_overrides) == {"b": 0.5, "c": 3}
    assert not response.config.fairness_keys_rate_limit_default.HasField("rate_limit")
    await _config_is_in_force(stage, response)
    response = await _configure(stage, "WORKFLOW", set_fairness_weight_overrides={"w": 2})
    assert dict(response.config.fairness_weight_overrides) == {"w": 2}


@raw_scenario
async def bad_settings_are_refused(stage):
    async def refused(text, kind="ACTIVITY", weights=None, unset=(), **fields):
        fields |= {
            "set_fairness_weight_overrides": weights,
            "unset_fairness_weight_overrides": unset,
        }
        await _configure(stage, kind, **fields).refused("INVALID_ARGUMENT", text)

    many = {str(number): 1 for number in range(1000)}
    await refused("must not be empty", weights={"": 1})
    await refused("must not be empty", unset=[""])
    await refused("length exceeds limit", weights={"k" * 65: 1})
    await refused("greater than zero", weights={"a": 0})
    await refused("both set and unset", weights={"a": 1}, unset=["a"])
    await refused("got 1001, maximum 1000", weights=many, unset=["a"])
    await refused("workflow task queues", "WORKFLOW", **_key_limit(1))
    await refused("negative", **_key_limit(-1))
    await _configure(stage, set_fairness_weight_overrides=many).unrecorded
    await refused("exceeding maximum key size", weights={"more": 1})
