"""Subscriptions follow from events. The `stage` fixture checks that after every commit."""

import pytest
from temporalio.api.enums.v1 import EventType

from tests.streams.support import command, subscribe, task_failures
from tests.workflow.support import Driven
from tt_persist._kinds.base.moves import IllegalMove
from tt_persist._kinds.workflow.components.streams.component import COMPONENT
from tt_persist._kinds.workflow.machine.rebuild import events_in

INITIATED = EventType.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED


@pytest.fixture
def subscribed():
    driven = Driven()
    driven.start_task()
    driven.complete_task(subscribe("s", create=True))
    return driven


def test_a_subscription_that_its_event_does_not_make_is_found(subscribed, monkeypatch):
    assert subscribed.differences() == []
    monkeypatch.setitem(COMPONENT.events, INITIATED, lambda run, event: None)
    assert any(each.startswith("stream_subscriptions") for each in subscribed.differences())


def test_a_second_subscription_to_one_stream_is_an_illegal_move(subscribed):
    (event,) = (each for each in events_in(subscribed.history) if each.event_type == INITIATED)
    with pytest.raises(IllegalMove, match=r"subscribe is illegal .* in state 'reading'"):
        subscribed.run.apply(event)


@pytest.mark.parametrize(
    ("field", "cause", "title"),
    [
        ("append_stream_records", 1001, "BadAppendStreamRecords"),
        ("subscribe_stream", 1002, "BadSubscribeStream"),
        ("unsubscribe_stream", 1002, "BadSubscribeStream"),
        ("subscribe_notification_channel", 1004, "BadSubscribeNotificationChannel"),
        ("unsubscribe_notification_channel", 1005, "BadUnsubscribeNotificationChannel"),
    ],
)
async def test_a_command_without_a_name_fails_its_task_with_its_cause(stage, field, cause, title):
    await stage.start("w", command(**{field: {}}))
    (failed,) = task_failures(await stage.events("w"))
    assert (failed.cause, failed.failure.message.partition(":")[0]) == (cause, title)


async def test_only_an_append_takes_arguments(stage):
    await stage.start("w", command("body", subscribe_notification_channel={"channel": "c"}))
    (failed,) = task_failures(await stage.events("w"))
    assert failed.failure.message.endswith("The command takes no arguments.")
