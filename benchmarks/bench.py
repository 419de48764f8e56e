"""What runs asyncio under pytest-benchmark, which calls plain functions."""

import contextlib
import statistics
import time

from benchmarks.timing import percentiles_ms


class Bench:
    """One event loop for a whole benchmark, and what stays open on it."""

    def __init__(self, runner):
        self.run = runner.run
        self.stack = contextlib.AsyncExitStack()

    def enter(self, context):
        return self.run(self.stack.enter_async_context(context))

    def contend(self, benchmark, contest, rounds, unit):
        """Time rounds of a contest with thefts, and return a line that compares calm ones.

        `await contest.run(stealing=...)` does a fixed amount of work and returns how much, so that
        the times of two versions can be compared. It adds to `contest.take_over_seconds`.
        """
        rates, cpu_ms = {False: [], True: []}, {False: [], True: []}

        def one_round(stealing):
            began, cpu_began = time.perf_counter(), time.process_time()
            done = self.run(contest.run(stealing=stealing))
            rates[stealing].append(done / (time.perf_counter() - began))
            cpu_ms[stealing].append(1000 * (time.process_time() - cpu_began) / done)

        # The two take turns, so that both meet the same noise and the same size of database.
        benchmark.pedantic(
            lambda: one_round(True), setup=lambda: one_round(False), rounds=rounds, warmup_rounds=1
        )
        calm_rate, rate = (statistics.median(each[-rounds:]) for each in rates.values())
        calm_cpu, cpu = (statistics.median(each[-rounds:]) for each in cpu_ms.values())
        p50, p99 = percentiles_ms(contest.take_over_seconds)
        benchmark.extra_info.update(
            {f"{unit}_per_second": rate, f"calm_{unit}_per_second": calm_rate},
            take_p50_ms=p50,
            take_p99_ms=p99,
        )
        return (
            f"{rate:7,.0f} {unit}/s, {rate / calm_rate:.2f}x calm ({calm_rate:,.0f}/s), at "
            f"{cpu / calm_cpu:.2f}x its CPU; {len(contest.take_over_seconds)} take-overs, "
            f"p50 {p50:.1f} ms, p99 {p99:.1f} ms"
        )
