"""An engine on `tt_persist.ownership` in the simulator, and faults that are planted beneath it."""

from collections import Counter

import pytest
from click.testing import CliRunner

from simulation.__main__ import main
from simulation.engine.run import simulate_engine
from tests.simulation import test_planted_faults as planted
from tt_persist.ownership._shard_queues.timer_queue import TimerQueue
from tt_persist.ownership._task_queues.lanes import Lane


def test_every_effect_commits_once_under_every_fault():
    faults = Counter()
    for seed in range(25):
        _, world, violations = simulate_engine(seed)
        assert not violations, f"python -m simulation --engine --seeds {seed} --trace"
        faults += world.faults
    assert set(faults) >= {
        *("failed operation", "slow operation", "outage", "failed delivery"),
        *(f"unknown outcome that {fate}" for fate in ("never lands", "has landed", "lands later")),
        *("crash", "pause", "restart", "split", "clock step", "shard theft", "queue theft"),
    }


def test_a_seed_reproduces_its_run():
    result = CliRunner().invoke(main, ["--engine", "--seeds", "3", "--digest"])
    assert result.output.startswith(f"seed 3: {simulate_engine(3).world.digest()}\n")


def backlog_trimmed_past_unfinished_tasks(patch):
    patch(Lane, "finished_level", lambda lane: lane.read_level)


def spent_timer_spent_again(patch):
    patch(TimerQueue, "is_unspent", lambda queue, lease, timer: lease.is_held)


@pytest.mark.parametrize(
    ("plant", "checker"),
    [
        (planted.missing_fence, "fencing"),
        (planted.new_owner_skips_stored_tasks, "exactly_once"),
        (planted.queue_trimmed_past_unfinished_tasks, "exactly_once"),
        (backlog_trimmed_past_unfinished_tasks, "exactly_once"),
        (spent_timer_spent_again, "exactly_once"),
    ],
)
def test_a_fault_beneath_an_engine_is_caught(monkeypatch, plant, checker):
    plant(monkeypatch.setattr)
    for seed in range(planted.MOST_SEEDS):
        if checker in {violation.checker for violation in simulate_engine(seed).violations}:
            break
    else:
        pytest.fail(f"{checker} has found nothing in {planted.MOST_SEEDS} seeds")
    monkeypatch.undo()
    assert not simulate_engine(seed).violations
