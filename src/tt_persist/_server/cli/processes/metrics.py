"""The metrics of all children, for one endpoint."""

import asyncio
import contextlib
from collections.abc import Iterable, Set

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tt_persist._server.cli.processes.handle import Child
from tt_persist._server.cli.processes.messages import Stage
from tt_persist._server.cli.processes.supervisor import Supervisor
from tt_persist.metrics import REGISTRY

_SCRAPE_SECONDS = 2.0


class ChildrenCollector(Collector):
    """A collector that asks each child for its samples, and labels them with its number."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._loop = asyncio.get_running_loop()

    def describe(self) -> Iterable[Metric]:
        """Name the metrics, for `/metrics?name[]=`. A child has those that this process defines."""
        of_a_process = ProcessCollector(registry=None).collect()
        return [*REGISTRY.collect(), *of_a_process, *self._supervision(set())]

    def collect(self) -> Iterable[Metric]:
        """Return every metric. The endpoint calls this from a thread of its own."""
        return asyncio.run_coroutine_threadsafe(self._collect(), self._loop).result()

    async def _collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        answered = set()

        async def add(child: Child) -> None:
            for metric in await child.scrape():
                empty = Metric(metric.name, metric.documentation, metric.type)
                families.setdefault(metric.name, empty).samples += (
                    sample._replace(labels=sample.labels | {"process": str(child.number)})
                    for sample in metric.samples
                )
            answered.add(child.number)

        serving = self._supervisor.children_at(Stage.SERVING)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(add, serving)), _SCRAPE_SECONDS)
        return [*families.values(), *self._supervision(answered)]

    def _supervision(self, answered: Set[int]) -> list[Metric]:
        up = GaugeMetricFamily(
            "tt_persist_process_up", "Whether the process serves and answers.", labels=["process"]
        )
        restarts = CounterMetricFamily(
            "tt_persist_process_restarts", "Times that it was started again.", labels=["process"]
        )
        for number, count in self._supervisor.restarts.items():
            up.add_metric([str(number)], number in answered)
            restarts.add_metric([str(number)], count)
        return [up, restarts]
