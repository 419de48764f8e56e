"""The registry of our Prometheus metrics, kept apart from that of a program that embeds us."""

from prometheus_client import CollectorRegistry

REGISTRY = CollectorRegistry()
LATENCY_BUCKETS_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
