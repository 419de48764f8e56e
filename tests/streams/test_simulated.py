"""The simulator on streams and channels alone, and faults that it must find in them."""

import pytest

from simulation.run import simulate
from tt_persist._kinds.channel.machine import standalone
from tt_persist._kinds.channel.machine.channels import CHANNELS
from tt_persist._kinds.stream.machine import producers, superseding
from tt_persist._kinds.workflow.components.streams import delivery, subscriptions

WORKLOADS = ("streams", "channels", "trimmed_streams", "reused_producers")
MAX_SEEDS = 100


def news_during_a_task_forgotten(patch):
    note = subscriptions.note_undelivered
    patch(subscriptions, "note_undelivered", lambda run: run.has_started_task or note(run))


def folded_into_what_was_received(patch):
    hold = subscriptions.hold

    def hold_if_higher(run, subscription, notification):
        if notification.counter > subscription.delivered_counter:
            hold(run, subscription, notification)

    patch(subscriptions, "hold", hold_if_higher)


def news_during_a_round_forgotten(patch):
    announce = standalone.announce

    def announce_unless_sending(run, notification):
        channel = CHANNELS.of(run).get(notification.channel)
        if channel is None or not channel.HasField("sending"):
            announce(run, notification)

    patch(standalone, "announce", announce_unless_sending)


def repeated_batch_appended_again(patch):
    patch(producers, "_duplicates", lambda producer, request: 0)


def consumed_records_not_kept(patch):
    patch(delivery, "keep_copies", lambda run, copies: None)


def deletion_not_announced(patch):
    patch(standalone, "announce_deletion", lambda run, info: None)


def attempts_joined_in_silence(patch):
    patch(superseding, "supersede", lambda run, stream, notices: None)


@pytest.mark.parametrize("seed", range(5))
def test_no_wake_up_or_record_is_lost(seed):
    assert not simulate(seed, WORKLOADS).violations


@pytest.mark.parametrize(
    ("plant", "checker"),
    [
        (news_during_a_task_forgotten, "wake_ups"),
        (folded_into_what_was_received, "wake_ups"),
        (news_during_a_round_forgotten, "wake_ups"),
        (repeated_batch_appended_again, "workload"),
        (consumed_records_not_kept, "workload"),
        (deletion_not_announced, "liveness"),
        (attempts_joined_in_silence, "workload"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, checker):
    plant(monkeypatch.setattr)
    found = (simulate(seed, WORKLOADS).violations for seed in range(MAX_SEEDS))
    assert any(each.checker == checker for violations in found for each in violations)
