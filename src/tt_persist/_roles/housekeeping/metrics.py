"""Housekeeping's metrics."""

from prometheus_client import Counter, Gauge

from tt_persist.metrics import REGISTRY

FINDINGS = Counter(
    "tt_persist_scanner_findings",
    "Broken invariants found. Each scan counts again what is still broken.",
    ["problem"],
    registry=REGISTRY,
)
SCANS = Counter("tt_persist_scanner_scans", "Scans completed.", registry=REGISTRY)
REMOVED = Counter(
    "tt_persist_worker_removed",
    "What was removed: run, backlog_task, task_queue, visibility_row, tombstone or namespace.",
    ["what"],
    registry=REGISTRY,
)
OUTBOX_REQUESTS = Counter(
    "tt_persist_outbox_requests",
    "Requests from applications' transactions, by outcome: applied, failed or put_off.",
    ["outcome"],
    registry=REGISTRY,
)
OUTBOX_ROWS = Gauge(
    "tt_persist_outbox_rows",
    "Requests in the outbox, by state: waiting or failed.",
    ["state"],
    registry=REGISTRY,
)
