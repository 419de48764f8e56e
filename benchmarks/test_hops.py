"""The CPU that one call between two processes costs, counting both ends."""

import subprocess
import sys
from pathlib import Path

import pytest

CALLS = {"frames": 20_000, "grpc.aio": 3_000}


def milliseconds_per_hop(way, loop, in_flight):
    command = [sys.executable, "-m", "benchmarks.hops", way, loop]
    options = {"cwd": Path(__file__).parents[1], "text": True}
    # The host ends when its input is closed.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    ) as host:
        arguments = [host.stdout.readline().strip(), str(in_flight), str(CALLS[way])]
        return float(subprocess.check_output([*command, *arguments], timeout=120, **options))


@pytest.mark.parametrize("loop", ["uvloop", "asyncio"])
@pytest.mark.parametrize("in_flight", [1, 64])
def test_measure_a_hop(report, loop, in_flight):
    ours, theirs = (milliseconds_per_hop(way, loop, in_flight) for way in CALLS)
    report(
        f"CPU per hop, {in_flight} in flight, on {loop}: {ours:.3f} ms "
        f"against {theirs:.3f} ms for grpc.aio, {theirs / ours:.1f}x"
    )
