import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from simulation.__main__ import main
from simulation.run import simulate
from simulation.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]


def test_the_first_seeds_pass_and_meet_every_fault():
    faults = Counter()
    for seed in range(30):
        _, world, violations = simulate(seed)
        assert not violations, f"python -m simulation --seeds {seed} --trace"
        faults += world.faults
    assert set(faults) >= {
        *("lost call", "lost reply", "late call", "late reply", "doubled call"),
        *("failed operation", "slow operation", "outage"),
        *(f"unknown outcome that {fate}" for fate in ("never lands", "has landed", "lands later")),
        *("crash", "pause", "restart", "split", "clock step", "shard theft", "queue theft"),
        *(f"{upset} during a combined commit" for upset in ("poller leaves", "crash")),
    }


@pytest.mark.parametrize(("seed", "workload"), list(enumerate(WORKLOADS, 100)))
def test_each_workload_passes(seed, workload):
    assert not simulate(seed, [workload]).violations


def test_a_seed_reproduces_its_run_in_any_process():
    # Backwards here, so that a run which depended on the one before it would differ.
    expected = [f"seed {seed}: {simulate(seed).world.digest()}" for seed in reversed(range(5))][
        ::-1
    ]
    assert len({line.split()[-1] for line in expected}) == 5
    for hash_seed in ("1", "2"):
        printed = subprocess.run(
            [sys.executable, "-m", "simulation", "--seeds", "0:5", "--digest"],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        )
        assert printed.stdout.splitlines()[:5] == expected


@pytest.mark.parametrize(("seeds", "cause"), [("x", "one seed, or a range"), ("5:5", "empty")])
def test_bad_seeds_are_refused(seeds, cause):
    result = CliRunner().invoke(main, ["--seeds", seeds])
    assert result.exit_code == 2
    assert cause in result.output
