"""The counts of the frontend's gRPC calls."""

from collections.abc import Iterator

from prometheus_client import Counter
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from tt_persist.metrics import REGISTRY

REQUESTS: dict[str, int] = {}
"""The calls received, by RPC. These are plain numbers, since a `Counter` locks on every call."""
ERRORS = Counter(
    "tt_persist_frontend_errors", "Calls that failed.", ["rpc", "code"], registry=REGISTRY
)


class _Requests(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(
            "tt_persist_frontend_requests", "Calls received.", labels=["rpc"]
        )
        # This runs in the thread that serves the metrics.
        for name, count in REQUESTS.copy().items():
            family.add_metric([name], count)
        yield family

    # The registry finds a metric by its name, as `/metrics?name[]=` asks, only if it is described.
    describe = collect


REGISTRY.register(_Requests())
